"""The table of rules for labelled objects, and the call that a rule is given."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LAZY_TYPES, Lazy, LazyScalar
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType
from lazyjit.tracing.labelled.contents import Contents, deferred, substituted
from lazyjit.tracing.labelled.schemas import (
    MODEL_LENGTH,
    OPAQUE,
    Declined,
    Sample,
    Schema,
    consult,
    freeze,
    numeric,
)
from lazyjit.tracing.labelled.workspace import Workspace
from lazyjit.tracing.state.composites import Recipe
from lazyjit.tracing.state.symbols import Symbol

Rule = TypeVar("Rule", bound=Function)
S = TypeVar("S", bound=Schema)

# A rule's key is a class of contents, and a method's name or a function such as `operator.add`.
# Any ufunc has the key `np.ufunc`. A library's own function or class is a key by itself.
RULES: dict[Any, Function] = {}
ATTRIBUTES: dict[tuple[type, str | None], Function] = {}  # with None, for any other name
UNTAKEN: set[Function] = set()  # the rules that get their arguments as hooked code holds them

ARITHMETIC = (
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(operator.floordiv, operator.mod, operator.pow),
)
LOGICAL = (operator.and_, operator.or_, operator.xor)
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
UNARY = (operator.neg, operator.pos, operator.invert, abs)
IN_PLACE = {
    getattr(operator, f"i{function.__name__.rstrip('_')}"): function
    for function in (*ARITHMETIC, *LOGICAL)
}


def rule(kinds: tuple[type, ...], *keys: Any, untaken: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule, which lists only the parameters that it understands, after the call."""

    def register(function: Rule) -> Rule:
        for key in keys:
            RULES.update(dict.fromkeys([(kind, key) for kind in kinds] or [key], function))
        if untaken:
            UNTAKEN.add(function)
        return function

    return register


def attribute(kinds: tuple[type, ...], *names: str | None) -> Callable[[Rule], Rule]:
    """Register a rule for reading attributes. It is given the call, the contents and the name."""

    def register(function: Rule) -> Rule:
        ATTRIBUTES.update({(kind, name): function for kind in kinds for name in names})
        return function

    return register


class Library(NamedTuple):
    """What it takes to consult pandas or xarray."""

    describe: Callable[[Any], Schema]
    options: Callable[[], Hashable]  # the values of those that bear on results


@dataclass
class Call:
    """A call of the library. `subject` is its first argument, as hooked code holds it."""

    space: Workspace
    function: Function
    subject: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    def outcome(
        self,
        library: Library,
        expected: type[S] | tuple[type[S], ...],
        *,
        shapes: Mapping[int, Shape] | None = None,
        models: Mapping[int, Schema] | None = None,
        is_edit: bool = False,
        pins_names: bool = True,
    ) -> S:
        """The schema of the result. A symbol is not guarded: that is for the rule to do.

        `shapes` and `models` override those of some arguments, by their ids.
        """

        def described(value: Any) -> Any:
            if models and id(value) in models:
                return models[id(value)]
            if type(value) is LazyScalar:
                return Sample(value.dtype, None)
            if type(value) in LAZY_TYPES:
                shape = (shapes or {}).get(id(value), (MODEL_LENGTH,) * value.ndim)
                return Sample(numeric(value.dtype), shape)
            if not issubclass(type(value), Contents):
                return value.value if type(value) is Symbol else value
            if pins_names:
                value.pin_name()
            return value.schema

        options = self.space.fact("is called under other options of the library", library.options)
        arguments = freeze(substituted((self.args, self.kwargs), described))
        is_edit = is_edit or self.function in IN_PLACE
        schema = consult(self.function, arguments, library.describe, is_edit, options)
        if not isinstance(schema, expected):
            raise Declined(schema if isinstance(schema, str) else "its result is of another class")
        return schema

    def specialise(self) -> None:
        """Fix every symbol among the arguments, since labels may depend on it."""
        self.args, self.kwargs = substituted((self.args, self.kwargs), constant)

    def recipe(self) -> Recipe:
        """The library's own call, to be made if the result is ever needed as a real object."""
        return deferred(self.function, *self.args, **self.kwargs)


def constant(value: Any) -> Any:
    return value.specialise() if type(value) is Symbol else value


def is_scalar(value: Any) -> bool:
    """Whether it is a real number or a truth value, lazy or not."""
    kind = type(value)
    is_number = kind in SCALAR_TYPES or kind is Symbol or kind is LazyScalar
    return is_number and scalar_dtype(value).kind in "biuf"


def scalar_type(value: Any) -> type:
    kind: type = value.dtype.type if type(value) is LazyScalar else type(value)
    return type(value.value) if kind is Symbol else kind


def scalar_dtype(value: Any) -> DType:
    return np.dtype(scalar_type(value))


def is_array(value: Any) -> bool:
    return type(value) in LAZY_TYPES and type(value) is not LazyScalar


def require_plain(operand: Any) -> None:
    """Decline an operand that is not a number, an array or None."""
    if not (operand is None or is_scalar(operand) or is_array(operand)):
        raise Declined("an operand is not a number or an array of numbers")


def numpy_call(function: Function, *args: Any, **kwargs: Any) -> Any:
    """Record a NumPy function, whether or not any argument is lazy."""
    return frontend.call(function, args, kwargs)


def cast(values: Any, dtype: DType) -> Any:
    return values if values.dtype == dtype else values.astype(dtype)


def checked(values: Any, dtype: DType, operands: list[Any]) -> Lazy:
    """A rule's values, which nothing else holds, if they have the dtype that the library gives."""
    if type(values) not in LAZY_TYPES or dtype is OPAQUE or values.dtype != dtype:
        raise Declined("the library computes it in another dtype than NumPy would")
    result: Lazy = values.copy("K") if any(values is x for x in operands) else values
    return result
