"""Pick replay, tracing or NumPy for each call of one function."""

from __future__ import annotations

import operator
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from time import perf_counter_ns
from types import CodeType, FunctionType
from typing import Any, Literal

from lazyjit import events, metrics, runtime, settings
from lazyjit.events import Site, listeners
from lazyjit.frontend import LAZY_TYPES
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.lines import caller_at
from lazyjit.remedies import Remedy
from lazyjit.replay import entries
from lazyjit.replay.builder import Obstacle
from lazyjit.replay.codegen import REPLAY_FILE
from lazyjit.replay.dump import script_text
from lazyjit.replay.entries import Replay
from lazyjit.replay.objects import DETACHED, EAGER, MISS
from lazyjit.replay.paths import Detour, Junction
from lazyjit.runtime.cache import Cached
from lazyjit.settings import Options, current
from lazyjit.structs import TupleStruct
from lazyjit.tracing.bailouts import BailOuts, CallArguments
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.rewrite import looping, source
from lazyjit.tracing.rewrite.detaching import preparing_copy
from lazyjit.tracing.rewrite.repeats import REPEATER
from lazyjit.tracing.rewrite.statements import NO_SOURCE, Unhookable, hooked
from lazyjit.tracing.state.attempt import Attempt
from lazyjit.tracing.state.detaching import Detacher
from lazyjit.tracing.state.novelty import Novelty
from lazyjit.tracing.traced_call import History, Outcome, TracedCall, underlying

# Replays are tried in turn, at a fifth of a microsecond each; few functions need a handful.
MOST_REPLAYS = 32
# Making a replay costs as much as a trace, so a function that has run out makes few more.
_MISSES_PER_REPLAY = 16
# A replay becomes the function's direct entry after this many calls, and again now and then if
# calls keep reaching it through the dispatcher: the options or the error state may be new objects.
CALLS_BEFORE_ENTRY = 256
_CALLS_BETWEEN_ENTRIES = 4096
# A replay may have this many paths, and a junction this many, which it tries in turn.
_MOST_PATHS, _MOST_AT_A_JUNCTION = 256, 32
# With so many, a small call that takes a new one is left to NumPy.
_MOST_SMALL_PATHS = 64
_MANY_PATHS = Obstacle(None, "its arrays are small, and it has many paths", Remedy.BRANCH.value)
_RAISES = Obstacle(None, "its arrays are small, and it has raised on this path")
# With so many, and fewer hits than paths, a large call's paths are not worth their replays.
_PATHS_ON_TRIAL = 16
_HITS_FOR_A_TRACE = 64  # so many make up for a path that is traced each time

_OUR_FILES = (os.path.dirname(__file__) + os.sep, REPLAY_FILE)

_TRACES = metrics.counter("Trace")
_EAGER_CALLS = metrics.counter("EagerCall")
_TRACE_TIME = metrics.metric("TraceTime", "ns")
_OTHER_TIMES = [metrics.metric(name, "ns") for name in ("CompileTime", "ExecuteTime")]


class CacheInfo(TupleStruct):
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


def _why_missed(replays: Sequence[Replay], call: CallArguments, detour: Detour | None) -> str:
    if detour:
        return f"the data takes it another way at {events.place(detour.junction.site)}"
    return max((replay.diagnose(*call) for replay in replays), key=lambda x: x.passed).reason


def _has_room(junction: Junction) -> bool:
    """Whether a junction can take another path, once those with evicted graphs have gone."""
    junction.paths = tuple(path for path in junction.paths if not path.is_stale)
    return len(junction.paths) < _MOST_AT_A_JUNCTION and junction.journal.family.size < _MOST_PATHS


def _declined(*_: Any, **__: Any) -> Any:
    return EAGER


