"""Times engines side by side on one workload, after checking each one's result."""

import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import lazyjit
from bench.agreement import differences, leaves
from bench.engines import ENGINES, OURS, PEERS
from bench.workloads.spec import Workload

ROUNDS = 3
ROUND_S = 0.06
BATCH_S = 1e-3  # quick calls are timed in batches this long, to drown the clock's own cost
QUIET_S = 0.02  # two ticks of the slowest clock that accounts for threads' time
MOST_SETTLE_S = 0.4


class WrongResultError(Exception):
    """An engine's result is not NumPy's."""


class TooSlow(BaseException):  # compilers catch `Exception`, and try another way
    """A peer was stopped in its first call."""


@dataclass
class Measurement:
    name: str
    kind: str
    seconds: dict[str, float] = field(default_factory=dict)
    first_call: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # why a peer has no time
    counters: dict[str, int] = field(default_factory=dict)  # lazyjit's, over one steady call

    def speedup(self, *engines: str) -> float:
        """The best of these engines over NumPy. One that has no time counts as NumPy."""
        base = self.seconds["numpy"]
        return max(base / self.seconds.get(engine, base) for engine in engines)


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def race(runs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The least seconds that each takes, over interleaved rounds."""
    best = dict.fromkeys(runs, np.inf)
    for _ in range(ROUNDS):
        for name, run in runs.items():
            _settle()
            best[name] = min(best[name], _round(run))
    return best


def _settle() -> None:
    """Wait for the previous engine's worker threads to stop spinning."""
    for _ in range(round(MOST_SETTLE_S / QUIET_S)):
        used = time.process_time()
        time.sleep(QUIET_S)
        if time.process_time() - used < QUIET_S / 10:
            return


def _round(run: Callable[[], Any]) -> float:
    best = timed(run)[0]
    deadline = time.perf_counter() + ROUND_S - best
    while (start := time.perf_counter()) < deadline:
        batch = 1 + int(BATCH_S / best)
        for _ in range(batch):
            run()
        best = min(best, (time.perf_counter() - start) / batch)
    return best


def check(name: str, got: Any, want: Any) -> None:
    if difference := next(differences(got, want), None):
        raise WrongResultError(f"{name}: {difference}")


def _check_values(name: str, got: Any, want: Any) -> None:
    """A peer need only match the result's values, or the arguments' if there is no result."""
    got, want = (leaves(result) or leaves(args) for result, args in (got, want))
    # In NumPy's dtype, and so to its precision: Numba widens float32 to meet a Python float.
    check(name, [g.astype(w.dtype) for g, w in zip(got, want, strict=True)], want)


@contextmanager
def _at_most(seconds: float | None) -> Iterator[None]:
    if not seconds or not hasattr(signal, "setitimer"):
        yield
        return

    def stop(number: int, frame: Any) -> None:
        # One that is waiting for a C++ compiler is nearly done, and would leave it running.
        if frame.f_globals.get("__name__") not in ("selectors", "subprocess", "threading"):
            raise TooSlow(f"over {seconds:g} s")

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def measure(
    workload: Workload, engines: Iterable[str], scale: float = 1.0, patience: float | None = None
) -> Measurement:
    """A peer's failure is recorded; lazyjit's is raised."""
    row = Measurement(workload.name, workload.kind)
    want = _outcome("numpy", workload, scale, seed=0)
    runs = {}
    for engine in ("numpy", *engines):
        try:
            run, observe = ENGINES[engine](workload.fn, workload.arguments(scale))
            with _at_most(patience if engine in PEERS else None):
                first_call, result = timed(run)
            (check if engine in OURS else _check_values)(workload.name, observe(result), want)
        except (Exception, TooSlow) as error:
            if engine in OURS:
                raise
            row.faults[engine] = f"{type(error).__name__}: {error}"[:200]
        else:
            runs[engine], row.first_call[engine] = run, first_call
    row.seconds = race(runs)
    row.counters = _counters(runs["lazyjit"])
    # The path that was timed must be right too, on data and scalars that it has not seen.
    want = _outcome("numpy", workload, scale, seed=1)
    for engine in runs.keys() & {"lazyjit", "numba"}:
        check(workload.name, _outcome(engine, workload, scale, seed=1), want)
    return row


def _outcome(engine: str, workload: Workload, scale: float, seed: int) -> tuple[Any, Any]:
    run, observe = ENGINES[engine](workload.fn, workload.arguments(scale, seed))
    return observe(run())


def _counters(run: Callable[[], Any]) -> dict[str, int]:
    with lazyjit.metrics.scope() as counted:
        run()
    return dict(counted)


def _two_steps(x: np.ndarray) -> np.ndarray:
    return np.sqrt(x) + x


def load(engines: Iterable[str]) -> None:
    """Compile something small, so that no workload's first call pays for loading a compiler."""
    for engine in engines:
        ENGINES[engine](_two_steps, (np.ones(100_000),)).run()
