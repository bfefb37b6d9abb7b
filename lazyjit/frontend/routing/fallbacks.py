"""Graph breaks: run an operation in NumPy, on real arrays, and count it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from lazyjit import events, metrics, settings
from lazyjit.events import Site
from lazyjit.frontend.arrays.proxies import Lazy, LazyScalar
from lazyjit.frontend.arrays.symbolic import Symbolic
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, SCALAR_TYPES, Function, is_supported
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.concrete.sites import is_in_library, site_of
from lazyjit.frontend.pending import boundary, folding
from lazyjit.frontend.pending.recording import current
from lazyjit.ir.builder import recording
from lazyjit.lines import caller_at

NO_KEYWORDS: Mapping[str, Any] = {}
# These use files, which a dry run must not, or move an array's memory.
_UNREPEATABLE = frozenset(
    "dump fromfile fromregex genfromtxt load loadtxt resize setstate tofile".split()
)


class FallbackError(RuntimeError):
    """Under the `strict` option, an operation would have run in NumPy."""


def refuse_if_strict(site: Site, reason: str) -> None:
    if settings.current().strict and not is_in_library():
        current.recorder.errors.raised += 1
        raise FallbackError(f"{site[0]} at {events.place(site)} would run in NumPy: {reason}")


def _count(site: Site, reason: str, start: int) -> None:
    metrics.counter(f"numpy::{site[0]}").add()
    if events.wanted():
        events.emit(events.Fallback(site, reason, start, perf_counter_ns()))


def note_fallback(name: str, reason: str, *, is_foreign: bool = False) -> None:
    """Account for an operation that the caller is about to run in NumPy, or in foreign code."""
    site = site_of(name)
    if not is_foreign:
        refuse_if_strict(site, reason)
    _count(site, reason, perf_counter_ns())


def counted_call(
    site: Site, reason: str | None, function: Function, /, *args: Any, **kwargs: Any
) -> Any:
    """Make a call from the user's line, and with a reason, count it."""
    start = perf_counter_ns()
    result = caller_at(site)(function, *args, **kwargs)
    if reason:
        refuse_if_strict(site, reason)
        _count(site, reason, start)
    return result


def fallback(
    name: str,
    reason: str | None,
    function: Function,
    args: Sequence[object],
    kwargs: Mapping[str, object] = NO_KEYWORDS,
    *,
    maybe_invalid: bool = False,
) -> Any:
    """Call `function` on real arrays. With no reason it is not counted, and its results stay real.

    If the arguments may be invalid, NumPy's error takes precedence over that of `strict`.
    """
    run = partial(_in_numpy, name, reason, maybe_invalid)
    if tapes := current.recorder.tapes:
        return tapes[-1].fall_back(run, name, function, args, kwargs)
    return run(function, args, kwargs)


def _in_numpy(
    name: str,
    reason: str | None,
    maybe_invalid: bool,
    function: Function,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Any:
    recorder, outer = current.recorder, recording.site
    was_in_rule = recorder.is_in_rule
    site = outer if outer and outer[0] == name else site_of(name)
    if reason and not maybe_invalid:
        refuse_if_strict(site, reason)
    given = (tuple(args), dict(kwargs))
    found = list(leaves(given))
    lazies = [leaf for leaf in found if isinstance(leaf, Lazy)]
    listener, aligned = recorder.listener, recorder.executor.aligned(function)
    is_plain = aligned is function and not any(issubclass(type(x), np.ndarray) for x in found)
    if not (reason and is_plain) or name in _UNREPEATABLE or recorder.runner.devices:
        listener.unrepeatable(f"{name} ran in NumPy: {reason or 'tracing gave up'}", site)
    elif listener.replayable and is_in_library() and (known := _on_constants(function, given)):
        return known[0]
    reals = boundary.hand_over(lazies, f"{name} runs in NumPy")
    function = recorder.executor.aligned(function)
    if recorder.runner.devices:
        listener.unrepeatable(f"{name} ran in NumPy: {reason}", site)
        on_host = partial(caller_at(site), function)
        function = partial(recorder.runner.devices.through_host, on_host, boundary.adopt)
    perform = partial(counted_call, site, reason, function)
    recording.site, recorder.is_in_rule = None, False  # NumPy may call the user's code back
    try:
        if listener.replayable:
            result = listener.call_in_numpy(function, perform, *map_leaves(given, _real_array))
        else:
            args, kwargs = map_leaves(given, _real_leaf)
            result = perform(*args, **kwargs)
    except BaseException:
        recorder.errors.raised += 1
        raise
    finally:
        recording.site, recorder.is_in_rule = outer, was_in_rule
    if reason is None:
        return result
    proxies = {id(real): proxy for proxy, real in zip(lazies, reals, strict=True)}
    plain = [] if recorder.listener.hooked else [x for x in found if type(x) is np.ndarray]

    def track(value: object) -> Any:
        # Without hooks, the user's plain arrays must stay plain, and so must views of them.
        if type(value) not in ARRAY_TYPES:
            return value
        if id(value) in proxies:
            return proxies[id(value)]
        shared = any(value is x or np.may_share_memory(value, x) for x in plain)
        return value if shared else boundary.adopt(value)

    return map_leaves(result, track)


def _on_constants(function: Function, given: Any) -> tuple[Any] | None:
    """The result, if a call only reads small constants, as arithmetic on shapes does."""
    copies: dict[int, Any] = {}
    for leaf in leaves(given):
        if isinstance(leaf, Lazy) and (known := folding.folded(leaf)) is not None:
            copies[id(leaf)] = known
        elif isinstance(leaf, Lazy | Symbolic):
            return None
    arrays = [value for value in copies.values() if type(value) is np.ndarray]
    before = [array.tobytes() for array in arrays]
    args, kwargs = map_leaves(given, lambda leaf: copies.get(id(leaf), leaf))
    result, warns = current.recorder.executor.probe(function, args, kwargs)
    made = [leaf for leaf in leaves(result) if type(leaf) not in SCALAR_TYPES]
    is_new = all(
        type(x) is np.ndarray and is_supported(x.dtype) and x.size <= folding.MOST_FOLDED_ELEMENTS
        and not any(np.may_share_memory(x, array) or x is array for array in arrays)
        for x in made
    )  # fmt: skip
    if warns or not is_new or before != [array.tobytes() for array in arrays]:
        return None
    return (map_leaves(result, lambda x: boundary.constant(x) if type(x) is np.ndarray else x),)


def _real_leaf(leaf: object) -> Any:
    if isinstance(leaf, Lazy):
        return leaf._real
    return leaf.specialise() if isinstance(leaf, Symbolic) else leaf


def _real_array(leaf: object) -> Any:
    return leaf._real if isinstance(leaf, Lazy) and type(leaf) is not LazyScalar else leaf
