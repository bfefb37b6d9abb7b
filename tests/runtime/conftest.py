import pytest

from lazyjit import metrics, runtime


@pytest.fixture(autouse=True)
def _cold_cache():
    runtime.clear()
    metrics.clear_all()
    yield
    runtime.clear()
