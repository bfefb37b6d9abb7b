"""The values that rules work on while a step is translated: a type, and a scalar for each part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from lazyjit.ir.scalar import Scalar, const
from lazyjit.loops.flow import Refused
from lazyjit.loops.heap import Heap
from lazyjit.loops.kinds import (
    LONGEST_TUPLE,
    NONE,
    ConstantKind,
    NumberKind,
    Record,
    ValueKind,
    kind_of,
    within,
)
from lazyjit.loops.spelling import MISSING


class TypedValue(NamedTuple):
    """What a term holds, while a step is translated."""

    kind: ValueKind
    parts: tuple[Scalar, ...] = ()
    known: Any = MISSING  # the value of a literal

    @property
    def scalar(self) -> Scalar:
        (part,) = self.parts
        return part


def literal(value: Any) -> TypedValue:
    kind = kind_of(value)
    if isinstance(kind, NumberKind):
        parts = kind.pack(value, Heap()) or ()
        return TypedValue(kind, tuple(map(const, parts, kind.parts)), value)
    return TypedValue(ConstantKind(value, type(value)), (), value)


def record(kind: type, items: Sequence[TypedValue]) -> TypedValue:
    made = Record(kind, tuple(item.kind for item in items))
    if sum(1 for _ in within(made)) > 4 * LONGEST_TUPLE:
        raise Refused("it nests tuples without end")
    return TypedValue(made, tuple(part for item in items for part in item.parts))


def split(kinds: Sequence[ValueKind], parts: Sequence[Scalar]) -> list[TypedValue]:
    remaining = iter(parts)
    return [TypedValue(kind, tuple(islice(remaining, len(kind.parts)))) for kind in kinds]


def items_of(value: TypedValue) -> list[TypedValue]:
    return split(value.kind.members, value.parts)


def pieces_of(value: TypedValue) -> Iterator[TypedValue]:
    """The value, and all that it is made of."""
    yield value
    if members := value.kind.members:
        own = len(value.parts) - sum(len(member.parts) for member in members)
        for member in split(members, value.parts[own:]):
            yield from pieces_of(member)


def is_a(value: TypedValue, kind: type) -> bool:
    return isinstance(value.kind, Record) and value.kind.type is kind


StepRule = Callable[..., TypedValue]
NOTHING = TypedValue(NONE, (), None)
