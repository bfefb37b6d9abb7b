"""Pick replay, tracing or NumPy for each call of one function."""

from __future__ import annotations

import warnings
import weakref
from time import perf_counter_ns
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from lazyjit import events, metrics, runtime, settings
from lazyjit.events import listeners
from lazyjit.ir.nodes import Site
from lazyjit.runtime.cache import Cached
from lazyjit.settings import Options, current
from lazyjit.tracing import express, run, source
from lazyjit.tracing.rewrite import NO_SOURCE, Refusal, hooked
from lazyjit.tracing.shortcut import EAGER, MISS, Shortcut
from lazyjit.tracing.tape import Obstacle
from lazyjit.tracing.values import LAZY

# Shortcuts are tried in turn, at a fifth of a microsecond each; few functions need a handful.
MOST_SHORTCUTS = 32
# Making a replay costs as much as a trace, so a function that has run out makes few more.
_MISSES_PER_REPLAY = 16
# After this many calls in a row have needed a new graph, planning counts as a cost of every call.
_MOST_NOVEL_CALLS = 32
# A shortcut becomes the function's entry after this many calls, and again now and then if calls
# keep reaching it through the dispatcher: the options or the error state may be new objects.
CALLS_BEFORE_EXPRESS = 256
_CALLS_BETWEEN_EXPRESSES = 4096

_TRACES = metrics.counter("Trace")
_EAGER_CALLS = metrics.counter("EagerCall")
_TRACE_TIME = metrics.metric("TraceTime", "ns")
_OTHER_TIMES = [metrics.metric(name, "ns") for name in ("CompileTime", "ExecuteTime")]


class CacheInfo(NamedTuple):
    """Calls that were replayed, and that were traced; the replays allowed, and kept."""

    hits: int
    misses: int
    maxsize: int
    currsize: int


def _warn_of_no_source(function: FunctionType) -> None:
    code, (reason, remedy) = function.__code__, NO_SOURCE
    warnings.warn_explicit(
        f"lazyjit runs {code.co_qualname} as plain NumPy, because {reason}; {remedy}",
        UserWarning,
        code.co_filename,
        code.co_firstlineno,
        registry=function.__globals__.setdefault("__warningregistry__", {}),
    )


