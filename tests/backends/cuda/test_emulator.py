"""The path for real hardware, on the emulated driver. `gpu_check --rehearse` runs all of it."""

from tests.backends.cuda.helpers import FOLDER, needs_emulator, needs_extra, run_pytest, run_python

pytestmark = [needs_extra, needs_emulator]

# Each kernel takes a second to compile, so beside the runtime's tests there is one of each kind.
KERNELS = [
    "check_kernels.py::test_a_softmax_in_place_is_one_kernel",
    "check_kernels.py::test_teams_share_columns_that_are_too_few_for_a_thread_each",
    "check_kernels.py::test_a_scatter_combines_every_write[add-u1]",
    "check_primitives.py::test_scalars_of_every_width_reach_the_kernel",
    "check_warnings.py::test_a_program_warns_as_it_does_in_numpy[scattered]",
]


def test_the_emulated_driver_runs_compiled_kernels():
    tests = [FOLDER / "on_device" / name for name in ["check_arrays.py", *KERNELS]]
    run_pytest("-p", "tests.backends.cuda.emulator", *tests)


def test_a_driver_that_finds_no_gpu_is_reported():
    script = """
from tests.backends.cuda.emulator import load_driver
driver = load_driver()
from lazyjit.backends import cuda
print(cuda.status())"""
    status = run_python("-c", script, EMULATOR_HAS_NO_GPU="1")
    assert "needs an NVIDIA GPU" in status
    assert "CUDA_ERROR_NO_DEVICE" in status
