"""Each kind of statement, with lanes along the grid, along a leaf loop, and with no lanes."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazyjit
from lazyjit.ir import casts, reducers
from lazyjit.ir.loops import Apply, Argument, Carry, Keep, Load, Loop, Position, Recall, Size, Store
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import libm, lookup, patch
from tests.backends.cpu.kernels import F4, F8, HEAVY, I8, at, fold, guarded, routine, run

MODES = pytest.mark.parametrize("mode", ["grid", "leaf", "scalar"])
SHAPES = [(1, 1), (3, 7), (17, 16), (37, 67), (70, 300), (2, 1100)]


def run_rows(mode, make_body, table, *outs, **options):
    """Axis 0 is the grid, axis 1 the loops. A table is laid out to suit the mode."""
    order = "F" if mode == "grid" else "C"
    arrays = [np.array(x, order=order) for x in (table, *outs)]
    strides = (1, Size(0)) if mode == "grid" else (Size(1), 1)

    def loop(*body, folds=()):
        return Loop(1, Size(1), body, folds, vector=mode == "leaf")

    body = make_body(loop, lambda pointer: at(pointer, *strides))
    run(body, arrays, table.shape, vector=mode == "grid", **options)
    return arrays[1:]


def reduce_rows(mode, ufunc, table):
    total = fold(reducers.of_ufunc(ufunc, table.dtype), (1,), (0,))

    def body(loop, cell):
        return [loop(Load(0, table.dtype, cell(0)), folds=(total,)), Store(at(1, 1), (1,))]

    return run_rows(mode, body, table, np.zeros(len(table), table.dtype))[0]


@MODES
@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [(np.add, "f4"), (np.add, "i8"), (np.maximum, "f8"), (np.minimum, "u1"), (np.logical_and, "?")],
)
def test_folds_reduce_rows(mode, ufunc, dtype):
    for shape in SHAPES:
        table = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)
        assert_array_equal(reduce_rows(mode, ufunc, table), ufunc.reduce(table, axis=1))


@MODES
def test_a_long_float_sum_keeps_its_accuracy(mode):
    table = np.full((1, 3_000_001), 0.1, F4)
    exact = float(table[0, 0]) * table.size
    assert abs(float(reduce_rows(mode, np.add, table)[0]) - exact) < 4 * np.spacing(F4.type(exact))


@MODES
def test_sums_keep_infinities_nan_and_negative_zero(mode):
    table = np.full((4, 2000), -0.0, F4)
    table[1:, 5], table[2, 900], table[3, 1999] = np.inf, -np.inf, 1
    got = reduce_rows(mode, np.add, table)
    assert_array_equal(got, [0, np.inf, np.nan, np.inf])
    assert np.signbit(got[0])


@MODES
def test_a_loop_of_no_positions_gives_the_identity(mode):
    assert_array_equal(reduce_rows(mode, np.multiply, np.zeros((5, 0))), np.ones(5))


@MODES
def test_a_fold_of_two_parts_finds_the_first_extreme(mode):
    best = fold(reducers.arg(np.maximum, F4), (2, 3), (0, 1))

    def body(loop, cell):
        search = loop(Load(0, F4, cell(0)), Position(1, ((1, 1),), 0), folds=(best,))
        return [search, Store(at(1, 1), (3,))]

    for shape in SHAPES:
        table = np.random.default_rng(1).integers(0, 9, shape).astype(F4)
        assert_array_equal(run_rows(mode, body, table, np.zeros(shape[0], I8))[0], table.argmax(1))


@MODES
@pytest.mark.parametrize(("ufunc", "dtype"), [(np.add, F4), (np.logical_xor, np.dtype("?"))])
def test_a_carry_scans_in_order(mode, ufunc, dtype):
    combine = reducers.of_ufunc(ufunc, dtype).routine

    def body(loop, cell):
        return [loop(Load(0, dtype, cell(0)), Carry((1,), combine, (0,)), Store(cell(1), (1,)))]

    for shape in SHAPES:
        table = np.random.default_rng(2).normal(size=shape).clip(0).astype(dtype)
        assert_array_equal(run_rows(mode, body, table, table)[0], ufunc.accumulate(table, axis=1))


@MODES
def test_a_kept_row_is_recalled_by_a_later_loop(mode):
    peak = fold(reducers.of_ufunc(np.maximum, F8), (1,), (0,))

    def body(loop, cell):
        shift = Apply((3,), routine(np.subtract, F8), (2, 1))
        return [
            loop(Load(0, F8, cell(0)), Keep(0, 0), folds=(peak,)),
            loop(Recall(2, F8, 0), shift, Store(cell(1), (3,))),
        ]

    for shape in [*SHAPES, (3, 4096)]:
        table = np.random.default_rng(3).normal(size=shape)
        want = table - table.max(axis=1, keepdims=True)
        assert_array_equal(run_rows(mode, body, table, table)[0], want)


def test_a_blocked_loop_covers_its_own_block():
    total = fold(reducers.of_ufunc(np.add, I8), (1,), (0,))
    loop = Loop(1, Size(1), (Load(0, I8, at(0, 0, 1)),), (total,), (0, Size(2)), vector=True)
    values, sums = guarded(np.arange(1003), at_end=True), np.zeros(11, I8)
    run([loop, Store(at(1, 1), (1,))], [values, sums], [11, 1003, 100], vector=False)
    assert_array_equal(sums, np.add.reduceat(values, range(0, 1003, 100)))


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("vector", [True, False])
def test_every_point_of_a_grid_runs_exactly_once(threads, vector):
    terms = ((0, Size(3)), (1, Size(2)), (2, 1))
    body = [
        Load(0, I8, at(0, Size(3), Size(2), 1)),
        Position(1, terms, 1),
        Apply((2,), routine(np.add, I8), (0, 1)),
        Store(at(0, Size(3), Size(2), 1), (2,)),
    ]
    for shape in [(1, 1, 1), (1, 1, 5000), (3, 2, 1001), (50, 7, 3), (4, 0, 9), (0, 3, 3)]:
        out = np.zeros(shape, I8)
        with lazyjit.options(threads=threads):
            run(body, [out], [*shape, shape[1] * shape[2]], axes=3, vector=vector, work=HEAVY)
        assert_array_equal(out.ravel(), np.arange(out.size) + 1)


@pytest.mark.parametrize(
    "scalar", [np.True_, np.int8(-3), np.uint64(2**64 - 1), np.float32(0.1), np.float64(-0.0)]
)
def test_an_argument_arrives_unchanged(scalar):
    out = np.zeros(3, scalar.dtype)
    run([Argument(0, out.dtype, 0), Store(at(0, 1), (0,))], [out], [3], scalars=[scalar])
    assert out.tobytes() == scalar.tobytes() * 3


@pytest.mark.parametrize("dtype", [F4, F8])
@pytest.mark.parametrize("vector", [True, False])
def test_tables_and_the_c_library_are_used_lane_by_lane(dtype, vector):
    squares = np.arange(100, dtype=dtype) ** 2

    def expand(parts):
        (x,) = parts
        return [patch(x > 90, lookup(squares, x.cast("i4")), "sin", x), libm("fmod", x, 7)]

    body = [
        Load(0, dtype, at(0, 1)),
        Apply((1, 2), Routine(f"test_patch[{dtype}]", (dtype,), (dtype, dtype), expand), (0,)),
        Store(at(1, 1), (1,)),
        Store(at(2, 1), (2,)),
    ]
    x = np.random.default_rng(4).integers(0, 100, 333).astype(dtype)
    patched, remainders = np.zeros_like(x), np.zeros_like(x)
    run(body, [x, patched, remainders], [len(x)], vector=vector)
    assert_array_equal(patched, np.array([math.sin(v) if v > 90 else v * v for v in x], dtype))
    assert_array_equal(remainders, x % 7)


@pytest.mark.parametrize(
    ("source", "result"), [("i8", "f8"), ("f8", "i8"), ("f4", "i8"), ("f8", "u8"), ("f8", "u4")]
)
def test_conversions_of_wide_integers_are_exact_at_every_size(source, result):
    rng = np.random.default_rng(5)
    whole = rng.integers(-(2**63), 2**63, 6400) >> np.repeat(np.arange(64), 100)
    whole[:8] = [-(2**63), 2**53 + 1, 2**53 + 3, -(2**53) - 1, 2**31, 2**31 - 1, -(2**31) - 1, 0]
    x = whole if source == "i8" else (whole * 0.999).astype(source)
    if result[0] == "u":
        x = np.abs(x) % np.iinfo(result).max
    cast = casts.cast(x.dtype, np.dtype(result)).routine
    body = [Load(0, x.dtype, at(0, 1)), Apply((1,), cast, (0,)), Store(at(1, 1), (1,))]
    out = np.zeros(len(x), result)
    run(body, [x, out], [len(x)])
    assert_array_equal(out, x.astype(result))


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_wide_integers_divide_exactly_at_every_size(dtype):
    rng, shifts = np.random.default_rng(6), np.repeat(np.arange(64), 100)
    a, b = (rng.integers(-(2**63), 2**63, 6400).astype(dtype) for _ in range(2))
    a, b = a >> shifts.astype(dtype), b >> rng.permutation(shifts).astype(dtype)
    a[-3:], b[-3:] = [2**52 - 1, 2**52 - 2, 2**53 + 1], [2**52, 2**52 - 1, 1]
    body = [Load(k, a.dtype, at(k, 1)) for k in range(2)]
    body += [Apply((2,), routine(np.floor_divide, dtype), (0, 1)), Store(at(2, 1), (2,))]
    out = np.zeros_like(a)
    run(body, [a, b, out], [len(a)])
    with np.errstate(divide="ignore"):
        assert_array_equal(out, a // b)
