"""The table of derivatives for library calls, and the way from a call's node to its entry."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from inspect import signature
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, TypeVar

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.building.library_calls import Invocation
from lazyjit.frontend.building.probes import RoutineCall
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.protocols.functions import find_routine
from lazyjit.gradients.terms import Gaps, NoDerivative, Term
from lazyjit.ir.nodes import Call, Shape

Rule = TypeVar("Rule", bound=Function)
Shares = Iterable[tuple[Term, Term | None]]  # operands, each with its cotangent. None is zero.
_HINTS = ("check_finite", "overwrite_", "workers")


class Entry(NamedTuple):
    """How a routine is differentiated."""

    rule: Function
    is_equivalent: bool  # whether the rule computes the routine itself, from other operations


RULES: dict[str, Entry] = {}  # by the package of the routine and its name


def _register(names: Sequence[str], is_equivalent: bool) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, Entry(rule, is_equivalent)))
        return rule

    return register


def pullback(*names: str) -> Callable[[Rule], Rule]:
    """Register a rule that takes an `Outcome` and the routine's arguments, and gives `Shares`."""
    return _register(names, is_equivalent=False)


def equivalent(*names: str) -> Callable[[Rule], Rule]:
    """Register a function that computes the same as a routine, from operations that have rules."""
    return _register(names, is_equivalent=True)


class Result(NamedTuple):
    """One of a routine's results, and its cotangent unless nothing has read it."""

    value: Term
    cotangent: Term | None


class Outcome(NamedTuple):
    """The array that holds a routine's results end to end, and its cotangent."""

    op: Call
    value: Term
    cotangent: Term
    gaps: Gaps
    reaches: Callable[[int, int], bool]  # whether any of some elements has a cotangent

    def results(self, *shapes: Shape) -> list[Result]:
        """The results, which have these shapes. The call's own record of them is preferred."""
        orders = [layouts.c_order(len(shape)) for shape in shapes]
        settings: tuple[Any, ...] = self.op.settings
        match settings:
            case (Invocation(), _, axes, _):
                return [Result(self.value.transpose(axes), self.cotangent.transpose(axes))]
            case (_, _, expected, _):
                shapes, orders = tuple(x.shape for x in expected), [x.order for x in expected]
        if not shapes:
            return [Result(self.value, self.cotangent)]
        is_whole = len(shapes) == 1
        found = []
        for stop, shape, order in zip(accumulate(map(prod, shapes)), shapes, orders, strict=True):
            start, extent = stop - prod(shape), layouts.permute(shape, order)
            value, cotangent = (
                (x if x.shape == extent and is_whole else x[start:stop].reshape(extent)).transpose(
                    layouts.inverse(order)
                )
                for x in (self.value, self.cotangent)
            )
            found.append(
                Result(value, cotangent if is_whole or self.reaches(start, stop) else None)
            )
        return found

    def only(self, *shape: Shape) -> tuple[Term, Term]:
        """The value and the cotangent of a routine's one result."""
        ((value, cotangent),) = self.results(*shape)
        return value, cotangent


def _name_of(function: Any) -> str:
    package = [part for part in str(function.__module__).split(".") if not part.startswith("_")]
    return ".".join([*package[: 1 if package[0] == "lazyjit" else 2], function.__name__])


def scipy_call(name: str, /, *args: Any, **kwargs: Any) -> Term:
    """Record one of SciPy's routines, whose module the program has imported."""
    module, _, own = f"scipy.{name}".rpartition(".")
    found = find_routine(getattr(sys.modules[module], own))
    assert found is not None
    return found.call(args, kwargs)


def _stated(call: RoutineCall) -> dict[str, Any]:
    """By name, the arguments that are not at their defaults and that bear on the result."""
    parameters = signature(call.function).parameters
    given = dict(zip(parameters, call.args, strict=False)) | call.kwargs
    return {
        name: value
        for name, value in given.items()
        if not name.startswith(_HINTS)
        and not (name in parameters and value == parameters[name].default)
    }


def _filled(value: Any, operands: Sequence[Term]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_filled(item, operands) for item in value)
    return operands[value[0]] if isinstance(value, tuple) else value  # an operand's slot


def bound(op: Call, operands: Sequence[Term]) -> tuple[Entry, tuple[Any, ...], dict[str, Any]]:
    """A call's entry, and its arguments with these in the places of its operands."""
    args, kwargs = tuple(operands), {}
    match op.settings:
        case (Invocation() as call, *_):
            name, kwargs = _name_of(call.function), dict(call.options)
        case (RoutineCall() as call, *_):
            name = _name_of(call.function)
            args, kwargs = (), {key: _filled(x, operands) for key, x in _stated(call).items()}
        case (call, *_) if hasattr(call, "ufunc"):
            name, args = "ufunc", (call.ufunc, *args)
        case settings:
            name, args = op.primitive.name, (*settings, *args)
    if name not in RULES:
        raise NoDerivative("it has no derivative")
    return RULES[name], args, kwargs
