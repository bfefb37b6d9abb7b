"""Code in Apple's object format loads. A relocation that LLVM refuses aborts the process."""

import sys

import pytest

from lazyjit.backends.cpu import target
from tests.backends.cpu.kernels import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in for a Mac is Linux")


def test_the_runtime_and_a_kernel_load_for_apple_silicon():
    source = """
        import llvmlite.binding as llvm
        from lazyjit.backends.cpu import loader, native
        from tests.backends.cpu import macho
        from tests.backends.cpu.test_targets import varied_kernel
        macho.install(*macho.APPLE_SILICON)
        for name in ("sin", "Py_IncRef"):
            llvm.add_symbol(name, 1 << 20)  # far from where code is loaded
        print(native.runtime().tiles > 0, loader.load(varied_kernel()).strip > 0)
        import os; os._exit(0)  # nothing of this may run
    """
    assert python(source, LAZYJIT_CACHE_DIR="", PYTHONUNBUFFERED="1") == "True True"


def test_code_for_a_mac_with_this_kind_of_processor_runs():
    if target.host().is_x86 and target.host().register_bytes < 32:
        pytest.skip("this processor is older than a Mac's")
    source = """
        import numpy as np, lazyjit
        from lazyjit.backends.cpu import target
        from tests.backends.cpu import macho
        macho.install(*(macho.INTEL if target.host().is_x86 else macho.APPLE_SILICON))
        def waves(x):
            return np.sin(x) * np.cos(x) + 10 ** np.tanh(x), np.zeros_like(x), x.max()
        x = np.geomspace(1e-3, 1e30, 300_000)  # the C library reduces the largest angles
        for got, wanted in zip(lazyjit.trace(waves, strict=True, threads=2)(x), waves(x)):
            np.testing.assert_allclose(got, wanted, rtol=1e-14)
        print(lazyjit.metrics.counter_value("KernelLaunch") > 0)
    """
    assert python(source, LAZYJIT_CACHE_DIR="") == "True"
