"""The registers that hold a loop's variables, and their way to and from the frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import DType, Scalar, const
from lazyjit.loops.emitter import ALWAYS, Emitter
from lazyjit.loops.frame import FrameLayout, Holder
from lazyjit.loops.kinds import Kinds, ValueKind
from lazyjit.loops.values import TypedValue, pieces_of

State = Mapping[Holder, Kinds]


class Registers:
    """A holder has a tag, and one set of registers for all of its types with the same parts."""

    def __init__(self, code: Emitter, layout: FrameLayout) -> None:
        self._code, self._layout = code, layout
        self._parts: dict[tuple[Holder, tuple[DType, ...]], tuple[Scalar, ...]] = {}
        self._tags: dict[Holder, Scalar] = {}

    def value_of(self, holder: Holder, kind: ValueKind) -> TypedValue:
        if (key := (holder, kind.parts)) not in self._parts:
            self._parts[key] = tuple(map(self._code.register, kind.parts))
        return TypedValue(kind, self._parts[key])

    def _tag(self, holder: Holder) -> Scalar:
        if holder not in self._tags:
            self._tags[holder] = self._code.register(WORD)
        return self._tags[holder]

    def has(self, holder: Holder, kind: ValueKind) -> Scalar:
        return self._tag(holder) == self._layout.tag(kind)

    def assign(self, holder: Holder, value: TypedValue) -> None:
        registers = [self._tag(holder), *self.value_of(holder, value.kind).parts]
        self._code.assign(registers, [self._layout.tag(value.kind), *value.parts])

    def pieces(self, state: State) -> Iterator[tuple[TypedValue, Scalar]]:
        """Of each value that a holder may have, with whether it does."""
        for holder, kinds in state.items():
            for kind in kinds:
                is_held = self.has(holder, kind) if kinds[1:] else ALWAYS
                for piece in pieces_of(self.value_of(holder, kind)):
                    yield piece, is_held

    def _words(self, holder: Holder, kinds: Kinds) -> Iterator[tuple[Scalar, int]]:
        for kind in {kind.parts: kind for kind in kinds}.values():
            offset = self._layout.compartment(holder, kind).offset
            for position, part in enumerate(self.value_of(holder, kind).parts):
                yield part, offset + 8 * position

    def fetch(self, state: State) -> None:
        code, layout = self._code, self._layout
        for holder, kinds in state.items():
            tag = code.read(WORD, code.frame, layout.offset(holder)) if kinds[1:] else None
            words = list(self._words(holder, kinds))
            code.assign(
                [self._tag(holder), *(part for part, _ in words)],
                [
                    layout.tag(kinds[0]) if tag is None else tag,
                    *(code.read(part.dtype, code.frame, offset) for part, offset in words),
                ],
            )

    def save(self, state: State) -> None:
        code, layout = self._code, self._layout
        for holder, kinds in state.items():
            tag = self._tag(holder) if kinds[1:] else layout.tag(kinds[0])
            code.write(code.frame, layout.offset(holder), tag)
            for part, offset in self._words(holder, kinds):
                code.write(code.frame, offset, part)

    def blank(self) -> None:
        """Exits save the parts of all of a variable's types, so none may be left undefined."""
        held = (parts for (holder, _), parts in self._parts.items() if isinstance(holder, str))
        tags = [tag for holder, tag in self._tags.items() if isinstance(holder, str)]
        registers = [*tags, *(part for parts in held for part in parts)]
        self._code.assign(registers, [_zero(register.dtype) for register in registers])


@cache
def _zero(dtype: DType) -> Scalar:
    return const(0, dtype)
