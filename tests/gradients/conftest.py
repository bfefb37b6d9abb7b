import pytest

import lazyjit


@pytest.fixture(autouse=True)
def _reference_backend():
    """Derivatives are the same on every backend, and this one compiles nothing."""
    lazyjit.set_option("backend", "numpy")
