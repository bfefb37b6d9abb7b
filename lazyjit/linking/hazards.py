"""Gather the conditions under which Numba's own code may raise a floating-point flag."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from lazyjit.ir.faults import not_finite
from lazyjit.ir.scalar import Scalar
from lazyjit.linking.expressions import FALSE, TRUE, both, known, one_of

# These give an infinity or a NaN if an operand is one. A quotient does for its first.
_CARRYING = {"fadd", "fsub", "fmul", "fneg", "fabs", "fpext", "fptrunc", "sqrt"}
_FAULTLESS = {"fneg", "fabs", "fpext"}
_QUIET_TESTS = {"oeq", "une", "ord", "uno", "true", "false"}
_ORDERING = {"minnum", "maxnum", "minimum", "maximum"}


def _has_nan(operands: Sequence[Scalar]) -> Scalar:
    return reduce(one_of, (x != x for x in operands if known(x) is None), FALSE)


class Hazards:
    """Those of one block. Only the end of each chain of arithmetic has to be tested.

    A NaN passes through arithmetic without a flag. So if it `excuses_nans`, a value is not tested
    where one of its *sources*, the values that come into the block's arithmetic, is a NaN. A chain
    then also ends where it meets another source, whose NaN could hide the chain's own fault.
    """

    def __init__(self, *, excuses_nans: bool = False) -> None:
        self._excuses_nans = excuses_nans
        self._ends: dict[int, Scalar] = {}
        self._sources: dict[int, dict[int, Scalar]] = {}  # of each result
        self._found = FALSE
        self.comparisons: dict[str, Scalar] = {}  # whether each meets a NaN, which `any` leaves out

    def add(self, condition: Scalar) -> None:
        self._found = one_of(self._found, condition)

    def note_call(self, operands: Sequence[Scalar], result: Scalar) -> None:
        self._test(result, self._sources_of(operands))

    def note(self, operation: str, operands: Sequence[Scalar], result: Scalar) -> None:
        if operation in _ORDERING:
            self.add(_has_nan(operands))
        elif operation in _CARRYING or operation == "fdiv":
            sources = self._sources[id(result)] = self._sources_of(operands)
            carried = {id(x) for x in (operands[:1] if operation == "fdiv" else operands)}
            ended = [
                k for k in carried & self._ends.keys() if len(self._sources[k]) == len(sources)
            ]
            for key in ended:
                del self._ends[key]
            if ended or operation not in _FAULTLESS:
                self._ends[id(result)] = result
        elif operation == "round":  # which some processors do by adding and converting
            self.add(not_finite(result))

    def note_comparison(self, name: str, predicate: str, operands: Sequence[Scalar]) -> None:
        if predicate not in _QUIET_TESTS:
            self.comparisons[name] = _has_nan(operands)

    def any(self) -> Scalar:
        for key, end in self._ends.items():
            self._test(end, self._sources[key])
        self._ends.clear()
        return self._found

    def _sources_of(self, operands: Sequence[Scalar]) -> dict[int, Scalar]:
        found: dict[int, Scalar] = {}
        for x in operands:
            if self._excuses_nans and x.dtype.kind == "f" and known(x) is None:
                found |= self._sources.get(id(x), {id(x): x})
        return found

    def _test(self, value: Scalar, sources: dict[int, Scalar]) -> None:
        are_numbers = reduce(both, (x == x for x in sources.values()), TRUE)
        self.add(both(are_numbers, not_finite(value)))
