"""Gather the conditions under which Numba's own code may raise a floating-point flag."""

from __future__ import annotations

from collections.abc import Sequence

from lazyjit.ir.faults import not_finite
from lazyjit.ir.scalar import Scalar
from lazyjit.linking.expressions import FALSE, known, one_of

# These give an infinity or a NaN if an operand is one. A quotient does for its first.
_CARRYING = {"fadd", "fsub", "fmul", "fneg", "fabs", "fpext", "fptrunc", "sqrt"}
_FAULTLESS = {"fneg", "fabs", "fpext"}
_QUIET_TESTS = {"oeq", "une", "ord", "uno", "true", "false"}
_ORDERING = {"minnum", "maxnum", "minimum", "maximum"}


class Hazards:
    """Those of one block. Only the end of each chain of arithmetic has to be tested."""

    def __init__(self) -> None:
        self._ends: dict[int, Scalar] = {}
        self._found = FALSE

    def add(self, condition: Scalar) -> None:
        self._found = one_of(self._found, condition)

    def note_call(self, result: Scalar) -> None:
        self._ends[id(result)] = result

    def note(self, operation: str, operands: Sequence[Scalar], result: Scalar) -> None:
        if operation in _ORDERING:
            self.note_comparison("olt", operands)
        elif operation in _CARRYING or operation == "fdiv":
            carried = operands[:1] if operation == "fdiv" else operands
            ended = [self._ends.pop(id(x)) for x in carried if id(x) in self._ends]
            if ended or operation not in _FAULTLESS:
                self._ends[id(result)] = result
        elif operation == "round":  # which some processors do by adding and converting
            self.add(not_finite(result))

    def note_comparison(self, predicate: str, operands: Sequence[Scalar]) -> None:
        for operand in operands:
            if predicate not in _QUIET_TESTS and known(operand) is None:
                self.add(operand != operand)

    def any(self) -> Scalar:
        for end in self._ends.values():
            self.add(not_finite(end))
        self._ends.clear()
        return self._found
