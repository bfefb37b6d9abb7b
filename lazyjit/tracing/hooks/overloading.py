"""Hooks for operators that classes overload. Numbers and arrays go on to `operators`."""

from __future__ import annotations

import operator
import sys
from enum import Enum
from types import NoneType
from typing import Any

from lazyjit.frontend import LAZY_TYPES
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING, PYTHON_NUMBERS, lookup
from lazyjit.tracing.hooks import containers, fields, mappings, operators
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data, real_type
from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.hooks.mappings import SETS
from lazyjit.tracing.hooks.special_methods import SEQUENCES, VALUES, apply_builtin, entered, truth
from lazyjit.tracing.state import made
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import is_tuple

_UNEQUAL_TO_CONTAINERS = PYTHON_NUMBERS | {str, bytes, NoneType}
_REFLECTIONS = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_UNARY = {"USub": "__neg__", "UAdd": "__pos__", "Invert": "__invert__"}
_OF_SETS = {"BitAnd", "BitOr", "BitXor", "Sub", "Eq", "NotEq", "Lt", "LtE", "Gt", "GtE"}


def unary(session: Session, invoke: Invoke, name: str, operand: Any) -> Any:
    if method := entered(session, operand, _UNARY[name]):
        return invoke(method, operand)
    return operators.unary(session, name, operand)


def binary(session: Session, invoke: Invoke, name: str, left: Any, right: Any) -> Any:
    is_plain = (type(left) in VALUES and type(right) in VALUES) or session.is_over
    result = MISSING if is_plain else _applied(session, invoke, name, left, right, False)
    return operators.binary(session, name, left, right) if result is MISSING else result


def in_place(session: Session, invoke: Invoke, left: Any, name: str, right: Any) -> Any:
    is_plain = (type(left) in VALUES and type(right) in VALUES) or session.is_over
    result = MISSING if is_plain else _applied(session, invoke, name, left, right, True)
    return operators.in_place(session, left, name, right) if result is MISSING else result


def compare(session: Session, invoke: Invoke, name: str, left: Any, right: Any) -> Any:
    if name in operators.BINARY:
        return binary(session, invoke, name, left, right)
    is_search = name in ("In", "NotIn") and not session.is_over
    if is_search and (found := _contains(session, invoke, right, left)) is not MISSING:
        return found == (name == "In")
    return operators.compare(session, name, left, right)


def is_equal(session: Session, invoke: Invoke, item: Any, value: Any) -> bool:
    """Whether a container's item is the value that is looked for."""
    if type(item) not in VALUES and operators.compare(session, "Is", item, value):
        return True
    return item is value or truth(session, invoke, binary(session, invoke, "Eq", item, value))


def _contains(session: Session, invoke: Invoke, container: Any, value: Any) -> Any:
    kind = type(container)
    if container is None:
        return foreseen(operator.contains, None, None)
    if kind in VALUES or kind is dict or kind in SETS:
        return MISSING
    if method := entered(session, container, "__contains__"):
        return truth(session, invoke, invoke(method, container, value))
    if kind in mappings.KEY_VIEWS and mappings.is_view(session, container):
        return apply_builtin(session, made.viewed(container), "__contains__", value)
    if kind in SEQUENCES or is_tuple(kind):
        items = containers.opened(session, container)
        # Numbers are left to Python, which finds a NaN by its identity.
        if real_type(value) in SCALAR_TYPES or VALUES.issuperset(map(type, (value, *items))):
            return MISSING
        return any(is_equal(session, invoke, item, value) for item in items)
    return apply_builtin(session, container, "__contains__", value)


