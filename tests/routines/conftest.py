import pytest

from lazyjit.tracing.state import budget


@pytest.fixture(autouse=True)
def steps_cost_nothing(monkeypatch):
    """These calls are small, and would be left to NumPy before any rule was checked."""
    monkeypatch.setattr(budget, "LIBRARY_OPERATIONS", 0)
