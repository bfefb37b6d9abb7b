"""What the rule for an operation can ask of the translation around it.

A rule gives exactly what Python would, or leaves: machine code then stops, and Python runs the
step. So a rule makes every test before its first effect, and never raises or warns itself.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lazyjit.ir.scalar import DType, Scalar
from lazyjit.loops import routes
from lazyjit.loops.emitter import Emitter, Word
from lazyjit.loops.flow import Perform, Refused
from lazyjit.loops.heap import Route
from lazyjit.loops.kinds import Fixed, Kinds, ValueKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.values import TypedValue

CALL_COST = 16  # of a call into C, in steps


class Unsampled(Refused):
    """Python has not yet been seen to run a step, so the type of its result is unknown."""


class Context(ABC):
    code: Emitter
    step: Perform
    ours: frozenset[str]  # the ufuncs that this call computes by our formulas, not NumPy's loops

    # Leaving

    @abstractmethod
    def leave_if(self, condition: Scalar, surprise: Surprise | None = None) -> None:
        """Stop, and have Python run this step."""

    @abstractmethod
    def leave(self) -> TypedValue:
        """The same in any case. A rule may return the result, which is never used."""

    @abstractmethod
    def expects(self, surprise: Surprise) -> bool: ...

    def rules_out(self, surprise: Surprise, condition: Scalar) -> bool:
        """Whether it has been arranged to leave on this condition. If not, the rule handles it."""
        if self.expects(surprise):
            return False
        self.leave_if(condition, surprise)
        return True

    @abstractmethod
    def is_screened_later(self) -> bool:
        """Whether a later step leaves, for Python to run this one, if its result is not finite."""

    @abstractmethod
    def is_in_bounds(self, axis: int) -> bool:
        """Whether the step's index along an axis has been tested before the loop."""

    @abstractmethod
    def cannot_overflow(self) -> bool:
        """The same for its arithmetic on integers."""

    @abstractmethod
    def hears(self, faults: int) -> Scalar:
        """Whether the error state makes NumPy report any of these."""

    # Ending the step

    @abstractmethod
    def effect(self) -> None:
        """Say that the step is about to change something. It cannot leave after that."""

    @abstractmethod
    def give(self, value: TypedValue) -> None:
        """End the step here with this result, which may differ in type from its others."""

    @abstractmethod
    def samples(self) -> Kinds:
        """The types that Python has given for this step, or none if its result is not used."""

    @abstractmethod
    def pass_on(self, owner: Scalar) -> None:
        """End the step with an object of another type, and have Python run the next."""

    @abstractmethod
    def spend(self, steps: Word) -> None:
        """Count work towards the next pause."""

    # The surroundings

    @abstractmethod
    def load(self, route: Route) -> TypedValue: ...

    @abstractmethod
    def store(self, route: Route, value: TypedValue) -> None: ...

    @abstractmethod
    def is_one_place(self, first: Route, second: Route) -> bool: ...

    @abstractmethod
    def fact(self, kind: Fixed, question: Callable[[Any], Any]) -> Any:
        """What a function says of the object. The code is run only while it says so."""

    def identity(self, kind: Fixed) -> Any:
        return self.fact(kind, routes.identity)

    @abstractmethod
    def rely_on(self, condition: Callable[[], bool]) -> None:
        """Have the code run only while this holds."""

    @abstractmethod
    def list_items(self, added: ValueKind | None = None) -> Sequence[ValueKind]:
        """The types that the loop puts in lists, with one more."""

    # Addresses

    @abstractmethod
    def constant(self, number: int) -> Scalar:
        """A word that differs between processes, as an address does."""

    @abstractmethod
    def address_of(self, kind: Fixed) -> Scalar: ...

    @abstractmethod
    def step_function(self, spelled: Perform) -> Scalar:
        """The address of a function on the user's line that runs a step, given its operands."""

    @abstractmethod
    def generator(self, method: Fixed) -> tuple[Scalar, Scalar]:
        """The addresses of a bound method's random generator, and of its bit generator."""

    @abstractmethod
    def space(self, size: int) -> Scalar:
        """The address of so many bytes, for this step's own use."""

    @abstractmethod
    def heap(self) -> Scalar:
        """The address of the list that keeps objects alive until Python has taken over."""

    @abstractmethod
    def watch_table(self) -> Scalar:
        """The address of what `watching.watch_table` gives."""

    @abstractmethod
    def slot(self) -> Scalar:
        """The number of a slot to which no variable refers, and which this step has not taken."""

    @abstractmethod
    def room(self, slot: Scalar) -> Scalar: ...

    @abstractmethod
    def room_capacity(self) -> Scalar: ...

    @abstractmethod
    def held(self) -> Iterator[tuple[TypedValue, Scalar]]:
        """The pieces of all that the variables may hold, each with whether one does."""

    @abstractmethod
    def hold_lock(self) -> None:
        """Say that the code uses Python's objects."""

    def require_numpys(self, ufunc: np.ufunc) -> None:
        if ufunc.__name__ in self.ours:
            raise Refused(f"it takes {ufunc.__name__}(), which kernels of this call have computed")

    def call(self, dtype: DType, address: int, *arguments: Word) -> Scalar:
        self.spend(CALL_COST)
        return self.code.invoke(dtype, self.constant(address), *arguments)

    def run(self, address: int, *arguments: Word) -> None:
        self.spend(CALL_COST)
        self.code.run(self.constant(address), *arguments)
