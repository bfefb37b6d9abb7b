"""What every test starts from: a private kernel cache, default options and empty metrics."""

import os
import tempfile

from hypothesis import HealthCheck, settings

# Set in the environment, so that the processes that tests start share the folder.
_cache = tempfile.TemporaryDirectory(prefix="lazyjit-tests-")
os.environ["LAZYJIT_CACHE_DIR"] = _cache.name

# An example may compile kernels, so it has no deadline.
_patient = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _patient, max_examples=25, derandomize=True)
settings.register_profile("long", _patient, max_examples=1000, derandomize=False)
settings.load_profile("quick")


def pytest_unconfigure():
    _cache.cleanup()
