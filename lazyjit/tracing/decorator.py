"""`trace`, and the object that it returns, which picks replay, tracing or NumPy for each call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from operator import attrgetter
from time import perf_counter_ns
from types import MethodType
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload

from lazyjit import events, metrics, runtime, settings
from lazyjit.events import listeners
from lazyjit.runtime.cache import Cached
from lazyjit.settings import Options, current
from lazyjit.tracing import run
from lazyjit.tracing.replay import EAGER, MISS, Shortcut
from lazyjit.tracing.rewrite import Refusal, hooked
from lazyjit.tracing.tape import Obstacle
from lazyjit.tracing.values import LAZY, Wrapper

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

# Shortcuts are tried in turn, at a fifth of a microsecond each; few functions need a handful.
MOST_SHORTCUTS = 32
# Making a replay costs as much as a trace, so a function that has run out makes few more.
_MISSES_PER_REPLAY = 16
# After this many calls in a row have needed a new graph, planning counts as a cost of every call.
_MOST_NOVEL_CALLS = 32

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


def _forwarded(name: str) -> Any:
    """One of the attributes by which `inspect` knows a function, and what kind it is."""
    return property(
        lambda self: getattr(self.__wrapped__, name),
        lambda self, value: setattr(self.__wrapped__, name, value),
    )


class Traced(Wrapper, Generic[P, R]):
    """A function under `trace`."""

    # `functools.wraps` copies `__dict__`, so the state is kept out of it.
    __slots__ = (
        "__dict__", "__weakref__", "_graphs", "_inner", "_misses", "_novel", "_options",
        "_past_hits", "_pinned", "_shortcuts", "_unreplayed",
    )  # fmt: skip
    __code__ = _forwarded("__code__")
    __defaults__ = _forwarded("__defaults__")
    __kwdefaults__ = _forwarded("__kwdefaults__")

    __wrapped__: Callable[P, R]
    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[P, R], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        pinned = settings.Pinned(options)
        self._options, self._pinned = pinned.values, pinned if options else None
        self._inner = run.underlying(function)
        self._shortcuts: tuple[Shortcut, ...] = ()
        self._graphs: set[Cached] = set()
        self._misses = self._past_hits = self._unreplayed = self._novel = 0

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        token = self._pinned and self._pinned.enter()
        try:
            options = current()
            if listeners or options.log:
                return self._call_observed(options, args, kwargs)
            for shortcut in self._shortcuts:
                result: R = shortcut.run(options, args, kwargs)
                if result is EAGER:
                    break
                if result is not MISS:
                    return result
            else:
                refusal = self._refusal(options, args, kwargs)
                if refusal is None or refusal.takes_lazy_arrays:
                    return self._trace(options, args, kwargs, refusal).result  # type: ignore[no-any-return]
            _EAGER_CALLS.value += 1
            return self.__wrapped__(*args, **kwargs)
        finally:
            if token:
                settings.leave(token)

    def _refusal(self, options: Options, args: Any, kwargs: Any) -> Refusal | None:
        """Why the body cannot run under hooks."""
        if not options.enabled:
            return Refusal("the option enabled is off")
        if not LAZY.isdisjoint(map(type, (*args, *kwargs.values()))):
            return Refusal("its arguments are lazy already, and its work joins theirs")
        code = self._inner and hooked(self._inner.__code__)
        return code if isinstance(code, Refusal) else None

    def _trace(
        self, options: Options, args: Any, kwargs: Any, refusal: Refusal | None
    ) -> run.Outcome:
        self._misses += 1
        if any(shortcut.is_stale for shortcut in self._shortcuts):
            self._keep([shortcut for shortcut in self._shortcuts if not shortcut.is_stale])
        is_full = len(self._shortcuts) >= MOST_SHORTCUTS
        advice = run.Advice(
            keeps_replay=not is_full or self._misses % _MISSES_PER_REPLAY == 0,
            leaves_small_calls=self._unreplayed > 0,  # a first call often sets things up
            known_graphs=self._graphs if self._novel >= _MOST_NOVEL_CALLS else None,
        )
        start, gave_up = perf_counter_ns() - sum(time.total for time in _OTHER_TIMES), False
        try:
            outcome = run.traced(self.__wrapped__, args, kwargs, options, advice, refusal)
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
        dropped = [old for old in self._shortcuts if old not in shortcuts and not old.obstacle]
        self._past_hits += sum(old.hits.value for old in dropped)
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
            if refusal and not refusal.takes_lazy_arrays:
                why = Obstacle(self._site, refusal.reason, refusal.remedy)
            if why:
                mode = "eager"
                events.emit(events.GaveUp(*why))
                _EAGER_CALLS.value += 1
                return self.__wrapped__(*args, **kwargs)
            mode = "traced"
            if self._shortcuts:
                changes = [shortcut.diagnose(options, args, kwargs) for shortcut in self._shortcuts]
                events.emit(events.Retraced(max(changes, key=lambda change: change[0])[1]))
            outcome = self._trace(options, args, kwargs, refusal)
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
    def _site(self) -> events.Site:
        code = self._inner and self._inner.__code__
        if code is None:
            return repr(self.__wrapped__), "", 0
        return code.co_qualname, code.co_filename, code.co_firstlineno

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Make one real call, and report what was fused, what was not, and why."""
        return import_module("lazyjit.explain").explain(self, args, kwargs)  # a higher layer

    def cache_info(self) -> CacheInfo:
        replays = [shortcut for shortcut in self._shortcuts if not shortcut.obstacle]
        hits = self._past_hits + sum(shortcut.hits.value for shortcut in replays)
        return CacheInfo(hits, self._misses, MOST_SHORTCUTS, len(replays))

    def cache_clear(self) -> None:
        """Forget this function's replays, its graphs, and that it was ever left to NumPy."""
        graphs, self._graphs, self._shortcuts = self._graphs, set(), ()
        self._misses = self._past_hits = self._unreplayed = self._novel = 0
        for cached in graphs:
            runtime.forget(cached)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Traced[P, R]: ...
    @overload
    def __get__(
        self: Traced[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Traced[Q, R]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(self.__wrapped__, "__get__")
        return _Bound(self, instance) if binds else self

    def __reduce__(self) -> Any:
        """By name where that finds this object, as for a function, and otherwise by value."""
        module = sys.modules.get(getattr(self, "__module__", ""))
        try:
            is_named = attrgetter(self.__qualname__)(module) is self
        except AttributeError:
            is_named = False
        if is_named and (self.__module__ != "__main__" or not _is_pickled_by_value()):
            return self.__qualname__
        return Traced, (self.__wrapped__, self._options)

    def __copy__(self) -> Traced[P, R]:
        return self

    def __deepcopy__(self, memo: Any) -> Traced[P, R]:
        return self

    def __dask_tokenize__(self) -> Any:
        from dask.tokenize import normalize_token

        return "lazyjit.trace", normalize_token(self.__wrapped__), sorted(self._options.items())

    def __repr__(self) -> str:
        return f"<traced {self.__wrapped__!r}>"


def _is_pickled_by_value() -> bool:
    """Whether cloudpickle is asking: its reader has another `__main__`."""
    return "cloudpickle" in sys._getframe(2).f_globals.get("__name__", "")


class _Bound(partial[Any]):
    """A traced method of an object. Unlike Python's bound methods, it binds `explain` too."""

    __slots__ = ()

    @property
    def __self__(self) -> Any:
        return self.args[0]

    @property
    def __func__(self) -> Any:
        return self.func

    @property
    def __wrapped__(self) -> Any:
        return MethodType(self.__func__.__wrapped__, self.__self__)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def explain(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__.explain(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __reduce__(self) -> Any:
        return _Bound, (self.func, self.__self__)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Bound and (self.func, id(self.__self__)) == (
            other.func,
            id(other.__self__),
        )

    def __hash__(self) -> int:
        return hash((self.func, id(self.__self__)))


@overload
def trace(function: Callable[P, R], /, **options: Any) -> Traced[P, R]: ...
@overload
def trace(**options: Any) -> Callable[[Callable[P, R]], Traced[P, R]]: ...
def trace(function: Any = MISS, /, **options: Any) -> Any:
    """Run a NumPy function as fused kernels. Keywords set options for its calls."""
    options = settings.checked(options)
    if function is MISS:
        return partial(trace, **options)
    if isinstance(function, classmethod | staticmethod):
        return type(function)(trace(function.__func__, **options))
    if isinstance(function, Traced):
        return Traced(function.__wrapped__, function._options | options)
    if not callable(function):
        raise TypeError(
            f"lazyjit.trace needs a function, not {function!r}; options are given as keywords"
        )
    return Traced(function, options)
