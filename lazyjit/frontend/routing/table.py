"""The table of NumPy operations, and the way from a call to its rule or else to NumPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

import numpy as np

from lazyjit import events
from lazyjit.frontend import refusals
from lazyjit.frontend.arrays.proxies import LazyArray, LazyScalar
from lazyjit.frontend.building import arguments, emit, overlaps
from lazyjit.frontend.building.operands import as_lazy, as_operand, as_target
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.concrete.sites import site_of
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import MOST_PENDING, current
from lazyjit.frontend.refusals import REFUSALS, Unsupported, Unusual
from lazyjit.frontend.routing import memmaps
from lazyjit.frontend.routing.fallbacks import NO_KEYWORDS, fallback
from lazyjit.frontend.routing.templates import templated
from lazyjit.ir.builder import recording

Rule = TypeVar("Rule", bound=Function)

_CONVERSIONS: dict[str, Function] = {
    "Array": as_lazy,
    "Operand": as_operand,
    "Target": as_target,
}
_VETTING: dict[str, Function] = {
    name: partial(arguments.vetted, name) for name in arguments.READERS
}
# Their rules take long to record, and look at nothing but their arguments' forms.
_COMPOSITE_GROUPS = (
    "composites", "creation", "polynomials", "products", "rearrangement", "reductions", "statistics"
)  # fmt: skip


@dataclass(frozen=True)
class Operation:
    name: str
    rule: Function
    group: str  # by default, the module that holds the rule
    note: str  # the rule's docstring, which tells users when it compiles


OPERATIONS: dict[Any, Operation] = {}  # by NumPy's function, or by the name of a method


def rule_of(key: Any) -> Function | None:
    found = OPERATIONS.get(key)
    return found.rule if found else None


def operation(*keys: Any, out: bool = False, group: str = "") -> Callable[[Rule], Rule]:
    """Register a rule for NumPy functions, and for the methods that strings name.

    A rule lists only the parameters that it understands, under NumPy's names. With `out`, its
    result may also go to an array of the same shape and dtype.
    """

    def register(rule: Rule) -> Rule:
        converted = converting(rule)
        section = group or rule.__module__.rpartition(".")[2]
        entry = templated(converted) if section in _COMPOSITE_GROUPS else converted
        for key in keys:
            name = key if isinstance(key, str) else key.__name__
            whole = with_out(entry, of_ufunc=isinstance(key, np.ufunc)) if out else entry
            OPERATIONS[key] = Operation(name, whole, section, rule.__doc__ or "")
        return converted  # type: ignore[return-value]

    return register


def converting(rule: Function) -> Function:
    """Vet a rule's options by their names, and convert its operands by their annotations."""
    code = inspect.unwrap(rule).__code__
    names = code.co_varnames[: code.co_argcount]
    annotated = rule.__annotations__.items()
    changes = _VETTING | {name: _CONVERSIONS[a] for name, a in annotated if a in _CONVERSIONS}
    positional = [(place, changes[name]) for place, name in enumerate(names) if name in changes]

    @wraps(rule)
    def converted(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        for position, change in positional:
            if position < len(given):
                given[position] = change(given[position])
        for name in kwargs:
            if name in changes:
                kwargs[name] = changes[name](kwargs[name])
        try:
            return rule(*given, **kwargs)
        except TypeError as error:
            raise refusals.clarified(error, rule, given, kwargs) from None

    takes_keywords = code.co_kwonlyargcount or code.co_flags & inspect.CO_VARKEYWORDS
    return converted if positional or takes_keywords else rule


def with_out(rule: Function, *, of_ufunc: bool = True) -> Function:
    """Add `out`, which follows the rule's own positional parameters unless those have no end.

    A ufunc's may come in a tuple.
    """
    code = inspect.unwrap(rule).__code__
    count = None if code.co_flags & inspect.CO_VARARGS else code.co_argcount + 1

    def writing(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if len(args) == count and out is None:
            args, out = args[:-1], args[-1]
        if out is not None:
            is_packed = of_ufunc and type(out) is tuple and len(out) == 1
            array = as_target(out[0] if is_packed else out)
            if not of_ufunc:
                if kwargs.get("dtype") is not None:  # the functions that join arrays refuse both
                    raise Unusual("out= is given beside dtype=")
                overlaps.require_apart(array, leaves(args))
        try:
            result = rule(*args, **kwargs)
        except TypeError as error:
            raise refusals.clarified(error, rule, args, kwargs) from None
        if out is None:
            return result
        if (array.shape, array.dtype) != (result.shape, result.dtype):
            raise Unusual("out= has another shape or dtype than the result")
        emit.write(array, result)
        return array

    return writing


def perform(
    name: str,
    rule: Function | None,
    function: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] = NO_KEYWORDS,
) -> Any:
    """Record an operation by its rule. If that cannot be done, call `function` on real arrays."""
    recorder = current.recorder
    if recorder.is_in_rule:  # a step of another rule, which stands or falls whole
        return (rule or _missing)(*args, **kwargs)
    recording.site = site = site_of(name)
    try:
        recorder.is_in_rule, errors = True, recorder.errors
        recorder.operations += 1
        if recorder.has_bailed_out:
            return fallback(name, None, function, args, kwargs)
        if (why := recorder.executor.declines(name, args, kwargs)) is not None:
            return map_leaves(fallback(name, why or None, function, args, kwargs), boundary.adopt)
        if len(recorder.pending) > MOST_PENDING:
            recorder.materialise_all()
        elif recorder.bindings.ledger.is_due:
            recorder.free_stranded()
        raised, count = errors.raised, len(errors.checks)
        try:
            result = (rule or _missing)(*args, **kwargs)
            if recorder.bindings.has_memmaps:
                memmaps.classify(
                    name, function, [*leaves((*args, dict(kwargs)))], [*leaves(result)]
                )
        except REFUSALS as error:
            if errors.raised != raised:
                raise
            errors.take_checks(count)  # NumPy is about to raise whichever error it finds first
            refusal = refusals.describe(refusals.clarified(error, rule or _missing, args, kwargs))
        else:
            if errors.scopes and type(result) in (LazyArray, LazyScalar):
                errors.scoped.append(result._storage.node)
            if events.listeners:
                events.emit(events.Recorded(site))
            return result
        result = fallback(
            name, refusal.reason, function, args, kwargs, maybe_invalid=refusal.maybe_invalid
        )
        refusals.audit(name, refusal)
        return result
    finally:
        recording.site, recorder.is_in_rule = None, False


def _missing(*args: Any, **kwargs: Any) -> Any:
    raise Unsupported("it has no compiled form")
