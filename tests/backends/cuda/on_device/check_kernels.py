"""Every kind of kernel, at sizes that follow the device, so that each form of it is reached."""

from dataclasses import replace

import numpy as np
import pytest

import lazyjit
from lazyjit.backends.cuda import layout
from tests.backends.cuda.helpers import assert_close, assert_exact, integers, run_both


@pytest.fixture
def long(device):
    """More than the device runs at once, and a multiple of nothing."""
    return max(40 * device.geometry.block, 2 * device.geometry.resident) + 3


@pytest.fixture
def row(device):
    """Several rounds of a whole block, and more than is ever unrolled."""
    return max(9 * device.geometry.block, 32) + 1


def test_threads_stride_over_any_length(device, long):
    for length in (0, 1, 17, device.geometry.block * layout.BATCH + 1, 5 * long):
        assert_exact(lambda x: x * 3 + 1, integers(length, np.float32))


def test_operands_may_have_any_layout():
    def combine(a, b, c):
        a[::2] += (b.T * c[::-1])[::2]
        return a - c

    assert_exact(combine, integers((19, 23)), integers((23, 19)), integers(23))


def test_rows_columns_and_whole_arrays_reduce(row):
    def reductions(x):
        return x.sum(axis=1), x.argmax(axis=1), x.min(axis=0), x.sum(), (x > 8).any(axis=1)

    for shape in [(21, row), (row, 21), (19, 17)]:
        assert_exact(reductions, integers(shape, np.float32))


def test_teams_share_columns_that_are_too_few_for_a_thread_each(device, monkeypatch):
    def columns(x):
        total = np.cumsum(x, axis=0)
        return x.argmin(axis=0), (np.maximum.accumulate(total, axis=0) - total).max(axis=0)

    if device.simulated:
        monkeypatch.setattr(device, "geometry", replace(device.geometry, resident=128))
    assert_exact(columns, integers((45, 27), np.int32))


def test_axes_on_both_sides_of_a_kept_one_reduce():
    assert_exact(lambda x: (x * x).sum(axis=(0, 2)), integers((19, 5, 37), np.int32))


def test_more_sibling_reductions_than_share_a_barrier_agree(row):
    def moments(x):
        return [(x + k).max(axis=1) for k in range(6)], x.astype(complex).sum(axis=1)

    assert_exact(moments, integers((18, row), np.float64))


def test_a_float_sum_is_as_accurate_as_a_pairwise_one():
    x = np.full((2000, 17), 0.1, np.float32)
    x[5, :3], x[:, 3] = (np.inf, -np.inf, np.nan), -0.0
    ((columns, whole), _), _ = run_both(lambda x: (x.sum(axis=0), x[:, 4:].sum()), x)
    np.testing.assert_allclose(columns, x.astype(float).sum(axis=0), rtol=2e-7)
    np.testing.assert_allclose(whole, x[:, 4:].astype(float).sum(), rtol=2e-7)


def test_a_softmax_in_place_is_one_kernel(row):
    def softmax(x):
        x -= x.max(axis=1, keepdims=True)
        np.exp(x, out=x)
        x /= x.sum(axis=1, keepdims=True)

    assert_close(softmax, integers((19, 31), np.float32) / 4)
    assert lazyjit.metrics.counter_value("KernelLaunch") == 1


def test_a_long_scan_takes_two_passes_over_many_blocks(long):
    assert_exact(lambda x: np.cumsum(x * 2) + 1, integers(long, np.float64))
    assert lazyjit.metrics.counter_value("KernelLaunch") == 2


@pytest.mark.parametrize("axis", [0, 1])
def test_scans_run_along_either_axis(axis, row):
    def scans(x):
        total = np.cumsum(x, axis)
        return total, (np.maximum.accumulate(total, axis) - total).max(axis)

    for shape in [(18, row), (row, 2)]:
        assert_exact(scans, integers(shape))


def test_a_scan_starts_from_its_first_element_and_not_an_identity():
    x = np.array([complex(np.inf, 0), *[1] * 19])
    ((got, _), (want, _)) = run_both(np.cumprod, x)
    assert got[0] == want[0]


def test_a_gather_reads_and_a_bad_index_raises(long):
    x, index = integers((7, 3)), integers(long, low=-7, high=7)
    assert_exact(lambda x, i: x[i] + 1, x, index)
    index[-2] = 7
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        lazyjit.trace(lambda x, i: x[i] + 1)(x, index)


@pytest.mark.parametrize("trailing", [(), (3,), (19,)])
def test_the_last_write_to_a_repeated_index_wins(trailing, long):
    def assign(x, index, values):
        x[::-1][index] = values

    count = long // (trailing or (1,))[0]
    values = np.arange(count * np.prod(trailing, dtype=int)).reshape(count, *trailing) * (1 + 2j)
    assert_exact(assign, np.zeros((11, *trailing), complex), integers(count, low=0), values)


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [
        (np.add, "i8"), (np.add, "c16"), (np.add, "u1"), (np.maximum, "f8"), (np.minimum, "f2"),
        (np.logical_xor, "?"), (np.maximum, "c8"),
    ],
)  # fmt: skip
def test_a_scatter_combines_every_write(ufunc, dtype, row):
    def combine(x, index, values):
        ufunc.at(x[1:], index, values)  # so that a narrow array starts inside a word

    assert_exact(combine, np.ones(12, dtype), integers(row, low=0), integers(row, dtype, seed=1))


def test_a_float32_scatter_keeps_subnormals(row):
    values = integers(row, np.float32, low=1, seed=1)
    index = integers(row, low=0)
    values[index < 5] *= np.finfo(np.float32).smallest_subnormal
    assert_exact(np.add.at, np.zeros(10, np.float32), index, values)


def test_wide_indices_give_the_same_results(monkeypatch, row):
    def mixture(x, index, values):
        x[index] = np.cumsum(values)
        return x.sum(axis=0)

    monkeypatch.setattr(layout, "NARROW_LIMIT", 0)
    assert_exact(mixture, integers(row + 2), integers(row + 2, low=0), integers(row + 2, seed=1))


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_a_matrix_product_stays_on_the_device(dtype):
    a, b = integers((2, 33, 17), dtype), integers((35, 17), dtype, seed=1)
    assert_exact(lambda a, b: np.asarray(a @ b.T) + 1, a, b)
    assert lazyjit.metrics.counter_value("numpy::matmul") == 0


def test_an_operation_with_no_gpu_form_goes_through_the_host_and_is_counted():
    x = integers((5, 19))
    result = lazyjit.trace(lambda x: np.sort((x * 2).T, axis=0) + 1)(x)
    np.testing.assert_array_equal(result, np.sort((x * 2).T, axis=0) + 1)
    assert lazyjit.metrics.counter_value("numpy::sort") == 1
