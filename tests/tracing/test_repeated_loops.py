"""Long loops over whole arrays, whose turns are traced once and replayed."""

import gc
import signal
import threading
import tracemalloc
import weakref
from itertools import count, product
from unittest.mock import patch

import numpy as np
import pytest

import lazyjit
from lazyjit import events, metrics
from lazyjit.loops import sites
from lazyjit.runtime.records import Executed
from lazyjit.tracing.repeating import repeater
from lazyjit.tracing.rewrite import repeats
from lazyjit.tracing.state import loop_choice
from tests.fuzz.array_loops import difference, repeating
from tests.tracing.helpers import assert_same

N = 20_011
needs_timers = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")


def field(size=N):
    return np.random.default_rng(0).random(size)


def counts(function, *args):
    """The result, the operations that were traced, and the counters."""
    heard = []
    with events.listening(heard.append), metrics.scope() as counted:
        result = function(*args)
    return result, sum(isinstance(event, events.Recorded) for event in heard), counted


def loops_of(function, *args):
    return [finding.reason for finding in function.explain(*args).loops]


def relax(u, steps):
    out = np.empty((steps, 3))
    for t in range(steps):
        u = u + 0.25 * (np.roll(u, 1) - u)
        out[t] = u[:3] / u.sum()
    return u, out


def test_ten_times_the_turns_add_nothing_to_tracing_and_planning():
    found = []
    for steps in (150, 1500):
        lazyjit.runtime.clear()
        got, traced, counted = counts(lazyjit.trace(relax, backend="numpy"), field(), steps)
        found.append((traced, counted["UncachedCompile"], counted["Trace"]))
        assert counted["RepeatedTurn"] == steps - 2
    np.testing.assert_allclose(got[1], relax(field(), 1500)[1], rtol=1e-13)
    assert found[0] == found[1]


def test_a_loop_of_unknown_length_is_treated_as_it_first_proved_to_be():
    def f(u, end):
        t = 0.0
        while t < end:
            u, t = u - np.sin(u) / u.sum(), t + 1
        return u

    traced = lazyjit.trace(f, backend="numpy")
    first, later = (counts(traced, field(3000), 500) for _ in range(2))
    assert first[0].tobytes() == later[0].tobytes()
    assert first[2]["RepeatedTurn"] == later[2]["RepeatedTurn"] > 490 and later[1] < 20


def test_a_list_comprehension_is_repeated_too():
    def f(table):
        return [np.tanh(row).max() for row in table if row[0] > 0.1]

    table = field(400 * 20_000).reshape(400, -1)
    got, operations, counted = counts(lazyjit.trace(f, backend="numpy"), table)
    assert_same(got, f(table))
    assert counted["RepeatedTurn"] > 300 and operations < 300


def test_an_inner_loop_is_counted_once_and_then_repeated_from_its_first_turn():
    def f(u):
        means = []
        for _ in range(12):
            for _ in range(400):
                u = np.tanh(u) * 0.5 + 0.25
            means.append(u.max())
        return means

    got, operations, counted = counts(lazyjit.trace(f, backend="numpy"), field(2000))
    assert_same(got, f(field(2000)))
    assert counted["RepeatedTurn"] == 12 * 400 - 2 and operations < 200


def test_a_call_that_leaves_a_replay_after_a_write_may_go_on_by_repeats():
    def f(u, turns):
        u += 1
        while u[0] < turns[0]:
            u += np.tanh(u) * 0 + 1

    traced = lazyjit.trace(f, backend="numpy")
    for turns in (6, 9, 6, 90, 90):
        u = np.zeros(2 * N)
        traced(u, np.array([turns]))
        assert u.min() == u.max() == turns
    assert metrics.counter_value("RepeatedTurn") and traced.cache_info().hits


def test_a_loop_after_foreign_code_fuses_its_ufuncs_from_the_first_turn():
    def f(u, log):
        log.sort()
        for _ in range(2000):
            u = np.sin(u) * 0.5 + np.exp(-u * u) * 0.25 - u / (1 + u.sum()) + np.roll(u, 1) * 0.125
        return u

    got, operations, counted = counts(lazyjit.trace(f), field(100), [])
    np.testing.assert_allclose(got, f(field(100), []), rtol=1e-12)
    assert counted["RepeatedTurn"] == 1998 and operations < 100 and not counted["numpy::sin"]


def test_every_call_gives_the_bits_of_the_first():
    traced = lazyjit.trace(relax)
    results = [traced(field(), steps)[1][:200].tobytes() for steps in (200, 300, 200, 200)]
    assert len(set(results)) == 1


def test_a_function_has_one_value_before_in_and_after_a_loop():
    @lazyjit.trace
    def f(x):
        before, unequal = np.tanh(x), 0
        for t in range(400):
            inside = np.tanh(x)
            unequal += (inside != before).sum()
            if t % 100 == 99:
                unequal += sorted([np.tanh(x[t])], key=id)[0] != before[t]
        return unequal + (np.tanh(x) != inside).sum()

    assert f(field() * 3) == 0 and metrics.counter_value("RepeatedTurn")


