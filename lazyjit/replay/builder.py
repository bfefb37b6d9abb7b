"""Build a call's script as it is traced: what it read, what must stay so, and what it ran.

Every load and guard goes in the prologue, so a replay tests all of its inputs before any work. Only
what depends on a computed value goes in the body.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lazyjit.events import Site
from lazyjit.frontend import Listener, Symbolic
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import LARGEST, limits, overflows
from lazyjit.ir.graph import Capture
from lazyjit.ir.nodes import Node, Param, Shape, watch_of
from lazyjit.ir.scalar import DType
from lazyjit.remedies import remedy_for
from lazyjit.replay import ir, support
from lazyjit.replay.body import Body
from lazyjit.replay.ir import Computed, Infix, Literal, Local, Ref
from lazyjit.replay.paths import Event
from lazyjit.runtime import Compiled
from lazyjit.runtime.cache import Cached

# A replay takes 30 ns or so for each step, and compiling it 20 µs.
MOST_STEPS = 50_000
# Arrays that a function makes from literals are tables; a replay keeps no more than this of them.
MOST_CONSTANT_BYTES = 4 << 20
# Making a replay takes about 400 bytes for each node that it runs.
MOST_NODES = 250_000
# A path of more forks is a loop's, and its length will differ. Each exit lists what is alive.
MOST_FORKS, _MOST_CARRIED = 1000, 100_000
_MOST_KEPT_BYTES = 256 << 20  # of a device's arrays, which exits keep alive
_BRANCH_LESS = "choose with np.where, or trace the loop's body"

UNKNOWN = Local()  # stands for a value that cannot be fetched, once there will be no replay


class Obstacle(NamedTuple):
    """Why a call cannot be replayed, or is left to NumPy."""

    site: Site | None
    reason: str
    remedy: str = ""


class ArrayInput(NamedTuple):
    variable: Local
    shape: Shape
    size: int
    dtype: DType


class ScalarInput(Symbolic):
    """A number that a replay fetches or computes anew, unless a guard fixes its value."""

    __slots__ = ("builder", "value", "variable")

    def __init__(self, builder: ScriptBuilder, variable: Local, value: Any) -> None:
        self.builder, self.variable, self.value = builder, variable, value

    def specialise(self) -> Any:
        self.builder.require_value(self.variable, self.value)
        return self.value

    def satisfies(self, predicate: Callable[[Any], Any]) -> bool:
        outcome = bool(predicate(self.value))
        test = Computed(Literal(predicate), (self.variable,))
        self._require(test if outcome else Infix("not", (test,)), "which is computed another way")
        return outcome

    def _require(self, condition: ir.Expression, complaint: str) -> None:
        self.builder.require(ir.Holds(condition, complaint, self.variable, Literal(self.value)))

    def as_parameter(self, dtype: DType) -> Local:
        """The argument for a graph's parameter, converted as NumPy would convert it."""
        variable, kind = self.variable, type(self.value)
        if kind is dtype.type:
            return variable
        if dtype in LARGEST:
            least, most = _bounds(dtype)
            fits = Infix("not", (Computed(Literal(overflows), (variable, most)),))
            if kind is float:  # the usual case needs no call
                fits = Infix("or", (Infix("<=", (least, variable, most)), fits))
            self._require(fits, f"which overflows {dtype}")
        if kind is float and dtype.char in "fd":
            return variable
        if kind is int and dtype.kind in "iu":
            least, most = _bounds(dtype)
            self._require(
                Infix("<=", (least, variable, most)), f"which is out of range for {dtype}"
            )
            return variable
        convert = float if kind is int and dtype.char in "fd" else dtype.type
        source = Computed(Literal(convert), (variable,))
        return self.builder.find(source) or self.builder.define(source, variable)


@cache
def _bounds(dtype: DType) -> tuple[Literal, ...]:
    ends = (-LARGEST[dtype], LARGEST[dtype]) if dtype in LARGEST else limits(dtype)
    return tuple(map(Literal, ends))


