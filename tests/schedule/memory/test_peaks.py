"""A call's memory follows NumPy's, and does not grow with the turns of its loops."""

import mmap
import sys
import tracemalloc
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import lazyjit
from bench.workloads import frugal
from lazyjit import metrics, runtime, schedule
from lazyjit.backends import numpy as reference
from lazyjit.backends.cpu import MACHINE
from lazyjit.backends.cpu.native import runtime as native
from lazyjit.backends.cpu.program import CpuProgram
from lazyjit.frontend.pending import ledger
from lazyjit.schedule import limits
from tests.schedule.plans import planned, temporaries
from tests.schedule.random_graphs import RandomGraph

LENGTH, TURNS = 50_000, 40
SPARE = 1 << 20
UNTOUCHED = [frugal.sparse_table, frugal.scratch_buffer, frugal.zeros_and_a_python_loop]


@pytest.fixture
def little_to_spare(monkeypatch):
    """So that small arrays behave as large ones do."""
    monkeypatch.setattr(limits, "SPARE_BYTES", SPARE)
    monkeypatch.setattr(ledger, "SPARE_BYTES", SPARE)
    yield
    runtime.clear()


def with_peak(function, *arguments):
    """The result, and the most memory that the call took."""
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("program", [p for p in frugal.PROGRAMS if p not in UNTOUCHED])
def test_a_loop_takes_little_more_memory_than_in_numpy_and_repeats(little_to_spare, program):
    u, traced = np.random.default_rng(0).random(LENGTH), lazyjit.trace(program, backend="cpu")
    turns = 16 if program is frugal.products_in_chunks else TURNS
    want, plain = with_peak(program, u, turns)
    first = traced(u, turns)
    with metrics.scope() as counted:
        again, peak = with_peak(traced, u, turns)
    assert counted["KernelLaunch"] > 0
    assert counted["UncachedCompile"] == 0
    assert peak < 1.5 * plain + 3 * SPARE
    for got, same, right in zip(
        *(x if type(x) is tuple else (x,) for x in (first, again, want)), strict=True
    ):
        np.testing.assert_array_equal(got, same)
        np.testing.assert_allclose(got, right, atol=1e-9)


def test_a_list_whose_arrays_are_replaced_one_by_one_is_not_held_twice(little_to_spare):
    def halve(u):
        rows = [np.sin(u + k) for k in range(60)]
        if not rows[0].any():
            return []
        for k in range(len(rows)):
            rows[k] = np.cos(rows[k])
        return rows

    u, traced = np.ones(LENGTH), lazyjit.trace(halve, backend="cpu")
    want, plain = with_peak(halve, u)
    traced(u)
    got, peak = with_peak(traced, u)
    np.testing.assert_allclose(got, want)
    assert peak < 1.75 * plain


