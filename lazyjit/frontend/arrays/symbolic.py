"""Symbolic scalars: inputs that a replay may change, unless a rule specialises on their value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from lazyjit.ir.nodes import Node


class Symbolic:
    """A scalar input, whose value may be another when the call is replayed."""

    __slots__ = ()
    value: Any  # a Python or NumPy scalar, whose type stays the same

    def specialise(self) -> Any:
        """Guard on the exact value, and return it."""
        raise NotImplementedError

    def satisfies(self, predicate: Callable[[Any], Any]) -> bool:
        """Guard on the outcome of `predicate(value)`, and return that."""
        raise NotImplementedError


class IndexChoices:
    """Chooses whether a symbol that picks a place on an axis stays a run-time value.

    A method gives the int64 parameter of a position that is in range in every replay. Or else it
    guards that the place stays as it is now, and gives None, as this class always does.
    """

    def computed(self, scalar: Any) -> Symbolic | int:
        """The value of a lazy integer, which a view's place depends on. It may be a symbol."""
        return operator.index(scalar)

    def position(self, index: Symbolic, length: int) -> Node | None:
        """For an integer index, counted from the front."""
        index.specialise()
        return None

    def lowest_position(self, bounds: slice, length: int) -> Node | None:
        """For a slice whose step is no symbol. Its length is guarded too."""
        specialised(bounds.start), specialised(bounds.stop)
        return None

    def shift(self, distance: Symbolic, length: int) -> Node | None:
        """For a distance modulo the length."""
        distance.specialise()
        return None

    def is_within(self, terms: Sequence[tuple[Symbolic | int, int]], bounds: range) -> bool:
        """Whether a sum of positions times their factors is in a range, as it then must stay."""
        return sum(specialised(position) * factor for position, factor in terms) in bounds


def specialised(value: object) -> Any:
    return value.specialise() if isinstance(value, Symbolic) else value


def satisfies(value: object, predicate: Callable[[Any], Any]) -> bool:
    return value.satisfies(predicate) if isinstance(value, Symbolic) else bool(predicate(value))


def current_value(value: object) -> Any:
    """A symbol's value in this call, with no guard on it. Anything else is returned as it is."""
    return value.value if isinstance(value, Symbolic) else value