def _on_builtins(session: Session, name: str, left: Any, right: Any, is_in_place: bool) -> Any:
    """An operator's result on enums, sets, dicts and unlike containers. Otherwise MISSING."""
    op, kinds = operators.BINARY[name], (type(left), type(right))
    function = op.in_place if is_in_place and op.in_place else op.function
    is_of_container = name in ("Eq", "NotEq") and not CONTAINERS.isdisjoint(kinds)
    if is_of_container and not _UNEQUAL_TO_CONTAINERS.isdisjoint(map(real_type, (left, right))):
        return name == "NotEq"
    if kinds == (dict, dict):
        if name == "BitOr" and not (is_in_place and left in session.outside):
            own = left if is_in_place else mappings.pairs(session, left)
            own.update(mappings.pairs(session, right))
            return own
        if name in ("Eq", "NotEq"):
            both = [mappings.pairs(session, table) for table in (left, right)]
            data = [as_data(session, list(table.items())) for table in both]
            return MISSING if MISSING in data else function(*map(dict, data))
    is_of_sets = name in _OF_SETS and not (
        is_in_place and kinds[0] is set and left in session.outside
    )
    if is_of_sets and all(mappings.members(session, x) is not MISSING for x in (left, right)):
        return function(left, right)
    if kinds[0] is type(sys.version_info) and name.lower()[:2] in _REFLECTIONS:
        return operators.binary(session, name, tuple(left), right)
    if any(issubclass(kind, Enum) for kind in kinds):
        names = f"__{op.function.__name__.strip('_')}__", op.reflected, "__eq__", "__lt__"
        found = (lookup(kind, method) for kind in kinds for method in names)
        is_plain = all(
            getattr(x, "__module__", "enum") == "enum" for x in found if x is not MISSING
        )
        if is_plain and all(kind in ATOMS or issubclass(kind, Enum) for kind in kinds):
            return foreseen(function, left, right)
    return MISSING


def _declines(value: Any, name: str, other: Any, is_comparison: bool) -> bool:
    """Whether a value's special method, which is not Python's, is sure to give NotImplemented."""
    kind, others = real_type(value), real_type(other)
    found = lookup(kind, name)
    if found is MISSING or found is vars(object).get(name):
        return True
    if _has_c_base(others):
        return False
    if kind in PYTHON_NUMBERS or (is_comparison and (kind in CONTAINERS or kind in (str, bytes))):
        return True
    is_numpys = kind.__module__ == "numpy" and (type(value) in LAZY_TYPES or kind in SCALAR_TYPES)
    return is_numpys and lookup(others, "__array_ufunc__") is None


def _has_c_base(kind: type) -> bool:
    return any(base.__flags__ & fields.IMMUTABLE_TYPE for base in kind.__mro__[:-1])


def _applied(
    session: Session, invoke: Invoke, name: str, left: Any, right: Any, is_in_place: bool
) -> Any:
    """An operator's result, by Python's rules for trying its operands' methods, or MISSING."""
    if (result := _on_builtins(session, name, left, right, is_in_place)) is not MISSING:
        return result
    op, first, second = operators.BINARY[name], real_type(left), real_type(right)
    stem = op.function.__name__.strip("_")
    is_comparison = stem in _REFLECTIONS
    reflected = f"__{_REFLECTIONS[stem]}__" if is_comparison else op.reflected
    tries = [(left, f"__{stem}__", right), (right, reflected, left)]
    if first is second and not is_comparison:
        del tries[1]
    elif first in second.__mro__[1:] and (
        is_comparison or lookup(second, reflected) is not lookup(first, reflected)
    ):
        tries.reverse()
    tries[:0] = [(left, f"__i{stem}__", right)] * is_in_place
    has_begun = False
    for own, method, other in tries:
        is_negated = method == "__ne__" and lookup(real_type(own), method) is object.__ne__
        method = "__eq__" if is_negated else method
        if function := entered(session, own, method):
            result, has_begun = invoke(function, own, other), True
        elif _declines(own, method, other, is_comparison):
            fields.require_definition(session, real_type(own), method)
            continue
        elif has_begun:
            reason = f"it applies {op.sign} to a {real_type(own).__name__}"
            result = session.foreign(_call_method, reason, own, method, other)
        else:
            return MISSING
        if result is not NotImplemented:
            return not truth(session, invoke, result) if is_negated else result
    if name in ("Eq", "NotEq"):
        return operators.compare(session, "Is", left, right) == (name == "Eq")
    if not has_begun:
        return MISSING
    names = f"{first.__name__!r} and {second.__name__!r}"
    if is_comparison:
        raise TypeError(f"{op.sign!r} not supported between instances of {names}")
    sign = f"{op.sign}=" if is_in_place else op.sign.replace("**", "** or pow()")
    raise TypeError(f"unsupported operand type(s) for {sign}: {names}")


def _call_method(own: Any, name: str, other: Any) -> Any:
    return getattr(type(own), name)(own, other)
