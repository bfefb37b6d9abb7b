"""Run one call's body under hooks, starting again if another engine suits it better."""

from __future__ import annotations

from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from lazyjit import backends
from lazyjit.frontend import current
from lazyjit.frontend.concrete.ndarrays import ERROR_STATE, Function
from lazyjit.replay import ir
from lazyjit.replay.builder import Obstacle
from lazyjit.replay.entries import EAGER, MISS, Replay
from lazyjit.replay.ir import Literal
from lazyjit.runtime.cache import Cached
from lazyjit.tracing import ending, labelled
from lazyjit.tracing.bailouts import BailOuts, CallArguments, Promise
from lazyjit.tracing.facts import InputSummary
from lazyjit.tracing.hooks import inlining
from lazyjit.tracing.hooks.calls import Caller
from lazyjit.tracing.hooks.facade import Hooks
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state.attempt import Attempt, Engine, Restart
from lazyjit.tracing.state.indices import RunTimeIndices
from lazyjit.tracing.state.session import Session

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
    replay: Replay | None = None
    obstacle: Obstacle | None = None  # to a replay
    bail_out_reason: Obstacle | None = None  # why NumPy ran the call, or the rest of it


class History(NamedTuple):
    """Counts from the function's earlier calls that bear on this one."""

    is_full: bool  # whether it has as many replays as it may
    keeps_replay: bool
    unreplayed: int  # how many traces in a row have given no replay
    planned: int  # the nodes that the last call planned, once call after call has needed a plan
    bail_outs_seen: int  # how many of its bail-outs the call is known not to fit


def underlying(function: Function) -> FunctionType | None:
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


def _parameter_names(function: Function, count: int) -> list[str]:
    code = function.__code__ if type(function) is FunctionType else None
    names = list(code.co_varnames[: code.co_argcount]) if code else []
    return (names + [f"argument {index + 1}" for index in range(len(names), count)])[:count]


def _load_arguments(
    session: Session, function: Function, args: Arguments, kwargs: Keywords
) -> tuple[Arguments, Keywords]:
    session.attempt.require(ir.Signature(len(args), tuple(kwargs)))
    session.attempt.require(ir.ErrorState(Literal(ERROR_STATE.get()), Literal(np.geterr())))

    def load(key: int | str, value: Any, name: str) -> Any:
        return session.load((0, key), value, ir.CallArgument(key, name))

    positional = tuple(map(load, range(len(args)), args, _parameter_names(function, len(args))))
    return positional, {name: load(name, value, name) for name, value in kwargs.items()}


def _unwind(session: Session, error: BaseException) -> None:
    """Make the writes that came before an exception. An earlier, deferred error replaces it."""
    try:
        session.commit(session.compute([], "the function raises", final=True), [])
    except Exception:
        session.salvage()
        if isinstance(error, Exception) and not isinstance(error, MemoryError):
            raise


