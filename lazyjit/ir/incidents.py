"""Hold back a library call's warnings and exception, for a plan cannot stop to give them."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np

from lazyjit.events import Site
from lazyjit.ir.faults import Fault, Incident

_NOTHING: Callable[[object], bool] = frozenset().__contains__


class _ThreadPattern(threading.local):
    """A pattern of a warnings filter, which matches only in a thread that has set `match`."""

    match: Callable[[Any], bool] = _NOTHING


class _ThreadCategory(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _category.match(subclass)


class _AnyWarning(Warning, metaclass=_ThreadCategory):
    """The category of that filter."""


# Python shows a filter each warning's text, category and module, though not always in that order.
_text, _category, _module = _ThreadPattern(), _ThreadPattern(), _ThreadPattern()
_FILTER = "ignore", _text, _AnyWarning, _module, 0


class _Ear:
    """Pieces together the warnings of one call, from what the filter is asked."""

    def __init__(self, log: list[Any]) -> None:
        self._log = log
        self._parts: dict[str, Any] = {}

    def _hear(self, **part: Any) -> bool:
        self._parts |= part
        if len(self._parts) == 3:
            text, category, site = map(self._parts.pop, ("text", "category", "site"))
            self._log.append((Fault.INCIDENT, Incident(category(text), site)))
        return True

    def text(self, text: str) -> bool:
        return self._hear(text=text)

    def category(self, category: type) -> bool:
        return self._hear(category=category)

    def module(self, name: str) -> bool:
        return self._hear(site=_inside_routine(name))


def _inside_routine(module: str) -> Site | None:
    """The routine's own line that a warning names, unless it names the routine's caller."""
    frame: FrameType | None = sys._getframe(2)
    while frame and not str(own := frame.f_globals.get("__name__")).startswith("lazyjit."):
        if own == module:
            return Site("call", frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def held_back(call: Callable[[], object]) -> bool:
    """Make a call under `faults.logged`, and log its incidents too. Gives whether it returned."""
    log: Any = np.geterrcall()
    ear = _Ear(log)
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    _text.match, _category.match, _module.match = ear.text, ear.category, ear.module
    filters.insert(0, _FILTER)
    try:
        call()
    except MemoryError:
        raise
    except Exception as error:
        error.__traceback__ = error.__context__ = None  # their frames hold the plan's memory
        log.append((Fault.INCIDENT, Incident(error, is_raised=True)))
        return False
    finally:
        _text.match = _category.match = _module.match = _NOTHING
        with suppress(ValueError):
            filters.remove(_FILTER)
    return True
