"""The record of a traced call: what it read, what must stay so, and what it ran.

The record is straight-line Python, in two parts. `steps` fetch the inputs and test them, and
have no effects. `actions` run the graphs. Whatever came from the user is in `constants`, and
never in the text.
"""

from __future__ import annotations

import keyword
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend import Listener
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import (
    LARGEST,
    WARNS_ON_WRITE,
    WRITEABLE,
    is_same_dtype,
    is_writeable,
    overflows,
)
from lazyjit.ir.graph import Capture
from lazyjit.ir.nodes import Node, Param, Site, watch_of
from lazyjit.runtime import Compiled
from lazyjit.runtime.cache import Cached
from lazyjit.tracing.symbols import Symbol

# A replay takes 30 ns or so for each step, and compiling it 20 µs.
MOST_STEPS = 50_000
# Arrays that a function makes from literals are tables; a replay keeps no more than this of them.
MOST_CONSTANT_BYTES = 4 << 20
# Making a replay takes about 400 bytes for each node that it runs.
MOST_NODES = 250_000
_PLANS_BETWEEN_SWEEPS = 64
_LONGEST_LABEL = 80

TYPE, FLAG = "type({})", "({})"  # the aspects that say what kind of call this is


class Variable(NamedTuple):
    name: str
    label: str  # how the user would write it
    parent: Variable | None = None  # what it was fetched from


CALL, ARGS, KWARGS = Variable("call", "the call"), Variable("args", ""), Variable("kwargs", "")
ERRSTATE, BODY = Variable("errstate", "the call"), Variable("", "the function")

Entry = tuple[dict[str, Any], str, tuple[Any, ...]]  # a namespace, a name, and its value if any


class Step(NamedTuple):
    """`variable = code`, or else a test, with what `explain` says if it fails."""

    code: str
    variable: Variable
    is_test: bool = False
    aspect: str = ""  # the expression of the variable that the test is about
    was: Any = None
    remark: str = ""
    may_warn: bool = False  # whether NumPy computes it, and might warn of another value

    @classmethod
    def test(cls, code: str) -> Step:
        return cls(code, BODY, True)


class Action(NamedTuple):
    """A statement, with the arrays that it names and those that it reads."""

    code: str
    direct: str  # the same with no counting or timing, unless that cannot be done
    targets: tuple[str, ...]
    uses: tuple[str, ...]
    is_pure: bool = False


class Obstacle(NamedTuple):
    site: Site | None
    reason: str
    remedy: str = ""


class Input(NamedTuple):
    variable: Variable
    array: Any  # only its `Extent`, once there will be no replay


class Extent(NamedTuple):
    shape: tuple[int, ...]
    size: int
    dtype: Any


def _let_go(variable: Variable, array: Any) -> Input:
    return Input(variable, Extent(array.shape, array.size, array.dtype))


def _is_ordinary(value: Any) -> bool:
    """Whether `==` identifies it, as it does not a zero, a NaN or a complex number's parts."""
    return not isinstance(value, complex | np.complexfloating) and bool(abs(value) > 0)


def _same_number(a: Any, b: Any) -> bool:
    return repr(complex(a)) == repr(complex(b))


