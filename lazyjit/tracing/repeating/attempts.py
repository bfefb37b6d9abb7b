"""Trace one piece of a turn, on the engine that its loop has chosen, and say what it did."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from lazyjit.events import Site
from lazyjit.frontend import LAZY_TYPES, VIEW_OPERATIONS, LazyArray, Selection
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.frontend.elementwise.exactness import (
    APPROXIMATED,
    APPROXIMATED_FOR_REALS,
    EXACT,
    inexact_operations,
)
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Call
from lazyjit.replay import ir
from lazyjit.replay.builder import Obstacle
from lazyjit.tracing.hooks.facade import Hooks
from lazyjit.tracing.rewrite.outlining import NEXT, Outlined
from lazyjit.tracing.state import costs
from lazyjit.tracing.state.attempt import Attempt, Engine
from lazyjit.tracing.state.costs import Work
from lazyjit.tracing.state.indices import IndexHistory, RunTimeIndices
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Symbol
from lazyjit.tracing.state.ufunc_choices import ufunc_of

_MOVING = VIEW_OPERATIONS | {
    *"array asarray ascontiguousarray append column_stack concatenate conj conjugate copyto diag "
    "empty empty_like eye fftshift fill fill_diagonal full full_like getitem hstack identity "
    "ifftshift meshgrid negative ones ones_like repeat roll setitem stack take take_along_axis "
    "tile tril triu vstack where zeros zeros_like".split()
}
_EXACT_FOR_COMPLEX = _MOVING | {"add", "subtract"}
_EXACT_FOR_REALS = _MOVING | EXACT | {"outer", "cumsum", "nan_to_num", "searchsorted"}
_EXACT_FOR_INTEGERS = _EXACT_FOR_REALS | {"sum", "prod", "dot", "matmul"}
_NUMPYS_BITS = "a loop that began in plain Python keeps NumPy's last bits"


class Terms(NamedTuple):
    """What all the traces of a loop's turns must agree on."""

    is_exact: bool  # then the named ones are the kernels', and all else gives NumPy's bits
    ufuncs: frozenset[str]  # otherwise the named ones are NumPy's
    indices: IndexHistory  # it outlasts the replays, so that equal calls give equal bits


class Effort(NamedTuple):
    """What one point of a turn did. Turns that differ in this need different replays."""

    elements: int
    fixed: tuple[Hashable, ...]  # the values that it was specialised on