def test_a_time_loop_over_several_large_fields_is_not_cut(little_to_spare):
    @lazyjit.trace(backend="numpy")
    def evolve(x):
        fields = [np.sin(x + k) for k in range(4)]
        for _ in range(3):
            if not fields[0].any():
                break
            for _ in range(3):
                for k in range(4):
                    fields[k] = frugal.diffuse(fields[k - 1]) + fields[k]
        return fields

    with metrics.scope() as counted:
        evolve(np.ones(SPARE // 4))
    assert counted["Sync"] == 4


def test_chunks_of_many_lengths_that_are_visited_twice_share_their_room(little_to_spare):
    def twice(x):
        return sum(np.sort(x[: -k - 1] * scale).sum() for scale in (2, 3) for k in range(30))

    plan = planned(twice, np.random.default_rng(0).random(LENGTH))
    assert sum(temporaries(plan)) > 10 * LENGTH
    assert CpuProgram(plan)._block_bytes < 3 * SPARE


def resident_share(array):
    whole = array if array.base is None else array.base
    start = whole.ctypes.data // mmap.PAGESIZE
    with open("/proc/self/pagemap", "rb") as file:
        file.seek(8 * start)
        entries = np.frombuffer(file.read(8 * (whole.nbytes // mmap.PAGESIZE)), np.uint64)
    return (entries >> 63).mean()


def bare(n):
    return np.empty((n, n))


def two_rows(n):
    a = np.zeros((4, n * n // 4))
    a[1] = 2
    a[2, :5] += 1
    return a


def flat_and_square(n):
    a = np.zeros((n, n))
    a.ravel()[5:9] = 1
    a[np.arange(3), np.arange(3)] = 2
    np.add.at(a, (np.arange(3), 0), 1)
    a[1, :4] = 3
    return a


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("backend", ["cpu", "numpy"])
@pytest.mark.parametrize("program", [bare, two_rows, flat_and_square])
def test_zeros_stay_untouched_even_in_memory_that_was_used(program, backend):
    n, traced = 2400, lazyjit.trace(program, backend=backend)
    # `calloc` writes to any free block that earlier tests have left in the heap.
    _taken = [np.empty(n * n) for _ in range(16)]
    for _ in range(2):
        native().pooling.copy().run(np.ones, n * n)
        got = traced(n)
        assert resident_share(got) < 0.5 < resident_share(np.ones(n * n))
        np.testing.assert_array_equal(got, np.zeros((n, n)) if program is bare else program(n))


@pytest.mark.parametrize("seed", range(100, 130))
def test_a_frugal_plan_computes_its_graph(seed):
    graph, _, arrays, scalars = RandomGraph(seed).capture(14)
    _, _, twins, _ = RandomGraph(seed).capture(14)
    want = reference.BACKEND.prepare(graph, schedule.plan).run(twins, scalars)
    with mock.patch.multiple(limits, SPARE_BYTES=-(2**40), SMALLEST_BLANK=1):
        plan = schedule.plan(graph, replace(MACHINE, block_elements=32))
    got = CpuProgram(plan).run(arrays, scalars)
    for one, other in zip([*got, *arrays], [*want, *twins], strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def in_its_own_memory(x):
    x.sort(axis=1)


def of_a_temporary(x):
    return np.sort(x * 2, axis=0)


def of_what_is_read_again(x):
    doubled, kept = x * 2, x.copy()
    x.sort()
    return np.sort(doubled) - doubled + kept


@pytest.mark.parametrize(
    ("function", "buffers"),
    [(in_its_own_memory, 0), (of_a_temporary, 1), (of_what_is_read_again, 3)],
)
def test_a_sort_works_in_the_memory_of_an_operand_that_dies(function, buffers):
    plan = planned(function, np.random.default_rng(0).random((300, 200)))
    assert len(plan.buffers) == buffers


def test_small_writes_to_overlapping_arrays_copy_neither():
    def edges(whole, inner, index):
        whole[0, 1:-1] = inner[-1]
        inner[index, index] = whole[0, :50] * 2

    def arguments():
        whole = np.arange(1e6).reshape(1000, 1000)
        return whole, whole[1:-1, 1:-1], np.arange(50)

    traced, got, want = lazyjit.trace(edges, strict=True), arguments(), arguments()
    traced(*got)
    assert with_peak(traced, *got)[1] < 1e6
    for _ in range(2):
        edges(*want)
    np.testing.assert_array_equal(got[0], want[0])


def test_a_mask_of_wide_rows_does_not_copy_the_table():
    def cleared(table, x):
        table[table[:, 0] > 2] = 0
        return x * 2

    traced, table, x = lazyjit.trace(cleared), np.ones((2000, 2000)), np.ones(40_000)
    traced(table, x)
    table[7, 0] = 3
    assert with_peak(traced, table, x)[1] < 2e6
    assert table.sum() == 1999 * 2000


def test_results_that_numpy_gave_in_a_loop_do_not_pile_up():
    def total(data, turns):
        rng = np.random.default_rng(0)
        return sum(np.exp(data[rng.integers(100)]).sum() for _ in range(turns))

    data = np.zeros((100, 30_000))
    result, peak = with_peak(lazyjit.trace(total), data, 300)
    assert (result, peak < 40e6) == (300 * 30_000, True)
