"""Pick replay, tracing or NumPy for each call of one function."""

from __future__ import annotations

import operator
import os
import sys
import warnings
import weakref
from functools import partial
from time import perf_counter_ns
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from lazyjit import events, metrics, runtime, settings
from lazyjit.events import listeners
from lazyjit.frontend import LAZY_TYPES
from lazyjit.ir.nodes import Site
from lazyjit.lines import caller_at
from lazyjit.runtime.cache import Cached
from lazyjit.settings import Options, current
from lazyjit.tracing import express, run, source
from lazyjit.tracing.kinds import Call, Kinds
from lazyjit.tracing.rewrite import NO_SOURCE, Refusal, hooked
from lazyjit.tracing.shortcut import EAGER, MISS, REPLAY_FILE, Shortcut
from lazyjit.tracing.tape import Obstacle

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

_OUR_FILES = (os.path.dirname(__file__) + os.sep, REPLAY_FILE)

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


def _from_callers_line(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FILES):
        frame = frame.f_back
    site = frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno
    del frame
    return caller_at(site)(function, *args, **kwargs)


class Dispatcher:
    def __init__(self, owner: Any, function: Any, options: dict[str, Any]) -> None:
        """Sets `owner.__call__`. It refers back weakly, so that no cycle keeps arrays alive."""
        self._owner, self._function = weakref.ref(owner), function
        self._pinned = settings.Pinned(options) if options else None
        self._inner = run.underlying(function)
        # A warning's `stacklevel` counts frames, and must find the caller's next to the function's.
        warns = self._inner is not None and "warn" in self._inner.__code__.co_names
        self._enter = _from_callers_line if warns else operator.call
        self._plain = partial(_from_callers_line, function) if warns else function
        self._kinds = Kinds(self._plain)
        self._vetted: tuple[CodeType | None, Refusal | None] = None, None
        if self._inner:
            source.preserve(function, self._inner.__code__)
        self._graphs: set[Cached] = set()
        self._replays: tuple[Shortcut, ...] = ()
        self._planned = 0  # the nodes of the last trace's new graphs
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
            kinds = self._kinds.shortcuts
            for shortcut in kinds + self._replays:
                if (result := shortcut.run(options, args, kwargs)) is not MISS:
                    break
            else:
                if self._refusal(options, args, kwargs) is None:
                    result = self._trace(Call(options, args, kwargs), len(kinds)).result
                    if result is not EAGER:
                        return result
                _EAGER_CALLS.value += 1
                return self._plain(*args, **kwargs)
            if result is EAGER:
                _EAGER_CALLS.value += 1
                result = self._plain(*args, **kwargs)
        finally:
            if token:
                settings.leave(token)
        if shortcut.hits.value % _CALLS_BETWEEN_EXPRESSES == CALLS_BEFORE_EXPRESS:
            self._promote(shortcut)
        return result

    def _promote(self, shortcut: Shortcut) -> None:
        # A function that is left to NumPy may call others, which must have its options.
        if shortcut.express and not (shortcut.obstacle and self._pinned):
            rivals = () if shortcut.obstacle else self._kinds.shortcuts
            self._enter_by(shortcut.express.entry(self._dispatch, rivals))

    def _refusal(self, options: Options, args: Any, kwargs: Any) -> Refusal | None:
        """Why the body cannot run under hooks."""
        if not options.enabled:
            return Refusal("the option enabled is off")
        if not LAZY_TYPES.isdisjoint(map(type, (*args, *kwargs.values()))):
            return Refusal("its arguments are lazy already, and its work joins theirs")
        inner = self._inner
        if inner and inner.__code__ is not self._vetted[0]:
            code = hooked(inner, retry=True)
            self._vetted = inner.__code__, code if isinstance(code, Refusal) else None
            if code is NO_SOURCE:
                _warn_of_no_source(inner)
        return self._vetted[1]

    def _trace(self, call: Call, kinds_seen: int) -> run.Outcome:
        self._misses += 1
        if any(replay.is_stale for replay in self._replays):
            self._keep([replay for replay in self._replays if not replay.is_stale])
        is_full = len(self._replays) >= MOST_SHORTCUTS
        advice = run.Advice(
            is_full=is_full,
            keeps_replay=not is_full or self._misses % _MISSES_PER_REPLAY == 0,
            unreplayed=self._unreplayed,
            planned=self._planned if self._novel >= _MOST_NOVEL_CALLS else 0,
            kinds_seen=kinds_seen,
        )
        start = perf_counter_ns() - sum(time.total for time in _OTHER_TIMES)
        try:
            outcome = run.Run(self._function, call, advice, self._kinds, self._enter).outcome()
        except BaseException:
            _TRACES.value += 1
            raise
        finally:
            _TRACE_TIME.add(
                max(perf_counter_ns() - sum(time.total for time in _OTHER_TIMES) - start, 0)
            )
        if outcome.result is EAGER:
            return outcome
        (_EAGER_CALLS if outcome.surrender else _TRACES).value += 1
        self._unreplayed = self._unreplayed + 1 if outcome.obstacle else 0
        self._planned = sum(len(cached.sites) for cached in outcome.graphs - self._graphs)
        self._novel = self._novel + 1 if self._planned else 0
        self._graphs = {cached for cached in self._graphs | outcome.graphs if not cached.evicted}
        if outcome.shortcut:
            self._add(outcome.shortcut)
        return outcome

    def _add(self, new: Shortcut) -> None:
        """The newest replay comes first. When there is no room, an unused one goes."""
        kept = list(self._replays)
        if len(kept) >= MOST_SHORTCUTS:
            unused = [replay for replay in kept if not replay.hits.value]
            kept.remove((unused or kept)[-1])
        self._keep([new, *kept])

    def _keep(self, replays: list[Shortcut]) -> None:
        if dropped := [old for old in self._replays if old not in replays]:
            self._enter_by(self._call)
            self._past_hits += sum(old.hits.value for old in dropped)
        self._replays = tuple(replays)

    def _call_observed(self, options: Options, args: Any, kwargs: Any) -> Any:
        """The same as `__call__`, with an event for each decision."""
        start, why = perf_counter_ns(), None
        mode: Any = "replayed"
        kinds = self._kinds.shortcuts
        try:
            for shortcut in (shortcuts := kinds + self._replays):
                result = shortcut.run(options, args, kwargs)
                if result is EAGER:
                    why = shortcut.obstacle
                    break
                if result is not MISS:
                    return result
            if not why and (refusal := self._refusal(options, args, kwargs)):
                why = Obstacle(self._site, refusal.reason, refusal.remedy)
            if not why:
                mode = "traced"
                if shortcuts:
                    changes = [shortcut.diagnose(options, args, kwargs) for shortcut in shortcuts]
                    events.emit(events.Retraced(max(changes, key=lambda change: change[0])[1]))
                outcome = self._trace(Call(options, args, kwargs), len(kinds))
                why, result = outcome.surrender, outcome.result
                if outcome.obstacle and not why:
                    events.emit(events.Unreplayable(*outcome.obstacle))
            else:
                result = EAGER
            if why:
                mode = "eager"
                events.emit(events.GaveUp(*why))
            if result is not EAGER:
                return result
            _EAGER_CALLS.value += 1
            return self._plain(*args, **kwargs)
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
        hits = self._past_hits + sum(replay.hits.value for replay in self._replays)
        return CacheInfo(hits, self._misses, MOST_SHORTCUTS, len(self._replays))

    def cache_clear(self) -> None:
        self._enter_by(self._call)
        graphs, self._graphs, self._replays = self._graphs, set(), ()
        self._kinds = Kinds(self._plain)
        self._misses = self._past_hits = self._unreplayed = self._novel = 0
        for cached in graphs:
            runtime.forget(cached)