class TracedCall:
    """The tracing of one call, in as many attempts as it takes to settle on an engine."""

    def __init__(
        self,
        function: Function,
        call: CallArguments,
        history: History,
        bail_outs: BailOuts,
        enter: Function,
    ) -> None:
        self._function, self._call, self._history, self._bail_outs = (
            function,
            call,
            history,
            bail_outs,
        )
        self._enter = enter  # makes a call as if from the line of the function's caller
        options = call.options
        on_device = backends.load(options.backend).memory is not None
        # Whoever asks for a device, or to be told of fallbacks, does not want NumPy unannounced.
        self._has_choice = not (options.strict or options.verify or on_device)
        self._summaries: list[InputSummary] = []  # of the tries that were abandoned
        self._promise: Promise | None = None
        self._why: Obstacle | None = None  # the call is NumPy's

    def outcome(self) -> Outcome:
        engine, is_wary = Engine.OPEN if self._has_choice else Engine.KERNELS, False
        while engine is not Engine.PLAIN:
            attempt = Attempt(engine, self._call.options.backend, is_wary)
            attempt.indices = RunTimeIndices(self._bail_outs.indices)
            if outcome := self._try(attempt):
                return outcome
            engine, is_wary = attempt.next_engine or Engine.KERNELS, attempt.is_wary
        return Outcome(EAGER, obstacle=self._why, bail_out_reason=self._why)

    def _try(self, attempt: Attempt) -> Outcome | None:
        inner = underlying(self._function)
        session = Session(attempt, self._has_choice)
        hooks = Hooks(session, inner and inlining.package_of(inner))
        session.adapter = labelled.adapter_for(session, hooks.caller.invoke)
        attempt.claim, attempt.abandoned = partial(self._claim, session), hooks.abandon
        if self._why and attempt.engine is Engine.NUMPY:
            attempt.forbid(self._why.reason, self._why.remedy, self._why.site)
        outer = current.recorder
        try:
            with session.recorder:
                outcome = self._trace(
                    session, hooks.caller, getattr(inner, "__name__", "the function")
                )
        except Restart:
            self._abandoned(attempt)
            return None
        finally:
            current.recorder = outer  # Ctrl-C may strike before `__exit__` has done anything
            hooks.close()
        if outcome.result is MISS:  # it ran dry, and its replay is to do the work
            assert outcome.replay is not None
            result = outcome.replay.run_uncounted(*self._call)
            return None if result is MISS else outcome._replace(result=result)
        return outcome

    def _trace(self, session: Session, caller: Caller, name: str) -> Outcome:
        function, attempt = self._function, session.attempt
        session.as_constant(function, name)
        try:
            loaded = _load_arguments(session, function, self._call.args, self._call.kwargs)
            callee, body = caller.enter(function, *loaded)
            result = caller.result(callee, self._enter(body))
            del body
            return self._finish(session, result)
        except BaseException as error:
            if attempt.next_engine:
                raise Restart from None
            if attempt.engine is Engine.OPEN:
                if not isinstance(error, Exception) and attempt.is_dry:
                    raise  # nothing has happened yet
                if isinstance(error, Exception) and not (attempt.is_large or attempt.is_dry):
                    attempt.restart(Engine.PLAIN)
                attempt.choose_kernels()
            _unwind(session, error)
            raise

    def _abandoned(self, attempt: Attempt) -> None:
        self._summaries.append(InputSummary(attempt))
        if attempt.next_engine is Engine.NUMPY:
            self._why = attempt.obstacle
        elif attempt.next_engine is Engine.PLAIN and attempt.obstacle and not self._why:
            self._why = attempt.obstacle
            self._bail_outs.add(self._summaries, self._call, attempt.obstacle)

    def _claim(self, session: Session) -> bool:
        """Decide whether the call gets kernels. If so, promise them to every equal call."""
        if self._promise is not None:
            return True
        attempt, history = session.attempt, self._history
        summaries, why = [*self._summaries, InputSummary(attempt)], None
        if history.planned and session.budget.is_losing(history.planned):
            why = _ALWAYS_NEW
        elif history.is_full and not attempt.is_large:
            why = _EVER_CHANGING
        if why and self._bail_outs.add(summaries, self._call, why):
            self._why = why
            return False
        self._promise = self._bail_outs.promise(
            summaries, attempt.replayable, self._call, history.bail_outs_seen
        )
        return self._promise is not None

    def _finish(self, session: Session, result: Any) -> Outcome:
        attempt = session.attempt
        if attempt.engine is Engine.OPEN and not attempt.is_large:
            ending.last_steps(session, None, result)
        is_dry = attempt.is_dry and not attempt.is_large
        if not is_dry:
            attempt.choose_kernels()
        elif not attempt.claim():
            attempt.restart(Engine.PLAIN)
        else:  # whatever goes wrong from here, the call has been promised kernels
            attempt.on_obstacle = Engine.KERNELS
        escape = session.compute([result], "the function returns", final=True)
        if not (self._history.keeps_replay or is_dry):
            attempt.forbid(_EVER_CHANGING.reason, _EVER_CHANGING.remedy)
        replay = ending.finished_replay(session, escape, result, self._call.options)
        graphs = frozenset(attempt.graphs.cached)
        if is_dry:
            return Outcome(MISS, graphs, replay)
        (real,) = session.commit(escape, [result])
        bail_out_reason = None if replay else self._judge_unreplayed(session)
        return Outcome(real, graphs, replay, attempt.obstacle, bail_out_reason)

    def _judge_unreplayed(self, session: Session) -> Obstacle | None:
        """Leave later calls to NumPy, if it is quicker and gives the same bits.

        Returns why NumPy ran this call or the rest of it, if it did.
        """
        attempt, why = session.attempt, session.bail_out_reason
        assert attempt.obstacle is not None
        reason = f"its arrays are small, and it cannot be replayed: {attempt.obstacle.reason}"
        small = attempt.obstacle._replace(reason=reason)
        if attempt.engine is Engine.NUMPY:
            why = why or small
        if not (self._has_choice and attempt.ufuncs.is_exact):
            return why
        if self._promise is not None:
            self._bail_outs.withdraw(self._promise)
        if not (why or (self._history.unreplayed >= _PATIENCE and session.budget.is_losing())):
            return None
        self._bail_outs.add([*self._summaries, InputSummary(attempt)], self._call, why or small)
        return why
