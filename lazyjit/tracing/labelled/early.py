"""Pure calls on real objects, such as `isel` and `dt.hour`, which a replay makes at its start."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.tracing.labelled.contents import Contents, Fetched, caller_with_parts, substituted
from lazyjit.tracing.labelled.rules import Call
from lazyjit.tracing.labelled.schemas import OPAQUE, Declined, Part, freeze, numeric
from lazyjit.tracing.labelled.workspace import OPENERS
from lazyjit.tracing.state.composites import Recipe
from lazyjit.tracing.state.symbols import Symbol

# By a class of contents or of helper, and a method's or an attribute's name or a function: a test
# of whether the call has no effect, and gives a shape that the data do not decide.
EARLY: dict[tuple[type, Any], Callable[[Call], bool]] = {}
HELPERS: set[type] = set()  # the classes of a library's accessors, indexers and the like


def early(kinds: tuple[type, ...], *keys: Any, test: Callable[[Call], bool] = bool) -> None:
    EARLY.update({(kind, key): test for kind in kinds for key in keys})


class Helper(Contents):
    """A real accessor, indexer or group-by object, which refers to a real labelled one."""

    refers_to_others = True

    def __init__(self, real: Fetched, recipe: Recipe, size: int) -> None:
        self.kind, self.recipe, self.fetched, self.size = type(real.value), recipe, real, size


def has_real_operands(call: Call) -> bool:
    """Whether a replay has every operand before it does any work."""
    late = call.space.session.attempt.body.late
    return not any(
        type(x) in LAZY_TYPES
        or (type(x) is Symbol and x.variable in late)
        or (issubclass(type(x), Contents) and x.fetched is None)
        for x in leaves((call.args, call.kwargs))
    )


def evaluated(call: Call) -> Any:
    """Make a call whose operands are all real, and give what hooked code holds for its result."""
    space, operands, size = call.space, [], 0

    def placed(value: Any) -> Any:
        nonlocal size
        is_labelled = issubclass(type(value), Contents)
        if not is_labelled and type(value) is not Symbol:
            return value
        size = max(size, value.size) if is_labelled else size
        operands.append(value.fetched if is_labelled else value)
        return Part(len(operands) - 1)

    function = caller_with_parts(
        call.function, freeze(substituted((call.args, call.kwargs), placed))
    )
    space.require_unwritten()
    try:
        result = space.evaluate(function, *operands)
    except Exception as error:
        raise Declined(f"it gives {type(error).__name__}") from None
    return _held(call, result, size)


def _held(call: Call, result: Fetched, size: int) -> Any:
    space, kind = call.space, type(result.value)
    space.fact("gives an object of another class", type, result)
    if kind in OPENERS:
        return space.new(OPENERS[kind](space, result))
    if kind in HELPERS:
        # A write through it must reach the object that hooked code holds, and not an equal one.
        return space.new(Helper(result, call.recipe(), size))
    if (kind is np.ndarray and numeric(result.value.dtype) is not OPAQUE) or kind in SCALAR_TYPES:
        return space.arrived(result)
    raise Declined(f"it gives a {kind.__name__}")


def test_for(contents: Contents, key: Any) -> Callable[[Call], bool] | None:
    return EARLY.get((contents.kind if type(contents) is Helper else type(contents), key))
