"""Learn whether a NumPy call would warn, without letting it."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from lazyjit.frontend.concrete.ndarrays import ERROR_STATE


class _ThisThread(threading.local):
    """In a warnings filter, a pattern that matches in those threads that have asked for it."""

    match: Callable[[str], bool] = frozenset().__contains__


_probing = _ThisThread()


@lru_cache(16)
def strict_state(state: object) -> object:
    """The error state in force, but raising whatever it does not ignore."""
    modes: Any = {kind: "raise" for kind, mode in np.geterr().items() if mode != "ignore"}
    with np.errstate(**modes):
        return ERROR_STATE.get()


def _filtered(
    action: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Unlike `catch_warnings`, this changes nothing for other threads."""
    filters: Any = warnings.filters
    entry = action, _probing, Warning, None, 0
    _probing.match = bool
    filters.insert(0, entry)
    try:
        return function(*args, **kwargs)
    finally:
        vars(_probing).clear()
        with suppress(ValueError):
            filters.remove(entry)


def attempt(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, bool]:
    """The result of a pure call, and whether it would warn or report a floating-point error."""
    token = ERROR_STATE.set(strict_state(ERROR_STATE.get()))
    try:
        return _filtered("error", function, args, kwargs), False
    except (FloatingPointError, Warning):
        pass
    finally:
        ERROR_STATE.reset(token)
    with np.errstate(all="ignore"):
        return _filtered("ignore", function, args, kwargs), True


def under(state: object, function: Callable[[], Any]) -> None:
    """Make a call for its warnings alone, under the error state of its line."""
    token = ERROR_STATE.set(state)
    try:
        function()
    finally:
        ERROR_STATE.reset(token)
