"""Scalars that stand for a computation, so that a replay can be given new values.

They are not numbers: hooks see every use, and nothing else is ever given one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any

from lazyjit.frontend import (
    LAZY_TYPES,
    LazyScalar,
    current,
    fetch_scalar,
    folded,
    peek,
    specialised,
)
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function
from lazyjit.remedies import Remedy
from lazyjit.replay import ir
from lazyjit.replay.builder import ScalarInput
from lazyjit.replay.ir import Computed, Infix, Literal
from lazyjit.replay.objects import BOOLS, PYTHON_NUMBERS
from lazyjit.tracing.state.attempt import Attempt
from lazyjit.tracing.state.composites import Composite


class Symbol(ScalarInput):
    """A scalar input, or arithmetic on such inputs, as hooked code holds it."""

    __slots__ = ()
    builder: Attempt

    def __index__(self) -> int:
        return int(self.specialise().__index__())

    def __int__(self) -> int:
        return int(self.specialise())

    def __float__(self) -> float:
        return float(self.specialise())

    def __bool__(self) -> bool:
        return bool(apply_to_scalars(self.builder, bool, [self]))

    def __eq__(self, other: object) -> Any:
        return NotImplemented if type(other) in LAZY_TYPES else self.specialise() == other

    def __hash__(self) -> int:
        return hash(self.specialise())

    def __repr__(self) -> str:
        return repr(self.value)


class Conversion:
    """`float(s)` or `s.item()` of a lazy scalar, put off in case it is only returned or stored."""

    __slots__ = ("convert", "number", "scalar")

    def __init__(self, convert: Callable[[Any], Any], scalar: LazyScalar) -> None:
        self.convert, self.scalar = convert, scalar
        self.number: Any = None  # one object, by whose identity a list finds a NaN

    def read(self, real: Any = None) -> Any:
        """The number itself. Given the scalar's real value, it adds no guard."""
        if real is None:
            return specialised(read(self))
        if self.number is None:
            self.number = self.convert(real)
        return self.number.value if type(self.number) is Symbol else self.number


def read(value: Any) -> Any:
    """A put-off conversion's number, as a symbol if it can be one. Other values are kept."""
    if type(value) is not Conversion:
        return value
    if value.number is None:
        value.number = symbol_of(value.scalar, value.convert)
    return value.number


def symbol_of(scalar: LazyScalar, convert: Function | None = None) -> Any:
    """Compute a scalar now, and give it, or its conversion, as a number that replays compute."""
    attempt = current.recorder.listener
    reason = Remedy.READ.of(f"{getattr(convert, '__name__', 'item')}() needs the value")
    is_fixed = scalar.dtype.kind == "b" or folded(scalar) is not None
    if is_fixed or not (isinstance(attempt, Attempt) and attempt.replayable):
        return (convert or scalar.dtype.type)(peek(scalar, reason))
    variable, value = attempt.number(fetch_scalar(scalar, reason), convert)
    return Symbol(attempt, variable, value) if attempt.replayable else value


SCALARS = SCALAR_TYPES | {Symbol}
STAND_INS = LAZY_TYPES | {Symbol, Conversion, Composite}


def _is_numpys(function: Function, numbers: Sequence[Any]) -> bool:
    """Whether NumPy takes part in a call, so that it may warn."""
    if not PYTHON_NUMBERS.issuperset(map(type, numbers)):
        return True
    return type(function) is not BuiltinFunctionType and function not in PYTHON_NUMBERS


def apply_to_scalars(
    attempt: Attempt, function: Function, operands: Sequence[Any], sign: str = ""
) -> Any:
    """Apply a pure function to numbers and symbols. `sign` spells it as an operator."""
    symbols = [operand for operand in operands if type(operand) is Symbol]
    numbers = [item.value if type(item) is Symbol else item for item in operands]
    is_numpys = _is_numpys(function, numbers)
    result, warned = (
        attempt.evaluate(function, numbers, {}) if is_numpys else (function(*numbers), False)
    )
    if not symbols or not attempt.replayable:
        return result
    kind = type(result)
    # A replay does its scalar arithmetic outside any `np.errstate` block of the function.
    if kind not in SCALAR_TYPES or warned or (attempt.is_in_errstate() and is_numpys):
        for symbol in symbols:
            symbol.specialise()
        return result
    values = tuple(s.variable if type(s) is Symbol else Literal(s) for s in operands)
    written = Infix(sign, values) if sign else Computed(Literal(function), values)
    formula = attempt.ufuncs.for_replay(function, numbers) if kind not in PYTHON_NUMBERS else None
    source = Computed(Literal(formula), values) if formula else written
    variable = attempt.find(source)
    if variable is None:
        may_warn = is_numpys and not formula and kind not in BOOLS
        variable = attempt.define(source, written if formula else None, may_warn=may_warn)
        if kind in BOOLS:
            result = kind(attempt.branch(bool(result))) if variable in attempt.body.late else result
            attempt.require(ir.Identical(variable, Literal(result)))
        elif sign in ("", "**"):  # the other operators' types follow their operands'
            attempt.add(ir.TypeIs(variable, Literal(kind)))
    return result if kind in BOOLS else Symbol(attempt, variable, result)
