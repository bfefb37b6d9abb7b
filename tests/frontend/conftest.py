"""Fixtures that choose the backend."""

import pytest

import lazyjit
from lazyjit import frontend


@pytest.fixture
def on_numpy():
    """A recorder of the test's own, on the reference backend."""
    with lazyjit.options(backend="numpy"), frontend.Recorder() as recorder:
        yield recorder


@pytest.fixture(params=["numpy", "cpu"], scope="module")
def backend(request):
    return request.param
