"""Calls of the user's `numba.njit` functions of numbers, by their linked formulas."""

from __future__ import annotations

import inspect
from typing import Any

from lazyjit.linking import formulas, overloads
from lazyjit.linking.llvm_text import Unlinkable
from lazyjit.loops.context import CALL_COST, Context
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import NUMBERS
from lazyjit.loops.rules.conversions import applied, cast, converted, number, numpy_scalar
from lazyjit.loops.values import TypedValue, record

_LOOP_COST = 64 * CALL_COST  # a guess, for a function with a loop of its own


def call(function: Any, context: Context, *values: TypedValue) -> TypedValue:
    parameters = list(inspect.signature(function.py_func).parameters.values())
    omitted = parameters[len(values) :]
    is_plain = all(x.kind is x.POSITIONAL_OR_KEYWORD for x in parameters)
    if not is_plain or len(values) > len(parameters) or any(x.default is x.empty for x in omitted):
        raise Refused(f"it calls {function.__name__}() with such arguments")
    dtypes = [number(value).dtype for value in values]
    try:
        defaults = [overloads.Default(x.default) for x in omitted]
        choice = overloads.choose(function, [*dtypes, *defaults], tuple)
        linked = formulas.link(choice.overload)
    except Unlinkable as error:
        raise Refused(f"it calls {function.__name__}(): {error}") from None
    context.rely_on(choice.still_holds)
    context.spend(_LOOP_COST if linked.loops else CALL_COST)
    overload = linked.overload
    operands = [
        context.code.fix(*cast(value.parts, own, dtype))
        for value, own, dtype in zip(values, dtypes, overload.inputs, strict=False)
    ]
    if len(overload.inputs) != len(values):
        raise Refused(f"it leaves out an argument that {function.__name__}()'s signature has")
    if linked.exceptions:
        context.leave_if(applied(formulas.exception_formula(linked), *operands)[0] != 0)
    results = []
    for which, dtype in enumerate(overload.outputs):
        result = numpy_scalar(
            dtype, context.code.fix(*applied(formulas.result_formula(linked, which), *operands))
        )
        kind = NUMBERS[type(dtype.type(0).item())]  # Numba gives Python's own numbers
        results.append(TypedValue(kind, converted(context, result, kind.dtype)))
    return record(tuple, results) if overload.returns_tuple else results[0]
