"""Hooks for operators, comparisons and truth."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function
from lazyjit.replay import ir
from lazyjit.replay.objects import ATOMS, BOOLS, CONTAINERS, MISSING, PYTHON_NUMBERS
from lazyjit.tracing.hooks import (
    containers,
    gradient_calls,
    iteration,
    printing,
    python_numbers,
    routines,
    subscripts,
)
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.state.composites import settled
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import SCALARS, Conversion, Symbol, apply_to_scalars, read


class Operator(NamedTuple):
    function: Function
    sign: str
    ufunc: str  # the name under which NumPy's work is counted
    in_place: Function | None = None
    reflected: str = ""  # the name of the right operand's method


def _arithmetic(name: str, sign: str, ufunc: str) -> Operator:
    function, in_place = (getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i"))
    return Operator(function, sign, ufunc, in_place, f"__r{name}__")


# By the names of their classes in `ast`.
BINARY = {
    "Add": _arithmetic("add", "+", "add"),
    "Sub": _arithmetic("sub", "-", "subtract"),
    "Mult": _arithmetic("mul", "*", "multiply"),
    "Div": _arithmetic("truediv", "/", "divide"),
    "FloorDiv": _arithmetic("floordiv", "//", "floor_divide"),
    "Mod": _arithmetic("mod", "%", "remainder"),
    "Pow": _arithmetic("pow", "**", "power"),
    "MatMult": _arithmetic("matmul", "@", "matmul"),
    "LShift": _arithmetic("lshift", "<<", "left_shift"),
    "RShift": _arithmetic("rshift", ">>", "right_shift"),
    "BitAnd": _arithmetic("and", "&", "bitwise_and"),
    "BitOr": _arithmetic("or", "|", "bitwise_or"),
    "BitXor": _arithmetic("xor", "^", "bitwise_xor"),
    "Eq": Operator(operator.eq, "==", "equal"),
    "NotEq": Operator(operator.ne, "!=", "not_equal"),
    "Lt": Operator(operator.lt, "<", "less"),
    "LtE": Operator(operator.le, "<=", "less_equal"),
    "Gt": Operator(operator.gt, ">", "greater"),
    "GtE": Operator(operator.ge, ">=", "greater_equal"),
}
UNARY = {
    "USub": Operator(operator.neg, "-", "negative"),
    "UAdd": Operator(operator.pos, "+", "positive"),
    "Invert": Operator(operator.invert, "~", "invert"),
}
_OPERANDS = SCALARS | LAZY_TYPES
_REFLECTED = vars(LazyScalar)
_SEQUENCES = (list, tuple)
_EXTENDING = (*_SEQUENCES, range)


def _apply(session: Session, op: Operator, function: Function, *operands: Any) -> Any:
    kinds = set(map(type, operands))
    if kinds <= PYTHON_NUMBERS:
        return function(*operands)
    if kinds <= SCALARS:
        return apply_to_scalars(session.attempt, op.function, operands, op.sign)
    if kinds <= _OPERANDS:
        # A NumPy scalar would turn to the ufunc, which unlike the operator reports no overflow.
        reflected = _REFLECTED.get(op.reflected) if type(operands[-1]) is LazyScalar else None
        if reflected and type(operands[0]) in SCALAR_TYPES:
            result = reflected(*operands[::-1])
        else:
            result = function(*operands)
        session.budget.scalars += type(result) is LazyScalar
        return result
    if Conversion in kinds:
        if (result := python_numbers.arithmetic(op.function, operands)) is not MISSING:
            session.budget.scalars += 1
            return result
        weakened = python_numbers.for_operator(op.function, operands)
        return _apply(session, op, function, *map(read, weakened))
    if (result := session.adapter.apply(function, operands, {})) is not MISSING:
        return result  # before `_on_data` fixes the values of symbols
    if not session.is_over:
        if type(operands[0]) is str and op.sign == "%":
            operands = gradient_calls.for_showing(session, operands)
        if (result := routines.operate(session, function, operands)) is not MISSING:
            return result
        result = _on_data(session, op, function, operands)
        if result is not MISSING:
            return result
        subscripts.count_left_to_numpy(op.ufunc, *operands)
    names = " and ".join(containers.real_type(operand).__name__ for operand in operands)
    return session.foreign(function, f"it applies {op.sign} to {names}", *operands)


def _on_data(session: Session, op: Operator, function: Function, operands: tuple[Any, ...]) -> Any:
    """Apply an operator to built-in containers, or to those and arrays."""
    left = operands[0]
    kinds = [type(operand) for operand in operands]
    has_array = any(
        (kind in LAZY_TYPES and kind is not LazyScalar) or kind is np.ndarray for kind in kinds
    )
    if kinds[0] in (list, dict, set) and function is op.in_place:
        if kinds[0] is not list or left in session.outside or op.function is not operator.add:
            return MISSING
        if kinds[1] not in _EXTENDING:  # an array's `__radd__` comes before the list's `__iadd__`
            return MISSING
        left.extend(list(iteration.iterate(session, operands[1])))
        return left
    if has_array:
        if kinds[0] in (str, bytes):  # formatting
            return MISSING
        given = [as_data(session, operand, arrays=True) for operand in operands]
    elif op.function in (operator.add, operator.mul):  # these leave the items alone
        given = [
            kind(containers.opened(session, operand))
            if kind in _SEQUENCES
            else as_data(session, operand)
            for kind, operand in zip(kinds, operands, strict=True)
        ]
        if any(issubclass(type(item), np.generic) for item in given):  # NumPy would take the list
            given = [as_data(session, operand) for operand in operands]
    else:
        given = [as_data(session, operand) for operand in operands]
    if any(item is MISSING for item in given):
        return MISSING
    if not has_array and any(issubclass(type(item), np.generic) for item in given):
        if any(type(item) in _SEQUENCES for item in given):
            return MISSING  # NumPy may make an array of it
        result = session.attempt.call_pure(function, given, {})
    else:
        result = function(*given)
    if type(result) is str:
        printing.require_print_options(session, given)
    return containers.original(result, given, operands)


def binary(session: Session, name: str, left: Any, right: Any) -> Any:
    op = BINARY[name]
    return _apply(session, op, op.function, left, right)


def unary(session: Session, name: str, operand: Any) -> Any:
    op = UNARY[name]
    return _apply(session, op, op.function, operand)


def in_place(session: Session, left: Any, name: str, right: Any) -> Any:
    op = BINARY[name]
    assert op.in_place is not None
    return _apply(session, op, op.in_place, left, right)


def compare(session: Session, name: str, left: Any, right: Any) -> Any:
    if name in ("Is", "IsNot"):
        return _identical(session, left, right) == (name == "Is")
    if name in ("In", "NotIn"):
        return _contains(session, right, left) == (name == "In")
    return binary(session, name, left, right)


def _identical(session: Session, left: Any, right: Any) -> bool:
    if left is None or right is None or left is right:
        return left is right
    left, right = settled(left), settled(right)
    kinds = {type(left), type(right)}
    stand_ins = kinds & {Symbol, Conversion, LazyScalar}
    if (
        session.is_over
        or np.ndarray in kinds  # perhaps the real form of the other
        or (stand_ins and kinds <= SCALAR_TYPES | stand_ins and (kinds != {Symbol, bool}))
    ):
        return bool(session.foreign(operator.is_, "it compares numbers with `is`", left, right))
    if left is not right:
        first, second = session.origin(left), session.origin(right)
        if first and second and not kinds & BOOLS:
            session.attempt.require(ir.Distinct(first, second))
    return left is right


def _contains(session: Session, container: Any, value: Any) -> bool:
    kind = type(container)
    if not session.is_over:
        if kind in _SEQUENCES and type(value) is Symbol:
            items = containers.opened(session, container)
            if SCALARS.issuperset(map(type, items)) and value.value == value.value:
                return any(binary(session, "Eq", value, item) for item in items)
        if (key := as_data(session, value)) is not MISSING:
            if kind in (dict, set, frozenset):
                return containers.has_key(session, container, key)
            if (items := as_data(session, container)) is not MISSING:
                return key in items
    reason = f"it looks for something in a {containers.real_type(container).__name__}"
    return bool(session.foreign(operator.contains, reason, container, value))


def truth(session: Session, value: Any) -> bool:
    kind = type(value)
    if kind in ATOMS or kind in LAZY_TYPES or kind is Symbol:
        return bool(value)
    if kind is Conversion:
        return bool(read(value))
    if not session.is_over and kind in CONTAINERS:
        return containers.length(session, value) > 0
    return bool(session.foreign(bool, f"it tests the truth of a {kind.__name__}", value))