class Path:
    """What a piece did in one trace. Each replay of that trace returns this very object."""

    def __init__(self, way: int) -> None:
        self.way = way  # the point to which it has led, or a way out of the turn
        self.work = Work()
        self.library_calls = 0
        self.efforts: dict[int, Effort] = {}  # by point
        self.obstacle: int | None = None  # the point that cannot be replayed
        self.why = ""
        self.reshapes = False  # whether it gives a variable an array of another shape
        self.inexact: frozenset[str] = frozenset()
        self.is_exact, self.may_group = True, False

    @property
    def gains(self) -> bool:
        """Whether a replay takes less time than NumPy."""
        work = self.work
        fused = max(work.operations - work.scalars - work.breaks // 2, 0)
        return costs.in_numpy(Work(fused, fused * work.density)) > costs.repeating(work)

    @property
    def weight(self) -> int:
        """Its kernels' work, in additions."""
        return self.work.elements * (costs.ELEMENTARY // 2 if self.inexact else 1)


def _gives_numpys_bits(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    found: list[Any] = [x.value if type(x) is Symbol else x for x in leaves((args, kwargs))]
    kinds = {
        x.dtype.kind if type(x) in LAZY_TYPES or hasattr(type(x), "dtype") else type(x).__name__[0]
        for x in found
    }
    if "c" in kinds:
        return name in _EXACT_FOR_COMPLEX
    is_square = name == "power" and type(args[-1]) is int and args[-1] == 2
    is_whole = "f" not in kinds and kwargs.get("dtype") is None
    return is_square or name in (_EXACT_FOR_INTEGERS if is_whole else _EXACT_FOR_REALS)


class TurnAttempt(Attempt):
    """An attempt with no choice of engine, so that what it computes depends on no earlier call."""

    def __init__(self, terms: Terms, _engine: Engine, *rest: Any) -> None:
        super().__init__(Engine.KERNELS, *rest)
        self.path, self._terms = Path(NEXT), terms
        self.point: int | None = None
        self._reached = 0
        self._fixed: list[Hashable] = []
        if terms.is_exact:
            self.engine = Engine.NUMPY  # so a traced function that it calls makes its own choice
            self.ufuncs.finish()
            self.ufuncs.ours |= terms.ufuncs
        else:
            self.ufuncs.numpys |= terms.ufuncs

    def presume_moving(self, values: Iterable[Any]) -> None:
        """Keep as run-time values the indices that come from these, which change on each turn."""
        self.indices = indices = RunTimeIndices(self._terms.indices)
        for value in values:
            if type(value) is Symbol:
                indices.presume_moving(value.variable)

    def reach(self, point: int | None) -> None:
        """Note that one point of the turn has ended, and another begins."""
        if self.point is not None:
            elements = self.graphs.elements_read - self._reached
            self.path.efforts[self.point] = Effort(elements, tuple(self._fixed))
        self.point, self._reached, self._fixed = point, self.graphs.elements_read, []

    def require(self, guard: ir.Guard) -> None:
        if type(guard) is ir.LengthIs:
            self._fixed.append(guard.length)
        elif type(guard) is ir.Equal and guard.remark:
            self._fixed.append(repr(guard.expected.value))
        super().require(guard)

    def forbid(self, reason: str, remedy: str = "", site: Site | None = None) -> None:
        if self.replayable:
            self.path.obstacle, self.path.why = self.point, reason
        super().forbid(reason, remedy, site)

    def leave_to_numpy(self, why: Obstacle) -> None:
        if not self._terms.is_exact:  # other turns may use any of the kernels' formulas
            self.ufuncs.ours |= APPROXIMATED_FOR_REALS - self.ufuncs.numpys

    def declines(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        why = super().declines(name, args, kwargs)
        if not self._terms.is_exact:
            return why
        is_allowed = name in self._terms.ufuncs or _gives_numpys_bits(name, args, kwargs)
        return None if is_allowed else _NUMPYS_BITS

    def aligned(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A ufunc that is NumPy's needs no wrapper, so a replay can call it."""
        ufunc, (is_exact, named, _) = ufunc_of(function), self._terms
        is_numpys = ufunc is not None and (ufunc.__name__ in named) != is_exact
        return function if is_numpys else super().aligned(function)

    @property
    def _has_worked(self) -> bool:
        return bool(self.graphs.runs or self.body.host_calls or self.body.forks)

    def fail(self, session: Session, error: BaseException) -> None:
        """Hear of an exception that is leaving the piece."""

    def measure(self, session: Session) -> Path:
        self.reach(None)
        self.path.work = session.budget.work()
        return self.path

    def finish(self, session: Session, way: int) -> Path:
        path, is_exact = self.measure(session), self._terms.is_exact
        pending = inexact_operations(post_order(x.node for x in session.recorder.live()))
        path.way, path.inexact = way, frozenset(self.ufuncs.ours | (pending & APPROXIMATED))
        path.is_exact = self.ufuncs.is_exact and not pending
        # A sum may take another order when it fuses with other turns' work.
        is_orderless = is_exact or pending <= APPROXIMATED
        path.may_group = is_orderless and self.replayable and not self._has_worked and way == NEXT
        self.ufuncs.is_exact = False  # so that no verdict leaves later turns to NumPy
        return path


class Probe(TurnAttempt):
    """An attempt that only counts: it rehearses its work, and is abandoned at its end."""

    def _may_act(self) -> bool:
        self.is_dry = True
        return False

    def forbid(self, reason: str, remedy: str = "", site: Site | None = None) -> None:
        super().forbid(reason, remedy, site)
        self.restart(Engine.PLAIN)

    def fail(self, session: Session, error: BaseException) -> None:
        self.measure(session)
        if isinstance(error, Exception):
            self.restart(Engine.PLAIN)
        self.engine, self.is_dry = Engine.OPEN, True  # so that nothing is unwound

    def finish(self, session: Session, way: int) -> Path:
        pending = post_order(x.node for x in session.recorder.live())
        self.measure(session).library_calls = sum(type(node.op) is Call for node in pending)
        self.restart(Engine.PLAIN)


class BlockAttempt(Probe):
    """An attempt that has its effects only if its turns prove to be one graph."""

    _is_whole = False

    def _may_act(self) -> bool:
        return self._is_whole or self.restart(Engine.PLAIN)

    def forbid(self, reason: str, remedy: str = "", site: Site | None = None) -> None:
        (TurnAttempt if self._is_whole else Probe).forbid(self, reason, remedy, site)

    def finish(self, session: Session, way: int) -> Path:
        path = TurnAttempt.finish(self, session, way)
        self._is_whole = path.may_group or self.restart(Engine.PLAIN)
        return path


def _call(piece: Callable[..., Any], /, *args: Any) -> tuple[Path, dict[str, Any]]:
    way, changes = piece(*args)
    return Path(way), changes


def _hooked_call(
    piece: Callable[..., Any], /, *args: Any, _lazyjit_hooks: Any, _lazyjit_globals: Any
) -> Any:
    return _lazyjit_globals["_take"](_lazyjit_hooks, piece, args)


def _differ_in_shape(old: Any, new: Any) -> bool:
    is_array = type(old) is LazyArray and type(new) is LazyArray
    return (is_array and old.shape != new.shape) or type(new) is Selection


def _take(hooks: Hooks, piece: FunctionType, args: tuple[Any, ...]) -> tuple[Path, Any]:
    session, caller = hooks.session, hooks.caller
    attempt = session.attempt
    assert isinstance(attempt, TurnAttempt)
    given = dict(zip(piece.__code__.co_varnames, args, strict=False))
    attempt.presume_moving(given[name] for name in vars(piece)["moving"] & given.keys())
    try:
        callee, body = caller.enter(piece, args, {})
        way, changes = caller.result(callee, body())
    except BaseException as error:
        attempt.fail(session, error)
        raise
    attempt.path.reshapes = any(_differ_in_shape(given.get(k), v) for k, v in changes.items())
    path = attempt.finish(session, way)
    session.as_constant(path, "the turn's path")
    return path, changes


_CODE = Outlined(_hooked_call.__code__).attached_to(_call.__code__)


def caller_of_pieces(module: object) -> FunctionType:
    """A function to trace in place of a piece, which is a new closure in each call of the loop."""
    return FunctionType(_CODE, {"__name__": module, "Path": Path, "_take": _take})
