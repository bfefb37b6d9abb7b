"""The compiled code, in a process where Numba is not simulating."""

from tests.backends.cuda.helpers import FOLDER, needs_extra, run_pytest, run_python


@needs_extra
def test_kernels_compile_to_good_ptx():
    run_pytest(FOLDER / "check_ptx.py")


@needs_extra
def test_numba_cuda_loads_under_a_numpy_without_row_stack():
    script = """
import numba, numpy as np
vars(np).pop("row_stack", None)
import lazyjit.backends.cuda.compiler, numba.cuda.np.arrayobj
print(hasattr(np, "row_stack"))"""
    assert run_python("-c", script) == "False\n"
