"""After Ctrl-C or a MemoryError, each write is whole or not begun, and the process still works."""

import signal
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from time import process_time

import numpy as np
import pytest

import lazyjit
from tests.faults.functions import (
    affine,
    many_steps,
    three_arguments,
    three_writes,
    write_then_exhaust,
)
from tests.platforms import needs_posix

PACKAGE = str(Path(lazyjit.__file__).parent)


@contextmanager
def raising_at(moment, error):
    """Raise as lazyjit enters its nth function, which is one place where Python checks signals."""
    entered = count()

    def on_call(frame, event, _):
        if frame.f_code.co_filename.startswith(PACKAGE) and next(entered) == moment:
            raise error

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        with suppress(error):
            yield entered
    finally:
        sys.settrace(previous)


def contents(x, y, state):
    assert type(state.total) is np.ndarray
    return [x.tolist(), y.tolist(), state.total.tolist()]


# Python reports and drops what is raised while a generator is closed or a weak reference dies.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("error", "path", "trials"),
    [
        (KeyboardInterrupt, "plan", 40),
        (KeyboardInterrupt, "trace", 120),
        (KeyboardInterrupt, "replay", 50),
        (MemoryError, "trace", 70),
    ],
)
def test_an_interruption_at_any_moment_leaves_whole_writes_and_a_usable_process(
    error, path, trials
):
    finished = three_arguments()
    expected = three_writes(*finished).tolist()
    before, after = contents(*three_arguments()), contents(*finished)
    warm = lazyjit.trace(three_writes, strict=True)
    warm(*three_arguments())

    def interrupted(moment):
        if path == "plan":
            warm.cache_clear()
        traced = lazyjit.trace(three_writes, strict=True) if path == "trace" else warm
        given = three_arguments()
        with raising_at(moment, error) as entered:
            traced(*given)
        for now, *allowed in zip(contents(*given), before, after, strict=True):
            assert now in allowed, f"at call {moment}"
        given = three_arguments()
        assert (traced(*given).tolist(), contents(*given)) == (expected, after), f"after {moment}"
        assert not lazyjit.get_option("strict"), f"after {moment}"
        original = np.zeros(1)
        lazyjit.lazy(original)[0] = 1
        assert original[0] == 1, f"explicit lazy mode, after {moment}"
        return next(entered)

    calls = interrupted(None)
    tidying_up = range(max(0, calls - 40), calls)
    for moment in sorted({*range(0, calls, max(1, calls // trials)), *tidying_up}):
        interrupted(moment)


def test_a_result_too_large_for_memory_raises_and_spoils_no_later_call():
    traced, x = lazyjit.trace(write_then_exhaust), np.zeros(50_000)
    with pytest.raises(MemoryError):
        traced(x, np.broadcast_to(1.0, (2**44,)))
    assert set(x) in ({0}, {1})
    x[:] = 0
    assert set(traced(x, np.ones(9))) == {2}


@needs_posix("setitimer")
def test_ctrl_c_is_heard_promptly_during_a_plan_of_many_seconds():
    traced, x = lazyjit.trace(many_steps, threads=1), np.zeros(16_000_000)
    ticks = [process_time()]

    def press_ctrl_c(*_):
        ticks.append(process_time())
        if lazyjit.metrics.counter_value("KernelLaunch"):
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise KeyboardInterrupt

    # The timer counts this process's own time, so a busy machine does not matter.
    previous = signal.signal(signal.SIGPROF, press_ctrl_c)
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            traced(x, 500)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert ticks[-1] - ticks[-2] < 3
    assert x.min() == x.max() < 100
    assert set(lazyjit.trace(affine)(np.ones(9))) == {4}
