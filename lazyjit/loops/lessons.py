"""What running a loop has shown of it. Machine code is made for what has been seen, and no more."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import numpy as np

from lazyjit.loops.kinds import Kinds, Method, NumberKind, Record, ValueKind, distinct, kind_of

PATIENCE = 8  # surprises, before a loop is compiled again for their sake
MOST_REVISIONS = 8
# Python takes this many turns of inner loops to reach the outermost one's top, in all, before
# machine code is made that can start in them. They take about as long as compiling does.
MOST_DETOURS = 4096
# Of a room, in bytes. NumPy's own overhead is nothing beside the work on a larger array.
FIRST_CAPACITY, MOST_CAPACITY = 1 << 16, 1 << 20
_SHORT_RUN = 1 << 17  # steps, which take about as long as a few stops and starts
_MOST_SAMPLES = 4  # types of one step's result

SampleKey = tuple[int, Hashable]  # a step's number, and the outlines of its variables


class Surprise(IntEnum):
    """Why machine code stopped, where that is worth knowing."""

    PAUSE = 1
    ERROR = 2  # of Python's, which is pending
    LONG_ROW = 3
    WRAPS = 4  # an index may be negative
    FAULTS = 5  # a NumPy scalar wraps around, or a value is not finite
    RESUMES = 6  # it has to start at the top of an inner loop
    LAYOUT = 7  # an array lies in a way for which only NumPy knows the result
    UNSAMPLED = 8  # a delegated step has a result of a new type


FIRST_EXPECTED: frozenset[Surprise] = frozenset()


class Lessons(NamedTuple):
    """What a version is compiled for."""

    expected: frozenset[Surprise]
    delegated: frozenset[int]  # the steps whose work on arrays is left to NumPy
    samples: Mapping[SampleKey, Kinds]


def _outline(kind: ValueKind) -> Hashable:
    """As much of a type as both a rule and a look at the object can tell."""
    if isinstance(kind, Method):
        return _outline(kind.owner) if hasattr(kind.owner, "ndim") else None
    if isinstance(kind, Record) and kind.type is tuple:
        return tuple(map(_outline, kind.items))
    if isinstance(kind, NumberKind):
        return kind.type
    return (kind.dtype, kind.ndim) if hasattr(kind, "dtype") and hasattr(kind, "ndim") else None


def sample_key(number: int, kinds: Iterable[ValueKind]) -> SampleKey:
    return number, tuple(map(_outline, kinds))


def _owner_or_self(value: Any) -> Any:
    is_method = type(value) is BuiltinFunctionType and type(value.__self__) is np.ndarray
    return value.__self__ if is_method else value


class Experience:
    """All that has been seen of one loop, of which `lessons` is what its versions go by."""

    def __init__(self) -> None:
        self.lessons = Lessons(FIRST_EXPECTED, frozenset(), {})
        self.capacity = FIRST_CAPACITY
        self.turn_steps = 0  # of an outermost turn, if the latest run met no surprise
        self._expected, self._delegated = set(FIRST_EXPECTED), set[int]()
        self._samples: dict[SampleKey, Kinds] = {}
        self._surprises = self._streak = self._revisions = self._detours = 0

    def note_result(self, key: SampleKey, result: Any) -> None:
        kinds = distinct((*self._samples.get(key, ()), kind_of(result)))
        if len(kinds) <= _MOST_SAMPLES:
            self._samples[key] = kinds

    def sample(self, number: int, operands: Sequence[Any], result: Any) -> None:
        kinds = (kind_of(_owner_or_self(operand)) for operand in operands)
        self.note_result(sample_key(number, kinds), result)

    def note(self, surprise: Surprise, steps: range, spent: int, *, is_inside: bool) -> None:
        """`steps` lead up to the surprise. One `is_inside` an inner loop costs a detour."""
        if surprise is Surprise.LONG_ROW:
            self.capacity = min(4 * self.capacity, MOST_CAPACITY)
            return
        if surprise is Surprise.LAYOUT:
            # Delegating is slow, and does not pay for an odd turn such as the last.
            self._streak = self._streak + 1 if spent < _SHORT_RUN else 0
            if self._streak >= PATIENCE:
                self._delegated.update(steps)
                self._surprises = PATIENCE
            return
        if surprise is not Surprise.UNSAMPLED:
            self._expected.add(surprise)
        self._surprises += PATIENCE if is_inside and surprise in self._expected else 1

    def review(self) -> None:
        """Revise the lessons, if enough has gone wrong."""
        if self._surprises >= PATIENCE and self._revisions < MOST_REVISIONS:
            self._revisions += self.revise()

    def revise(self) -> bool:
        """Gives whether anything was new."""
        old, self._surprises = self.lessons, 0
        new = Lessons(frozenset(self._expected), frozenset(self._delegated), dict(self._samples))
        self.lessons = old if new == old else new
        return self.lessons is new

    def resumes(self, *, is_needed: bool = False) -> bool:
        """Whether machine code is to start at an inner top, at which Python now is."""
        if Surprise.RESUMES not in self.lessons.expected:
            self._detours += 1
            if not is_needed and self._detours <= MOST_DETOURS:
                return False
            self._expected.add(Surprise.RESUMES)
            self.revise()
        return True
