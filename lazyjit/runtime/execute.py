"""Compile a captured graph and run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from time import perf_counter_ns
from typing import Any

from lazyjit import backends, metrics
from lazyjit.backends.interface import Program
from lazyjit.events import emit, listeners
from lazyjit.ir.graph import Capture, Output, capture
from lazyjit.ir.plan import Chain
from lazyjit.runtime.cache import Cached, look_closer, lookup
from lazyjit.runtime.records import Executed, Sites
from lazyjit.runtime.warn import Notice, Said, give, matters, notices
from lazyjit.settings import current

_SYNCS = metrics.counter("Sync")
_EXECUTE_TIME = metrics.metric("ExecuteTime", "ns")


class Compiled:
    """A cached program, with the user's lines for one capture and the options at that time.

    It holds no array. Whoever keeps one drops it when the options change or it is evicted.
    """

    __slots__ = (
        *("_count", "_latest", "_program", "_run", "_verifies"),
        *("brief", "cached", "judges", "sites"),
    )

    def __init__(self, cached: Cached, sites: Sites, verify: bool) -> None:
        self.cached, self.sites = cached, sites
        self.judges: Sequence[Callable[[Any], None]] = ()  # each may raise, given a last result
        self._count, self._verifies = len(cached.graph.results), verify
        self.brief = cached.program  # the latest with a `direct` entry, if the first had one
        # The last flags that a direct call set, and their meaning. Data tends to warn again.
        self._latest: tuple[Program | None, object, list[Notice]] = None, None, []
        self._use(cached.program)

    def _use(self, program: Program) -> None:
        self._program, self.brief = program, program if program.direct else self.brief
        self._run: Callable[[Sequence[Any], Sequence[Any]], list[Any]] = program.run
        if self._verifies:
            from lazyjit.runtime.verify import run_verified  # kept out of `import lazyjit`

            self._run = partial(run_verified, self.cached, program, self.sites)

    def run(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        """One array for each result of the graph: its target, or a new one.

        Any faults follow them, for `warn` to take.
        """
        _SYNCS.value += 1
        cached, program = self.cached, self._program
        cached.used = start = perf_counter_ns()
        results = self._run(arrays, scalars)
        end = perf_counter_ns()
        # `Metric.add`, without the call: this is on the path of every replay.
        _EXECUTE_TIME.total += (elapsed := end - start)
        _EXECUTE_TIME.count += 1
        _EXECUTE_TIME.samples.append((end, elapsed))
        if len(results) > self._count and self._must_run_again(program, results):
            results.clear()
            _SYNCS.value -= 1
            return self.run(arrays, scalars)
        if listeners:
            plan = program.plan
            emit(
                Executed(cached.backend, cached.graph, self.sites, plan, cached.failure, start, end)
            )
        return results

    def after_direct(
        self,
        program: Program,
        results: list[Any],
        arrays: Sequence[Any],
        scalars: Sequence[Any],
        said: Said | None,
    ) -> list[Any]:
        """Finish a call of a program's `direct`, whose results are followed by its flags."""
        (known, flags, heard), report = self._latest, results[-1]
        if program is known and report == flags:
            del results[-1]
        elif program.has_doubts or self._must_run_again(program, results):
            return self.warn(self.run(arrays, scalars), said)
        else:
            heard = self._take_notices(results)
            assert program.plan is not None
            if not (self.judges or Chain in map(type, compress(program.plan.flags, report))):
                self._latest = program, report, heard
        give(heard, {} if said is None else said)
        return results

    def _must_run_again(self, program: Program, results: list[Any]) -> bool:
        """Decode a run's flags into faults. True if a plan with exact detectors must run now."""
        reports, chains = results[self._count :], set[Chain]()
        del results[self._count :]
        for report in reports:
            if type(report) is not bytes:
                results.append(report)
                continue
            assert program.plan is not None
            for meaning in compress(program.plan.flags, report):
                if isinstance(meaning, Chain):
                    chains.add(meaning)
                else:
                    results += meaning
        if is_worthwhile := bool(chains) and matters(self.cached.graph):
            self._use(look_closer(self.cached, chains))
        return is_worthwhile

    def warn(self, results: list[Any], said: Said | None = None) -> list[Any]:
        """Give the warnings that follow a run's results, and return the results alone."""
        if len(results) > self._count:
            give(self._take_notices(results), {} if said is None else said)
        return results

    def _take_notices(self, results: list[Any]) -> list[Notice]:
        faults = results[self._count :]
        del results[self._count :]
        end = self._first_error(results) if self.judges else len(self.sites)
        return notices((x for x in faults if x.position < end), self.cached.graph, self.sites)

    def _first_error(self, results: list[Any]) -> int:
        """The position of the first check that fails. NumPy would not have gone past it."""
        graph, on_host = self.cached.graph, backends.load(self.cached.backend).on_host
        for number, judge in enumerate(self.judges, self._count - len(self.judges)):
            try:
                judge(on_host(results[number]))
            except Exception:
                return graph.results[number].position
        return len(graph.entries)


def compile(captured: Capture) -> Compiled:
    """The program for a capture, on the current backend."""
    options = current()
    sites = [node.site for node in captured.nodes]
    return Compiled(lookup(captured.graph, sites, options), sites, options.verify)


def sync(outputs: Sequence[Output]) -> list[Any]:
    """Compute the outputs now."""
    captured = capture(outputs)
    compiled = compile(captured)
    return compiled.warn(compiled.run(captured.arrays, captured.scalars))
