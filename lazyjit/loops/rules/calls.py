"""Calls of builtins, of `math` and NumPy, and of methods, by the rule for each callee."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from lazyjit.linking.recognition import is_jitted
from lazyjit.loops.context import Context
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import ConstantKind, Fixed, List, Method, NumberKind
from lazyjit.loops.rules import (
    delegation,
    draws,
    indexing,
    lists,
    numpy_numbers,
    row_makers,
    row_products,
    row_reductions,
    row_ufuncs,
    scalars,
)
from lazyjit.loops.rules.row_evaluation import settled
from lazyjit.loops.rules.rows import is_row, shape_of
from lazyjit.loops.spelling import MISSING
from lazyjit.loops.values import StepRule, TypedValue, is_a, items_of

# The only keywords that rules take. Their other parameters' names need not be NumPy's.
_KEYWORDS = {"axis", "dtype", "size", "loc", "scale", "low", "high", "lam", "shift"}


def arithmetic(context: Context, name: str, *values: TypedValue) -> TypedValue:
    """An operator, on numbers or on arrays."""
    if name == "MatMult":
        return row_products.matmul(context, *values)
    if any(map(is_row, values)):
        return row_ufuncs.operator(context, name, values)
    return scalars.apply(context, name, *values)


def length(context: Context, value: TypedValue) -> TypedValue:
    if is_row(value):
        return indexing.integer(shape_of(settled(context, value))[0])
    if isinstance(value.kind, List):
        return indexing.integer(lists.length(context, value))
    if is_a(value, range):
        return indexing.integer(indexing.range_length(value))
    if is_a(value, tuple):
        return indexing.integer(len(value.kind.members))
    if isinstance(value.kind, ConstantKind) or not delegation.container_type(context, value):
        raise Refused(f"it takes the length of {value.kind}")
    return indexing.integer(delegation.size(context, value))


def _extreme(name: str, context: Context, first: TypedValue, *others: TypedValue) -> TypedValue:
    is_listed = is_a(first, tuple) or is_a(first, list)
    values = [first, *others] if others else items_of(first) if is_listed else []
    if not values:
        raise Refused(f"it calls min() or max() on {first.kind}")
    return scalars.extreme(context, name, values)


@cache
def _ufunc_rule(ufunc: np.ufunc) -> StepRule:
    def rule(context: Context, *values: TypedValue) -> TypedValue:
        apply = row_ufuncs.call if any(map(is_row, values)) else numpy_numbers.call
        return apply(context, ufunc, values)

    return rule


_FUNCTIONS: dict[Any, StepRule] = {
    **scalars.FUNCTIONS,
    **row_makers.FUNCTIONS,
    **row_products.FUNCTIONS,
    **row_reductions.FUNCTIONS,
    len: length,
    range: indexing.make_range,
    min: partial(_extreme, "Lt"),
    max: partial(_extreme, "Gt"),
    abs: lambda context, x: arithmetic(context, "abs", x),
    pow: lambda context, x, y: scalars.apply(context, "Pow", x, y),
}
_ROW_METHODS = row_makers.METHODS | row_products.METHODS | row_reductions.METHODS


def _methods_of(value: TypedValue) -> dict[str, StepRule]:
    if isinstance(value.kind, List):
        return lists.METHODS
    if lists.is_collector(value):
        return lists.COLLECTOR_METHODS
    if is_row(value):
        return _ROW_METHODS
    return scalars.METHODS if isinstance(value.kind, NumberKind) else {}


def _rule_of(context: Context, callee: TypedValue) -> tuple[str, StepRule | None, list[Any]]:
    """The callee's name, its rule, and what that takes before the call's own arguments."""
    kind = callee.kind
    if isinstance(kind, Method):
        (owner,) = items_of(callee)
        return kind.name, _methods_of(owner).get(kind.name), [owner]
    function = context.identity(kind) if isinstance(kind, Fixed) else MISSING
    name = kind.route.key if isinstance(kind, Fixed) else "an object"
    if type(function) is tuple and function in draws.METHODS:
        assert isinstance(kind, Fixed)
        return name, draws.METHODS[function], [draws.Drawer(*context.generator(kind))]
    if function is np.power or function is pow:
        context.require_numpys(np.power)
    if is_jitted(function):
        from lazyjit.loops.rules import jitted  # it imports Numba

        return name, partial(jitted.call, function), []
    is_ufunc = type(function) is np.ufunc
    return name, _FUNCTIONS.get(function, _ufunc_rule(function) if is_ufunc else None), []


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