def test_turns_with_no_sum_go_in_blocks_that_change_no_bit():
    def f(u, steps):
        for t in range(steps):
            u[1:] = np.sin(u[:-1]) + t * 0.001

    blocked, single = field(), field()
    _, _, counted = counts(lazyjit.trace(f), blocked, 2000)
    assert counted["Sync"] < 600
    for first in range(0, 2000, 1000):
        step = lazyjit.trace(lambda u, t: np.copyto(u[1:], np.sin(u[:-1]) + t * 0.001))
        for t in range(first, first + 1000):
            step(single, t)
    np.testing.assert_array_equal(blocked, single)


def test_a_temporary_is_not_stored():
    def f(u, steps):
        for _ in range(steps):
            change = np.tanh(u[1:] - u[:-1])
            u[1:] += 0.25 * change

    heard = []
    with events.listening(heard.append):
        lazyjit.trace(f, backend="numpy")(field(), 300)
    results = [len(event.graph.results) for event in heard if isinstance(event, Executed)]
    assert len(results) > 2 and set(results) == {1}


def test_foreign_calls_on_every_turn_leave_the_rest_of_it_replayed():
    def f(u, log):
        for t in iter(range(500)):
            u = np.tanh(u) * 0.5 + u * 0.25
            log.insert(0, f"turn {t}")
            if t % 7 == 0:
                log.sort()
        return u

    traced, logs = lazyjit.trace(f, backend="numpy"), ([], [])
    got, operations, counted = counts(traced, field(2 * N), logs[0])
    assert_same((got, logs[0]), (f(field(2 * N), logs[1]), logs[1]))
    assert counted["RepeatedTurn"] > 450 and operations < 200
    reasons = loops_of(traced, field(2 * N), [])
    assert reasons[0] == "repeated" and "insert() cannot be traced" in reasons[1]


def test_turns_that_keep_changing_go_back_to_python():
    def f(u):
        for t in range(600):
            u = np.tanh(u[: len(u) - (t > 20)])
        return u

    traced = lazyjit.trace(f, backend="numpy")
    got, operations, _ = counts(traced, field())
    assert_same(got, f(field()))
    assert operations < 200


def test_a_plain_loop_that_grows_hot_is_repeated_with_numpys_bits(monkeypatch):
    def f(u, rates):
        for t in iter(range(400)):
            u = u + rates["slow"] * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + np.sin(t)
            u = (u[::-1] + u * u) * 0.25 - np.maximum(u, 0.1) / np.exp(u).sum()
        return u

    monkeypatch.setattr(repeats, "HOT_NS", 0)
    monkeypatch.setattr(repeater, "LOST_LAPS", 10**9)
    monkeypatch.setattr(repeater, "_LOST_EXECUTIONS", 10**9)
    traced, args = lazyjit.trace(f), (field(20), {"slow": 0.1})
    for _ in range(2):
        got, _, counted = counts(traced, *args)
        assert got.tobytes() == f(*args).tobytes() and counted["RepeatedTurn"]
    assert "repeated: with NumPy's bits" in loops_of(traced, *args)


def test_a_plain_loop_with_a_new_shape_at_each_call_is_not_traced_for_ever(monkeypatch):
    def f(u):
        for _ in iter(range(150)):
            u = (u + np.roll(u, 1) + np.roll(u, -1)) * 0.25 + u * u * 0.125
        return u

    monkeypatch.setattr(repeats, "HOT_NS", 0)
    monkeypatch.setattr(repeater, "LOST_LAPS", 10**9)
    monkeypatch.setattr(repeater, "perf_counter_ns", count(step=10**10).__next__)
    traced = lazyjit.trace(f)
    found = [counts(traced, field(size))[2]["RepeatedTurn"] for size in range(50, 62)]
    assert found[1] and not any(found[-5:])


def test_repeats_and_machine_code_never_hold_one_loops_variables_at_once():
    def f(u):
        for i, j in product(range(60), range(60)):
            u = (u + u[::-1]) * 0.25 + u * u * 0.125 - (u - i) * (j * 1e-4)
        return u

    with repeating("exact"), patch.object(sites, "HOT_TURNS", 5000):
        got = lazyjit.trace(f)(field(4))
    assert got.tobytes() == f(field(4)).tobytes()
    assert bool(metrics.counter_value("LoopRun")) != bool(metrics.counter_value("RepeatedTurn"))


def test_a_hot_loop_with_no_work_on_arrays_compiles_no_kernel(monkeypatch):
    def f(x):
        table = {}
        for i in iter(range(len(x))):
            table[sorted(str(i))[0]] = x[i] * 2
        return table

    monkeypatch.setattr(repeats, "HOT_NS", 0)
    monkeypatch.setattr(repeats, "SHORTEST_TURN_NS", 0)
    got, _, counted = counts(lazyjit.trace(f), field(3000))
    assert got == f(field(3000)) and not counted["UncachedCompile"]


