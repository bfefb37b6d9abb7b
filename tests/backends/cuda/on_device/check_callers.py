"""The dealings with CuPy and PyTorch, against stand-ins for the few calls that lazyjit makes.

They show that this code runs, and not that the libraries behave so: `check_hardware.py` does.
"""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import lazyjit
from lazyjit.backends.cuda import steps, to_host
from lazyjit.backends.cuda.discovery import open_device
from lazyjit.backends.cuda.memory import DeviceArray
from tests.backends.cuda.helpers import Exporter, assert_results_are_like, copy_back, integers


class _Array:
    def __init__(self, exporter, device=None):
        self.owner, self.__cuda_array_interface__ = exporter, exporter.__cuda_array_interface__
        self.device = SimpleNamespace(id=open_device().number, index=open_device().number)

    @classmethod
    def empty(cls, shape, dtype, strides):
        return cls(DeviceArray.empty(shape, tuple(strides), dtype, open_device()))


class CupyArray(_Array):
    __module__ = "cupy"


class Tensor(_Array):
    __module__ = "torch"
    is_conj = is_neg = staticmethod(bool)
    dtype = None


def as_tensor(exporter, device):
    if not exporter.__cuda_array_interface__["data"][0]:
        raise RuntimeError("PyTorch finds no GPU behind a null pointer")
    return Tensor(exporter)


@pytest.fixture(autouse=True)
def _stand_ins(device, monkeypatch):
    if not device.simulated:
        pytest.skip("the stand-ins compute nothing that the simulator does not show")
    cupy = SimpleNamespace(
        asarray=CupyArray,
        ndarray=lambda shape, dtype, memory, strides: CupyArray.empty(shape, dtype, strides),
        matmul=lambda a, b, out: copy_back(out, to_host(a) @ to_host(b)),
        cuda=SimpleNamespace(alloc=int, Stream=SimpleNamespace(null=nullcontext())),
    )
    torch = SimpleNamespace(
        as_tensor=as_tensor,
        bfloat16="bfloat16",
        from_numpy=np.asarray,
        empty_strided=lambda shape, steps, dtype, device: Tensor.empty(
            shape, dtype, [step * dtype.itemsize for step in steps]
        ),
        cuda=SimpleNamespace(current_stream=lambda gpu: SimpleNamespace(cuda_stream=0)),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "torch", torch)


@pytest.mark.parametrize("kind", [CupyArray, Tensor])
def test_results_are_of_the_callers_type(kind):
    assert_results_are_like(lambda host: kind(Exporter(host)), to_host)


def test_an_empty_view_of_a_tensor_is_a_tensor():
    view = lazyjit.trace(lambda x: x[3:])(Tensor(Exporter(np.ones((3, 2)))))
    assert type(view) is Tensor
    assert to_host(view).shape == (0, 2)


def test_a_bfloat16_tensor_is_not_taken_for_float16():
    x, seen = Tensor(Exporter(np.ones(3, np.float16))), []
    x.dtype = sys.modules["torch"].bfloat16
    lazyjit.trace(lambda x: seen.append(x.dtype))(x)
    assert seen[0] is x.dtype


def test_an_array_on_another_gpu_is_refused():
    x = CupyArray(Exporter(np.ones(3)))
    x.device.id += 1
    with pytest.raises(ValueError, match="an array is on GPU 1"):
        lazyjit.trace(np.negative)(x)


def test_a_product_is_handed_to_cupy(monkeypatch):
    monkeypatch.setattr(steps.CublasStep, "suits", lambda step, device: True)
    a, b = integers((41, 43), np.float64), integers((47, 43), np.float64, seed=1)
    with np.errstate(all="ignore"):  # or kernels would look through the product for faults
        np.testing.assert_array_equal(lazyjit.trace(lambda a, b: a @ b.T)(a, b), a @ b.T)
    assert lazyjit.metrics.counter_value("KernelLaunch") == 0
