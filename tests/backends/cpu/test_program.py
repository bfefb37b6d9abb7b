"""Plans of several steps: their memory, library calls, timings and interruptions."""

import gc
import signal
import sys
import threading
import tracemalloc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lazyjit import events, metrics
from lazyjit.backends import arena
from lazyjit.backends.cpu.program import SEGMENT_NS, CpuProgram
from lazyjit.ir.loops import Argument, Store
from lazyjit.ir.nodes import Call, Primitive
from lazyjit.ir.plan import Buffer, LibraryCall, Plan, Window
from tests.backends.cpu.kernels import F4, F8, at, increment, launch

ENDLESS = 1000 * SEGMENT_NS  # work that fills a segment by itself


def vector(n, first=0, last=None):
    return Buffer((n,), F8, (8,), first, last)


def plan_of(steps, buffers=(), results=(), inputs=1, parameters=()):
    return Plan(inputs, parameters, tuple(buffers), tuple(steps), tuple(results), ())


def chain(n, length):
    """Adds `length` to its input, through a temporary at each step."""
    buffers = [vector(n, k, k + 1) for k in range(length - 1)] + [vector(n, length - 1)]
    return plan_of([increment(n, k, k + 1) for k in range(length)], buffers, [length])


def test_a_long_plan_runs_every_launch_in_the_room_of_two_temporaries():
    program, x = CpuProgram(chain(10_000, 3000)), np.arange(10_000.0)
    tracemalloc.start()
    with metrics.scope() as counted:
        (got,) = program.run([x], [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(got, x + 3000)
    assert counted["KernelLaunch"] == 3000
    assert 3 * x.nbytes <= peak < 3.5 * x.nbytes


def test_temporaries_that_are_alive_together_never_overlap():
    rng = np.random.default_rng(0)
    spans = [(int(first), int(first + rng.integers(9))) for first in rng.integers(40, size=200)]
    buffers = {k: vector(int(rng.integers(500)), *span) for k, span in enumerate(spans)}
    offsets, total = arena.pack(buffers)
    for step in range(50):
        uses = np.zeros(total, int)
        for slot, buffer in buffers.items():
            assert offsets[slot] + arena.size_of(buffer) <= total
            if buffer.first_step <= step <= buffer.last_step:
                uses[offsets[slot] :][: arena.size_of(buffer)] += 1
        assert uses.max() <= 1


@pytest.mark.parametrize("rows", [3, 30_000])
def test_results_own_their_memory_in_the_planned_order(rows):
    x = np.arange(rows * 2.0)
    fortran = Buffer((rows, 2), F8, (8, 8 * rows), 0, None)
    target, new = CpuProgram(plan_of([increment(x.size, 0, 1)], [fortran], [0, 1])).run((x,), ())
    assert target is x
    assert (type(new), new.base, new.flags.owndata) == (np.ndarray, None, True)
    assert new.flags.f_contiguous
    assert_array_equal(new.ravel("F"), x + 1)


def test_a_program_keeps_no_array_alive():
    program, x = CpuProgram(chain(5, 2)), np.zeros(5)
    references = [weakref.ref(array) for array in (x, *program.run([x], []))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_library_call_sees_windows_and_raises_no_float_warning():
    reciprocal = Call(Primitive("divide", lambda out, x, top: np.divide(top, x, out=out)), (6.0,))
    backwards = Window(0, 48, (3,), (-16,), F8)
    call = LibraryCall(reciprocal, Window(1, 0, (3,), (8,), F8), (backwards,), ())
    plan = plan_of([call, increment(3, 1, 2)], [vector(3, 0, 1), vector(3, 1)], [2])
    x = np.array([9, 9, 0, 9, 2, 9, 3, 9.0])
    for given in (x, x[::2]):
        with np.errstate(all="raise"):
            assert CpuProgram(plan).run([given], [])[0].tolist() == [3, 4, np.inf]


def test_complex_and_half_parameters_arrive_in_parts():
    pair, bits = np.zeros(2, F4), np.zeros(1, "u2")
    body = [Argument(0, F4, 0), Argument(1, F4, 1), Argument(2, bits.dtype, 2)]
    body += [Store(at(0), (0, 1)), Store(at(1), (2,))]
    step = launch(body, [pair, bits], [], axes=0, vector=False, scalars=[*pair, *bits])
    step = replace(step, scalars=((1, 0), (1, 1), (0, 0)))
    program = CpuProgram(plan_of([step], inputs=2, parameters=(np.dtype("f2"), np.dtype("c8"))))
    program.run([pair, bits], [0.1, np.complex64(2 - 3j)])
    assert (pair.tolist(), bits.view("f2")[0]) == ([2, -3], np.float16(0.1))


def test_bad_arguments_raise_and_nothing_is_written():
    x = np.zeros(3)
    step = launch([Argument(0, F8, 0), Store(at(0, 1), (0,))], [x], [3], scalars=x[:1])
    program = CpuProgram(plan_of([step], parameters=(F8,)))
    with pytest.raises(TypeError, match="NumPy arrays"):
        program.run([np.float64(1)], [1.0])
    with pytest.raises(TypeError, match="real number"):
        program.run([x], ["one"])
    with pytest.raises(TypeError, match="too few"):
        program.run([x], [])
    assert not x.any()


def test_a_memory_error_comes_before_any_write():
    x = np.zeros(4)
    plan = plan_of([increment(4, 0, 0), increment(4, 0, 1)], [vector(2**57, 1)], [0, 1])
    with pytest.raises(MemoryError):
        CpuProgram(plan).run([x], [])
    assert not x.any()


def test_a_brief_plan_is_one_builtin_with_its_temporaries_on_the_stack():
    program, x = CpuProgram(chain(100, 5)), np.arange(100.0)
    (got,) = program.direct(x)
    assert_array_equal(got, x + 5)
    assert (program.launches, sys.getrefcount(got)) == (5, 2)
    with pytest.raises(TypeError, match="too few"):
        program.direct()
    assert CpuProgram(chain(10_000, 2)).direct is None
    assert CpuProgram(plan_of([increment(4, 0, 0, work=ENDLESS)])).direct is None


def test_a_result_far_too_large_for_memory_fails_promptly():
    huge = plan_of([increment(2**55, 0, 1, work=2**60)], [vector(2**55)], [1])
    with pytest.raises(MemoryError):
        CpuProgram(huge).run([np.zeros(1)], [])


def test_a_listener_hears_every_step_in_order():
    steps = [replace(increment(4, 0, 0), continues=k == 1) for k in range(4)]
    x, heard = np.zeros(4), []
    program = CpuProgram(plan_of(steps))
    with events.listening(heard.append):
        program.run([x], [])
    times = [time for event in heard for time in (event.start, event.end)]
    assert ([event.number for event in heard], times) == ([0, 1, 2, 3], sorted(times))
    assert_array_equal(x, 4)


def test_a_launch_that_is_cut_into_slices_still_covers_its_grid():
    x = np.arange(100_003.0)
    plan = plan_of([increment(x.size, 0, 1, work=ENDLESS)], [vector(x.size)], [1])
    assert_array_equal(CpuProgram(plan).run([x], [])[0], x + 1)


def test_ctrl_c_stops_a_long_plan_between_whole_writes():
    x = np.zeros(400_000)
    halves = [increment(x.size // 2, 0, 0, work=ENDLESS)] * 2
    halves[0] = replace(halves[0], continues=True, pointers=((0, x.nbytes // 2),) * 2)
    program = CpuProgram(plan_of(halves * 5000))

    def interrupt():
        while not x[0]:
            pass
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt)
    with pytest.raises(KeyboardInterrupt):
        thread.start()
        program.run([x], [])
        thread.join()
    signal.signal(signal.SIGINT, previous)
    assert x.min() == x.max() < 5000
    assert_array_equal(CpuProgram(chain(x.size, 2)).run([x], [])[0], x + 2)