def _call_with_loops(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return looping.with_loops(function)(*args, **kwargs)


def _tracing_clock() -> int:
    """Nanoseconds, on a clock that stops while graphs compile and run."""
    return perf_counter_ns() - int(sum(time.total for time in _OTHER_TIMES))


def _from_callers_line(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FILES):
        frame = frame.f_back
    site = frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno
    del frame
    return caller_at(site)(function, *args, **kwargs)


def _new_repeater() -> Any:
    from lazyjit.tracing.repeating import Repeater  # only programs with a long loop import it

    return Repeater(Dispatcher)


class Dispatcher:
    """A traced function's replays and bail-outs, and the choice among them at each call."""

    def __init__(
        self,
        owner: Any,
        function: Function,
        options: dict[str, Any],
        *,
        is_shared: bool = False,
        new_attempt: Callable[..., Attempt] = Attempt,
        is_detached: bool = False,
    ) -> None:
        """Sets `owner.__call__`. It refers back weakly, so that no cycle keeps arrays alive.

        If it `is_shared`, each call gives a closure like this one as its first argument.
        If it `is_detached`, it gives EAGER or DETACHED for a call that plain Python is to make.
        """
        self._owner, self._function = weakref.ref(owner), function
        self._is_shared, self._new_attempt = is_shared, new_attempt
        self._repeater = cache(_new_repeater)
        self._pinned = settings.Pinned(options) if options else None
        self._inner = underlying(function)
        # A warning's `stacklevel` counts frames, and must find the caller's next to the function's.
        warns = self._inner is not None and "warn" in self._inner.__code__.co_names
        self._enter = _from_callers_line if warns else operator.call
        self._plain = partial(_from_callers_line, function) if warns else function
        self._bailed_out: Function | None = self._plain if warns else None
        if is_shared:
            self._plain, self._bailed_out = self._enter, self._enter if warns else _call_with_loops
        self._is_detached = is_detached
        if is_detached:
            self._plain = self._bailed_out = _declined
        self._bail_outs = BailOuts()
        self._vetted: tuple[CodeType | None, Unhookable | None] = None, None
        if self._inner:
            source.preserve(function, self._inner.__code__)
        self._graphs: set[Cached] = set()
        self._replays: tuple[Replay, ...] = ()
        self._novelty = Novelty()
        self._misses = self._past_hits = 0
        self._unreplayed = 0  # traces in a row that gave no replay
        self._avoids_forks = False
        # Whether kernels have given inexact bits on a path that has no replay. A call may be on
        # that path whenever it leaves a replay, so none that does can be left to NumPy.
        self._has_strays = False
        self._enter_by(self._call)

    def _enter_by(self, entry: Function) -> None:
        if (owner := self._owner()) is not None:
            owner.__call__ = entry

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch(args, kwargs)

    def _dispatch(self, args: Arguments, kwargs: Keywords, detour: Detour | None = None) -> Any:
        token = self._pinned and self._pinned.enter()
        start = 0  # stays so unless somebody is listening
        mode: Literal["traced", "replayed", "eager"] = "replayed"
        try:
            options, bail_outs = current(), self._bail_outs.replays
            if (listeners or options.log) and not self._is_detached:
                start = perf_counter_ns()
            replay: Replay | None
            refusal = None
            for replay in (tried := bail_outs + self._replays):
                if detour and (detour.has_acted or replay.family is detour.junction.journal.family):
                    continue
                if (result := replay.run(options, args, kwargs)) is not MISS:
                    if type(result) is not Detour:
                        why = replay.obstacle
                        break
                    detour = result
            else:
                replay, result = None, EAGER
                if not detour and (refusal := self._refusal(options, args, kwargs)):
                    why = Obstacle(self._site, *refusal) if start else None
                elif not (why := detour and self._bail_out_for(detour)):
                    mode, call = "traced", CallArguments(options, args, kwargs)
                    if start and (tried or detour):
                        events.emit(events.Retraced(_why_missed(tried, call, detour)))
                    outcome = self._trace(call, len(bail_outs), detour)
                    result, why = outcome.result, outcome.bail_out_reason
                    if start and outcome.obstacle and not why:
                        events.emit(events.Unreplayable(*outcome.obstacle))
            if why and start:
                mode = "eager"
                events.emit(events.GaveUp(*why))
            if result is EAGER:
                _EAGER_CALLS.value += 1
                result = (self._plain if refusal else self._with_loops())(*args, **kwargs)
            elif result is DETACHED and not self._is_detached:
                _EAGER_CALLS.value += 1
                replay, result = None, self._in_parts(args, kwargs)
        finally:
            if start:
                events.emit(events.Called(self._site, mode, start, perf_counter_ns()))
            if token:
                settings.leave(token)
        if replay and replay.hits.value % _CALLS_BETWEEN_ENTRIES == CALLS_BEFORE_ENTRY:
            self._promote(replay)
        return result

    def _with_loops(self) -> Function:
        """What runs a call that has bailed out."""
        self._bailed_out = self._bailed_out or looping.for_numpy(self._function, self._repeater)
        return self._bailed_out

    def _in_parts(self, args: Arguments, kwargs: Keywords) -> Any:
        function, args = (args[0], args[1:]) if self._is_shared else (self._function, args)
        return self._enter(DETACHER.prepare_plain(function, args, kwargs))

    def _promote(self, replay: Replay) -> None:
        # A function that is left to NumPy may call others, which must have its options.
        if replay.options.log or (replay.obstacle and self._pinned) or self._is_detached:
            return
        rivals = () if replay.obstacle else self._bail_outs.replays
        plain = self._with_loops() if replay.obstacle else self._plain
        if entry := replay.direct_entry(self._dispatch, plain, rivals):
            self._enter_by(entry)

    def _refusal(self, options: Options, args: Arguments, kwargs: Keywords) -> Unhookable | None:
        """Why the body cannot run under hooks."""
        if not options.enabled:
            return Unhookable("the option enabled is off")
        if not LAZY_TYPES.isdisjoint(map(type, (*args, *kwargs.values()))):
            return Unhookable("its arguments are lazy already, and its work joins theirs")
        inner = self._inner
        if inner and inner.__code__ is not self._vetted[0]:
            code = hooked(inner, retry=True)
            self._vetted = inner.__code__, code if isinstance(code, Unhookable) else None
            if code is NO_SOURCE and not self._is_detached:
                _warn_of_no_source(inner)
        return self._vetted[1]

    def _bail_out_for(self, detour: Detour) -> Obstacle | None:
        """Why a call that has left a replay is to start again in NumPy, if it is."""
        if detour.has_acted:
            return None
        junction, family = detour.junction, detour.junction.journal.family
        if family.is_small and family.size >= _MOST_SMALL_PATHS and not self._has_strays:
            junction.bail_out = junction.bail_out or _MANY_PATHS._replace(site=junction.site)
        why: Obstacle | None = junction.bail_out
        return why

    def _trace(self, call: CallArguments, bail_outs_seen: int, detour: Detour | None) -> Outcome:
        self._misses += 1
        if any(replay.is_stale for replay in self._replays):
            self._keep([replay for replay in self._replays if not replay.is_stale])
        is_full = len(self._replays) >= MOST_REPLAYS
        keeps_replay = not is_full or self._misses % _MISSES_PER_REPLAY == 0
        junction, has_acted = detour and detour.junction, detour and detour.has_acted
        if junction:
            is_full, keeps_replay = False, _has_room(junction)
            if junction.journal.family.hits.value > _HITS_FOR_A_TRACE * (self._misses + 1):
                self._unreplayed = 0
        history = History(
            is_full=is_full,
            keeps_replay=keeps_replay,
            unreplayed=self._unreplayed,
            planned=self._novelty.planned,
            bail_outs_seen=bail_outs_seen,
            avoids_forks=self._avoids_forks,
        )
        start, token = _tracing_clock(), REPEATER.set(self._repeater)
        try:
            outcome = TracedCall(
                self._function,
                call,
                history,
                self._bail_outs,
                self._enter,
                detour,
                is_shared=self._is_shared,
                new_attempt=self._new_attempt,
                detacher=DETACHER if self._new_attempt is Attempt else None,
                is_detached=self._is_detached,
            ).outcome()
        except BaseException:
            _TRACES.value += 1
            raise
        finally:
            REPEATER.reset(token)
            _TRACE_TIME.add(max(_tracing_clock() - start, 0))
        self._has_strays |= outcome.is_inexact and not outcome.replay
        if junction and not (has_acted or self._has_strays):
            junction.bail_out = outcome.bail_out_reason
            if outcome.result is EAGER and junction.journal.family.is_small:
                junction.bail_out = junction.bail_out or _RAISES._replace(site=junction.site)
        if outcome.result is EAGER or outcome.result is DETACHED:
            return outcome
        (_EAGER_CALLS if outcome.bail_out_reason else _TRACES).value += 1
        self._unreplayed = self._unreplayed + 1 if outcome.obstacle else 0
        was_used = any(replay.hits.value for replay in self._replays[:1])
        self._novelty.note(outcome.graphs - self._graphs, follows_a_replay=was_used)
        self._graphs = {cached for cached in self._graphs | outcome.graphs if not cached.evicted}
        if outcome.replay and outcome.replay.start:
            self._add_path(outcome.replay, outcome.replay.start)
        elif outcome.replay:
            self._add(outcome.replay)
        return outcome

    def _add_path(self, path: Replay, junction: Junction) -> None:
        family, path.start = path.family, None  # which would be a cycle
        junction.paths += (path,)
        family.size += 1
        if family.size >= _PATHS_ON_TRIAL > family.hits.value and not family.is_small:
            self._avoids_forks = True
            self._keep([replay for replay in self._replays if replay.family is not family])

    def _add(self, new: Replay) -> None:
        """Put a replay first. When there is no room, an unused one goes."""
        kept = list(self._replays)
        if len(kept) >= MOST_REPLAYS:
            unused = [replay for replay in kept if not replay.hits.value]
            kept.remove((unused or kept)[-1])
        self._keep([new, *kept])

    def _keep(self, replays: list[Replay]) -> None:
        if dropped := [old for old in self._replays if old not in replays]:
            self._enter_by(self._call)
            self._has_strays = True
            self._past_hits += sum(old.hits.value for old in dropped)
        self._replays = tuple(replays)

    @property
    def _site(self) -> Site:
        code = self._inner and self._inner.__code__
        if code is None:
            return Site(repr(self._function), "", 0)
        return Site(code.co_qualname, code.co_filename, code.co_firstlineno)

    def dump(self) -> str:
        """The scripts of its bail-outs and replays, in the order in which they are tried."""
        return "\n\n".join(script_text(x.script) for x in self._bail_outs.replays + self._replays)

    def cache_info(self) -> CacheInfo:
        entries.update_counters()
        hits = self._past_hits + sum(replay.hits.value for replay in self._replays)
        kept = sum(replay.family.size for replay in self._replays)
        return CacheInfo(hits, self._misses, MOST_REPLAYS, kept)

    def cache_clear(self) -> None:
        self._enter_by(self._call)
        graphs, self._graphs, self._replays = self._graphs, set(), ()
        self._bail_outs = BailOuts()
        self._repeater.cache_clear()
        self._avoids_forks = self._has_strays = False
        self._misses = self._past_hits = self._unreplayed = 0
        self._novelty = Novelty()
        for cached in graphs:
            runtime.forget(cached)


class _DetachedEntry:
    """A library's function with a dispatcher, as if it had been decorated."""

    __slots__ = ("__call__", "__weakref__", "_dispatcher")
    __call__: Function

    def __init__(self, function: FunctionType) -> None:
        self._dispatcher = Dispatcher(self, function, {}, is_detached=True)


DETACHER = Detacher(_DetachedEntry, preparing_copy)
