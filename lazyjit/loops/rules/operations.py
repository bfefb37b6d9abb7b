"""The rule for each operation of a flow. `spelling.py` says what each must do."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit.ir.scalar import BOOL, Scalar, const
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import word
from lazyjit.loops.flow import Perform, Refused
from lazyjit.loops.heap import Route
from lazyjit.loops.kinds import (
    FLAG,
    NONE,
    UNBOUND,
    ArrayKind,
    ConstantKind,
    Fixed,
    List,
    Method,
    NumberKind,
    Opaque,
)
from lazyjit.loops.rules import calls, delegation, indexing, lists, row_indexing, scalars, streams
from lazyjit.loops.rules.conversions import as_index, converted, flag
from lazyjit.loops.rules.numpy_numbers import write_element
from lazyjit.loops.rules.row_evaluation import settled
from lazyjit.loops.rules.rows import is_row, shape_of
from lazyjit.loops.spelling import IN_PLACE, MISSING, is_aligned_power
from lazyjit.loops.values import NOTHING, StepRule, TypedValue, is_a, items_of, literal, record


def lasting(context: Context, value: TypedValue) -> TypedValue:
    """The value in a form that may outlive the expression that it is part of."""
    if is_a(value, list):
        return lists.made(context, value)
    if isinstance(value.kind, Method):
        owner = lasting(context, items_of(value)[0])
        return TypedValue(Method(owner.kind, value.kind.name), owner.parts)
    return settled(context, value)


def _fixed(value: TypedValue, what: str) -> Fixed:
    if not isinstance(value.kind, Fixed):
        remark = ", which it also assigns" * isinstance(value.kind, Opaque)
        raise Refused(f"it uses {what} of {value.kind}{remark}")
    return value.kind


@lru_cache(256)
def _comparer(text: str) -> Callable[[Any], Any]:
    return text.__eq__


def _is_same_text(context: Context, a: TypedValue, b: TypedValue) -> bool | None:
    """For a literal string and one that stays as it is, such as an option's."""
    for fixed, other in ((a, b), (b, a)):
        if isinstance(other.kind, ConstantKind) and other.kind.type is str:
            if isinstance(fixed.kind, Fixed) and fixed.kind.type is str:
                return bool(context.fact(fixed.kind, _comparer(other.kind.value)))
            if isinstance(fixed.kind, ConstantKind):
                return bool(fixed.kind.value == other.kind.value)
    return None


def _truth(context: Context, value: TypedValue) -> TypedValue:
    kind = value.kind
    if isinstance(kind, ConstantKind):
        return flag(bool(kind.value))
    if isinstance(kind, NumberKind):
        return value if kind is FLAG else flag(scalars.truth(value))
    if isinstance(kind, Fixed) and kind.type in (FunctionType, MethodType):
        return flag(True)
    if is_row(value):
        raise Refused("it takes the truth of an array")
    return flag(calls.length(context, value).scalar != 0)


def _negated(value: TypedValue) -> TypedValue:
    return flag(~value.scalar if value.known is MISSING else not value.known)


def _is(_: Context, a: TypedValue, b: TypedValue) -> TypedValue:
    if NONE in (a.kind, b.kind):
        return flag(a.kind == b.kind)
    if FLAG not in (a.kind, b.kind):
        raise Refused(f"it asks whether {a.kind} is {b.kind}")
    return flag(a.scalar == b.scalar if a.kind == b.kind else False)


def _equality(name: str, context: Context, a: TypedValue, b: TypedValue) -> TypedValue:
    if (is_same := _is_same_text(context, a, b)) is not None:
        return flag(is_same == (name == "Eq"))
    if not (is_a(a, tuple) and is_a(b, tuple)):
        return calls.arithmetic(context, name, a, b)
    same = const(len(a.kind.members) == len(b.kind.members), BOOL)
    for x, y in zip(items_of(a), items_of(b), strict=False):
        same &= _matches(context, x, y)
    return flag(same if name == "Eq" else ~same)


def _matches(context: Context, a: TypedValue, b: TypedValue) -> Scalar:
    """As containers compare: an object matches itself, which for a NaN only Python can tell."""
    if is_row(a) or is_row(b):
        raise Refused("it looks for an array in a tuple")
    if isinstance(a.kind, NumberKind):
        context.leave_if(scalars.truth(scalars.apply(context, "NotEq", a, a)))
    return _truth(context, _equality("Eq", context, a, b)).scalar


