"""Graph breaks: run an operation in NumPy, on real arrays, and count it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from lazyjit import events, metrics, settings
from lazyjit.events import Site
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.arrays.symbolic import Symbolic
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.concrete.sites import is_in_library, site_of
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import current
from lazyjit.ir.builder import recording
from lazyjit.lines import caller_at

NO_KEYWORDS: Mapping[str, Any] = {}


class FallbackError(RuntimeError):
    """Under the `strict` option, an operation would have run in NumPy."""


def _refuse_if_strict(site: Site, reason: str) -> None:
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
        _refuse_if_strict(site, reason)
    _count(site, reason, perf_counter_ns())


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
    recorder, outer = current.recorder, recording.site
    was_in_rule = recorder.is_in_rule
    site = outer if outer and outer[0] == name else site_of(name)
    if reason and not maybe_invalid:
        _refuse_if_strict(site, reason)
    given = (tuple(args), dict(kwargs))
    found = list(leaves(given))
    lazies = [leaf for leaf in found if isinstance(leaf, Lazy)]
    recorder.listener.unrepeatable(f"{name} ran in NumPy: {reason or 'tracing gave up'}", site)
    reals = boundary.hand_over(lazies, f"{name} runs in NumPy")
    args, kwargs = map_leaves(given, _real_leaf)
    function = recorder.executor.aligned(function)
    if recorder.runner.devices:
        function = partial(recorder.runner.devices.through_host, function, boundary.adopt)
    start = perf_counter_ns()
    recording.site, recorder.is_in_rule = None, False  # NumPy may call the user's code back
    try:
        result = caller_at(site)(function, *args, **kwargs)
    except BaseException:
        recorder.errors.raised += 1
        raise
    finally:
        recording.site, recorder.is_in_rule = outer, was_in_rule
    if reason is None:
        return result
    _refuse_if_strict(site, reason)
    _count(site, reason, start)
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


def _real_leaf(leaf: object) -> Any:
    if isinstance(leaf, Lazy):
        return leaf._real
    return leaf.specialise() if isinstance(leaf, Symbolic) else leaf
