"""The table of NumPy operations, and the way from a call to its rule or else to NumPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from lazyjit import events
from lazyjit.frontend import refusals
from lazyjit.frontend.arrays.proxies import LazyArray, LazyScalar
from lazyjit.frontend.building import arguments, emit, overlaps
from lazyjit.frontend.building.operands import as_target
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.concrete.sites import site_of
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import MOST_PENDING, current
from lazyjit.frontend.refusals import REFUSALS, Unsupported, Unusual
from lazyjit.frontend.routing import memmaps, rowwise
from lazyjit.frontend.routing.fallbacks import NO_KEYWORDS, fallback
from lazyjit.frontend.routing.templates import templated
from lazyjit.ir.builder import recording
from lazyjit.remedies import Remedy
from lazyjit.structs import TupleStruct

OperationKey = Function | str
Rule = TypeVar("Rule", bound=Function)


class Operation(TupleStruct):
    """An entry of the table."""

    name: str
    rule: Function
    source: Function  # the rule as written, whose docstring tells users when it compiles
    is_view: bool
    creates: bool


# By NumPy's function or by the name of a method, for the modules of rules that are imported so far.
OPERATIONS: dict[OperationKey, Operation] = {}


def operation(
    *keys: OperationKey | None,
    out: bool = False,
    template: bool = False,
    is_view: bool = False,
    creates: bool = False,
) -> Callable[[Rule], Rule]:
    """Register a rule, which lists only the parameters that it understands, under NumPy's names.

    A key is a NumPy function, a method's name, or None for a function that this NumPy lacks.
    out: its result may also go to an array of the same shape and dtype.
    template: it is slow to record, and looks at nothing but its arguments' layouts.
    is_view: it only rearranges elements, or asks about them.
    creates: its result is worth having lazy even when no argument is.
    """

    def register(rule: Rule) -> Rule:
        converted = converting(rule)
        entry = templated(converted) if template else converted
        for key in filter(None, keys):  # a test's mock, which has no name, may be in its place
            name = key if isinstance(key, str) else getattr(key, "__name__", "")
            whole = with_out(entry, of_ufunc=isinstance(key, np.ufunc)) if out else entry
            OPERATIONS[key] = Operation(name, rowwise.extended(key, whole), rule, is_view, creates)
        return converted  # type: ignore[return-value]

    return register


def converting(rule: Function) -> Function:
    """Vet a rule's options by their names, and convert its operands by their annotations."""
    code = inspect.unwrap(rule).__code__
    names = code.co_varnames[: code.co_argcount]
    changes = dict(arguments.VETTING)
    for name, annotation in rule.__annotations__.items():
        if isinstance(annotation, str):
            raise TypeError(f"{rule.__module__} must not postpone the annotations of its rules")
        for convert in getattr(annotation, "__metadata__", ()):  # of an `Annotated`
            changes[name] = convert
    positional = [(place, changes[name]) for place, name in enumerate(names) if name in changes]

    @wraps(rule)
    def converted(*args: object, **kwargs: object) -> Any:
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

    def writing(*args: object, out: Any = None, **kwargs: object) -> Any:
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
    args: Sequence[object],
    kwargs: Mapping[str, object] = NO_KEYWORDS,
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
                memmaps.classify(name, function, (*args, dict(kwargs)), result)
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
        reason, maybe_invalid, _ = refusal
        result = fallback(name, reason, function, args, kwargs, maybe_invalid=maybe_invalid)
        refusals.audit(name, refusal)
        return result
    finally:
        recording.site, recorder.is_in_rule = None, False


def _missing(*args: object, **kwargs: object) -> Any:
    raise Unsupported(Remedy.NO_RULE.of("it has no compiled form"))
