"""Loads and stores at every stride and tail length, next to protected pages."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazyjit
from lazyjit.backends.cpu import target, width
from lazyjit.ir import reducers
from lazyjit.ir.loops import Load, Size, Store
from tests.backends.cpu.kernels import F8, I8, at, guarded, run

LENGTHS = [*range(1, 70), 127, 128, 129, 255, 256, 257, 300]
ROWS = [  # a stride, and the offsets used in each row
    (1, [0]),
    (-1, [0]),
    (2, [0, 1]),
    (2, [0]),
    (-2, [0, 1]),
    (3, [0, 1, 2]),
    (4, [0, 1, 2, 3]),
    (4, [1, 3]),
    (7, [0, 1, 2, 3, 4, 5, 6]),
    (Size(1), [0, 1, 2]),
]


def numbers(count, dtype):
    return np.random.default_rng(count).integers(0, 2 if dtype == "?" else 127, count).astype(dtype)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8"])
@pytest.mark.parametrize(("stride", "offsets"), ROWS, ids=str)
def test_strided_columns_are_copied_and_nothing_else_is_touched(stride, offsets, dtype):
    step = -5 if isinstance(stride, Size) else stride
    body = [Load(k, np.dtype(dtype), at(0, stride, offset=k)) for k in offsets]
    body += [Store(at(1, stride, offset=k), (k,)) for k in offsets]
    body += [Store(at(2, 1), (offsets[-1],))]
    for n in LENGTHS:
        first = (n - 1) * -step if step < 0 else 0
        places = first + step * np.arange(n)[:, None] + offsets
        values = numbers(places.max() + 1, dtype)
        want = np.zeros_like(values)
        want[places] = values[places]
        for at_end in (True, False):
            source, copy = guarded(values, at_end=at_end), guarded(want * False, at_end=at_end)
            column = guarded(np.zeros(n, dtype), at_end=at_end)
            run(body, [source[first:], copy[first:], column], [n, step])
            assert_array_equal(copy, want)
            assert_array_equal(column, values[places[:, -1]])


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("row", [1, 3])
def test_a_gather_reads_only_the_places_of_lanes_that_exist(dtype, row):
    # The first row has index 3, so index 0 would be inside the protected page before it.
    places = [at(1, offset=k - 3 * row, lookups=((9, row),)) for k in range(row)]
    body = [Load(9, I8, at(0, 1)), *(Load(k, np.dtype(dtype), places[k]) for k in range(row))]
    body.append(Store(at(2, row), tuple(range(row))))
    for n in LENGTHS:
        table = guarded(numbers(50 * row, dtype).reshape(50, row), at_end=n % 2)
        indices = guarded(numbers(n, "i8") % 50 + 3, at_end=True)
        out = guarded(np.zeros((n, row), dtype), at_end=True)
        run(body, [indices, table, out], [n])
        assert_array_equal(out, table[indices - 3])


@pytest.mark.parametrize("vector", [True, False])
def test_scatters_meet_repeated_places_in_order(vector):
    add = reducers.of_ufunc(np.add, F8).routine
    body = [
        Load(0, I8, at(0, 1)),
        Load(1, F8, at(1, 1)),
        Store(at(2, lookups=((0, 1),)), (1,)),
        Store(at(3, lookups=((0, 1),)), (1,), add),
    ]
    for n in LENGTHS:
        indices, values = numbers(n, "i8") % 5, np.random.default_rng(n).normal(size=n)
        last, sums = (guarded(np.zeros(5), at_end=True) for _ in range(2))
        run(body, [indices, values, last, sums], [n], vector=vector, ordered=True)
        want_last, want_sums = np.zeros(5), np.zeros(5)
        want_last[indices] = values
        np.add.at(want_sums, indices, values)
        assert_array_equal(last, want_last)
        assert_array_equal(sums, want_sums)


@pytest.mark.parametrize("stride", [1, 2, -1])
def test_arrays_need_not_be_aligned(stride):
    source, copy = (np.ndarray(400, F8, bytearray(3203), 3)[::stride] for _ in range(2))
    source[:] = np.arange(source.size)
    run([Load(0, F8, at(0, stride)), Store(at(1, stride), (0,))], [source, copy], [source.size])
    assert_array_equal(copy, np.arange(source.size))


def test_any_non_zero_byte_is_true():
    flags, out = np.arange(200, dtype="u1").view("?"), np.zeros(200, "?")
    run([Load(0, flags.dtype, at(0, 1)), Store(at(1, 1), (0,))], [flags, out], [200])
    assert out.view("u1").tolist() == [0] + [1] * 199


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_many_strided_columns_move_in_fewer_lanes(dtype):
    offsets = range(0, 300, 2)
    body = [Load(k, np.dtype(dtype), at(0, 300, offset=k)) for k in offsets]
    body += [Store(at(1, 150, offset=k // 2), (k,)) for k in offsets]
    assert width.choose(body, 0, target.host()).main <= 4
    for n in (1, 4, 7, 70):
        source = guarded(numbers(300 * n, dtype), at_end=True)
        out = guarded(np.zeros(150 * n, dtype), at_end=True)
        run(body, [source, out], [n])
        assert_array_equal(out, source[::2])


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_the_tail_of_each_row_is_stored_and_nothing_beyond_it(dtype):
    @lazyjit.trace(strict=True)
    def add_first_row(x, out):
        np.add(x, x[0], out=out)

    for length in range(17, 50):
        x, wide = numbers(40 * length, dtype).reshape(40, -1), np.full((40, 60), -1, dtype)
        add_first_row(x, wide[:, :length])
        assert_array_equal(wide, np.pad(x + x[0], [(0, 0), (0, 60 - length)], constant_values=-1))
