"""Run one call's body under hooks, starting again if another engine suits it better."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit import backends, collector, events
from lazyjit.frontend import current
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.ir.faults import ERROR_STATE
from lazyjit.remedies import Remedy
from lazyjit.replay import ir
from lazyjit.replay.builder import Obstacle
from lazyjit.replay.entries import Replay
from lazyjit.replay.ir import Literal
from lazyjit.replay.objects import DETACHED, EAGER, name_of
from lazyjit.replay.paths import Detour, continuation
from lazyjit.runtime.cache import Cached
from lazyjit.structs import TupleStruct
from lazyjit.tracing import ending, labelled
from lazyjit.tracing.bailouts import GROWTH, BailOuts, CallArguments, Promise
from lazyjit.tracing.facts import InputSummary
from lazyjit.tracing.hooks import inlining
from lazyjit.tracing.hooks.calls import Caller
from lazyjit.tracing.hooks.encoded import EncodedGate
from lazyjit.tracing.hooks.facade import Hooks
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state import budget
from lazyjit.tracing.state.attempt import Attempt, Engine, Restart
from lazyjit.tracing.state.detaching import Detacher, holds_much, unwrapped
from lazyjit.tracing.state.differentiated import Differentiated
from lazyjit.tracing.state.indices import RunTimeIndices
from lazyjit.tracing.state.resumption import Resumption
from lazyjit.tracing.state.scouting import obstacle_on_other_paths
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import TracedBase

_PATIENCE = 16  # calls that lose less than a millisecond each
_LEAST_DETACHED_OPERATIONS = 3  # with fewer, a replay costs more than a library's helper does
_NOTHING_TO_FUSE = Obstacle(None, "it has too little to fuse")
_ALWAYS_NEW = Obstacle(
    None,
    "every call needs a new plan, which takes longer than NumPy does",
    "pad arrays to a few shapes, and use np.where in place of masks",
)
_EVER_CHANGING = Obstacle(
    None, "its inputs keep changing in ways that need a new trace", "see what changed"
)
_PATHS_CHANGE = Obstacle(
    None, "its calls keep taking new paths through its branches on data", Remedy.BRANCH.value
)
# Once a small call has had an effect, it cannot be left to NumPy. This bounds its paths.
_MOST_LATE_FORKS = 8
_DIVERGED = (
    "lazyjit cannot finish this call of {}: something that it reads was changed by other code "
    "while it ran, after it had made some of its writes, draws or prints"
)


class Outcome(TupleStruct):
    """What a traced call gave, and what it says about the next one."""

    result: Any  # EAGER if the plain function is still to be called
    graphs: frozenset[Cached] = frozenset()
    replay: Replay | None = None
    obstacle: Obstacle | None = None  # to a replay
    bail_out_reason: Obstacle | None = None  # why NumPy ran the call, or the rest of it
    is_inexact: bool = False  # whether kernels gave bits that NumPy might not


class History(TupleStruct):
    """Counts from the function's earlier calls that bear on this one."""

    is_full: bool  # whether it has as many replays as it may
    keeps_replay: bool
    unreplayed: int  # how many traces in a row have given no replay
    planned: int  # the nodes that the last call planned, once call after call has needed a plan
    bail_outs_seen: int  # how many of its bail-outs the call is known not to fit
    avoids_forks: bool = False  # whether its paths have proved too many to be worth replays


def underlying(function: Function) -> FunctionType | None:
    """The Python function that a callable runs first, if there is one."""
    while type(function) is not FunctionType:
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif isinstance(function, Differentiated | TracedBase):
            function = function.__wrapped__
        else:
            call = getattr(type(function), "__call__", None)  # noqa: B004
            return call if type(call) is FunctionType else None
    return function


def _parameter_names(function: Function, count: int) -> list[str]:
    code = function.__code__ if type(function) is FunctionType else None
    names = list(code.co_varnames[: code.co_argcount]) if code else []
    return (names + [f"argument {index + 1}" for index in range(len(names), count)])[:count]


