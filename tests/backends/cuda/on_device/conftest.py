"""These tests need a device, so `test_devices.py` and `scripts/gpu_check` run them by name."""

import sys

import pytest

import lazyjit
from lazyjit.backends.cuda.device import open_device


@pytest.fixture(autouse=True)
def device():
    lazyjit.set_option("backend", "cuda")
    found = open_device()
    if found.simulated:
        sys.setswitchinterval(1e-5)  # every barrier of the simulator waits for the GIL
    return found