def test_heavy_work_around_a_loop_over_elements_keeps_its_kernels(monkeypatch):
    def f(x):
        y, total = x * 2 + 1, 0
        for i in range(3000):
            total += y[i] > 2
        return (y - total) * 3

    monkeypatch.setattr(loop_choice, "HEAVY_ELEMENTS", N)
    traced = lazyjit.trace(f, backend="numpy")
    for _ in range(2):
        got, operations, counted = counts(traced, field(2 * N))
        assert_same(got, f(field(2 * N)))
        assert counted["Sync"] == 2 and operations < 50


def test_memory_does_not_grow_with_the_turns_and_no_array_outlives_the_call():
    traced, peaks = lazyjit.trace(relax, backend="numpy"), []
    for steps in (150, 150, 400):
        u = field()
        tracemalloc.start()
        gc.disable()
        try:
            alive = [weakref.ref(x) for x in (u, *traced(u, steps))]
            peaks.append(tracemalloc.get_traced_memory()[1])
            del u
            assert not any(x() is not None for x in alive)
        finally:
            gc.enable()
            tracemalloc.stop()
    assert peaks[2] < peaks[1] + 8 * N and metrics.counter_value("RepeatedTurn")


def test_an_object_with_a_finaliser_lasts_as_long_as_its_variable():
    class Handle:
        def __del__(self):
            closed.append(self.number)

    def f(u):
        for t in range(9):
            handle = Handle()
            handle.number, u = t, u * 0.5
        return len(closed)

    closed = []
    with repeating("kernels"):
        assert lazyjit.trace(f, backend="numpy")(field(5)) <= 8


class Simulation:
    def __init__(self):
        self.u, self.steps, self.is_cancelled = np.zeros(200_000), 0, False

    def run(self, steps):
        for _ in range(steps):
            if self.is_cancelled:
                return "cancelled"
            self.steps += 1
            self.u[1:-1] = np.maximum(self.u[2:], self.u[:-2]) + 1
        return "finished"


@needs_timers
def test_a_signal_handler_sees_a_field_in_step_with_its_counter():
    simulation, leads = Simulation(), []

    def look(*_):
        if metrics.counter_value("Replay") > 2:
            leads.append(simulation.u[100_000] - simulation.steps)
        if len(leads) == 10:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    old = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
    try:
        with pytest.raises(KeyboardInterrupt):
            lazyjit.trace(Simulation.run)(simulation, 50_000)
        assert signal.getsignal(signal.SIGALRM) is look
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old)
    assert set(leads) <= {0, -1} and simulation.steps - simulation.u[100_000] in (0, 1)


def test_a_flag_that_another_thread_sets_is_seen():
    simulation = Simulation()

    def cancel():
        while simulation.steps < 100:
            threading.Event().wait(0.002)
        simulation.is_cancelled = True

    threading.Thread(target=cancel, daemon=True).start()
    assert lazyjit.trace(Simulation.run)(simulation, 10**7) == "cancelled"


def test_private_names_and_the_users_stop_iteration():
    class Walker:
        def run(self, u, items):
            __rate = 0.5
            try:
                for _ in range(20):
                    u = u * __rate + next(items)
                    self.__last = u
            except StopIteration:
                return u, self.__last

    with repeating("kernels"):
        got = lazyjit.trace(Walker.run, backend="numpy")(Walker(), field(5), iter(range(9)))
    assert_same(got, Walker().run(field(5), iter(range(9))))
    assert metrics.counter_value("RepeatedTurn")


def test_a_loop_that_cannot_be_outlined_is_planned_in_equal_stretches(monkeypatch):
    class Base:
        def rate(self):
            return 0.5

    class Model(Base):
        def run(self, u):
            for _ in range(300):
                u[1:] = np.tanh(u[:-1]) * super().rate()

    monkeypatch.setattr("lazyjit.tracing.hooks.loops.STRETCH", 100)
    _, _, counted = counts(lazyjit.trace(Model.run, backend="numpy"), Model(), field(3 * N))
    assert counted["Sync"] > 5 and counted["UncachedCompile"] <= 2


@pytest.mark.parametrize(("backend", "seeds"), [("numpy", range(40)), ("cpu", range(60, 63))])
def test_random_loops_do_what_the_plain_ones_do(backend, seeds):
    for seed in seeds:
        assert (found := difference(seed, backend)) is None, found
    assert metrics.counter_value("RepeatedTurn")


def test_a_loop_whose_generator_does_the_work_keeps_that_in_kernels():
    def states(u):
        for _ in range(60):
            u = np.tanh(u) + 0.5
            yield u

    def f(u):
        total = u
        for state in states(u):
            total = total + state
        return total

    traced = lazyjit.trace(f, backend="numpy")
    got, operations, counted = counts(traced, field(2 * N))
    assert_same(got, f(field(2 * N)))
    assert operations >= 180 and not counted["RepeatedTurn"]


def test_a_plain_loop_after_kernels_keeps_their_values_with_few_plans_and_still_warns():
    @lazyjit.trace
    def f(x):
        whole, unequal = np.log(x), 0
        if whole.sum() == 0:
            return None
        for n in range(1000, 0, -1):
            unequal += (np.log(x[:n]) != whole[:n]).sum() + (
                np.log(x[:n] * (n > 1)).base is not None
            )
        return unequal

    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert f(field(2 * N)) == 0
    assert metrics.counter_value("UncachedCompile") < 30
