import pytest

import lazyjit
from lazyjit import runtime
from lazyjit.backends.cpu import loader


@pytest.fixture
def cold():
    """No graph or kernel in memory, and none on disk."""
    lazyjit.set_option("cache_dir", "")
    runtime.clear()
    loader.clear()
    yield
    runtime.clear()
