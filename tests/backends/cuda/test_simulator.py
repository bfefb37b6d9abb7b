"""The tests for a device, under Numba's simulator."""

from tests.backends.cuda.helpers import FOLDER, needs_extra, run_pytest, run_python


@needs_extra
def test_the_simulator_passes_every_test_for_a_device():
    run_pytest(*sorted(FOLDER.glob("on_device/check_*.py")), NUMBA_ENABLE_CUDASIM="1")


@needs_extra
def test_the_users_own_simulated_kernels_are_left_alone():
    script = """
import numpy as np
from numba import cuda
import lazyjit.backends.cuda

@cuda.jit
def measure(out):
    out[0] = len(cuda.shared.array(0, np.dtype("f4")))  # dynamic shared memory

lazyjit.backends.cuda.status()
out = np.zeros(1, int)
measure[1, 1, 0, 32](out)
print(out)"""
    assert run_python("-c", script, NUMBA_ENABLE_CUDASIM="1") == "[8]\n"
