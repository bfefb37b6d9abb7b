"""The array-level IR: immutable nodes, and the kinds of operation that they apply.

A node is a value, with a shape and a dtype but no layout. Whatever the compiler stores is in C
order, so the frontend gives a node its axes in memory order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from lazyjit.events import Site
from lazyjit.ir.faults import Watch
from lazyjit.ir.formula import Formula, Reducer
from lazyjit.ir.scalar import DType
from lazyjit.structs import TupleStruct

Shape = tuple[int, ...]


class IndexMap(TupleStruct):
    """An affine map: source index `a` is `offsets[a] + sum(steps[a][k] * index[k])`."""

    offsets: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]


class Data(TupleStruct):
    """A native-endian array in memory: the node's `value`. Strides count elements."""

    strides: tuple[int, ...]


class Param(TupleStruct):
    """A scalar passed at run time: the node's `value`, a number that its dtype holds."""


class Const(TupleStruct):
    """A scalar compiled into the kernel."""

    bits: bytes


class Iota(TupleStruct):
    """The int64 position along a single axis."""


class Map(TupleStruct):
    """A formula applied to operands that have the node's shape, or none."""

    formula: Formula
    watch: Watch | None = None


class View(TupleStruct):
    """The operand, read through an index map."""

    index: IndexMap  # type: ignore[assignment]


class Reshape(TupleStruct):
    """The operand's elements, in C order, under another shape."""


class Concat(TupleStruct):
    """Non-empty operands, joined along an axis."""

    axis: int


class Reduce(TupleStruct):
    """Value `which` of the state that results from combining the operands over `axes`.

    The axes stay, with extent 1. The scheduler alone sets `block`, to reduce the first of them
    in runs of that length and keep one result for each. An ordered reducer has one axis.
    """

    reducer: Reducer
    axes: tuple[int, ...]
    which: int = 0
    block: int = 0
    watch: Watch | None = None


class Scan(TupleStruct):
    """The running results of a single-valued reducer along an axis."""

    reducer: Reducer
    axis: int
    watch: Watch | None = None


class Gather(TupleStruct):
    """Operands `(source, *indices)`: `source[indices]`, with one index for each leading axis.

    The indices are int64, in range and of one shape. The source's other axes follow theirs.
    """


class Update(TupleStruct):
    """Operands `(base, value)`: the base, with the value at the places that `region` maps it to.

    If it `is_masked`, a third operand of the value's shape says which of them are written. With a
    `part`, only the real (0) or the imaginary (1) parts are.
    """

    region: IndexMap
    is_masked: bool = False
    part: int | None = None

    @property
    def is_total(self) -> bool:
        """Whether nothing of the base is left in the region."""
        return not self.is_masked and self.part is None


class Scatter(TupleStruct):
    """Operands `(base, value, *indices)`: the base, with the value at the places of a `Gather`.

    Elements are assigned, or combined by `reducer`, in C order. With a `region`, they are places
    in that view of the base. If it `is_masked`, a last operand of the value's shape says which
    of them are written. If it `is_direct`, what its operands read of the base, other than by way
    of a reduction, a scan or a call, is the element being written or else is not written at all.
    """

    reducer: Reducer | None
    watch: Watch | None = None
    region: IndexMap | None = None
    is_masked: bool = False
    is_direct: bool = False


class Primitive(TupleStruct):
    """A pure library routine: `function(out, *operands, *settings)` fills the C-ordered `out`.

    The function is a module's own and no closure, so that a graph can be pickled.
    """

    name: str
    function: Callable[..., None]
    is_matmul: bool = False  # so a backend may multiply its two operands in a way of its own
    is_sorted: bool = False  # its result is, along the axis that it works on
    gives_positions: bool = False  # its result's elements are positions along one of its axes
    has_kernel: bool = False  # on the CPU, so that a plan runs it with no Python
    uses_threads: bool = False  # ours, where NumPy would have one


class Call(TupleStruct):
    """A primitive applied to the operands, which are in memory."""

    primitive: Primitive
    settings: tuple[Hashable, ...] = ()
    watch: Watch | None = None
    in_place: bool = False  # whether `out` may be the very array that is its first operand


Op = (
    Data | Param | Const | Iota | Map | View | Reshape | Concat
    | Reduce | Scan | Gather | Update | Scatter | Call
)  # fmt: skip

_WATCHABLE = (Map, Reduce, Scan, Scatter, Call)


def watch_of(op: Op) -> Watch | None:
    """How the operation's floating-point faults are reported, if they are."""
    return op.watch if isinstance(op, _WATCHABLE) else None


class Node(TupleStruct):
    """An operation on other nodes. Nodes compare by identity; `Graph` compares by structure."""

    op: Op
    operands: tuple[Node, ...]
    shape: Shape
    dtype: DType
    serial: int  # grows with each node made, so it gives the program's order
    site: Site | None
    value: Any = None

    # A type checker would take these for fields.
    if not TYPE_CHECKING:  # type: ignore[misc]
        __hash__ = object.__hash__
        __eq__ = object.__eq__
        __ne__ = object.__ne__

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.dtype}{list(self.shape)}>"
