"""The loop IR: kernels that any backend can render, free of lengths and addresses.

Values are numbered, have a machine type, and are visible from their statement to the end of its
block. A kernel's text, its `repr`, determines its code.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from lazyjit.ir.hashing import blake2b
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import DType
from lazyjit.structs import struct


@struct(slots=True)
class Size:
    """The launch's `sizes[number]`: an extent, a stride or an offset."""

    number: int


Amount = int | Size
Terms = tuple[tuple[int, Amount], ...]  # the sum of each axis's position times its amount


@struct(slots=True)
class Address:
    """A place, counted in elements of the accessed type from the launch's `pointers[pointer]`."""

    pointer: int
    terms: Terms
    offset: int = 0
    lookups: tuple[tuple[int, Amount], ...] = ()  # adds each int64 value times its amount


@struct(slots=True)
class Constant:
    out: int
    dtype: DType
    bits: bytes


@struct(slots=True)
class Argument:
    """The launch's `scalars[number]`."""

    out: int
    dtype: DType
    number: int


@struct(slots=True)
class Position:
    """An int64 made from the loop positions."""

    out: int
    terms: Terms
    offset: Amount


@struct(slots=True)
class Load:
    """Read memory. Any non-zero byte is a true bool."""

    out: int
    dtype: DType
    address: Address


@struct(slots=True)
class Apply:
    outs: tuple[int, ...]
    routine: Routine
    operands: tuple[int, ...]


@struct(slots=True)
class Flag:
    """Set the consecutive bytes from an address to 1, each if its result of the routine is true."""

    routine: Routine
    operands: tuple[int, ...]
    address: Address


@struct(slots=True)
class Screen:
    """Set a byte to 1, by the kernel's end, if the value is not finite. A uint16 holds a float16.

    Values so large that their sum overflows may set it too.
    """

    value: int
    address: Address


@struct(slots=True)
class Recheck:
    """Run loads, routines and flags wherever a `Screen` of one of the values would set its byte."""

    values: tuple[int, ...]
    body: tuple[Statement, ...]


@struct(slots=True)
class Store:
    """Write an element's parts to consecutive places, or combine them with what is there.

    Only a store with `lookups` combines, and only such a store can meet a place twice.
    Where the bool `mask` is false, memory is not touched at all.
    """

    address: Address
    values: tuple[int, ...]
    combine: Routine | None = None
    flag: Flag | None = None  # its operands are those of `combine`, and then the results
    mask: int | None = None


@struct(slots=True)
class Keep:
    """Save a value at the enclosing loop's position, for a later loop over the same axis."""

    row: int
    value: int


@struct(slots=True)
class Recall:
    """The value that `Keep` saved at this position."""

    out: int
    dtype: DType
    row: int


@struct(slots=True)
class Carry:
    """A scan along the enclosing loop: its first `operands` as they are, then each combined in."""

    outs: tuple[int, ...]
    combine: Routine
    operands: tuple[int, ...]
    is_aside: bool = False  # only flags need it, so it must not sway the order of any sum


@struct(slots=True)
class Fold:
    """Combine values of a loop's body, in any fixed order, into values that follow the loop.

    A float sum adds part by part, and must be at least as accurate as pairwise summation.
    An ordered routine takes the positions in turn.
    """

    outs: tuple[int, ...]
    combine: Routine
    operands: tuple[int, ...]
    identity: tuple[bytes, ...]
    is_float_sum: bool
    is_aside: bool = False  # as for `Carry`


@struct(slots=True)
class Loop:
    """Run the body for each position of an axis, of which there may be none.

    With `block = (outer, length)`, only for those from `outer * length` up to the next block.
    The positions of a `vector` loop suit SIMD lanes or the threads of a block. It holds no vector
    loop, and others only if the machine has `loops_in_lanes`.
    """

    axis: int
    extent: Size
    body: tuple[Statement, ...]
    folds: tuple[Fold, ...] = ()
    block: tuple[int, Size] | None = None
    vector: bool = False


Statement = (
    Constant | Argument | Position | Load | Apply | Store | Keep | Recall | Carry | Loop
    | Flag | Screen | Recheck
)  # fmt: skip


def walk(statements: Iterable[Statement]) -> Iterator[Statement | Fold]:
    """Each statement, with a loop's body and then its folds. What a recheck holds is left out."""
    for statement in statements:
        yield statement
        if isinstance(statement, Loop):
            yield from walk(statement.body)
            yield from statement.folds


def reads(statement: Statement | Fold) -> tuple[int, ...]:
    """The values that a statement uses, apart from those that a loop's body and folds use."""
    match statement:
        case Apply() | Carry() | Fold() | Flag():
            return statement.operands
        case Load():
            return tuple(value for value, _ in statement.address.lookups)
        case Store():
            mask = () if statement.mask is None else (statement.mask,)
            return statement.values + mask + tuple(value for value, _ in statement.address.lookups)
        case Keep() | Screen():
            return (statement.value,)
        case Recheck():
            return statement.values + tuple(x for inner in statement.body for x in reads(inner))
    return ()


def defines(statement: Statement) -> tuple[int, ...]:
    """The values that a statement makes, apart from those of a loop's folds."""
    if isinstance(statement, Apply | Carry):
        return statement.outs
    if isinstance(statement, Constant | Argument | Position | Load | Recall):
        return (statement.out,)
    return ()


def needed(
    block: Sequence[Statement], values: Iterable[int], *, with_effects: bool = False
) -> list[Statement]:
    """The statements of a block without loops that some values need, and its effects if asked."""
    wanted, found = set(values), []
    for statement in reversed(block):
        outs = defines(statement)
        if wanted.intersection(outs) or (with_effects and not outs):
            wanted.update(reads(statement))
            found.append(statement)
    return found[::-1]


@struct()
class Kernel:
    """A body to run at each point of a grid, whose axes are numbered from 0.

    `levels[d]` holds the statements that depend on the first `d` axes only; all but the last
    level are free of loops and stores. If `vector`, the last grid axis suits SIMD lanes and no
    loop is a vector loop. Points are independent, unless `ordered`: then stores happen in C order.
    Within a point, statements keep their order, for a store may overwrite what was loaded.
    """

    grid: tuple[Size, ...]
    levels: tuple[tuple[Statement, ...], ...]
    vector: bool
    ordered: bool
    pointers: tuple[DType, ...]
    sizes: int
    scalars: tuple[DType, ...]
    trailing: tuple[int, ...] = ()  # pointers that read what another has just read, as a hint

    def __hash__(self) -> int:
        return hash(self.digest)  # a time loop looks the same kernel up at every step

    @cached_property
    def digest(self) -> str:
        return blake2b(repr(self).encode(), digest_size=16).hexdigest()
