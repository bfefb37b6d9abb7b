"""Calls of builtins, of `math` and NumPy, and of methods, by the rule for each callee."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lazyjit.linking.recognition import is_jitted
from lazyjit.loops import draws, indexing, lists, numpy_numbers, row_functions, rows, scalars
from lazyjit.loops.context import Context
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import (
    Fixed,
    List,
    Method,
    NumberKind,
    StepRule,
    TypedValue,
    is_a,
    items_of,
)
from lazyjit.loops.spelling import MISSING

# The only keywords that rules take. Their other parameters' names need not be NumPy's.
_KEYWORDS = {"axis", "dtype", "size", "loc", "scale", "low", "high", "lam"}


def arithmetic(context: Context, name: str, *values: TypedValue) -> TypedValue:
    """An operator, on numbers or on arrays."""
    if name == "MatMult":
        return row_functions.matmul(context, *values)
    if any(map(rows.is_row, values)):
        return rows.operator(context, name, values)
    return scalars.apply(context, name, *values)


def length(context: Context, value: TypedValue) -> TypedValue:
    if rows.is_row(value):
        return indexing.integer(rows.shape_of(rows.settled(context, value))[0])
    if isinstance(value.kind, List):
        return indexing.integer(lists.length(context, value))
    if is_a(value, range):
        return indexing.integer(indexing.range_length(value))
    if not is_a(value, tuple):
        raise Refused(f"it takes the length of {value.kind}")
    return indexing.integer(len(value.kind.members))


def _extreme(name: str, context: Context, first: TypedValue, *others: TypedValue) -> TypedValue:
    is_listed = is_a(first, tuple) or is_a(first, list)
    values = [first, *others] if others else items_of(first) if is_listed else []
    if not values:
        raise Refused(f"it calls min() or max() on {first.kind}")
    return scalars.extreme(context, name, values)


def _ufunc(ufunc: np.ufunc, context: Context, *values: TypedValue) -> TypedValue:
    rule = rows.call if any(map(rows.is_row, values)) else numpy_numbers.call
    return rule(context, ufunc, values)


_FUNCTIONS: dict[Any, StepRule] = {
    **scalars.FUNCTIONS,
    **row_functions.FUNCTIONS,
    len: length,
    range: indexing.make_range,
    min: partial(_extreme, "Lt"),
    max: partial(_extreme, "Gt"),
    abs: lambda context, x: arithmetic(context, "abs", x),
    pow: lambda context, x, y: scalars.apply(context, "Pow", x, y),
}


def methods_of(value: TypedValue) -> dict[str, StepRule]:
    if isinstance(value.kind, List):
        return lists.METHODS
    if rows.is_row(value):
        return row_functions.METHODS
    return scalars.METHODS if isinstance(value.kind, NumberKind) else {}


def _rule_of(context: Context, callee: TypedValue) -> tuple[str, StepRule | None, list[Any]]:
    """The callee's name, its rule, and what that takes before the call's own arguments."""
    kind = callee.kind
    if isinstance(kind, Method):
        (owner,) = items_of(callee)
        return kind.name, methods_of(owner)[kind.name], [owner]
    function = context.identity(kind) if isinstance(kind, Fixed) else MISSING
    name = kind.route.key if isinstance(kind, Fixed) else "an object"
    if type(function) is tuple and function in draws.METHODS:
        assert isinstance(kind, Fixed)
        return name, draws.METHODS[function], [draws.Drawer(*context.generator(kind))]
    if function is np.power or function is pow:
        context.require_numpys(np.power)
    if is_jitted(function):
        from lazyjit.loops import jitted  # it imports Numba

        return name, partial(jitted.call, function), []
    is_ufunc = type(function) is np.ufunc
    return name, _FUNCTIONS.get(function, partial(_ufunc, function) if is_ufunc else None), []


def call(
    context: Context, callee: TypedValue, values: Sequence[TypedValue], keywords: Sequence[str]
) -> TypedValue:
    name, rule, given = _rule_of(context, callee)
    if rule is None:
        raise Refused(f"it calls {name}()")
    positional = len(values) - len(keywords)
    given, named = (
        [*given, *values[:positional]],
        dict(zip(keywords, values[positional:], strict=True)),
    )
    try:
        inspect.signature(rule).bind(context, *given, **named)
    except TypeError:
        raise Refused(f"it calls {name}() with such arguments") from None
    if not _KEYWORDS.issuperset(named):
        raise Refused(f"it calls {name}() with such keywords")
    return rule(context, *given, **named)
