"""Without the extra or a GPU, the backend says what is missing, and nothing runs on the CPU."""

from importlib.metadata import PackageNotFoundError

import numpy as np
import pytest

import lazyjit
from lazyjit.backends import cuda
from lazyjit.backends.cuda import discovery
from tests.backends.cuda.helpers import needs_extra, run_python


@pytest.fixture
def without_extra(monkeypatch):
    def version(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(discovery, "version", version)
    discovery.open_device.cache_clear()


@pytest.mark.usefixtures("without_extra")
@pytest.mark.parametrize("length", [3, 100_000])
def test_without_the_extra_every_call_says_how_to_install_it(length):
    @lazyjit.trace(backend="cuda")
    def double(x):
        x *= 2

    x = np.ones(length)
    for _ in range(2):
        with pytest.raises(cuda.CudaUnavailableError, match=r'numba-cuda.*pip install ".\[cuda\]"'):
            double(x)
    assert (x == 1).all()
    assert cuda.status().startswith("not available")


@needs_extra
def test_without_a_gpu_a_call_says_so():
    script = """
import numpy as np, lazyjit
try:
    lazyjit.trace(np.negative, backend="cuda")(np.ones(3))
except RuntimeError as error:
    print(type(error).__name__, error)"""
    printed = run_python("-c", script, CUDA_VISIBLE_DEVICES="")
    assert printed.startswith('CudaUnavailableError backend="cuda" needs an NVIDIA GPU')
    assert "nvidia-smi" in printed


def test_importing_the_backend_does_not_import_numba():
    script = "import sys, lazyjit.backends.cuda; print({'numba'} & set(sys.modules))"
    assert run_python("-c", script) == "set()\n"
