"""These need a device. `test_simulator.py`, `test_emulator.py` and `gpu_check` run them by name."""

import sys

import pytest

import lazyjit
from lazyjit.backends.cuda.discovery import open_device


@pytest.fixture(autouse=True)
def device():
    lazyjit.set_option("backend", "cuda")
    found = open_device()
    if found.simulated:
        sys.setswitchinterval(1e-5)  # every barrier of the simulator waits for the GIL
    return found


@pytest.fixture
def emulator(pytestconfig):
    if not hasattr(pytestconfig, "emulator"):
        pytest.skip("it looks inside the emulated driver")
    return pytestconfig.emulator


@pytest.fixture
def driven(device):
    if device.simulated:
        pytest.skip("it needs a driver")
