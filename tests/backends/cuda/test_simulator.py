"""The tests for a device, under Numba's simulator."""

from tests.backends.cuda.helpers import FOLDER, needs_extra, run_pytest


@needs_extra
def test_the_simulator_passes_every_test_for_a_device():
    run_pytest(*sorted(FOLDER.glob("on_device/check_*.py")), NUMBA_ENABLE_CUDASIM="1")
