"""What the rule for an operation can ask of the translation around it.

A rule gives exactly what Python would, or leaves: machine code then stops, and Python runs the
step. So a rule makes every test before its first effect, and never raises or warns itself.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import IntFlag
from typing import Any

import numpy as np

from lazyjit.ir.scalar import DType, Scalar
from lazyjit.loops.emitter import Emitter, Word
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import Fixed, Route, TypedValue, ValueKind

CALL_COST = 16  # of a call into C, in steps


class Caution(IntFlag):
    """What a loop has been seen to do. Until then, machine code leaves there, and is the faster."""

    WRAPS = 1  # it computes a negative index
    FAULTS = 2  # a NumPy scalar wraps around, or is not finite


class Context(ABC):
    code: Emitter
    number: int  # of the step
    ours: frozenset[str]  # the ufuncs that this call computes by our formulas, not NumPy's loops

    @abstractmethod
    def leave_if(self, condition: Scalar) -> None:
        """Stop, and have Python run this step."""

    @abstractmethod
    def leave(self) -> TypedValue:
        """The same in any case. A rule may return the result, which is never used."""

    @abstractmethod
    def rules_out(self, caution: Caution, condition: Scalar) -> bool:
        """Whether it has been arranged to leave on this condition. If not, the rule handles it."""

    @abstractmethod
    def is_screened_later(self) -> bool:
        """Whether a later step leaves, for Python to run this one, if its result is not finite."""

    @abstractmethod
    def hears(self, faults: int) -> Scalar:
        """Whether the error state makes NumPy report any of these."""

    @abstractmethod
    def effect(self) -> None:
        """Say that the step is about to change something. It cannot leave after that."""

    @abstractmethod
    def give(self, value: TypedValue) -> None:
        """End the step here with this result, which may differ in type from its others."""

    @abstractmethod
    def spend(self, steps: Word) -> None:
        """Count work towards the next pause."""

    @abstractmethod
    def load(self, route: Route) -> TypedValue: ...

    @abstractmethod
    def store(self, route: Route, value: TypedValue) -> None: ...

    @abstractmethod
    def is_one_place(self, first: Route, second: Route) -> bool: ...

    @abstractmethod
    def identity(self, kind: Fixed) -> Any:
        """What `routes.identity` says of the object. The code is run only while that holds."""

    @abstractmethod
    def constant(self, number: int) -> Scalar:
        """A word that differs between processes, as an address does."""

    @abstractmethod
    def space(self, size: int) -> Scalar:
        """The address of so many bytes, for this step's own use."""

    @abstractmethod
    def scratch(self) -> Scalar:
        """The address of room for a row, for this step's own use."""

    @abstractmethod
    def room(self) -> tuple[Scalar, Scalar]:
        """The owner's number and the address of a room to which no variable refers."""

    @abstractmethod
    def relocate(self, room: Scalar, owner: Scalar, distance: Scalar) -> None:
        """Make the variables that refer to a room refer to an array with the same contents."""

    @abstractmethod
    def generator(self, method: Fixed) -> tuple[Scalar, Scalar]:
        """The addresses of a bound method's random generator, and of its bit generator."""

    @abstractmethod
    def heap(self) -> Scalar:
        """The address of the list that keeps objects alive until Python has taken over."""

    @abstractmethod
    def rely_on(self, condition: Callable[[], bool]) -> None:
        """Have the code run only while this holds."""

    @abstractmethod
    def hold_lock(self) -> None:
        """Say that the code uses Python's objects."""

    @abstractmethod
    def list_items(self, added: ValueKind | None = None) -> Sequence[ValueKind]:
        """The types that the loop puts in lists, with one more."""

    def require_numpys(self, ufunc: np.ufunc) -> None:
        if ufunc.__name__ in self.ours:
            raise Refused(f"it takes {ufunc.__name__}(), which kernels of this call have computed")

    def call(self, dtype: DType, address: int, *arguments: Word) -> Scalar:
        self.spend(CALL_COST)
        return self.code.invoke(dtype, self.constant(address), *arguments)

    def run(self, address: int, *arguments: Word) -> None:
        self.spend(CALL_COST)
        self.code.run(self.constant(address), *arguments)
