"""Compile a captured graph and run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

from lazyjit import metrics
from lazyjit.events import emit, listeners
from lazyjit.ir.graph import Capture, Output, capture
from lazyjit.runtime.cache import Cached, lookup
from lazyjit.runtime.records import Executed, Sites
from lazyjit.settings import current

_SYNCS = metrics.counter("Sync")
_EXECUTE_TIME = metrics.metric("ExecuteTime", "ns")


class Compiled:
    """A cached program and the lines of one capture, under the options of that moment.

    It holds no array. Whoever keeps one drops it when the options change or it is evicted.
    """

    __slots__ = ("_run", "cached", "sites")

    def __init__(self, cached: Cached, sites: Sites, verify: bool) -> None:
        self.cached = cached
        self.sites = sites
        self._run: Callable[[Sequence[Any], Sequence[Any]], list[Any]] = cached.program.run
        if verify:
            from lazyjit.runtime.verify import run_verified  # kept out of `import lazyjit`

            self._run = partial(run_verified, cached, sites)

    def run(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        """One array for each result of the graph: its target, or a new one."""
        _SYNCS.value += 1
        cached = self.cached
        cached.used = start = perf_counter_ns()
        results = self._run(arrays, scalars)
        end = perf_counter_ns()
        # `Metric.add`, without the call: this is on the path of every replay.
        _EXECUTE_TIME.total += (elapsed := end - start)
        _EXECUTE_TIME.count += 1
        _EXECUTE_TIME.samples.append((end, elapsed))
        if listeners:
            plan = cached.program.plan
            emit(
                Executed(cached.backend, cached.graph, self.sites, plan, cached.failure, start, end)
            )
        return results


def compile(captured: Capture) -> Compiled:
    """The program for a capture, on the current backend."""
    options = current()
    sites = [node.site for node in captured.nodes]
    return Compiled(lookup(captured.graph, sites, options), sites, options.verify)


def sync(outputs: Sequence[Output]) -> list[Any]:
    """Compute the outputs now."""
    captured = capture(outputs)
    return compile(captured).run(captured.arrays, captured.scalars)
