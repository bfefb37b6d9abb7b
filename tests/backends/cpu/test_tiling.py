"""Launches that are reordered into tiles give the very bits that they give in order."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazyjit
from lazyjit.backends import threads
from lazyjit.backends.cpu import tiling
from lazyjit.backends.cpu.program import CpuProgram
from lazyjit.ir.loops import Apply, Load, Size, Store
from lazyjit.ir.plan import Buffer, Launch, Plan
from tests.backends.cpu.kernels import I8, at, launch, routine

ROWS, COLUMNS = 200, 70


@pytest.fixture
def phases(monkeypatch):
    """Tiles so small that small arrays need them. Collects the phases that are planned."""
    monkeypatch.setattr(tiling, "TILE_BYTES", 40_000)
    monkeypatch.setattr(threads, "available", lambda: 2)
    arrange, seen = tiling.arrange, []

    def recording(*arguments):
        items = list(arrange(*arguments))
        seen.extend(item for item in items if not isinstance(item, int))
        return items

    monkeypatch.setattr(tiling, "arrange", recording)
    return seen


def subtraction(extents, strides, places):
    """A launch that subtracts a strided window from another, into a third."""
    axes = len(extents)
    amounts = [Size(axes + k) if stride != 1 else 1 for k, stride in enumerate(strides)]
    body = [Load(k, I8, at(k, *amounts)) for k in range(2)]
    body += [Apply((2,), routine(np.subtract, I8), (0, 1)), Store(at(2, *amounts), (2,))]
    kernel = launch(body, [np.empty(0, I8)] * 3, [*extents, *strides], axes=axes).kernel
    pointers = tuple((slot, 8 * start) for slot, start in places)
    return Launch(kernel, pointers, (*extents, *strides), (), 0, 24 * int(np.prod(extents)), ())


def random_step(rng, slots):
    """A stencil, an edge row or column, a flattened loop, or one that reaches far."""
    kind, near = rng.integers(12), [0, 1, COLUMNS, COLUMNS + 2, 2 * COLUMNS + 1]
    if kind < 5:
        extents, strides, starts = (ROWS - 2, COLUMNS - 2), (COLUMNS, 1), near
    elif kind < 7:
        extents, strides, starts = (COLUMNS,), (1,), [0, COLUMNS, (ROWS - 1) * COLUMNS]
    elif kind < 9:
        extents, strides, starts = (ROWS,), (COLUMNS,), [0, 1, COLUMNS - 1]
    elif kind < 11:
        extents, strides, starts = ((ROWS - 3) * COLUMNS + 5,), (1,), near
    else:
        extents, strides, starts = (ROWS // 2, COLUMNS), (COLUMNS, 1), [0, ROWS // 2 * COLUMNS]
    target, *sources = rng.permutation(slots).tolist()
    places = [
        (slot, int(rng.choice(starts))) for slot in (*rng.choice(sources, 2).tolist(), target)
    ]
    return extents, strides, places


@pytest.mark.parametrize("seed", range(25))
def test_random_runs_of_launches_give_what_they_give_in_order(seed, phases):
    rng = np.random.default_rng(seed)
    steps = [random_step(rng, 3) for _ in range(60)]
    arrays = list(rng.integers(2**62, size=(3, ROWS * COLUMNS)))
    want = [array.copy() for array in arrays]
    for extents, strides, places in steps:
        a, b, out = (
            np.ndarray(extents, I8, want[slot], 8 * start, [8 * stride for stride in strides])
            for slot, start in places
        )
        out[...] = a - b
    plan = Plan(3, (), (), tuple(subtraction(*step) for step in steps), (), ())
    with lazyjit.options(threads=1 + seed % 3):
        CpuProgram(plan).run(arrays, [])
    assert phases
    assert_array_equal(arrays, want)


def test_a_temporary_in_part_of_a_dead_ones_room_waits_for_all_of_it(phases):
    size, grid = ROWS * COLUMNS, ((ROWS, COLUMNS), (COLUMNS, 1))
    # The third is never used, but pushes the fourth halfway into the rows of the first.
    lives = [(2 * size, 0, 1), (size, 1, 3), (size // 2, 2, 3), (size, 3, 4), (size, 2, None)]
    buffers = tuple(Buffer((n,), I8, (8,), first, last) for n, first, last in lives)
    flow = [(0, 1, 2), (2, 1, 3), (0, 1, 6), (3, 1, 5), (0, 5, 6)]
    steps = tuple(subtraction(*grid, [(slot, 0) for slot in slots]) for slots in flow)
    plan = Plan(2, (), buffers, steps, (6,), ())
    a, b = np.random.default_rng(0).integers(2**40, size=(2, size))
    assert_array_equal(CpuProgram(plan).run([a, b], [])[0], 3 * b)
    together = [{part.launch for parts in phase for part in parts} for phase in phases]
    assert {0, 1, 2} in together


def test_a_costly_launch_with_few_rows_is_not_left_to_one_tile(phases):
    places = [(0, 0), (1, 0), (2, 0)]
    large = subtraction((ROWS, COLUMNS), (COLUMNS, 1), places)
    costly = replace(subtraction((3, COLUMNS), (COLUMNS, 1), places), work=10**9)
    CpuProgram(Plan(3, (), (), (large, large, costly, large, large), (), ()))
    tiled = {part.launch for phase in phases for parts in phase for part in parts}
    assert tiled == {0, 1, 3, 4}


def periodic(u, v):
    for _ in range(6):
        v = v + np.roll(u, 1, 0) + np.roll(u, -1, 0) - np.roll(u, 1, 1) - np.roll(u, -1, 1)
        u = u + v * 0.125
    return u, v


def in_place(u, v):
    for _ in range(12):
        u[1:-1, 1:-1] += 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:]) + v[1:-1, 1:-1]
        u[:, 0], u[0] = u[:, 1], 3.0
    return u, v


@pytest.mark.parametrize("function", [periodic, in_place])
def test_time_loops_are_tiled_and_match_numpy(function, phases):
    arrays = np.random.default_rng(0).normal(size=(2, ROWS, COLUMNS))
    got = lazyjit.trace(function)(*map(np.copy, arrays))
    assert phases
    assert_array_equal(got, function(*arrays))


@pytest.mark.parametrize("rows", [ROWS // 2, ROWS - 1, ROWS])
def test_rows_below_a_reversed_input_s_first_element_run_in_order(rows, phases):
    grid, last = ((rows, COLUMNS), (COLUMNS, 1)), (ROWS - 1) * COLUMNS
    steps = [subtraction(*grid, [(0, 0), (1, -last), (2, -last)])] * 2
    steps.insert(1, subtraction(*grid, [(0, 0), (2, -last), (1, -last)]))
    a, b, c = np.random.default_rng(0).integers(2**40, size=(3, ROWS, COLUMNS))
    want_b, want_c = b.copy(), c.copy()
    want_c[:rows] = a[:rows] - b[:rows]
    CpuProgram(Plan(3, (), (), tuple(steps), (), ())).run([a, b[::-1], c[::-1]], [])
    assert_array_equal([b, c], [want_b, want_c])
