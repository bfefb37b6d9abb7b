import pytest

from lazyjit.tracing.state import costs


@pytest.fixture(autouse=True)
def steps_cost_nothing(monkeypatch):
    """These calls are small, and would be left to NumPy before any rule was checked."""
    monkeypatch.setattr(costs, "LIBRARY_CALL", 0)
