"""Choose between kernels and NumPy before a call's first result, from its own counts alone.

The two differ in the last bits, so a choice that followed a result would give equal calls
different ones. Until its first large operation a trace only rehearses its graphs and calls, so up
to then it can be abandoned, and the call started again on the engine that suits it:

| The trace finds | The call |
|---|---|
| That it can be replayed | Runs kernels. |
| An obstacle, after work that pays for a trace | Runs kernels. |
| An obstacle, with no such work yet | Starts again, on NumPy until it comes. |
| An obstacle, after entering a library | Starts again if nobody can tell, and detaches that. |
| A loop that cannot pay | Starts again as plain NumPy. |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from math import prod
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from lazyjit import backends, collector
from lazyjit.events import Site
from lazyjit.frontend import LAZY_TYPES, VIEW_OPERATIONS, current, recorded_shape
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.frontend.elementwise.exactness import APPROXIMATED_FOR_REALS, EXACT, inexact_operations
from lazyjit.ir.graph import Capture
from lazyjit.lines import caller_at
from lazyjit.remedies import Remedy
from lazyjit.replay import ir
from lazyjit.replay.builder import Obstacle
from lazyjit.replay.ir import Literal, Local
from lazyjit.runtime import Compiled
from lazyjit.tracing import probing
from lazyjit.tracing.state import budget, costs
from lazyjit.tracing.state.detaching import Detacher, is_detachable
from lazyjit.tracing.state.performer import Performer
from lazyjit.tracing.state.rehearsal import Rehearsal
from lazyjit.tracing.state.resumption import Resumption
from lazyjit.tracing.state.ufunc_choices import UfuncChoices

# The work of these does not grow with their first operand.
_SUBSCRIPTS = ("getitem", "setitem", "take")
_EXACT = EXACT | VIEW_OPERATIONS
_MOST_REHEARSED = 64  # forks, each of which takes a third of a millisecond
_DISAGREES = "NumPy computed it while the arrays were small, and a call uses one routine"


class Engine(Enum):
    """What computes a call's operations."""

    OPEN = auto()  # nothing has happened yet that anybody could see
    KERNELS = auto()
    NUMPY = auto()  # under hooks, until an operation is large
    PLAIN = auto()  # with no hooks


class Restart(BaseException):
    """Raised to abandon an attempt that has had no effect, so that the call can start again."""


def _dropped(call: Callable[[], Any]) -> None:
    call()


def _is_complex(value: Any) -> bool:
    return type(value) is complex or (type(value) in LAZY_TYPES and value.dtype.kind == "c")


