"""Where data lives: transfers, device memory, and arrays that are on the device already."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazyjit
from lazyjit import metrics, runtime
from lazyjit.backends.cuda import kernels, to_host, upload_ahead
from lazyjit.backends.cuda.device import OUR_STREAM
from lazyjit.backends.cuda.pool import IDLE_SHARE, pool_of
from tests.backends.cuda.helpers import Exporter, copy_back, integers, transferred

LENGTH = 40


def numbers(seed=0):
    return integers(LENGTH, np.float64, seed=seed)


@lazyjit.trace
def add(x, y):
    return x + y


@lazyjit.trace
def add_to(x, y):
    x += y
    return x


def test_each_input_goes_up_once_and_the_result_comes_down():
    x, y = numbers(), numbers(1)
    for calls in (1, 2, 3):  # traced, and then replayed
        x += 1
        result = add(x, y)
        assert type(result) is np.ndarray
        assert_array_equal(result, x + y)
        assert transferred("Outbound") == calls * 2 * x.nbytes
        assert transferred("Inbound") == calls * x.nbytes
    assert metrics.counter_value("Replay") > 0
    for name, copies in [("TransferToDeviceTime", 6), ("TransferFromDeviceTime", 3)]:
        count, nanoseconds, _ = metrics.metric_data(name)
        assert count == copies
        assert nanoseconds > 0


def test_inputs_and_intermediates_stay_on_the_device_across_syncs():
    def grow(x):
        y = x + x
        while y[0] < 5:
            y = y + x
        return y

    x = np.ones(LENGTH)
    assert_array_equal(lazyjit.trace(grow)(x), 5 * x)
    assert metrics.counter_value("Sync") >= 4
    assert transferred("Outbound") == x.nbytes
    assert x.nbytes <= transferred("Inbound") < 2 * x.nbytes


def test_a_host_array_that_foreign_code_changes_goes_up_again():
    def twice(x, y):
        first = x + y
        np.random.default_rng(0).shuffle(x)
        return first, x + y

    assert_array_equal(lazyjit.trace(twice)(numbers(), numbers(1)), twice(numbers(), numbers(1)))


def test_a_write_to_a_strided_host_array_leaves_its_gaps_alone():
    memory, want = np.zeros(2 * LENGTH), np.zeros(2 * LENGTH)
    add_to(memory[::-2], numbers())
    want[::-2] += numbers()
    assert_array_equal(memory, want)


def test_an_unaligned_host_array_is_aligned_on_the_device():
    x = np.zeros(8 * LENGTH + 1, np.uint8)[1:].view(np.float64)
    assert_array_equal(add_to(x, numbers()), numbers())


def test_device_memory_is_reused():
    add(numbers(), numbers(1))
    gc.collect()
    metrics.clear_all()
    for _ in range(3):
        add(numbers(), numbers(1))
    assert metrics.counter_value("DeviceAllocation") == 0


def test_idle_memory_is_bounded(device, monkeypatch):
    monkeypatch.setattr(device, "capacity", 2**20)
    pool = type(pool_of(device))(device)
    with device.active():
        for size in range(2**14, 2**19, 2**14):
            pool.take(size)
            assert pool.idle_bytes() <= IDLE_SHARE * 2**20
    assert pool.idle_bytes() > 0


def test_running_out_of_memory_leaves_the_arguments_whole(device):
    @lazyjit.trace
    def greedy(x, y, rows):
        x += y
        return np.broadcast_to(x, (rows, LENGTH)) + y

    rows = 2 * device.capacity // numbers().nbytes
    for x in (numbers(), Exporter(numbers())):
        with pytest.raises(MemoryError):
            greedy(x, numbers(1), rows)
        assert any(np.array_equal(to_host(x), w) for w in (numbers(), numbers() + numbers(1)))
    assert_array_equal(add(numbers(), numbers(1)), numbers() + numbers(1))


def test_a_device_array_is_used_in_place_and_its_results_stay_there():
    x, y = Exporter(numbers()), Exporter(numbers(1))
    metrics.clear_all()
    assert add_to(x, y) is x
    total = add(x, y)
    assert transferred("Outbound") == transferred("Inbound") == 0
    assert hasattr(total, "__cuda_array_interface__")
    assert_array_equal(to_host(x), numbers() + numbers(1))
    assert_array_equal(np.asarray(add(total, numbers(2))), to_host(x) + numbers(1) + numbers(2))


def test_calls_with_device_arrays_are_replayed_behind_guards():
    @lazyjit.trace
    def step(x, y):
        x += y
        return (x + y)[::2]

    for seed in range(4):
        x, y = Exporter(numbers(seed)), Exporter(numbers(9))
        assert_array_equal(to_host(step(x, y)), (numbers(seed) + 2 * numbers(9))[::2])
        assert_array_equal(to_host(x), numbers(seed) + numbers(9))
    assert metrics.counter_value("Replay") >= 2
    x = Exporter(numbers())
    twin = Exporter(numbers(), **x.__cuda_array_interface__)  # the same memory
    assert_array_equal(to_host(step(x, twin)), 4 * numbers()[::2])
    shorter = [Exporter(numbers(seed)[:30].copy()) for seed in (0, 1)]
    assert_array_equal(to_host(step(*shorter)), (numbers() + 2 * numbers(1))[:30:2])


def test_a_device_array_may_be_transposed():
    x = np.asfortranarray(numbers().reshape(2, -1))
    for _ in range(3):
        result = to_host(add(Exporter(x), Exporter(x)))
        assert_array_equal(result, x + x)
        assert result.flags.f_contiguous


def test_a_read_only_device_array_is_not_written():
    x = Exporter(numbers())
    x.__cuda_array_interface__["data"] = x.memory.address, True
    for _ in range(3):
        assert_array_equal(to_host(add(x, numbers(1))), numbers() + numbers(1))
        add_to(Exporter(numbers()), numbers(1))
    with pytest.raises(ValueError, match="read-only"):
        add_to(x, numbers(1))
    assert_array_equal(to_host(x), numbers())


def test_a_scalar_result_of_a_device_array_is_numpys():
    assert repr(lazyjit.trace(lambda x: x[3])(Exporter(numbers()))) == repr(numbers()[3])


def test_numpy_works_on_a_device_array_through_the_host():
    @lazyjit.trace
    def distinct(x):
        x.partition(5)
        return np.unique(x)

    x, want = Exporter(numbers()), numbers()
    result = distinct(x)
    assert hasattr(result, "__cuda_array_interface__")
    assert_array_equal(to_host(result), distinct.__wrapped__(want))
    assert_array_equal(to_host(x), want)
    assert metrics.counter_value("numpy::unique") == 1


def test_a_batch_that_went_ahead_is_not_uploaded_again():
    ahead = upload_ahead(numbers()), upload_ahead(numbers(1)[::-1])
    metrics.clear_all()
    assert_array_equal(add(*ahead), numbers() + numbers(1)[::-1], strict=True)
    assert transferred("Outbound") == 0


def test_threads_may_call_at_once():
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda seed: add(numbers(seed), numbers(9)), range(12)))
    assert_array_equal(results, [numbers(seed) + numbers(9) for seed in range(12)])
    assert transferred("Inbound") > 0


def test_explain_shows_the_source_and_verify_accepts_the_result(device):
    with lazyjit.options(verify=True):
        (kernel,) = add.explain(Exporter(numbers()), numbers(1)).kernels
    assert "dadd_rn" in kernel.listing("cuda")
    assert device.simulated or "add.rn.f64" in kernel.listing("ptx")


def test_the_arrays_stream_and_ours_wait_for_each_other(emulator):
    x, theirs = Exporter(numbers(), stream=0x5000), 0x5000
    for _ in range(3):
        emulator.take_waits()
        add(x, numbers(1))
        assert emulator.take_waits() == [(OUR_STREAM, theirs), (theirs, OUR_STREAM)]


@pytest.mark.parametrize(("stream", "waits"), [(None, True), (OUR_STREAM, False)])
def test_the_host_waits_for_kernels_only_if_no_stream_can(stream, waits, device, monkeypatch):
    x, launched = Exporter(numbers(), stream=stream), []
    monkeypatch.setattr(
        device, "synchronize", lambda: launched.append(metrics.counter_value("KernelLaunch"))
    )
    for calls in (1, 2, 3):
        add(x, numbers(1))
        assert (calls in launched) == waits


def test_an_array_that_jax_is_still_computing_is_waited_for():
    class Pending(Exporter):
        def block_until_ready(self):
            copy_back(self.memory, numbers())

    for _ in range(3):
        x = Pending(np.zeros(LENGTH), stream=None, version=2)
        assert_array_equal(to_host(add(x, numbers(1))), numbers() + numbers(1))


def test_a_view_of_a_read_only_device_array_is_read_only():
    x, halve = Exporter(numbers()), lazyjit.trace(lambda x: x[::2])
    x.__cuda_array_interface__["data"] = x.memory.address, True
    for _ in range(3):
        with pytest.raises(ValueError, match="read-only"):
            add_to(halve(x), 1.0)
    assert_array_equal(np.asarray(halve(x)), numbers()[::2])


def test_a_view_has_its_arrays_stream(emulator):
    theirs = 0x5000
    view = lazyjit.trace(lambda x: x[::2])(Exporter(numbers(), stream=theirs))
    assert view.__cuda_array_interface__["stream"] == theirs
    emulator.take_waits()
    assert_array_equal(np.asarray(view), numbers()[::2])
    assert (OUR_STREAM, theirs) in emulator.take_waits()


@pytest.mark.usefixtures("driven")
def test_a_kernel_comes_back_from_the_disk(tmp_path):
    lazyjit.set_option("cache_dir", str(tmp_path))
    for _ in range(2):
        kernels.clear()
        runtime.clear()
        assert_array_equal(add(numbers(), numbers(1)), numbers() + numbers(1))
    for name in ("KernelCompile", "PersistentCacheMiss", "PersistentCacheHit"):
        assert metrics.counter_value(name) == 1


@pytest.mark.usefixtures("driven")
def test_a_kernel_from_another_toolkit_is_a_miss(tmp_path, monkeypatch):
    from cuda.bindings import nvjitlink

    lazyjit.set_option("cache_dir", str(tmp_path))
    for release in ((13, 0), (12, 9)):
        monkeypatch.setattr(nvjitlink, "version", lambda release=release: release)
        kernels.clear()
        runtime.clear()
        assert_array_equal(add(numbers(), numbers(1)), numbers() + numbers(1))
    assert metrics.counter_value("KernelCompile") == 2


@pytest.mark.usefixtures("driven")
def test_numbas_arrays_give_numbas_arrays():
    from numba import cuda

    x = cuda.to_device(numbers())
    result = add(x, numbers(1))
    assert type(result) is type(x)
    assert_array_equal(result.copy_to_host(), numbers() + numbers(1))