class ScriptBuilder(Listener):
    hooked = True

    def __init__(self) -> None:
        super().__init__()
        self.replayable = True
        self.obstacle: Obstacle | None = None
        self.prologue: list[ir.ReplayStep] = []
        self.body = Body(self.prologue)
        self.inputs: list[ArrayInput] = []
        self.integers: list[tuple[Local, int]] = []  # the integer inputs, with their values
        self.written: set[Ref] = set()  # among the inputs
        self.may_warn = False  # whether a graph can give warnings
        self.has_effects = False
        self.reads_data_early = False  # whether the prologue has a library read unknown arrays
        self.is_in_handler: Callable[[], bool] = bool  # whether an error now would meet one
        self.is_in_errstate: Callable[[], bool] = bool
        self._held: dict[Local, Any] = {}  # the input arrays, for as long as there may be a replay
        # Nodes are tuples, which are equal whatever their classes: hence the types in these keys.
        self._variables: dict[tuple[type, ir.Source], Local] = {}
        self._guards: set[tuple[type, ir.Guard]] = set()
        self._arrays: dict[int, Ref] = {}  # by id; a dead array's entry is never asked for
        self._bases: dict[Ref, Ref] = {}  # from a view to its array
        self._touched: set[Ref] = set()  # the arrays that a call in NumPy may have written
        self._relied_on: set[Ref] = set()  # the inputs whose contents the prologue tests
        self._graphs: set[Cached] = set()
        self._nodes = self._constant_bytes = 0

    def forbid(self, reason: str, remedy: str = "", site: Site | None = None) -> None:
        """Note that this call cannot be replayed. The first reason is the one to fix."""
        if self.replayable:
            self.obstacle = Obstacle(site or sites.site_of("call"), reason, remedy)
            self._stop()
            self.body.discard()

    def _stop(self) -> None:
        self.replayable = False
        self.symbols.clear()
        self._held.clear()
        self._graphs.clear()
        self.body.close()

    def close(self) -> None:
        self._stop()
        self.is_in_handler = self.is_in_errstate = bool

    def add(self, step: ir.Let | ir.Guard) -> None:
        """Extend the prologue, even with no replay to come: a bail-out's guards are cut from it."""
        if self.body.late and not self.body.late.isdisjoint(ir.variables_in(step)):
            self.test(step)
        else:
            self.prologue.append(step)
        if len(self.prologue) + self.body.tests > MOST_STEPS:
            self.forbid("it reads or computes too many scalars", "keep them in an array")

    def test(self, step: ir.Let | ir.Guard, also: Iterable[Local] = ()) -> None:
        """Add a step that depends on a computed value. A replay that fails it leaves the script."""
        if self.replayable:
            self.body.test(step, also)
            self._vet_exit()
        elif type(step) is ir.Let:
            self.body.late.add(step.target)

    def exit(self) -> ir.Exit:
        exit = self.body.exit()
        self._vet_exit()
        return exit

    def _vet_exit(self) -> None:
        body, relied_on = self.body, self._relied_on
        if body.forks > MOST_FORKS or body.carried > _MOST_CARRIED:
            self.forbid("it branches on data or calls NumPy too many times", _BRANCH_LESS)
        elif body.kept_bytes > _MOST_KEPT_BYTES:
            self.forbid("it branches on data after much work on the device", _BRANCH_LESS)
        elif relied_on and relied_on & (self.written | self._touched):
            self.forbid("it branches on data after writing to a table that it has searched")
        elif self.reads_data_early and not body.late.issuperset(self.written | self._touched):
            self.forbid("it branches on data after writing to what a library may have read")

    def find(self, source: ir.Source) -> Local | None:
        return self._variables.get((type(source), source))

    def define(
        self, source: ir.Source, shown_as: ir.Expression | None = None, *, may_warn: bool = False
    ) -> Local:
        variable = self._variables[type(source), source] = Local()
        self.add(ir.Let(variable, source, shown_as, may_warn))
        return variable

    def require(self, guard: ir.Guard) -> None:
        if self.replayable and (key := (type(guard), guard)) not in self._guards:
            self._guards.add(key)
            self.add(guard)

    def require_value(self, variable: Local, value: object) -> None:
        self.require(ir.Equal(variable, Literal(value), "and the function depends on its value"))

    def require_setting(self, read: Callable[[], object], complaint: str) -> None:
        """Guard on what a function says now of the state of the process."""
        is_same = Infix("==", (Computed(Literal(read)), Literal(read())))
        self.require(ir.Holds(is_same, complaint))

    def require_overlaps(self) -> None:
        """Guard on how the arrays that are written share memory with the other inputs."""
        arrays = tuple(self._held)
        written = tuple(index for index, array in enumerate(arrays) if array in self.written)
        if written and len(arrays) > 1:
            found = support.overlaps(written, *self._held.values())
            self.require(ir.Overlaps(arrays, written, found))

    def name_array(self, value: Ref, array: object) -> None:
        self._arrays[id(array)] = value

    def add_input(self, variable: Local, array: Any) -> None:
        """Take an array of known type as an input, which graphs may read and write."""
        self.inputs.append(ArrayInput(variable, array.shape, array.size, array.dtype))
        if not self.replayable:
            return
        self._held[variable] = array
        self.name_array(variable, array)
        access = array.flags.num & support.ACCESS if isinstance(array, np.ndarray) else None
        dtype = Literal(array.dtype)
        self.require(ir.ArrayLayout(variable, dtype, array.shape, array.strides, access))
        if access is None:  # device memory, which must also stay aligned
            self.require(ir.Equal(ir.Attribute(variable, "flags"), Literal(array.flags)))

    def value_of(self, array: object) -> Ref:
        if id(array) not in self._arrays:
            self.forbid("it uses an array whose origin is unknown")
        return self._arrays.get(id(array), UNKNOWN)

    def _new_array(self, array: object) -> Local:
        self.name_array(variable := Local(), array)
        return variable

    def _base(self, array: Ref) -> Ref:
        return self._bases.get(array, array)

    def base_of(self, array: object) -> Ref:
        """The variable of the array that a known one views, or else its own."""
        return self._base(self._arrays.get(id(array), UNKNOWN))

    def note_view(self, view: Ref, array: Ref) -> None:
        self._bases[view] = self._base(array)

    def note_touched(self, arrays: Sequence[object]) -> None:
        self._touched.update(self._base(self.value_of(array)) for array in arrays)

    def _parameter(self, node: Node) -> Ref:
        symbol = self.symbols.get(node)
        if isinstance(symbol, ScalarInput):
            return symbol.as_parameter(node.dtype)
        return Literal(node.value)

    def ran(self, compiled: Compiled | None, captured: Capture, results: list[Any]) -> None:
        # A run keeps a site for each node, and only a new graph keeps much more.
        is_new = compiled is None or compiled.cached not in self._graphs
        self._nodes += len(captured.nodes) if is_new else 1 + len(captured.nodes) // 16
        if compiled and self.replayable:
            self._graphs.add(compiled.cached)
        if self._nodes > MOST_NODES:
            self.forbid("its loops are too long to keep a record of", "trace the loop's body")
        if not self.replayable:
            return
        arrays = tuple(map(self.value_of, captured.arrays))
        scalars = tuple(self._parameter(node) for node in captured.nodes if type(node.op) is Param)
        targets: list[Local | None] = []
        for result, value in zip(captured.graph.results, results, strict=True):
            targets.append(self._new_array(value) if result.target is None else None)
            if result.target is not None:
                base = self._base(self.value_of(captured.nodes[result.target].value))
                self.written.add(base)
                self.body.has_acted |= base in self._held or base not in self.body.late
        if compiled is None:  # a dry run, whose script will not be kept
            self.body.steps()
            self.body.late.update(filter(None, targets))
            return
        may_warn = any(watch_of(node.op) for node in captured.nodes)
        self.may_warn |= may_warn
        warned = self.body.journal.said if may_warn else None
        self.body.work(ir.RunGraph(tuple(targets), compiled, arrays, scalars, warned))
        self.body.note(Event(compiled, tuple(targets)), results)

    def may_raise(self) -> None:
        if self.has_effects:
            reason = "floating-point warnings are errors, and one may come after a store"
            self.forbid(reason, "move the store to after the arithmetic")

    def _derived(
        self, value: Any, function: Callable[..., Any], source: Any, *parameters: Node
    ) -> Any:
        """Note a view or an element of an array, or with no value, a check of it."""
        if not self.replayable:
            return value
        origin = self.value_of(source)
        call = Computed(Literal(function), (origin, *map(self._parameter, parameters)))
        if value is None:
            # Only a trace can run a handler, or make the stores that came before an error.
            is_seen = self.is_in_handler() or self.has_effects
            self.body.work(ir.HostCall(call, exit=self.exit() if is_seen else None))
            self.body.note(Event("derive"))
        else:
            self.note_view(variable := self._new_array(value), origin)
            self.body.work(ir.Let(variable, call))
            self.body.note(Event("derive", (variable,)), [value] * (not np.isscalar(value)))
        return value

    def constant(self, array: np.ndarray) -> None:
        self._constant_bytes += array.nbytes
        if self._constant_bytes > MOST_CONSTANT_BYTES:
            self.forbid("it builds large arrays from constants", "build them once, outside")
        if self.replayable:
            self.name_array(Literal(array), array)

    def relies_on(self, test: Callable[[Any], bool], array: np.ndarray) -> bool:
        variable = next((variable for variable, held in self._held.items() if held is array), None)
        if variable is None or self.written or self._touched:  # the prologue comes before those
            return not self.replayable
        self._relied_on.add(self._base(variable))
        complaint = "has contents that are computed another way"
        self.require(ir.Holds(Computed(Literal(test), (variable,)), complaint, variable))
        return True

    def read_early(self) -> bool:
        """Let the prologue read any array's contents, unless it would miss a write that way."""
        if self.replayable and (self.written or self._touched):
            return False
        self.reads_data_early = True
        return True

    def unrepeatable(self, reason: str, site: Site | None) -> None:
        general = "keep array data out of Python, or trace a smaller function"
        self.forbid(reason, remedy_for(reason, general), site)