class Dispatcher:
    def __init__(self, owner: Any, function: Any, options: dict[str, Any]) -> None:
        """Sets `owner.__call__`. It refers back weakly, so that no cycle keeps arrays alive."""
        self._owner, self._function = weakref.ref(owner), function
        self._pinned = settings.Pinned(options) if options else None
        self._inner = run.underlying(function)
        self._vetted: tuple[CodeType | None, Refusal | None] = None, None
        if self._inner:
            source.preserve(function, self._inner.__code__)
        self._graphs: set[Cached] = set()
        self._shortcuts: tuple[Shortcut, ...] = ()
        self._misses = self._past_hits = 0
        self._unreplayed = self._novel = 0  # in a row: traces with no replay, and with a new graph
        self._enter_by(self._call)

    def _enter_by(self, entry: Any) -> None:
        if (owner := self._owner()) is not None:
            owner.__call__ = entry

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch(args, kwargs)

    def _dispatch(self, args: Any, kwargs: Any) -> Any:
        token = self._pinned and self._pinned.enter()
        try:
            options = current()
            if listeners or options.log:
                return self._call_observed(options, args, kwargs)
            for shortcut in self._shortcuts:
                if (result := shortcut.run(options, args, kwargs)) is not MISS:
                    break
            else:
                if self._refusal(options, args, kwargs) is None:
                    return self._trace(options, args, kwargs).result
                _EAGER_CALLS.value += 1
                return self._function(*args, **kwargs)
            if result is EAGER:
                _EAGER_CALLS.value += 1
                result = self._function(*args, **kwargs)
        finally:
            if token:
                settings.leave(token)
        if shortcut.hits.value % _CALLS_BETWEEN_EXPRESSES == CALLS_BEFORE_EXPRESS:
            self._promote(shortcut)
        return result

    def _promote(self, shortcut: Shortcut) -> None:
        # A function that is left to NumPy may call others, which must have its options.
        if shortcut.express and not (shortcut.obstacle and self._pinned):
            self._enter_by(shortcut.express.entry(self._dispatch))

    def _refusal(self, options: Options, args: Any, kwargs: Any) -> Refusal | None:
        """Why the body cannot run under hooks."""
        if not options.enabled:
            return Refusal("the option enabled is off")
        if not LAZY.isdisjoint(map(type, (*args, *kwargs.values()))):
            return Refusal("its arguments are lazy already, and its work joins theirs")
        inner = self._inner
        if inner and inner.__code__ is not self._vetted[0]:
            code = hooked(inner, retry=True)
            self._vetted = inner.__code__, code if isinstance(code, Refusal) else None
            if code is NO_SOURCE:
                _warn_of_no_source(inner)
        return self._vetted[1]

    def _trace(self, options: Options, args: Any, kwargs: Any) -> run.Outcome:
        self._misses += 1
        if any(shortcut.is_stale for shortcut in self._shortcuts):
            self._keep([shortcut for shortcut in self._shortcuts if not shortcut.is_stale])
        is_full = len(self._shortcuts) >= MOST_SHORTCUTS
        advice = run.Advice(
            keeps_replay=not is_full or self._misses % _MISSES_PER_REPLAY == 0,
            unreplayed=self._unreplayed,
            known_graphs=self._graphs if self._novel >= _MOST_NOVEL_CALLS else None,
        )
        start, gave_up = perf_counter_ns() - sum(time.total for time in _OTHER_TIMES), False
        try:
            outcome = run.traced(self._function, args, kwargs, options, advice)
            gave_up = outcome.gave_up
        finally:
            (_EAGER_CALLS if gave_up else _TRACES).value += 1
            _TRACE_TIME.add(
                max(perf_counter_ns() - sum(time.total for time in _OTHER_TIMES) - start, 0)
            )
        self._unreplayed = self._unreplayed + 1 if outcome.obstacle else 0
        self._novel = 0 if outcome.graphs <= self._graphs else self._novel + 1
        self._graphs = {cached for cached in self._graphs | outcome.graphs if not cached.evicted}
        if outcome.shortcut:
            self._add(outcome.shortcut)
        return outcome

    def _add(self, new: Shortcut) -> None:
        """Replays come first, the newest at the front. When there is no room, the unused go."""
        kept = list(self._shortcuts)
        if len(kept) >= MOST_SHORTCUTS:
            unused = [shortcut for shortcut in kept if not shortcut.hits.value]
            dropped = unused if new.obstacle else unused[-1:]
            kept = [shortcut for shortcut in kept if shortcut not in (dropped or kept[-1:])]
        self._keep(sorted([new, *kept], key=lambda shortcut: shortcut.obstacle is not None))

    def _keep(self, shortcuts: list[Shortcut]) -> None:
        if dropped := [old for old in self._shortcuts if old not in shortcuts]:
            self._enter_by(self._call)
            self._past_hits += sum(old.hits.value for old in dropped if not old.obstacle)
        self._shortcuts = tuple(shortcuts)

    def _call_observed(self, options: Options, args: Any, kwargs: Any) -> Any:
        """The same as `__call__`, with an event for each decision."""
        start, why = perf_counter_ns(), None
        mode: Any = "replayed"
        try:
            for shortcut in self._shortcuts:
                result = shortcut.run(options, args, kwargs)
                if result is EAGER:
                    why = shortcut.obstacle
                    break
                if result is not MISS:
                    return result
            refusal = None if why else self._refusal(options, args, kwargs)
            if refusal:
                why = Obstacle(self._site, refusal.reason, refusal.remedy)
            if why:
                mode = "eager"
                events.emit(events.GaveUp(*why))
                _EAGER_CALLS.value += 1
                return self._function(*args, **kwargs)
            mode = "traced"
            if self._shortcuts:
                changes = [shortcut.diagnose(options, args, kwargs) for shortcut in self._shortcuts]
                events.emit(events.Retraced(max(changes, key=lambda change: change[0])[1]))
            outcome = self._trace(options, args, kwargs)
            if outcome.gave_up:
                mode = "eager"
            elif outcome.obstacle:
                events.emit(events.Unreplayable(*outcome.obstacle))
            if outcome.shortcut and outcome.shortcut.obstacle and outcome.gave_up:
                events.emit(events.GaveUp(*outcome.shortcut.obstacle))
            return outcome.result
        finally:
            events.emit(events.Called(self._site, mode, start, perf_counter_ns()))

    @property
    def _site(self) -> Site:
        code = self._inner and self._inner.__code__
        if code is None:
            return Site(repr(self._function), "", 0)
        return Site(code.co_qualname, code.co_filename, code.co_firstlineno)

    def cache_info(self) -> CacheInfo:
        express.update_counters()
        replays = [shortcut for shortcut in self._shortcuts if not shortcut.obstacle]
        hits = self._past_hits + sum(shortcut.hits.value for shortcut in replays)
        return CacheInfo(hits, self._misses, MOST_SHORTCUTS, len(replays))

    def cache_clear(self) -> None:
        self._enter_by(self._call)
        graphs, self._graphs, self._shortcuts = self._graphs, set(), ()
        self._misses = self._past_hits = self._unreplayed = self._novel = 0
        for cached in graphs:
            runtime.forget(cached)