def _contains(context: Context, value: TypedValue, items: TypedValue) -> TypedValue:
    if not (is_a(items, tuple) or is_a(items, list)):
        return flag(delegation.contains(context, value, items))
    found = const(False, BOOL)
    for item in items_of(items):
        found |= _matches(context, item, value)
    return flag(found)


def _item(context: Context, value: TypedValue, key: TypedValue) -> TypedValue:
    if is_row(value) and row_indexing.has_rows(key):
        return row_indexing.gather(context, value, key)
    if is_a(value, tuple):
        return indexing.tuple_item(context, value, key)
    if isinstance(value.kind, List):
        return lists.item(context, value, key)
    return indexing.array_item(context, settled(context, value), key)


def _set_item(context: Context, value: TypedValue, key: TypedValue, new: TypedValue) -> TypedValue:
    if isinstance(value.kind, List):
        return lists.set_item(context, value, key, new)
    array = row_indexing.writeable(settled(context, value))
    if row_indexing.has_rows(key):
        row_indexing.scatter(context, array, key, new)
        return NOTHING
    if indexing.is_element(array.kind, key):
        offset = indexing.element_offset(context, array, key)
        parts = converted(context, new, array.kind.dtype)
        context.effect()
        write_element(context, array.address, offset, parts)
        return NOTHING
    target = indexing.strided(indexing.view(context, array, key))
    if (is_a(new, tuple) or is_a(new, list)) and target.kind.ndim == 1:
        items = [converted(context, item, array.kind.dtype) for item in items_of(new)]
        context.leave_if(target.shape[0] != len(items))
        context.effect()
        for position, parts in enumerate(items):
            write_element(context, target.address, target.strides[0] * position, parts)
    else:
        row_indexing.assign(context, target, new)
    return NOTHING


def _unpack(context: Context, value: TypedValue, *, detail: int) -> TypedValue:
    if is_a(value, tuple) and len(value.kind.members) == detail:
        return value
    if not is_row(value):
        raise Refused(f"it unpacks {value.kind}")
    value = settled(context, value)
    context.leave_if(shape_of(value)[0] != detail)
    return record(tuple, [indexing.row(context, value, word(k)) for k in range(detail)])


def _attribute(context: Context, value: TypedValue, *, detail: str) -> TypedValue:
    value = lasting(context, value) if is_a(value, list) else value
    kind, found = value.kind, None
    if lists.is_collector(value) or delegation.has_method(context, value, detail):
        return TypedValue(Method(kind, detail), value.parts)
    if isinstance(kind, Fixed):
        return context.load(Route(kind.route, "attribute", detail))
    if is_row(value):
        found = indexing.array_attribute(settled(context, value), detail)
    elif isinstance(kind, NumberKind):
        found = scalars.attribute(value, detail)
    if found is None:
        _fixed(value, f".{detail}")
    assert found is not None
    return found


def _load(how: str, context: Context, holder: TypedValue, *, detail: Any) -> TypedValue:
    return context.load(Route(_fixed(holder, "a variable").route, how, detail))


def _store(
    how: str, context: Context, holder: TypedValue, value: TypedValue, *, detail: Any
) -> TypedValue:
    context.store(Route(_fixed(holder, f".{detail}").route, how, detail), lasting(context, value))
    return NOTHING


def _shares(
    context: Context, helper: TypedValue, own: TypedValue, *, detail: tuple[int, int]
) -> TypedValue:
    functions = (_fixed(value, "a variable") for value in (helper, own))
    pairs = zip(functions, detail, strict=True)
    return flag(context.is_one_place(*(Route(f.route, "cell", k) for f, k in pairs)))


def _runs(
    context: Context,
    callee: TypedValue,
    code: TypedValue,
    is_method: TypedValue,
    defaults: TypedValue,
) -> TypedValue:
    if not isinstance(callee.kind, Fixed):
        raise Refused(f"it calls {callee.kind}, which it also assigns")
    expected = FunctionType, id(code.known), code.known, defaults.known
    return flag(
        context.identity(callee.kind) == ((MethodType, expected) if is_method.known else expected)
    )


def _function_of(context: Context, callee: TypedValue) -> TypedValue:
    is_method = _fixed(callee, "the code").type is MethodType
    return _attribute(context, callee, detail="__func__") if is_method else callee


def _assume(context: Context, function: TypedValue, name: TypedValue) -> TypedValue:
    if context.identity(_fixed(function, "the code")) is not getattr(builtins, name.known):
        raise Refused(f"{name.known} is not the builtin")
    return NOTHING


