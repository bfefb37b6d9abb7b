"""These tests run on the numba backend. `scripts/test --on-numba` runs the others on it."""

import pytest

import lazyjit


@pytest.fixture(autouse=True)
def _on_numba(monkeypatch):
    monkeypatch.setattr("lazyjit.tracing.state.costs.OPERATION", 0)  # never given up
    with lazyjit.options(backend="numba"):
        yield
