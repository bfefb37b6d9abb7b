"""Learn whether a call would warn, without letting it."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.ir.faults import ERROR_STATE
from lazyjit.replay.support import call_under, strict_state

T = TypeVar("T")


class _ThisThread(threading.local):
    """A warnings filter's message pattern that matches only in the thread that set `match`."""

    match: Callable[[str], bool] = frozenset().__contains__


_probing, _listening = _ThisThread(), _ThisThread()


def filtered(action: str, call: Callable[[], T]) -> T:
    """Make a call under one more warnings filter. `catch_warnings` would affect other threads."""
    filters: Any = warnings.filters
    entry = action, _probing, Warning, None, 0
    _probing.match = bool
    filters.insert(0, entry)
    try:
        return call()
    finally:
        vars(_probing).clear()
        with suppress(ValueError):
            filters.remove(entry)


def heard(call: Callable[[], T]) -> tuple[T, bool]:
    """The result of a call, and whether it gave a warning, which goes on to the usual filters."""
    filters: Any = warnings.filters
    entry, messages = ("ignore", _listening, Warning, None, 0), list[str]()
    _listening.match = messages.append  # type: ignore[assignment]  # it never matches
    filters.insert(0, entry)
    try:
        return call(), bool(messages)
    finally:
        vars(_listening).clear()
        with suppress(ValueError):
            filters.remove(entry)


def probe(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, bool]:
    """The result of a pure call, and whether it would warn or report a floating-point error."""
    call = partial(function, *args, **kwargs)
    with suppress(FloatingPointError, Warning):
        return call_under(strict_state(ERROR_STATE.get()), partial(filtered, "error", call)), False
    with np.errstate(all="ignore"):
        return filtered("ignore", call), True
