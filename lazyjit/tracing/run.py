"""Run one call's body lazily, under hooks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from lazyjit.runtime.cache import Cached
from lazyjit.settings import Options
from lazyjit.tracing import calls, helpers, replay
from lazyjit.tracing.calls import Arguments, Keywords
from lazyjit.tracing.effort import Effort
from lazyjit.tracing.hooks import Hooks
from lazyjit.tracing.shortcut import Shortcut
from lazyjit.tracing.tape import ARGS, CALL, KWARGS, Obstacle

_PATIENCE = 16  # calls that lose less than a millisecond each
_ALWAYS_NEW = Obstacle(
    None,
    "every call needs a new plan, which takes longer than NumPy does",
    "pad arrays to a few shapes, and use np.where in place of masks",
)


class Outcome(NamedTuple):
    """What a traced call gave, and what it says about the next one."""

    result: Any
    graphs: set[Cached]
    shortcut: Shortcut | None = None
    obstacle: Obstacle | None = None  # to a replay
    gave_up: bool = False


class Advice(NamedTuple):
    """What the function's history says about this call."""

    keeps_replay: bool
    unreplayed: int  # how many traces in a row have given no replay
    known_graphs: set[Cached] | None  # given once call after call has needed a new one


def underlying(function: Any) -> FunctionType | None:
    """The Python function that a callable runs first, if there is one."""
    while type(function) is not FunctionType:
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        else:
            call = getattr(type(function), "__call__", None)  # noqa: B004
            return call if type(call) is FunctionType else None
    return function


def _parameter_names(function: Any, count: int) -> list[str]:
    code = function.__code__ if type(function) is FunctionType else None
    names = list(code.co_varnames[: code.co_argcount]) if code else []
    return (names + [f"argument {index + 1}" for index in range(len(names), count)])[:count]


def _load_arguments(
    hooks: Hooks, function: Any, args: Arguments, kwargs: Keywords
) -> tuple[Arguments, Keywords]:
    tape = hooks.tape
    keywords = f"list(kwargs) == {tape.literal(list(kwargs))}" if kwargs else "not kwargs"
    tape.require_that(f"len(args) == {len(args)} and {keywords}", CALL, "has other arguments")
    names = _parameter_names(function, len(args))
    positional = [
        hooks.load((0, index), value, ARGS, f"{{}}[{index}]", names[index])
        for index, value in enumerate(args)
    ]
    named = {
        name: hooks.load((0, name), value, KWARGS, f"{{}}[{tape.literal(name)}]", name)
        for name, value in kwargs.items()
    }
    replay.require_errstate(tape)
    return tuple(positional), named


def traced(
    function: Callable[..., Any],
    args: Arguments,
    kwargs: Keywords,
    options: Options,
    advice: Advice,
) -> Outcome:
    inner = underlying(function)
    # Whoever asks for a device, or to be told of fallbacks, does not want NumPy unannounced.
    may_give_up = not (options.strict or options.verify or options.backend == "cuda")
    hooks = Hooks(inner and helpers.package_of(inner), may_give_up)
    try:
        with hooks.recorder:
            hooks.fixed(function, getattr(inner, "__name__", "the function"))
            try:
                loaded = _load_arguments(hooks, function, args, kwargs)
                callee, body = calls.enter(hooks, function, *loaded)
                result = hooks.result(callee, body())
                del body
                return _finish(hooks, function, result, options, advice)
            except BaseException as error:
                _unwind(hooks, error)
                raise
    finally:
        hooks.close()


def _unwind(hooks: Hooks, error: BaseException) -> None:
    """Make the writes that came before an exception. An error still to come takes its place."""
    try:
        hooks.commit(hooks.compute([], "the function raises", final=True), [])
    except Exception:
        hooks.salvage()
        if isinstance(error, Exception) and not isinstance(error, MemoryError):
            raise


def _is_better_in_numpy(effort: Effort, unreplayed: int) -> bool:
    """For a call with no replay. A function's first call often sets things up, so it is let off."""
    if not (effort.may_give_up and unreplayed):
        return False
    return effort.is_losing() if unreplayed >= _PATIENCE else effort.is_small()


def _finish(hooks: Hooks, function: Any, result: Any, options: Options, advice: Advice) -> Outcome:
    tape, effort = hooks.tape, hooks.effort
    escape = hooks.compute([result], "the function returns", final=True)
    shortcut, why = None, hooks.surrender
    graphs = {compiled.cached for compiled in tape.graphs}
    if advice.known_graphs is not None and effort.may_give_up and not why:
        planned = sum(len(cached.sites) for cached in graphs - advice.known_graphs)
        if planned and effort.is_losing(planned):
            tape.forbid(_ALWAYS_NEW.reason, _ALWAYS_NEW.remedy)
            why = _ALWAYS_NEW
    if tape.replayable and not advice.keeps_replay:
        tape.forbid("its inputs keep changing in ways that need a new trace", "see what changed")
    if tape.replayable:
        shortcut = replay.replay(hooks, escape, result, options)
    if tape.obstacle and not why and _is_better_in_numpy(effort, advice.unreplayed):
        reason = f"its arrays are small, and it cannot be replayed: {tape.obstacle.reason}"
        why = tape.obstacle._replace(reason=reason)
    if why:
        shortcut = replay.eager(tape, function, options, why)
    (real,) = hooks.commit(escape, [result])
    return Outcome(real, graphs, shortcut, tape.obstacle, hooks.surrender is not None)
