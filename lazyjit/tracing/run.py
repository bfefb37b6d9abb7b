"""Run one call's body under hooks, starting again if another engine suits it better."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from lazyjit.runtime.cache import Cached
from lazyjit.tracing import calls, helpers, replay
from lazyjit.tracing.attempt import Attempt, Engine, Restart
from lazyjit.tracing.calls import Arguments, Keywords
from lazyjit.tracing.hooks import Hooks
from lazyjit.tracing.kinds import Call, Kinds, Promise, Reading
from lazyjit.tracing.shortcut import EAGER, MISS, Shortcut
from lazyjit.tracing.tape import ARGS, CALL, KWARGS, Obstacle

_PATIENCE = 16  # calls that lose less than a millisecond each
_ALWAYS_NEW = Obstacle(
    None,
    "every call needs a new plan, which takes longer than NumPy does",
    "pad arrays to a few shapes, and use np.where in place of masks",
)
_EVER_CHANGING = Obstacle(
    None, "its inputs keep changing in ways that need a new trace", "see what changed"
)


class Outcome(NamedTuple):
    """What a traced call gave, and what it says about the next one."""

    result: Any  # EAGER if the plain function is still to be called
    graphs: frozenset[Cached] = frozenset()
    shortcut: Shortcut | None = None
    obstacle: Obstacle | None = None  # to a replay
    surrender: Obstacle | None = None  # why NumPy ran the call, or the rest of it


class Advice(NamedTuple):
    """What the function's history says about this call."""

    is_full: bool  # whether it has as many replays as it may
    keeps_replay: bool
    unreplayed: int  # how many traces in a row have given no replay
    planned: int  # the nodes that the last call planned, once call after call has needed a plan
    kinds_seen: int  # how many of its kinds the call is known not to be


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
    replay.require_errstate(tape)
    names = _parameter_names(function, len(args))
    positional = [
        hooks.load((0, index), value, ARGS, f"{{}}[{index}]", names[index])
        for index, value in enumerate(args)
    ]
    named = {
        name: hooks.load((0, name), value, KWARGS, f"{{}}[{tape.literal(name)}]", name)
        for name, value in kwargs.items()
    }
    return tuple(positional), named


def _unwind(hooks: Hooks, error: BaseException) -> None:
    """Make the writes that came before an exception. An error still to come takes its place."""
    try:
        hooks.commit(hooks.compute([], "the function raises", final=True), [])
    except Exception:
        hooks.salvage()
        if isinstance(error, Exception) and not isinstance(error, MemoryError):
            raise


