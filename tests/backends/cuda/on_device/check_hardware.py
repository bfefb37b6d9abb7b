"""What only a real GPU can run: other libraries' arrays and streams, and huge arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazyjit
from lazyjit.backends.cuda import to_host
from tests.backends.cuda.helpers import assert_results_are_like, integers, transferred

DELAY = 200_000_000  # clock cycles: long enough that a kernel which did not wait would come first


@pytest.fixture(autouse=True)
def _real_hardware(device, pytestconfig):
    if device.simulated or hasattr(pytestconfig, "emulator"):
        pytest.skip("it needs a GPU")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def test_cupys_arrays_give_cupys_arrays(cupy):
    assert_results_are_like(cupy.asarray, cupy.asnumpy)


def test_tensors_give_tensors(torch):
    assert_results_are_like(lambda x: torch.tensor(x, device="cuda"), lambda x: x.cpu().numpy())


def test_jaxs_arrays_are_read_in_place():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    x = integers(100, np.float32)
    assert_array_equal(to_host(lazyjit.trace(lambda x: x * 2)(jax.device_put(x))), x * 2)
    assert transferred("Outbound") == 0


def test_an_empty_view_of_a_tensor_is_a_tensor(torch):
    view = lazyjit.trace(lambda x: x[3:])(torch.ones((3, 2), device="cuda"))
    assert view.is_cuda
    assert view.shape == (0, 2)


def test_work_on_a_pytorch_stream_is_waited_for(torch):
    double, x = lazyjit.trace(lambda x: x * 2), torch.zeros(1000, device="cuda")
    double(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        x += 1
        assert (double(x) + 1).tolist() == [3] * 1000


def test_work_on_a_cupy_stream_is_waited_for(cupy):
    code = f"long long start = clock64(); while (clock64() - start < {DELAY}) {{}} x = 1"
    late_ones = cupy.ElementwiseKernel("", "float32 x", code)
    double, x = lazyjit.trace(lambda x: x * 2), cupy.zeros(1000, np.float32)
    double(x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        late_ones(x)
        assert (double(x) + 1).tolist() == [3] * 1000


@pytest.mark.usefixtures("cupy")
def test_a_product_goes_to_cublas():
    a, b = integers((300, 200), np.float32), integers((100, 200), np.float32, seed=1)
    assert_array_equal(lazyjit.trace(lambda a, b: a @ b.T)(a, b), a @ b.T)
    assert lazyjit.metrics.counter_value("KernelLaunch") == 0
    assert transferred("Inbound") == (a @ b.T).nbytes


def test_an_array_may_have_more_elements_than_32_bits_count(device):
    if device.capacity < 2**34:
        pytest.skip("it needs 16 GB")
    x = np.zeros(2**31 + 7, np.uint8)
    x[-2] = 4
    raised, total, peak = lazyjit.trace(lambda x: (x + 1, (x + 1).sum(), x.argmax()))(x)
    assert (raised[-3:].tolist(), total, peak) == ([1, 5, 1], x.size + 4, x.size - 2)