def _load_arguments(
    session: Session, names: list[str], args: Arguments, kwargs: Keywords
) -> tuple[Arguments, Keywords]:
    session.attempt.require(ir.Signature(len(args), tuple(kwargs)))
    session.attempt.require(ir.ErrorState(Literal(ERROR_STATE.get()), Literal(np.geterr())))

    def load(key: int | str, value: Any, name: str) -> Any:
        return session.load((0, key), value, ir.CallArgument(key, name))

    positional = tuple(map(load, range(len(args)), args, names))
    return positional, {name: load(name, value, name) for name, value in kwargs.items()}


def _unwind(session: Session, error: BaseException) -> None:
    """Make the writes that came before an exception. An earlier, deferred error replaces it."""
    try:
        session.commit(session.compute([], "the function raises", final=True), [])
    except Exception:
        session.salvage()
        if isinstance(error, Exception) and not isinstance(error, MemoryError):
            raise


def _judge_paths(attempt: Attempt) -> None:
    """Refuse a replay to a small call that might never come to the end of its paths."""
    body = attempt.body
    if body.has_open_tests and (body.forks or body.host_calls):
        attempt.forbid("a length or a number that it uses depends on the data", Remedy.LENGTH.value)
    elif body.forks_after_acting > _MOST_LATE_FORKS:
        attempt.forbid("it branches on data many times after a write", Remedy.BRANCH.value)


def _judge_gain(session: Session) -> None:
    """Leave a call to NumPy if its replay would be slower."""
    attempt, body = session.attempt, session.attempt.body
    has_breaks = body.forks or body.host_calls
    # What a library's Python costs is not counted, and a replay skips it.
    if (attempt.has_entered_library and not has_breaks) or not session.budget.replay_loses():
        return
    if not has_breaks:
        attempt.leave_to_numpy(_NOTHING_TO_FUSE)
    elif not attempt.is_large:
        reason = "it has too little to fuse between its branches, draws and prints"
        attempt.forbid(reason, Remedy.BRANCH.value)


