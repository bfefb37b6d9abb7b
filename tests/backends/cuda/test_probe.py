"""A device is named only if a kernel compiles and runs on it, and cuBLAS only if it loads."""

import sys
from types import SimpleNamespace

import pytest

from lazyjit.backends.cuda import steps
from tests.backends.cuda.helpers import needs_emulator, needs_extra, run_python


@needs_extra
@needs_emulator
def test_a_compiler_that_has_broken_is_reported_though_the_cache_is_warm(tmp_path):
    script = """
import sys
from tests.backends.cuda.emulator import install
install()
from lazyjit.backends import cuda
from lazyjit.backends.cuda import compiler
print(cuda.status())
def refuse(*arguments):
    raise ImportError("cuda.core needs\\nnewer bindings")
compiler.ptx = refuse
print(cuda.status())"""
    working, broken = run_python("-c", script, LAZYJIT_CACHE_DIR=str(tmp_path)).splitlines()
    assert working == "Emulated GPU, compute capability 8.0"
    assert broken.startswith(f"not available: a trial kernel failed on {working}")
    assert "ImportError: cuda.core needs newer bindings" in broken


@needs_extra
def test_a_kernel_that_leaves_a_wrong_result_is_reported():
    script = """
from lazyjit.backends import cuda
from lazyjit.backends.cuda.simulator import Simulator
Simulator.download = lambda self, host, address, size: __import__("ctypes").memset(host, 0, size)
print(cuda.status())"""
    assert "it gave [0 0 0], not [7 7 7]" in run_python("-c", script, NUMBA_ENABLE_CUDASIM="1")


@needs_extra
def test_a_kernel_that_the_watchdog_stopped_is_explained():
    from lazyjit.backends.cuda import gpu

    with pytest.raises(RuntimeError, match=r"watchdog.*smaller arrays"):
        gpu._call(lambda: (gpu.driver.CUresult.CUDA_ERROR_LAUNCH_TIMEOUT,))


class _WithoutCublas:
    @property
    def cublas(self):
        raise ImportError('Failure finding "libcublas.so"')


@pytest.mark.parametrize(
    ("cupy", "has_cublas"),
    [
        (None, False),
        (SimpleNamespace(cuda=_WithoutCublas()), False),
        (SimpleNamespace(cuda=SimpleNamespace(cublas=object())), True),
    ],
    ids=["no CuPy", "CuPy alone", "both"],
)
def test_products_go_to_cupy_only_if_it_can_load_cublas(monkeypatch, cupy, has_cublas):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert steps._has_cublas.__wrapped__() is has_cublas
