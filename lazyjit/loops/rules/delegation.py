"""Have Python run one step from within machine code, where that runs none of the user's code.

This is how a loop with a dict, a heap or any function of NumPy's stays compiled. The step costs
what it would in Python. The type of its result is the one that Python has been seen to give.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from types import FunctionType
from typing import Any

import numpy as np

from lazyjit.ir.maths.floats import at_most
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import Scalar
from lazyjit.loops import inert, objects
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import ALWAYS
from lazyjit.loops.flow import Perform, Refused
from lazyjit.loops.kinds import (
    ArrayKind,
    ConstantKind,
    Fixed,
    Kinds,
    List,
    Method,
    NumberKind,
    Opaque,
)
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import boxes, indexing
from lazyjit.loops.rules.boxes import C_INT, api
from lazyjit.loops.rules.row_evaluation import settled
from lazyjit.loops.spelling import (
    BINARY,
    COMPARISONS,
    IN_PLACE,
    UNARY,
    is_aligned_power,
)
from lazyjit.loops.values import NOTHING, TypedValue, is_a, items_of, literal, pieces_of, record

_OPERATIONS = {
    *(*BINARY, *COMPARISONS, *UNARY, *(IN_PLACE + name for name in BINARY), "In", "NotIn"),
    *("call", "item", "set_item", "delete_item", "attribute", "truth", "unpack"),
    *("dict", "set", "sequence", "backwards", "item_at"),
}
# On Python's containers, these need no frame: they give no warning, and take little time.
_LOOKUPS = {
    "item": operator.getitem,
    "set_item": operator.setitem,
    "delete_item": operator.delitem,
    "Eq": operator.eq,
    "NotEq": operator.ne,
}
# In steps. A pause must come in time however long the call takes, so sizes count too.
_SLOW_COST, _ELEMENT_COST, _ITEM_COST = 2048, 2, 32


def container_type(context: Context, value: TypedValue) -> type | None:
    """The type of a list, or of another of Python's containers that is inert."""
    kind = value.kind
    if isinstance(kind, Fixed):
        return (
            kind.type if kind.type in inert.SIZED and context.fact(kind, inert.is_inert) else None
        )
    if isinstance(kind, Opaque | ConstantKind):
        return kind.type if kind.type in inert.SIZED & inert.TYPES else None
    return list if isinstance(kind, List) else None


def has_method(context: Context, value: TypedValue, name: str) -> bool:
    return _method(context, value, name) is not None


def _method(context: Context, owner: TypedValue, name: str) -> Any:
    kind = np.ndarray if hasattr(owner.kind, "ndim") else container_type(context, owner)
    kind = owner.kind.type if isinstance(owner.kind, NumberKind) else kind
    found = objects.in_class(kind, name) if kind and inert.is_harmless_method(name) else None
    return found if type(found) in (type(list.append), FunctionType) else None


def _ufunc_name(function: Any) -> str | None:
    ufunc = np.power if function is pow else getattr(function, "__self__", function)
    return ufunc.__name__ if type(ufunc) is np.ufunc else None


def _require_inert(context: Context, value: TypedValue) -> None:
    for piece in pieces_of(value):
        kind = piece.kind
        if isinstance(kind, Fixed):
            is_aligned = context.ours and context.fact(kind, _ufunc_name) in context.ours
            if is_aligned or not context.fact(kind, inert.is_inert):
                raise Refused(f"it hands {kind} to Python")
        elif isinstance(kind, Opaque) and kind.type not in inert.TYPES:
            raise Refused(f"it hands {kind} to Python")


def _settled(context: Context, value: TypedValue) -> TypedValue:
    if is_a(value, list):
        return record(list, [_settled(context, item) for item in items_of(value)])
    return settled(context, value)


def _spend_on(context: Context, value: TypedValue) -> None:
    for piece in pieces_of(value):
        if isinstance(piece.kind, ArrayKind):
            context.spend(reduce(mul, indexing.strided(piece).shape) * _ELEMENT_COST)
        elif is_a(piece, range):
            context.spend(at_most(indexing.range_length(piece), 1 << 32) * _ITEM_COST)
        elif container_type(context, piece) and not isinstance(piece.kind, ConstantKind):
            context.spend(size(context, piece) * _ITEM_COST)


def size(context: Context, container: TypedValue) -> Scalar:
    return api(context, WORD, "PyObject_Size", boxes.borrowed(context, container))