class Run:
    """One call, in one try or two. `enter` makes a call from where the function's caller is."""

    def __init__(
        self, function: Any, call: Call, advice: Advice, kinds: Kinds, enter: Callable[..., Any]
    ) -> None:
        self._function, self._call, self._advice, self._kinds = function, call, advice, kinds
        self._enter = enter
        options = call.options
        # Whoever asks for a device, or to be told of fallbacks, does not want NumPy unannounced.
        self._has_choice = not (options.strict or options.verify or options.backend == "cuda")
        self._readings: list[Reading] = []  # of the tries that were abandoned
        self._promise: Promise | None = None
        self._why: Obstacle | None = None  # the call is NumPy's

    def outcome(self) -> Outcome:
        engine, is_wary = Engine.OPEN if self._has_choice else Engine.KERNELS, False
        while engine is not Engine.PLAIN:
            tape = Attempt(engine, self._call.options.backend, is_wary)
            if outcome := self._try(tape):
                return outcome
            engine, is_wary = tape.sequel or Engine.KERNELS, tape.is_wary
        return Outcome(EAGER, obstacle=self._why, surrender=self._why)

    def _try(self, tape: Attempt) -> Outcome | None:
        inner = underlying(self._function)
        hooks = Hooks(inner and helpers.package_of(inner), tape, self._has_choice)
        tape.claim, tape.abandoned = partial(self._claim, hooks), hooks.abandon
        if self._why and tape.engine is Engine.NUMPY:
            tape.forbid(self._why.reason, self._why.remedy, self._why.site)
        try:
            with hooks.recorder:
                outcome = self._trace(hooks, getattr(inner, "__name__", "the function"))
        except Restart:
            self._abandoned(tape)
            return None
        finally:
            hooks.close()
        if outcome.result is MISS:  # it ran dry, and its replay is to do the work
            assert outcome.shortcut is not None
            result = replay.run_uncounted(outcome.shortcut, self._call)
            return None if result is MISS else outcome._replace(result=result)
        return outcome

    def _trace(self, hooks: Hooks, name: str) -> Outcome:
        function, tape = self._function, hooks.tape
        hooks.fixed(function, name)
        try:
            loaded = _load_arguments(hooks, function, self._call.args, self._call.kwargs)
            callee, body = calls.enter(hooks, function, *loaded)
            result = hooks.result(callee, self._enter(body))
            del body
            return self._finish(hooks, result)
        except BaseException as error:
            if tape.sequel:
                raise Restart from None
            if tape.engine is Engine.OPEN:
                if not isinstance(error, Exception) and tape.is_dry:
                    raise  # nothing has happened yet
                if isinstance(error, Exception) and not (tape.is_large or tape.is_dry):
                    tape.restart(Engine.PLAIN)
                tape.commit()
            _unwind(hooks, error)
            raise

    def _abandoned(self, tape: Attempt) -> None:
        self._readings.append(Reading(tape))
        if tape.sequel is Engine.NUMPY:
            self._why = tape.obstacle
        elif tape.sequel is Engine.PLAIN and tape.obstacle and not self._why:
            self._why = tape.obstacle
            self._kinds.add(self._readings, self._call, tape.obstacle)

    def _claim(self, hooks: Hooks) -> bool:
        """Whether the call is to have kernels, which is then promised to all that equal it."""
        if self._promise is not None:
            return True
        tape, advice = hooks.tape, self._advice
        readings, why = [*self._readings, Reading(tape)], None
        if advice.planned and hooks.effort.is_losing(advice.planned):
            why = _ALWAYS_NEW
        elif advice.is_full and not tape.is_large:
            why = _EVER_CHANGING
        if why and self._kinds.add(readings, self._call, why):
            self._why = why
            return False
        self._promise = self._kinds.promise(
            readings, tape.replayable, self._call, advice.kinds_seen
        )
        return self._promise is not None

    def _finish(self, hooks: Hooks, result: Any) -> Outcome:
        tape = hooks.tape
        if tape.engine is Engine.OPEN and not tape.is_large:
            replay.vet(hooks, result)
        is_dry = tape.is_dry and not tape.is_large
        if not is_dry:
            tape.commit()
        elif not tape.claim():
            tape.restart(Engine.PLAIN)
        else:  # whatever goes wrong from here, the call has been promised kernels
            tape.on_obstacle = Engine.KERNELS
        escape = hooks.compute([result], "the function returns", final=True)
        if not (self._advice.keeps_replay or is_dry):
            tape.forbid(_EVER_CHANGING.reason, _EVER_CHANGING.remedy)
        options = self._call.options
        shortcut = replay.replay(hooks, escape, result, options) if tape.replayable else None
        graphs = frozenset(tape.plans)
        if is_dry:
            return Outcome(MISS, graphs, shortcut)
        (real,) = hooks.commit(escape, [result])
        surrender = None if shortcut else self._review(hooks)
        return Outcome(real, graphs, shortcut, tape.obstacle, surrender)

    def _review(self, hooks: Hooks) -> Obstacle | None:
        """Leave later calls to NumPy, if it is quicker and gives the same bits.

        Returns why NumPy ran this call or the rest of it, if it did.
        """
        tape, why = hooks.tape, hooks.surrender
        assert tape.obstacle is not None
        reason = f"its arrays are small, and it cannot be replayed: {tape.obstacle.reason}"
        small = tape.obstacle._replace(reason=reason)
        if tape.engine is Engine.NUMPY:
            why = why or small
        if not (self._has_choice and tape.routines.is_exact):
            return why
        if self._promise is not None:
            self._kinds.withdraw(self._promise)
        if not (why or (self._advice.unreplayed >= _PATIENCE and hooks.effort.is_losing())):
            return None
        self._kinds.add([*self._readings, Reading(tape)], self._call, why or small)
        return why
