"""Scalars that stand for a computation, so that a replay can be given new values.

They are not numbers: hooks see every use, and nothing else is ever given one.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any

from lazyjit.frontend import LAZY_TYPES, Symbolic
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES
from lazyjit.tracing.values import BOOLS, PYTHON_NUMBERS

if TYPE_CHECKING:
    from lazyjit.tracing.attempt import Attempt
    from lazyjit.tracing.tape import Variable


class Symbol(Symbolic):
    """A scalar input, or arithmetic on such inputs."""

    __slots__ = ("tape", "value", "variable")

    def __init__(self, tape: Attempt, variable: Variable, value: Any) -> None:
        self.tape, self.variable, self.value = tape, variable, value

    def specialise(self) -> Any:
        self.tape.require_value(self.variable, self.value)
        return self.value

    def satisfies(self, predicate: Callable[[Any], Any]) -> bool:
        outcome = bool(predicate(self.value))
        test = f"bool({self.tape.literal(predicate)}({self.variable.name})) is {outcome}"
        self.tape.require(test, self.variable, self.value, "which is computed another way")
        return outcome

    def __index__(self) -> int:
        return int(self.specialise().__index__())

    def __int__(self) -> int:
        return int(self.specialise())

    def __float__(self) -> float:
        return float(self.specialise())

    def __bool__(self) -> bool:
        return bool(derive(self.tape, bool, [self]))

    def __eq__(self, other: object) -> Any:
        return NotImplemented if type(other) in LAZY_TYPES else self.specialise() == other

    def __hash__(self) -> int:
        return hash(self.specialise())

    def __repr__(self) -> str:
        return repr(self.value)


class Conversion:
    """`float(s)` or `s.item()` of a lazy scalar, put off in case it is only returned or stored."""

    __slots__ = ("convert", "number", "scalar")

    def __init__(self, convert: Callable[[Any], Any], scalar: Any) -> None:
        self.convert, self.scalar = convert, scalar
        self.number: Any = None  # one object, by whose identity a list finds a NaN

    def read(self, real: Any = None) -> Any:
        if self.number is None:
            self.number = self.convert(self.scalar if real is None else real)
        return self.number


def read(value: Any) -> Any:
    return value.read() if type(value) is Conversion else value


SCALARS = SCALAR_TYPES | {Symbol}
STAND_INS = LAZY_TYPES | {Symbol, Conversion}


def _is_numpys(function: Any, numbers: Sequence[Any]) -> bool:
    """Whether NumPy takes part in a call, so that it may warn."""
    if not PYTHON_NUMBERS.issuperset(map(type, numbers)):
        return True
    return type(function) is not BuiltinFunctionType and function not in PYTHON_NUMBERS


def derive(
    tape: Attempt, function: Callable[..., Any], operands: Sequence[Any], syntax: str = ""
) -> Any:
    """Apply a pure function to numbers and symbols. `syntax` spells it as an operator."""
    symbols = [operand for operand in operands if type(operand) is Symbol]
    numbers = [item.value if type(item) is Symbol else item for item in operands]
    is_numpys = _is_numpys(function, numbers)
    result, warned = (
        tape.evaluate(function, numbers, {}) if is_numpys else (function(*numbers), False)
    )
    if not symbols or not tape.replayable:
        return result
    kind = type(result)
    # A replay does its scalar arithmetic outside any `np.errstate` block of the function.
    if kind not in SCALAR_TYPES or warned or (tape.is_in_errstate() and is_numpys):
        for symbol in symbols:
            symbol.specialise()
        return result
    names = [s.variable.name if type(s) is Symbol else tape.literal(s) for s in operands]
    routine = tape.routines.for_replay(function, numbers) if kind not in PYTHON_NUMBERS else None
    if syntax and not routine:
        code = syntax.format(*names)
    else:
        code = f"{tape.literal(routine or function)}({', '.join(names)})"
    variable = tape.variables.get(code)
    if variable is None:
        labels = [s.variable.label if type(s) is Symbol else reprlib.repr(s) for s in operands]
        label = syntax.format(*labels) if syntax else f"{function.__name__}({', '.join(labels)})"
        label = tape.brief(f"({label})" if syntax else label)
        variable = tape.define(
            code, label, may_warn=is_numpys and not routine and kind not in BOOLS
        )
        if kind in BOOLS:
            tape.require_identity(variable, result)
        elif not syntax or "**" in syntax:  # the other operators' types follow their operands'
            tape.require_type(variable, result)
    return result if kind in BOOLS else Symbol(tape, variable, result)