class TracedCall:
    """The tracing of one call, in as many attempts as it takes to settle on an engine."""

    def __init__(
        self,
        function: Function,
        call: CallArguments,
        history: History,
        bail_outs: BailOuts,
        enter: Function,
        detour: Detour | None = None,
        *,
        is_shared: bool = False,
        new_attempt: Callable[..., Attempt] = Attempt,
        detacher: Detacher | None = None,
        is_detached: bool = False,
    ) -> None:
        self._function, self._call, self._history, self._bail_outs = (
            function,
            call,
            history,
            bail_outs,
        )
        self._is_shared = is_shared  # then the function is only a model of the first argument
        self._new_attempt = new_attempt
        self._enter = enter  # makes a call as if from the line of the function's caller
        options = call.options
        on_device = backends.load(options.backend).memory is not None
        # Whoever asks for a device, or to be told of fallbacks, does not want NumPy unannounced.
        needs_graph = on_device or type(function) is Differentiated
        self._has_choice = not (options.strict or options.verify or needs_graph)
        self._detacher, self._is_detached = detacher if self._has_choice else None, is_detached
        self._gains = detacher.gains.count if detacher else 0
        self._summaries: list[InputSummary] = []  # of the tries that were abandoned
        self._promise: Promise | None = None
        self._why: Obstacle | None = None  # the call is NumPy's
        self._resumption = resumption = detour and Resumption(detour)
        self._is_small = bool(resumption and resumption.junction.journal.family.is_small)

    def outcome(self) -> Outcome:
        is_open = self._has_choice and not (self._resumption and self._resumption.serves)
        engine, is_wary = Engine.OPEN if is_open else Engine.KERNELS, False
        if is_open and (why := self._bail_outs.known_obstacle(self._call)):
            engine, is_wary, self._why = Engine.NUMPY, True, why
        while engine is not Engine.PLAIN:
            backend = self._call.options.backend
            attempt = self._new_attempt(engine, backend, is_wary, self._resumption)
            attempt.indices = RunTimeIndices(self._bail_outs.indices)
            attempt.detacher = self._detacher
            try:
                if outcome := self._try(attempt):
                    return outcome
            finally:
                collector.resume(attempt)
            if attempt.has_diverged:
                raise RuntimeError(_DIVERGED.format(name_of(self._function)))
            engine, is_wary = attempt.next_engine or Engine.KERNELS, attempt.is_wary
            if engine is Engine.NUMPY and not attempt.is_large and self._leaves_to_parts():
                return Outcome(DETACHED, obstacle=self._why, bail_out_reason=self._why)
        return Outcome(EAGER, obstacle=self._why, bail_out_reason=self._why)

    def _leaves_to_parts(self) -> bool:
        """Have plain Python run a library's function, if its arrays are too small for its trace."""
        call, found = self._call, unwrapped(self._function, (), {})
        if not (self._is_detached and self._detacher and self._why and found):
            return False
        least = budget.large_operation(is_wary=True)
        if holds_much((*call.args, *call.kwargs.values()), 1, least):
            return False
        has_copy = self._detacher.copy_of(found[0]) is not None
        return has_copy and self._bail_outs.add(self._summaries, call, self._why, DETACHED)

    def _try(self, attempt: Attempt) -> Outcome | None:
        inner = underlying(self._function)
        session = Session(attempt, self._has_choice)
        hooks = Hooks(session, "" if self._is_detached else inner and inlining.package_of(inner))
        session.adapter = EncodedGate(session, labelled.adapter_for(session, hooks.caller.invoke))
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
        return outcome

    def _trace(self, session: Session, caller: Caller, name: str) -> Outcome:
        function, attempt = self._function, session.attempt
        names = [name] * self._is_shared + _parameter_names(function, len(self._call.args))
        try:
            if not self._is_shared:
                session.as_constant(function, name)
            args, kwargs = _load_arguments(session, names, self._call.args, self._call.kwargs)
            if self._is_shared:
                function, args = args[0], args[1:]
            callee, body = caller.enter(function, args, kwargs)
            result = caller.result(callee, self._enter(body))
            del body
            return self._finish(session, result)
        except BaseException as error:
            if attempt.next_engine:
                raise Restart from None
            if attempt.engine is Engine.OPEN:
                if not isinstance(error, Exception) and attempt.is_dry:
                    raise  # nothing has happened yet
                is_doubtful = attempt.is_large or attempt.rehearsal.is_guessing
                if isinstance(error, Exception) and not is_doubtful:
                    attempt.restart(Engine.PLAIN)
                attempt.choose_kernels()
            if attempt.is_resuming:
                if isinstance(error, Exception):
                    attempt.diverge()
                raise
            _unwind(session, error)
            raise

    def _abandoned(self, attempt: Attempt) -> None:
        if events.listeners:
            events.emit(events.Abandoned())
        self._summaries.append(InputSummary(attempt))
        if attempt.next_engine is Engine.NUMPY:
            self._why = attempt.obstacle
            if attempt.has_entered_library and self._why:
                if self._promise is not None:  # nobody has seen what kernels gave
                    self._bail_outs.withdraw(self._promise)
                self._promise = None
                self._bail_outs.note_unreplayable(self._summaries, self._call, self._why)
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
        # Sizes that keep changing soon outgrow a bail-out, and each new one costs a trace.
        growth = 8 if why is _ALWAYS_NEW else GROWTH
        if why and self._bail_outs.add(summaries, self._call, why, growth=growth):
            self._why = why
            return False
        self._promise = self._bail_outs.promise(
            summaries, attempt.replayable, self._call, history.bail_outs_seen
        )
        return self._promise is not None

    def _finish(self, session: Session, result: Any) -> Outcome:
        attempt = session.attempt
        if attempt.engine is Engine.OPEN:
            self._is_small = not attempt.is_large
            if self._is_detached and session.recorder.operations < _LEAST_DETACHED_OPERATIONS:
                attempt.leave_to_numpy(_NOTHING_TO_FUSE)
            if self._is_small:
                ending.last_steps(session, None, result)
                _judge_paths(attempt)
            _judge_gain(session)
            if self._is_small and (why := obstacle_on_other_paths(attempt, self._scout)):
                attempt.forbid(f"on another path, {why.reason}", why.remedy, why.site)
        attempt.choose_kernels()
        escape = session.compute([result], "the function returns", final=True)
        if attempt.is_resuming:
            attempt.diverge()
        if not self._history.keeps_replay or self._history.avoids_forks:
            attempt.has_entered_library = False  # its bits must not depend on its history
        if not self._history.keeps_replay:
            attempt.forbid(_EVER_CHANGING.reason, _EVER_CHANGING.remedy)
        if self._history.avoids_forks and attempt.body.forks and not self._is_small:
            attempt.forbid(_PATHS_CHANGE.reason, _PATHS_CHANGE.remedy)
        script = ending.finished_script(session, escape, result)
        replay = script and self._replay_of(attempt, script)
        if self._resumption and self._promise is None and not attempt.ufuncs.is_exact:
            # The replay that it has left may have been exact, and so have made no promise.
            seen = self._history.bail_outs_seen
            self._promise = self._bail_outs.promise([InputSummary(attempt)], True, self._call, seen)
        graphs = frozenset(attempt.graphs.cached)
        (real,) = session.commit(escape, [result])
        why = None if replay else self._judge_unreplayed(session)
        is_inexact = not attempt.ufuncs.is_exact or self._has_gained
        return Outcome(real, graphs, replay, attempt.obstacle, why, is_inexact)

    def _scout(self, new_attempt: Callable[..., Attempt]) -> Obstacle | None:
        given = self._function, self._call, self._history, BailOuts(), self._enter
        call = TracedCall(
            *given,
            is_shared=self._is_shared,
            new_attempt=new_attempt,
            is_detached=self._is_detached,
        )
        return call.outcome().obstacle

    @property
    def _has_gained(self) -> bool:
        """Whether a detached call has run kernels."""
        return self._detacher is not None and self._detacher.gains.count != self._gains

    def _replay_of(self, attempt: Attempt, script: ir.Script) -> Replay:
        """The rest of the path from the junction that the call came by, or else all of it."""
        journal, options = attempt.body.journal, self._call.options
        if attempt.body.has_exits and attempt.ufuncs.is_exact and self._promise is not None:
            self._bail_outs.withdraw(self._promise)  # its paths may yet prove endless, or slow
        junction = self._resumption and self._resumption.junction
        if junction and (rest := continuation(junction, script, journal)):
            journal.family = junction.journal.family
            return Replay(rest, options, family=journal.family, start=junction)
        journal.family.is_small = self._is_small
        return Replay(script, options, family=journal.family)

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
        if self._has_gained:
            return self._judge_detached(session, why)
        if not (self._has_choice and attempt.ufuncs.is_exact):
            return why
        if self._promise is not None:
            self._bail_outs.withdraw(self._promise)
        if not (why or (self._history.unreplayed >= _PATIENCE and session.budget.may_be_losing())):
            return None
        self._bail_outs.add([*self._summaries, InputSummary(attempt)], self._call, why or small)
        return why

    def _judge_detached(self, session: Session, why: Obstacle | None) -> Obstacle | None:
        """If only detached calls have run kernels, let plain Python make them from now on."""
        attempt, found = session.attempt, unwrapped(self._function, (), {})
        assert self._detacher is not None
        is_plain = (
            attempt.engine is Engine.NUMPY and attempt.ufuncs.is_exact and not session.is_over
        )
        if why and is_plain and found and self._detacher.copy_of(found[0]):
            if self._promise is not None:
                self._bail_outs.withdraw(self._promise)
                self._promise = None
            assert attempt.obstacle is not None
            why = why._replace(
                reason=f"only its calls into libraries replay: {attempt.obstacle.reason}"
            )
            if self._bail_outs.add(
                [*self._summaries, InputSummary(attempt)], self._call, why, DETACHED
            ):
                return why
        self._claim(session)
        return None
