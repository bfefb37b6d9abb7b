"""The graph cache: from a backend and a graph to the program that runs it."""

from __future__ import annotations

import os
import threading
import warnings
from collections import deque
from dataclasses import dataclass
from functools import partial
from math import prod
from operator import attrgetter
from time import perf_counter_ns

from lazyjit import backends, collector, events, metrics
from lazyjit.backends.interface import Backend, CompileError, Program
from lazyjit.events import Site
from lazyjit.ir.graph import Graph
from lazyjit.ir.plan import Chain, Machine, Plan
from lazyjit.runtime import doubts
from lazyjit.runtime.records import Change, Planned, Sites, last_site
from lazyjit.runtime.stored_plans import stored_plan
from lazyjit.settings import Options

# A node and its share of a plan take about a kilobyte, so this caps the cache near 500 MB
# where `cache_size` alone would admit a thousand unrolled time loops.
MOST_NODES = 500_000
_MOST_CLOSER_LOOKS = 2  # at single chains, before one plan looks at them all
_SAME_CODE = 1 / 3  # the share of lines in common, low enough for the two sides of a branch
_REMEMBERED_EVICTIONS = 4096  # by hash alone, to tell a user that the cache is too small
_SUBSTITUTED = "lazyjit uses its slower %s backend in place of %s, because %s"

_HITS = metrics.counter("CachedCompile")
_MISSES = metrics.counter("UncachedCompile")
_EVICTIONS = metrics.counter("CacheEviction")
_FAILURES = metrics.counter("CompileFailure")
_CLOSER_LOOKS = metrics.counter("FaultCompile")
_COMPILE_TIME = metrics.metric("CompileTime", "ns")
_GRAPH_SIZE = metrics.metric("GraphSize")


class CompileWarning(UserWarning):
    """A graph could not be compiled for the CPU, and runs in NumPy instead."""


@dataclass(eq=False, slots=True)
class Cached:
    """A program, shared by equal graphs whatever lines they came from."""

    backend: str
    graph: Graph
    sites: Sites  # of the capture that missed, to say later what changed
    lines: frozenset[Site]
    program: Program
    failure: str | None
    used: int  # when it last ran
    evicted: bool = False
    troubled: frozenset[Chain] | None = frozenset()  # as its program was planned
    closer_looks: int = 0


_programs: dict[tuple[str, Graph], Cached] = {}
_evicted: deque[int] = deque(maxlen=_REMEMBERED_EVICTIONS)

# Hits take no lock. Misses take turns, so that threads on one cold graph compile it once. A fork
# waits its turn too: the child must not inherit a compiler stopped halfway, with its locks held.
COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILING.acquire,
        after_in_parent=COMPILING.release,
        after_in_child=COMPILING.release,
    )


def _schedule(graph: Graph, machine: Machine, troubled: frozenset[Chain] | None) -> Plan:
    def schedule() -> Plan:
        from lazyjit.schedule import plan  # a warm start never needs it

        return plan(graph, machine, troubled)

    return stored_plan(schedule, graph, machine, troubled)


def prepare(name: str, graph: Graph, troubled: frozenset[Chain] | None = frozenset()) -> Program:
    """A program that no counter or cache here knows of."""
    with COMPILING, collector.paused():
        schedule, is_troubled = partial(_schedule, troubled=troubled), troubled != frozenset()
        return doubts.prepare(_able_backend(name), graph, schedule, is_troubled=is_troubled)


def _able_backend(name: str) -> Backend:
    """The backend, or from now on its substitute if it cannot run in this process."""
    backend = backends.load(name)
    if backend.substitute is None:
        return backend
    try:
        backend.check()
    except (MemoryError, RecursionError):  # these may pass
        raise
    except Exception as error:
        import logging  # only those who log pay for the import

        backends.replace(name, backend.substitute)
        # Not a warning, which a filter might raise: nothing is wrong with the user's program.
        logging.getLogger("lazyjit").warning(_SUBSTITUTED, backend.substitute, name, error)
    return backends.load(name)


def look_closer(cached: Cached, chains: set[Chain]) -> Program:
    """A program that tells the faults of these chains apart, which runs the graph from now on."""
    with COMPILING:
        if cached.troubled is not None and not cached.troubled.issuperset(chains):
            start, is_last = perf_counter_ns(), cached.closer_looks >= _MOST_CLOSER_LOOKS
            troubled = None if is_last else cached.troubled.union(chains)
            cached.program = prepare(cached.backend, cached.graph, troubled)
            cached.troubled, cached.closer_looks = troubled, cached.closer_looks + 1
            _CLOSER_LOOKS.add()
            _COMPILE_TIME.add(perf_counter_ns() - start)
        return cached.program