def contains(context: Context, value: TypedValue, container: TypedValue) -> Scalar:
    value = _settled(context, value)
    if container_type(context, container) not in inert.HASHED or hasattr(value.kind, "ndim"):
        raise Refused(f"it searches {container.kind}")
    _require_inert(context, value)
    item = boxes.boxed(context, value)
    found = api(context, C_INT, "PySequence_Contains", boxes.borrowed(context, container), item)
    boxes.release(context, item)
    context.leave_if(found < 0, Surprise.ERROR)
    return found > 0


def receive(context: Context, address: Scalar, kinds: Kinds, *, is_slow: bool) -> TypedValue:
    """End the step with an object to which it has a new reference."""
    code = context.code
    if not kinds:
        boxes.release(context, address)
        return NOTHING
    for kind in kinds:
        otherwise = code.label()
        value = boxes.unboxed(context, kind, address, otherwise)
        value = TypedValue(value.kind, code.fix(*value.parts))
        boxes.keep_lists(context, ((piece, ALWAYS) for piece in pieces_of(value)))
        boxes.release(context, address)
        if is_slow:
            _spend_on(context, value)
        context.give(value)
        code.start(otherwise)
    context.pass_on(boxes.keep(context, address))
    return NOTHING


def sampled_kinds(context: Context) -> Kinds:
    seen = context.samples()
    kinds = (
        kind if boxes.can_unbox(kind) else Opaque(getattr(kind, "type", object)) for kind in seen
    )
    return tuple(sorted(dict.fromkeys(kinds), key=lambda kind: isinstance(kind, Opaque)))


def _asked(context: Context, callee: TypedValue, question: Callable[[Any], bool]) -> bool:
    if isinstance(callee.kind, Fixed):
        return bool(context.fact(callee.kind, question))
    return question(callee.known)


def _silent_callee(context: Context, step: Perform, values: list[TypedValue]) -> TypedValue | None:
    """What to call with no frame of Python's in between, if the step can do without one."""
    if step.detail or any(hasattr(x.kind, "ndim") for value in values for x in pieces_of(value)):
        return None
    if step.operation == "call":
        return values.pop(0) if _asked(context, values[0], inert.is_silent) else None
    if step.operation not in _LOOKUPS:
        return None
    owner = container_type(context, values[0])
    is_lookup = step.operation.endswith("item") and not is_a(values[1], slice)
    return literal(_LOOKUPS[step.operation]) if owner is str or (owner and is_lookup) else None


def apply(context: Context, step: Perform, operands: Sequence[TypedValue]) -> TypedValue:
    is_unsettling = step.operation == "attribute" and not inert.is_harmless_method(step.detail)
    if step.operation not in _OPERATIONS or is_unsettling:
        raise Refused("only Python can run it")
    if is_aligned_power(step):
        context.require_numpys(np.power)
    code, values = context.code, list(operands)
    if step.operation == "call" and isinstance(values[0].kind, Method):
        (owner,) = items_of(values[0])
        values[:1] = literal(_method(context, owner, values[0].kind.name)), owner
    for value in values:
        _require_inert(context, value)
    kinds, values = sampled_kinds(context), [_settled(context, value) for value in values]
    spelled = step._replace(operands=(step.operands * 2)[: len(values)])
    direct = _silent_callee(context, step, values)
    is_quick = direct and (step.operation != "call" or _asked(context, direct, inert.is_quick))
    if direct is None:
        callee = context.step_function(spelled)
    else:
        is_fixed = isinstance(direct.kind, Fixed)
        callee = boxes.borrowed(context, direct) if is_fixed else context.constant(id(direct.known))
    if not is_quick:
        context.spend(_SLOW_COST)
        for value in values:
            _spend_on(context, value)
    boxes.keep_lists(context, context.held())
    arguments = [boxes.boxed(context, value) for value in values]
    table = context.space(8 * len(arguments))
    for position, argument in enumerate(arguments):
        code.write(table, 8 * position, argument)
    result = api(context, WORD, "PyObject_Vectorcall", callee, table, len(arguments), 0)
    for address in arguments:
        boxes.release(context, address)
    context.leave_if(result == 0, Surprise.ERROR if direct else None)
    context.effect()
    return receive(context, result, kinds, is_slow=not is_quick)
