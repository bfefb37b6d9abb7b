import pytest

import lazyjit
from lazyjit import runtime
from lazyjit.backends.cpu import library


@pytest.fixture
def cold():
    """No graph or kernel in memory, and none on disk."""
    lazyjit.set_option("cache_dir", "")
    runtime.clear()
    library.clear()
    yield
    runtime.clear()