def _elements(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """Roughly how many elements an operation works on."""
    if name in VIEW_OPERATIONS:
        return 0
    shapes = {
        recorded_shape(value)
        for value in leaves((*args[name in _SUBSCRIPTS :], *kwargs.values()))
        if type(value) in LAZY_TYPES
    }
    if len(shapes) < 2:
        return prod(shapes.pop()) if shapes else 0
    try:
        return prod(np.broadcast_shapes(*shapes))
    except ValueError:
        return max(map(prod, shapes))


class Attempt(Performer):
    """One try at tracing a call. It builds the script, and chooses what computes the call."""

    def __init__(
        self, engine: Engine, backend: str, is_wary: bool, resumption: Resumption | None = None
    ) -> None:
        super().__init__(resumption)
        collector.pause(self)
        self.engine = engine
        self.ufuncs = UfuncChoices(backend)
        self.graphs = budget.GraphLog()
        self.claim: Callable[[], bool] = bool  # asks whether this call may have kernels
        self.abandoned: Callable[[], object] = bool  # hears of a restart
        self.is_in_long_loop: Callable[[], bool] = bool  # whose turns would have replays
        self.next_engine: Engine | None = None  # the engine of the next try
        self.has_diverged = False
        self.detacher: Detacher | None = None  # if its calls into libraries may be detached
        self.has_entered_library = False
        self.has_begun = False  # whether it has done anything that NumPy would do another way
        self.is_wary = is_wary  # whether it has a loop, or an operation that may be inexact
        self._largest = 0  # the elements of an operation so far
        self._operations = 0
        self._may_switch = engine is not Engine.KERNELS
        if engine is Engine.NUMPY:
            self.ufuncs.defer()

    @property
    def is_large(self) -> bool:
        return self._largest >= budget.large_operation(is_wary=self.is_wary)

    def pays(self, *, is_wary: bool | None = None) -> bool:
        """Whether the work so far is worth kernels to a call that has no replay."""
        is_wary = self.is_wary if is_wary is None else is_wary
        if self._largest < budget.large_operation(is_wary=is_wary):
            return False
        work = costs.Work(self._operations, self.graphs.elements_weighed)
        return not is_wary or self.is_in_long_loop() or budget.is_heavy(self._largest, work)

    def _stop(self) -> None:
        super()._stop()
        collector.resume(self)

    def close(self) -> None:
        super().close()
        self.resumption, self.rehearsal = None, Rehearsal()
        self.claim = self.abandoned = self.is_in_long_loop = bool
        self.ufuncs.finish()
        self.ufuncs.ours.clear()

    def restart(self, engine: Engine) -> NoReturn:
        self.next_engine, self.replayable = engine, False
        self.abandoned()
        raise Restart

    def diverge(self) -> NoReturn:
        self.has_diverged = True
        self.restart(Engine.KERNELS)

    def choose_kernels(self) -> None:
        """Choose kernels, if the choice is still open."""
        if self.engine is Engine.OPEN:
            if not self.claim():
                self.restart(Engine.PLAIN)
            if self.is_dry:
                self.restart(Engine.KERNELS)
            self.engine = Engine.KERNELS
            self._may_switch &= not self.is_wary

    def keep_kernels(self) -> bool:
        """Choose kernels for the rest of the call, however small, unless it may not have them."""
        if self.engine is Engine.NUMPY:
            if not (self._may_switch and self.claim()):
                return False
            self.engine = Engine.KERNELS
            self.ufuncs.resume()
        self.choose_kernels()
        self._may_switch = False
        return True

    def enters(self, function: FunctionType) -> bool:
        """Whether to inline a function. A library's is worth that only for a replay."""
        if self.detacher is None or current.recorder.tapes or not is_detachable(function):
            return True
        self.has_entered_library |= self.replayable
        return self.replayable

    def note_inlined_trace(self) -> None:
        """Note that a traced function is inlined. After a bail-out it might still run kernels."""
        self.has_begun = self.is_wary = True
        self._may_switch &= self.engine is Engine.OPEN

    def _may_act(self) -> bool:
        """Whether to run an effect now. A small call runs dry, and is then traced again."""
        if self.engine is Engine.OPEN and not self.is_large:
            self.is_dry = True
            return False
        self.choose_kernels()
        return True

    def forbid(self, reason: str, remedy: str = "", site: Site | None = None) -> None:
        if not self.replayable:
            return
        is_resuming = self.is_resuming
        super().forbid(reason, remedy, site)
        if is_resuming:
            self.diverge()
        if self.resumption:
            self.resumption.serves = False
        if self.has_entered_library and not self.has_shown:
            self.is_wary = True
            self.restart(Engine.NUMPY)
        if self.engine is not Engine.OPEN:
            return
        if self.pays():
            self.choose_kernels()
        elif self.has_begun or self.is_dry or not self.ufuncs.is_exact:
            self.restart(Engine.NUMPY)
        else:
            self.engine = Engine.NUMPY
            self.ufuncs.defer()

    def leave_to_numpy(self, why: Obstacle) -> None:
        """Start again as plain NumPy, if that can still be done."""
        if self.engine is Engine.OPEN:
            self.obstacle = why
            self.restart(Engine.PLAIN)

    def _weigh(self, name: str, args: Sequence[Any], elements: int) -> None:
        """Choose the engine of an operation, for as long as kernels have been exact."""
        is_exact = name in _EXACT and not (args and _is_complex(args[0]))
        self.is_wary |= not is_exact
        self._largest = max(self._largest, elements)
        self._operations += 1
        is_free = self.ufuncs.is_exact and not self.replayable
        if self.engine is Engine.NUMPY and self.pays():
            self._may_switch = self.claim()
            if self._may_switch:
                self.engine = Engine.KERNELS
                self.ufuncs.resume()
        elif self.engine is Engine.KERNELS and is_free and not self.pays():
            self.engine = Engine.NUMPY
            self.ufuncs.defer()
        if self.engine is not Engine.NUMPY:
            is_beyond_doubt = self.pays(is_wary=True)
            self._may_switch = not is_beyond_doubt and (is_exact or self.engine is Engine.OPEN)

    def evaluate(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, bool]:
        """The result of a pure call on plain values, and whether it warned."""
        result, warns = probing.probe(function, args, kwargs)
        if warns:
            self._warn(partial(caller_at(sites.site_of("call")), function, *args, **kwargs))
        return self.ufuncs.align(function, args, kwargs, result), warns

    def _warn(self, call: Callable[[], Any]) -> None:
        """Make a call that warns, now and in each replay."""
        is_quiet = {"ignore", "warn"}.issuperset(np.geterr().values())
        if not is_quiet:
            reason = "NumPy warns of a constant, and np.errstate does more than warn"
            self.forbid(reason, "write the value out, as in -np.inf")
        if self.replayable:
            self.call_simple(
                self.call_of(Literal(partial(_dropped, call)), (), {}),
                partial(_dropped, call),
                type(None),
            )
            self.body.host_calls -= 1  # NumPy would make it at the same cost
        else:
            call()

    def test(self, step: ir.Let | ir.Guard, also: Iterable[Local] = ()) -> None:
        super().test(step, also)
        if self.engine is Engine.OPEN and not self.is_large and self.body.forks > _MOST_REHEARSED:
            self.forbid("it branches on data again and again", Remedy.BRANCH.value)

    def ran(self, compiled: Compiled | None, captured: Capture, results: list[Any]) -> None:
        if compiled:
            self.graphs.note(compiled.cached)
        else:
            self.graphs.runs += 1
        super().ran(compiled, captured, results)

    # What follows is how the frontend consults its executor.

    def declines(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        self.has_begun = True
        elements, is_costly = _elements(name, args, kwargs), name in APPROXIMATED_FOR_REALS
        self.graphs.elements_read += elements
        self.graphs.elements_weighed += elements * costs.ELEMENTARY if is_costly else elements
        if self._may_switch:
            self._weigh(name, args, elements)
        if self.engine is Engine.NUMPY:
            return ""
        return _DISAGREES if name in self.ufuncs.numpys else None

    def aligned(self, function: Function) -> Function:
        return self.ufuncs.around(function)

    def probe(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, bool]:
        return probing.probe(function, args, kwargs)

    def call_pure(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.evaluate(function, args, kwargs)[0]

    def run(self, compiled: Compiled, captured: Capture) -> list[Any]:
        if compiled.cached.backend != backends.REFERENCE or self.ufuncs.prefers_ours:
            self.folded(captured)
        else:  # what was pending when the call gave up: NumPy's routines, in an order of ours
            self.ufuncs.is_exact &= not inexact_operations(captured.nodes)
        return super().run(compiled, captured)

    def folded(self, captured: Capture) -> None:
        self.ufuncs.note(inexact_operations(captured.nodes))
