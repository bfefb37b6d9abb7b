"""The replay IR: straight-line steps that fetch a call's inputs, test them, and do its work.

Nodes are tuples, so `variables_in` and `dump` walk them all alike. Whatever came from the user is
inside a `Literal`, apart from names.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, final

from lazyjit.ir.nodes import Shape
from lazyjit.metrics.registry import Counter
from lazyjit.runtime import Compiled
from lazyjit.structs import TupleStruct


@final
class Local:
    """A value that one step defines anew in each call."""

    __slots__ = ()


@final
class Literal:
    """An object that the replay keeps. Integers and strings compare by value, others by id."""

    __slots__ = ("_key", "label", "value")

    def __init__(self, value: Any, label: str = "") -> None:
        self.value, self.label = value, label
        self._key = (value,) if type(value) is int or type(value) is str else id(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Literal and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


Ref = Local | Literal
# A path that starts at another's junction is also given the values that were carried there.
ARGS, KWARGS, OPTIONS, CARRIED = PARAMETERS = Local(), Local(), Local(), Local()


# Sources say where a value comes from. They have no effects, but may raise.


class CallArgument(TupleStruct):
    key: int | str  # a position or a keyword
    name: str


class Global(TupleStruct):
    namespace: Literal
    name: str
    is_builtin: bool  # the namespace lacked it, but may come to shadow it


class Cell(TupleStruct):
    """One of a function's closure cells."""

    function: Ref
    position: int
    name: str


class Attribute(TupleStruct):
    holder: Expression
    name: str


class Item(TupleStruct):
    container: Expression
    key: Expression


class Computed(TupleStruct):
    function: Expression
    operands: tuple[Expression, ...] = ()


class Infix(TupleStruct):
    """One of Python's operators, between all the operands or before the only one."""

    sign: str
    operands: tuple[Expression, ...]


class Build(TupleStruct):
    """A new tuple, list or dict. A dict's keys and values alternate."""

    kind: type
    items: tuple[Expression, ...] = ()


Source = CallArgument | Global | Cell | Attribute | Item | Computed | Infix | Build
Expression = Ref | Source


# Guards test what the trace assumed. One that fails or raises makes the call a miss.


class Signature(TupleStruct):
    positional: int
    keywords: tuple[str, ...]


class ErrorState(TupleStruct):
    state: Literal  # NumPy's own object, which it replaces at each change
    modes: Literal  # what `np.geterr` gave


class TypeIs(TupleStruct):
    subject: Ref
    kind: Literal


class FlagIs(TupleStruct):
    """For True, False and None, which choose a path as a type does."""

    subject: Ref
    expected: Literal


class Identical(TupleStruct):
    subject: Ref
    expected: Ref


class Distinct(TupleStruct):
    subject: Ref
    other: Expression


class Equal(TupleStruct):
    subject: Expression
    expected: Literal
    remark: str = ""


class LengthIs(TupleStruct):
    subject: Ref
    length: int


class Defines(TupleStruct):
    """A class itself has an attribute of this type, or with None, has none of that name."""

    subject: Literal
    name: str
    kind: Literal | None


class ArrayLayout(TupleStruct):
    subject: Local
    dtype: Literal
    shape: Shape
    strides: tuple[int, ...]
    access: int | None  # an ndarray's flags under `support.ACCESS`; None on a device


class Overlaps(TupleStruct):
    """The written arrays share memory with the others just as `support.overlaps` once found."""

    arrays: tuple[Local, ...]
    written: tuple[int, ...]
    expected: tuple[tuple[int, int, int], ...]


class Holds(TupleStruct):
    """Any other condition. The rest is for saying why it failed."""

    condition: Expression
    complaint: str = ""
    subject: Ref | None = None  # by default, the traced function
    was: Literal | None = None  # the subject's value, if that is worth showing


Guard = (
    Signature | ErrorState | TypeIs | FlagIs | Identical | Distinct | Equal | LengthIs
    | Defines | ArrayLayout | Overlaps | Holds
)  # fmt: skip


class Let(TupleStruct):
    target: Local
    source: Expression
    shown_as: Expression | None = None  # how the user wrote it, where that differs
    may_warn: bool = False  # NumPy computes it. A warning is then a miss, for a trace to give.


class RunGraph(TupleStruct):
    targets: tuple[Local | None, ...]  # None for a result that is written in place
    graph: Compiled
    arrays: tuple[Ref, ...]
    scalars: tuple[Ref, ...]
    warned: Ref | None  # the warnings that this call has given, if the graph can give any
    is_direct: bool = False  # whether to launch it with no timing or counting


class Exit(TupleStruct):
    """A way out of the body, with the values that the program still holds at that point."""

    live: tuple[Local, ...]
    junction: Literal


class Fork(TupleStruct):
    """Guards on computed values, and arithmetic on them. If one fails or raises, it exits."""

    steps: tuple[Let | Guard, ...]
    exit: Exit | None  # with none, the call is a miss


class HostCall(TupleStruct):
    """A Python call that is made for its effect, once and in order."""

    call: Computed
    target: Local | None = None
    exit: Exit | None = None  # taken if it raises, so that a trace can raise on the user's line


class Assign(TupleStruct):
    place: Attribute | Item
    value: Expression


class Count(TupleStruct):
    counter: Counter
    amount: int = 1


class Release(TupleStruct):
    """Drop arrays that no later step reads."""

    variables: tuple[Local, ...]


class Return(TupleStruct):
    value: Expression


class TailCall(TupleStruct):
    """Return what a function gives for the call's own arguments."""

    function: Literal


ReplayStep = (
    Guard | Let | RunGraph | Fork | HostCall | Assign | Count | Release | Return | TailCall
)  # fmt: skip


class Script(TupleStruct):
    """A prologue, which may miss and so has no effect, and a body, whose guards are in forks."""

    prologue: list[ReplayStep]
    body: list[ReplayStep]


def variables_in(node: object) -> Iterator[Local]:
    if type(node) is Local:
        yield node
    elif isinstance(node, tuple):
        for field in node:
            yield from variables_in(field)


def defined_by(step: ReplayStep) -> list[Local]:
    if isinstance(step, RunGraph):
        return list(filter(None, step.targets))
    if isinstance(step, Fork):
        return [inner.target for inner in step.steps if type(inner) is Let]
    return [step.target] if isinstance(step, (Let, HostCall)) and step.target else []


def used_by(step: ReplayStep) -> list[Local]:
    if isinstance(step, HostCall):
        return list(variables_in((step.call, step.exit)))
    if isinstance(step, Fork):
        own = set(defined_by(step))
        return [variable for variable in variables_in(step) if variable not in own]
    return list(variables_in(step[1:] if isinstance(step, (Let, RunGraph)) else step))


def has_effect(step: ReplayStep) -> bool:
    """Whether the caller could tell that the step has run."""
    if isinstance(step, RunGraph):
        return None in step.targets or bool(step.warned)
    return not (isinstance(step, Guard) or type(step) in (Let, Fork, Release))
