"""What every test starts from: a private kernel cache, default options and empty metrics."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import lazyjit
from lazyjit import backends
from lazyjit.frontend import refusals
from lazyjit.ir import validation
from lazyjit.loops.sites import LEDGER
from lazyjit.settings import current
from lazyjit.tracing import closures, dispatch

# An example may compile kernels, so it has no deadline.
_patient = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _patient, max_examples=25, derandomize=True)
settings.register_profile("long", _patient, max_examples=1000, derandomize=False)
settings.load_profile("quick")


# These test what a user sees. The others also reach into the cpu backend.
_ON_ANY_BACKEND = ("frontend", "tracing", "warnings")


def pytest_addoption(parser):
    summary = f"run only the tests in {', '.join(_ON_ANY_BACKEND)}, with numba standing in for cpu"
    parser.addoption("--on-numba", action="store_true", help=summary)


def pytest_collection_modifyitems(config, items):
    if config.getoption("on_numba"):
        folders = [Path(__file__).with_name(name) for name in _ON_ANY_BACKEND]
        items[:] = [item for item in items if any(map(item.path.is_relative_to, folders))]


def pytest_configure(config):
    if config.getoption("on_numba"):
        backends.replace("cpu", "numba")
    cache = tempfile.TemporaryDirectory(prefix="lazyjit-tests-")
    config.add_cleanup(cache.cleanup)
    lazyjit.set_option("cache_dir", cache.name)
    os.environ["LAZYJIT_CACHE_DIR"] = cache.name  # for the processes that tests start
    # Finishing on NumPy gives the right answer, so it would hide a broken compiler.
    config.addinivalue_line("filterwarnings", "error::lazyjit.CompileWarning")
    LEDGER.has_compiler = True  # or a loop's way would depend on the tests before it
    refusals.auditing = True  # and so would the fallback of a broken rule
    validation.enabled, os.environ["LAZYJIT_VALIDATE_IR"] = True, "1"


@pytest.fixture(autouse=True)
def _clean_slate():
    options = current()
    lazyjit.metrics.clear_all()
    closures.definition_of.cache_clear()  # or the cases of one test would share their replays
    dispatch.DETACHER.entry.cache_clear()
    yield
    for name, value in options._asdict().items():
        lazyjit.set_option(name, value)