class Tape(Listener):
    hooked = True
    DEPENDS = "and the function depends on its value"

    def __init__(self) -> None:
        super().__init__()
        self.replayable = True
        self.obstacle: Obstacle | None = None
        self.constants: dict[str, Any] = {}
        self.variables: dict[str, Variable] = {}  # by the code that computes them
        self.steps: list[Step] = []
        self.actions: list[Action] = []
        self.entries: dict[str, list[Entry]] = {}  # for variables that are only tested by identity
        self.inputs: list[Input] = []
        self.integers: list[tuple[Variable, int]] = []
        self.written: set[str] = set()  # names of inputs
        self.graphs: list[Compiled] = []  # those that a replay would run
        self.syncs = self._nodes = 0
        self.plans: set[Cached] = set()  # of all its graphs, but for most that have been evicted
        self.sizes: dict[int, int] = {}  # their nodes by hash: the cache may plan one twice
        self.is_careful: Callable[[], bool] = bool  # whether an error now would meet a handler
        self.is_in_errstate: Callable[[], bool] = bool
        self.has_effects = False
        self.may_warn = False  # whether any graph is watched for floating-point faults
        self._literals: dict[int, str] = {}  # names by id
        self._arrays: dict[int, str] = {}  # likewise; a dead array's entry is never asked for
        self._results = count()
        self._roots: dict[str, str] = {}  # from the name of a view to that of its array
        self._tests: set[str] = set()
        self._constant_bytes = 0

    def forbid(self, reason: str, remedy: str = "", site: Site | None = None) -> None:
        """Note that this call cannot be replayed. The first reason is the one to fix."""
        if self.replayable:
            self.replayable = False
            self.obstacle = Obstacle(site or sites.site_of("call"), reason, remedy)
            self.symbols.clear()
            self.inputs = [_let_go(*found) for found in self.inputs]

    def close(self) -> None:
        self.replayable = False
        self.is_careful = self.is_in_errstate = bool
        self.inputs.clear()
        self.symbols.clear()

    def literal(self, value: Any) -> str:
        """Code for a value that the replay keeps."""
        if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**63):
            return f"({value})" if value and value < 0 else f"{value}"
        name = self._literals.get(id(value))
        if name is None:
            name = self._literals[id(value)] = f"k{len(self.constants)}"
            self.constants[name] = value
        return name

    def dotted(self, holder: str, name: str) -> str:
        """Code for an attribute."""
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return f"{holder}.{name}"
        return f"getattr({holder}, {self.literal(name)})"

    @staticmethod
    def brief(label: str) -> str:
        return label if len(label) <= _LONGEST_LABEL else f"...{label[-_LONGEST_LABEL // 2 :]}"

    def define(
        self, code: str, label: str, parent: Variable | None = None, *, may_warn: bool = False
    ) -> Variable:
        variable = self.variables[code] = Variable(f"v{len(self.variables)}", label, parent)
        self._add(Step(code, variable, may_warn=may_warn))
        return variable

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        if len(self.steps) > MOST_STEPS:
            self.forbid("it reads or computes too many scalars", "keep them in an array")

    def require(
        self, test: str, variable: Variable, was: Any, remark: str = "", aspect: str = "{}"
    ) -> None:
        """Make the replay depend on a test of the variable, or of an aspect of it."""
        if self.replayable and test not in self._tests:
            self._tests.add(test)
            self._add(Step(test, variable, True, aspect, was, remark))

    def require_that(self, test: str, variable: Variable, otherwise: str) -> None:
        """A test whose failure is best told in words."""
        self.require(test, variable, None, otherwise, aspect="")

    def require_aspect(self, variable: Variable, aspect: str, value: Any) -> None:
        test = f"{aspect.format(variable.name)} == {self.literal(value)}"
        self.require(test, variable, value, aspect=aspect)

    def require_type(self, variable: Variable, value: Any) -> None:
        # Recorded even when there will be no replay: the test for leaving a call to NumPy uses it.
        test = f"type({variable.name}) is {self.literal(type(value))}"
        self._add(Step(test, variable, True, TYPE, type(value)))

    def require_flag(self, variable: Variable, value: Any) -> None:
        """For True, False and None, which are as good as types."""
        self._add(Step(f"{variable.name} is {self.literal(value)}", variable, True, FLAG, value))

    def require_identity(self, variable: Variable, value: Any) -> None:
        self.require(f"{variable.name} is {self.literal(value)}", variable, value)

    def require_value(self, variable: Variable, value: Any) -> None:
        """The variable's type is known."""
        if isinstance(value, float | complex | np.inexact) and not _is_ordinary(value):
            test = f"{self.literal(_same_number)}({variable.name}, {self.literal(value)})"
        else:
            test = f"{variable.name} == {self.literal(value)}"
        remark = self.DEPENDS
        self.require(test, variable, value, remark)

    def name_input(self, variable: Variable, array: Any) -> None:
        self._arrays[id(array)] = variable.name

    def add_input(self, variable: Variable, array: Any) -> None:
        """An array of known type, which graphs may read and write."""
        if not self.replayable:
            self.inputs.append(_let_go(variable, array))
            return
        self.inputs.append(Input(variable, array))
        self.name_input(variable, array)
        name, dtype = variable.name, self.literal(array.dtype)
        same_dtype = (
            f"{name}.dtype is {dtype} or {self.literal(is_same_dtype)}({name}.dtype, {dtype})"
        )
        self.require(same_dtype, variable, array.dtype, aspect="{}.dtype")
        self.require_aspect(variable, "{}.shape", array.shape)
        self.require_aspect(variable, "{}.strides", array.strides)
        if isinstance(array, np.ndarray):
            access = WRITEABLE | WARNS_ON_WRITE
            test = f"{name}.flags.num & {access} == {array.flags.num & access}"
            self.require(test, variable, is_writeable(array), aspect="{}.flags.writeable")
        else:  # device memory, which must also stay aligned
            self.require_aspect(variable, "{}.flags", array.flags)

    def array_name(self, array: Any) -> str:
        name = self._arrays.get(id(array))
        if name is None:
            self.forbid("it uses an array whose origin is unknown")
        return name or ""

    def root(self, name: str) -> str:
        return self._roots.get(name, name)

    def _name_result(self, value: Any) -> str:
        name = self._arrays[id(value)] = f"r{next(self._results)}"
        return name

    def _argument(self, node: Node) -> str:
        """Code for a parameter's value, converted as NumPy would convert it."""
        symbol = self.symbols.get(node)
        if not isinstance(symbol, Symbol):
            return self.literal(node.value)
        variable, kind, dtype = symbol.variable, type(symbol.value), node.dtype
        if kind is not dtype.type and (largest := LARGEST.get(dtype)):
            test = f"not {self.literal(overflows)}({variable.name}, {largest})"
            if kind is float:  # the usual case needs no call
                test = f"-{largest} <= {variable.name} <= {largest} or {test}"
            self.require(test, variable, symbol.value, f"which overflows {dtype}")
        if kind is dtype.type or (kind is float and dtype.char in "fd"):
            return variable.name
        if kind is int and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            test = f"{limits.min} <= {variable.name} <= {limits.max}"
            self.require(test, variable, symbol.value, f"which is out of range for {dtype}")
            return variable.name
        convert = float if kind is int and dtype.char in "fd" else dtype.type
        code = f"{self.literal(convert)}({variable.name})"
        return (self.variables.get(code) or self.define(code, variable.label)).name

    # What follows is how the frontend reports to its listener.

    def ran(self, compiled: Compiled, captured: Capture, results: list[Any]) -> None:
        self.syncs, self._nodes = self.syncs + 1, self._nodes + len(captured.nodes)
        if (cached := compiled.cached) not in self.plans:
            if not len(self.plans) % _PLANS_BETWEEN_SWEEPS:
                self.plans = {plan for plan in self.plans if not plan.evicted}
            self.plans.add(cached)
            self.sizes[hash(cached.graph)] = len(cached.sites)
        if self._nodes > MOST_NODES:
            self.forbid("its loops are too long to keep a record of", "trace the loop's body")
        if not self.replayable:
            return
        self.graphs.append(compiled)
        arrays = [self.array_name(array) for array in captured.arrays]
        scalars = [self._argument(node) for node in captured.nodes if type(node.op) is Param]
        targets = []
        for result, value in zip(captured.graph.results, results, strict=True):
            if result.target is None:
                targets.append(self._name_result(value))
            else:
                targets.append("_")
                self.written.add(self.root(self.array_name(captured.nodes[result.target].value)))
        assign, given = f"[{', '.join(targets)}] =", (", ".join(arrays), ", ".join(scalars))
        lists, flat = f"[{given[0]}], [{given[1]}]", ", ".join(arrays + scalars)
        code = f"{self.literal(compiled.run)}({lists})"
        direct = f"{self.literal(compiled.direct)}({flat})"
        if any(watch_of(node.op) for node in captured.nodes):
            self.may_warn, name = True, self.literal(compiled)
            code = f"{name}.warn({code}, said)"
            direct = f"out if len(out := {name}.direct({flat})) == {len(targets)}"
            direct += f" else {name}.after_direct(out, {lists}, said)"
        direct = f"{assign} {direct}" if compiled.direct else ""
        self.actions.append(Action(f"{assign} {code}", direct, tuple(targets), tuple(arrays)))

    def may_raise(self) -> None:
        if self.has_effects:
            reason = "floating-point warnings are errors, and one may come after a store"
            self.forbid(reason, "move the store to after the arithmetic")

    def derive(self, function: Callable[[Any], Any], source: Any) -> Any:
        value = function(source)
        self._derived(value, function, source)
        return value

    def _derived(self, value: Any, function: Callable[[Any], Any], source: Any) -> None:
        if not self.replayable:
            return
        origin = self.array_name(source)
        code = f"{self.literal(function)}({origin})"
        if value is not None:
            name = self._name_result(value)
            self._roots[name] = self.root(origin)
            code = f"{name} = {code}"
            self.actions.append(Action(code, code, (name,), (origin,), is_pure=True))
        elif self.is_careful() or self.has_effects:
            reason = "an index or an exponent is checked inside try or with, or after a store"
            self.forbid(reason, "move the indexing to before that block or store")
        else:
            self.actions.append(Action(code, code, (), (origin,)))

    def constant(self, array: np.ndarray) -> None:
        self._constant_bytes += array.nbytes
        if self._constant_bytes > MOST_CONSTANT_BYTES:
            self.forbid("it builds large arrays from constants", "build them once, outside")
        if self.replayable:
            self._arrays[id(array)] = self.literal(array)

    def relies_on(self, test: Callable[[Any], bool], array: np.ndarray) -> bool:
        variable = next((variable for variable, known in self.inputs if known is array), None)
        if variable is None or self.written:  # tests come before any graph runs
            return not self.replayable
        code = f"{self.literal(test)}({variable.name})"
        self.require_that(code, variable, "has contents that are computed another way")
        return True

    def unrepeatable(self, reason: str, site: Site | None) -> None:
        self.forbid(reason, "keep array data out of Python, or trace a smaller function", site)
