"""The table of NumPy operations, and the way from a call to its rule or else to NumPy."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from time import perf_counter_ns
from typing import Any, TypeVar

import numpy as np

from lazyjit import events, metrics, settings
from lazyjit.frontend.arrays import overlaps
from lazyjit.frontend.arrays.layouts import Unsupported, Unusual
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyScalar, Symbolic
from lazyjit.frontend.building import values
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import MOST_PENDING, current
from lazyjit.frontend.pending.sites import site_of
from lazyjit.frontend.routing import arguments, memmaps, refusals
from lazyjit.frontend.routing.refusals import REFUSALS
from lazyjit.frontend.routing.templates import templated
from lazyjit.ir.builder import recording
from lazyjit.ir.nodes import Site
from lazyjit.lines import caller_at

Function = Callable[..., Any]
Rule = TypeVar("Rule", bound=Function)
NO_KEYWORDS: Mapping[str, Any] = {}

_CONVERSIONS: dict[str, Function] = {
    "Array": values.as_lazy,
    "Operand": values.operand,
    "Target": values.target,
}
_VETTING: dict[str, Function] = {
    name: partial(arguments.vetted, name) for name in arguments.READERS
}
# Their rules take long to record, and look at nothing but their arguments' forms.
_COMPOSITE_GROUPS = (
    "composites", "creation", "polynomials", "products", "rearrangement", "reductions", "statistics"
)  # fmt: skip
_CONTAINERS = (list, tuple, deque)


class FallbackError(RuntimeError):
    """Under the `strict` option, an operation would have run in NumPy."""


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
            array = values.target(out[0] if is_packed else out)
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
        values.write(array, result)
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
    if recording.site is not None:  # a step of another rule, which stands or falls whole
        return (rule or _missing)(*args, **kwargs)
    recorder = current.recorder
    recording.site = site = site_of(name)
    try:
        recorder.operations += 1
        if recorder.eager:
            return fallback(name, None, function, args, kwargs)
        if (why := recorder.listener.declines(name, args, kwargs)) is not None:
            return replaced(fallback(name, why or None, function, args, kwargs), boundary.adopt)
        if len(recorder.pending) > MOST_PENDING:
            recorder.relieve()
        elif recorder.ledger.is_due:
            recorder.shed()
        failures, checks, count = recorder.failures, recorder.checks, len(recorder.checks)
        try:
            result = (rule or _missing)(*args, **kwargs)
            if recorder.has_memmaps:
                memmaps.classify(
                    name, function, [*leaves((*args, dict(kwargs)))], [*leaves(result)]
                )
        except REFUSALS as error:
            if recorder.failures != failures:
                raise
            del checks[count:]  # NumPy is about to raise whichever error it finds first
            recorder.checked.clear()
            refusal = refusals.describe(refusals.clarified(error, rule or _missing, args, kwargs))
        else:
            if recorder.guarded and type(result) in (LazyArray, LazyScalar):
                recorder.overheard.append(result._storage.node)
            if events.listeners:
                events.emit(events.Recorded(site))
            return result
        result = fallback(
            name, refusal.reason, function, args, kwargs, maybe_invalid=refusal.maybe_invalid
        )
        refusals.audit(name, refusal)
        return result
    finally:
        recording.site = None


def _missing(*args: Any, **kwargs: Any) -> Any:
    raise Unsupported("it has no compiled form")


def leaves(value: Any) -> Iterator[Any]:
    """What nested arguments hold."""
    if isinstance(value, _CONTAINERS):
        if not values.SCALARS.issuperset(map(type, value)):
            for item in value:
                yield from leaves(item)
    elif type(value) is dict:
        yield from leaves(list(value.values()))
    elif type(value) is slice:
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """Nested arguments or results with their leaves changed. What has not changed is kept."""
    if isinstance(value, _CONTAINERS):
        items = [replaced(item, change) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if type(value) is dict:
        return {key: replaced(item, change) for key, item in value.items()}
    if type(value) is slice:
        return slice(*map(change, (value.start, value.stop, value.step)))
    return change(value)


def _refuse_if_strict(site: Site, reason: str) -> None:
    if settings.current().strict:
        current.recorder.failures += 1
        raise FallbackError(f"{site[0]} at {events.place(site)} would run in NumPy: {reason}")


def _count(site: Site, reason: str, start: int) -> None:
    metrics.counter(f"numpy::{site[0]}").add()
    if events.wanted():
        events.emit(events.Fallback(site, reason, start, perf_counter_ns()))


def note_fallback(name: str, reason: str) -> None:
    """Account for an operation that the caller is about to run in NumPy."""
    site = site_of(name)
    _refuse_if_strict(site, reason)
    _count(site, reason, perf_counter_ns())


def fallback(
    name: str,
    reason: str | None,
    function: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] = NO_KEYWORDS,
    *,
    maybe_invalid: bool = False,
) -> Any:
    """Call `function` on real arrays. With no reason it is not counted, and its results stay real.

    If the arguments may be invalid, NumPy's error takes precedence over that of `strict`.
    """
    recorder, outer = current.recorder, recording.site
    site = outer if outer and outer[0] == name else site_of(name)
    if reason and not maybe_invalid:
        _refuse_if_strict(site, reason)
    given = (tuple(args), dict(kwargs))
    found = list(leaves(given))
    lazies = [leaf for leaf in found if isinstance(leaf, Lazy)]
    recorder.listener.unrepeatable(f"{name} ran in NumPy: {reason or 'tracing gave up'}", site)
    reals = boundary.hand_over(lazies, f"{name} runs in NumPy")
    args, kwargs = replaced(given, _real_leaf)
    function = recorder.listener.aligned(function)
    if recorder.devices:
        function = partial(recorder.devices.through_host, function)
    start = perf_counter_ns()
    recording.site = None  # NumPy may call the user's code back
    try:
        result = caller_at(site)(function, *args, **kwargs)
    except BaseException:
        recorder.failures += 1
        raise
    finally:
        recording.site = outer
    if reason is None:
        return result
    _refuse_if_strict(site, reason)
    _count(site, reason, start)
    proxies = {id(real): proxy for proxy, real in zip(lazies, reals, strict=True)}
    plain = [] if recorder.listener.hooked else [x for x in found if type(x) is np.ndarray]

    def track(value: Any) -> Any:
        # Without hooks, the user's plain arrays must stay plain, and so must views of them.
        if type(value) not in boundary.ARRAY_TYPES:
            return value
        if id(value) in proxies:
            return proxies[id(value)]
        shared = any(value is x or np.may_share_memory(value, x) for x in plain)
        return value if shared else boundary.adopt(value)

    return replaced(result, track)


def _real_leaf(leaf: Any) -> Any:
    if isinstance(leaf, Lazy):
        return leaf._real
    return leaf.pin() if isinstance(leaf, Symbolic) else leaf