def lookup(graph: Graph, sites: Sites, options: Options) -> Cached:
    key = options.backend, graph
    cached = _programs.get(key)
    if cached is None:
        with COMPILING:
            cached = _programs.get(key)
            if cached is None:
                return _miss(graph, sites, options)
    if cached.failure and options.strict:
        raise CompileError(cached.failure)
    _HITS.value += 1
    return cached


def _miss(graph: Graph, sites: Sites, options: Options) -> Cached:
    _MISSES.add()
    start = perf_counter_ns()
    program, failure = _prepare_or_fall_back(graph, options)
    end = perf_counter_ns()
    _COMPILE_TIME.add(end - start)
    _GRAPH_SIZE.add(len(graph.entries))
    cached = Cached(options.backend, graph, sites, _lines(sites), program, failure, end)
    if events.wanted():
        events.emit(Planned(sites, _why_missed(cached), start, end))
    news = failure and not any(
        old.failure == failure and old.lines == cached.lines for old in _programs.values()
    )
    _programs[options.backend, graph] = cached
    _trim(options.cache_size)
    if failure and news:
        _warn(failure, sites)
    return cached


def _prepare_or_fall_back(graph: Graph, options: Options) -> tuple[Program, str | None]:
    try:
        return prepare(options.backend, graph), None
    except MemoryError:
        raise
    except Exception as error:
        _FAILURES.add()
        if options.strict or not backends.load(options.backend).falls_back:
            raise
        failure = f"compiling for the CPU failed with {type(error).__name__}: {error}"
    return prepare(backends.REFERENCE, graph), failure


def _warn(failure: str, sites: Sites) -> None:
    _, filename, line = last_site(sites) or ("", __file__, 0)
    message = f"lazyjit runs this code in NumPy, because {failure}"
    warnings.warn_explicit(message, CompileWarning, filename, line)


def _trim(most_graphs: int) -> None:
    nodes = sum(len(cached.sites) for cached in _programs.values())
    while len(_programs) > most_graphs or (nodes > MOST_NODES and len(_programs) > 1):
        oldest = min(_programs.values(), key=attrgetter("used"))
        forget(oldest)
        _evicted.append(hash((oldest.backend, oldest.graph)))
        nodes -= len(oldest.sites)
        _EVICTIONS.add()


def forget(cached: Cached) -> None:
    """Drop a graph. The backends keep their kernels."""
    with COMPILING:
        if not cached.evicted:
            cached.evicted = True
            del _programs[cached.backend, cached.graph]


def clear() -> None:
    with COMPILING:
        for cached in list(_programs.values()):
            forget(cached)
        _evicted.clear()


def _lines(sites: Sites) -> frozenset[Site]:
    """With their operations: the graphs on two sides of a break may share a line."""
    return frozenset(filter(None, sites))


def _why_missed(new: Cached) -> Change | None:
    if hash((new.backend, new.graph)) in _evicted:
        what = "nothing, but it was evicted from the graph cache"
        return Change(last_site(new.sites), what, "raise the cache_size option")

    def likeness(old: Cached) -> float:
        return len(old.lines & new.lines) / max(len(old.lines | new.lines), 1)

    def nearness(old: Cached) -> tuple[float, int, int, int]:
        pairs = list(zip(old.graph.entries, new.graph.entries, strict=False))
        dtypes = sum(was.dtype == now.dtype for was, now in pairs)
        sizes = sum(prod(was.shape) == prod(now.shape) for was, now in pairs)
        return likeness(old), dtypes, sizes, old.used

    relatives = [old for old in _programs.values() if likeness(old) >= _SAME_CODE]
    if not relatives:
        return None
    old = max(relatives, key=nearness)
    return difference(old, new.backend, new.graph, new.sites)


def on_same_lines(sites: Sites) -> list[Cached]:
    """The cached graphs that came from exactly these lines, the latest used first."""
    lines = _lines(sites)
    found = [cached for cached in _programs.copy().values() if cached.lines == lines]
    return sorted(found, key=attrgetter("used"), reverse=True)


def difference(old: Cached, backend: str, graph: Graph, sites: Sites) -> Change:
    from lazyjit.runtime.changes import what_changed  # kept out of `import lazyjit`

    if old.backend != backend:
        return Change(last_site(sites), f"the backend was {old.backend}, now {backend}")
    return what_changed(old.graph, old.sites, graph, sites)