def _sequence(context: Context, value: TypedValue) -> TypedValue:
    if is_a(value, list):  # no name refers to it, so nothing can change it
        return record(tuple, [lasting(context, item) for item in items_of(value)])
    if is_row(value) or isinstance(value.kind, List) or is_a(value, range) or is_a(value, tuple):
        return settled(context, value)
    is_stream = delegation.container_type(context, value) not in (None, tuple)
    if not is_stream or isinstance(value.kind, ConstantKind):
        raise Refused(f"it iterates over {value.kind}")
    return streams.stream(context, value)


def _backwards(context: Context, value: TypedValue) -> TypedValue:
    if is_a(value, range):
        return indexing.reversed_range(context, value)
    if is_a(value, tuple):
        return record(tuple, items_of(value)[::-1])
    if not is_row(value):
        raise Refused(f"it reverses {value.kind}")
    return _item(context, value, record(slice, [NOTHING, NOTHING, literal(-1)]))


def _has_item(context: Context, items: TypedValue, turns: TypedValue) -> TypedValue:
    if is_a(items, range):
        return flag(indexing.range_has(items, turns.scalar))
    if streams.is_stream(items):
        return flag(streams.stream_has_item(context, items))
    return flag(turns.scalar < calls.length(context, items).scalar)


def _item_at(context: Context, items: TypedValue, turns: TypedValue) -> TypedValue:
    if is_a(items, range):
        return indexing.integer(indexing.range_item(items, turns.scalar))
    if isinstance(items.kind, ArrayKind):
        return indexing.row(context, items, turns.scalar)
    if isinstance(items.kind, List):
        return lists.item_at(context, items, turns.scalar)
    if streams.is_stream(items):
        return streams.stream_item(context, items)
    return _item(context, items, turns)


def _in_place(name: str, context: Context, target: TypedValue, operand: TypedValue) -> TypedValue:
    if not is_row(target):
        return calls.arithmetic(context, name, target, operand)
    if name in ("MatMult", "Pow"):
        raise Refused("it applies @= or **= to an array")
    return row_indexing.in_place(context, name, target, operand)


def _arithmetic(name: str, context: Context, *values: TypedValue) -> TypedValue:
    return calls.arithmetic(context, name, *values)


def _display(kind: type, context: Context, *items: TypedValue) -> TypedValue:
    is_nested = kind is list and all(is_a(item, list) for item in items)
    return record(kind, items if is_nested else [lasting(context, item) for item in items])


def _call(
    context: Context, callee: TypedValue, *values: TypedValue, detail: Sequence[str]
) -> TypedValue:
    return calls.call(context, callee, values, detail)


_RULES: dict[str, StepRule] = {
    **{name: partial(_arithmetic, name) for name in scalars.OPERATORS},
    **{IN_PLACE + name: partial(_in_place, name) for name in scalars.OPERATORS},
    **{name: partial(_equality, name) for name in ("Eq", "NotEq")},
    **{kind.__name__: partial(_display, kind) for kind in (tuple, list, slice)},
    **{how: partial(_load, how) for how in ("global", "cell")},
    **{f"set_{how}": partial(_store, how) for how in ("global", "cell", "attribute")},
    "Is": _is,
    "In": _contains,
    "IsNot": lambda *given: _negated(_is(*given)),
    "NotIn": lambda *given: _negated(_contains(*given)),
    "Not": lambda *given: _negated(_truth(*given)),
    "truth": _truth,
    "copy": lasting,
    "appended": lists.appended,
    "present": lambda context, value: context.leave() if value.kind == NONE else value,
    "bound": lambda *_: NOTHING,
    "unbind": lambda _: TypedValue(UNBOUND),
    "item": _item,
    "set_item": _set_item,
    "unpack": _unpack,
    "attribute": _attribute,
    "call": _call,
    "runs": _runs,
    "shares": _shares,
    "function_of": _function_of,
    "assume": _assume,
    "sequence": _sequence,
    "backwards": _backwards,
    "has_item": _has_item,
    "item_at": _item_at,
    "first_count": lambda context, start: indexing.integer(as_index(context, start)),
    "count": lambda _, turns: indexing.integer(turns.scalar + 1),
}
_DELEGATED_ONLY = {"dict": "it makes a dict", "set": "it makes a set", "delete_item": "it has del"}


def apply(context: Context, step: Perform, values: Sequence[TypedValue]) -> TypedValue:
    if is_aligned_power(step):
        context.require_numpys(np.power)
    if step.operation not in _RULES:
        raise Refused(_DELEGATED_ONLY[step.operation])
    rule, detail = _RULES[step.operation], step.detail
    return rule(context, *values) if detail is None else rule(context, *values, detail=detail)
