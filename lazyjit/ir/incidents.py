"""Hold back a library call's warnings and exception, for a plan cannot stop to give them."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from lazyjit.events import Site
from lazyjit.ir.faults import LOG, Fault, Incident

# Gives the warning filters in force, which from Python 3.14 may be a context's own.
filters: Callable[[], list[Any]] = getattr(
    warnings, "_get_filters", partial(vars(warnings).__getitem__, "filters")
)


class _Thread(threading.local):
    """The parts so far of the warning that Python is about to give, while one is held back."""

    parts: dict[str, Any] | None = None


_thread = _Thread()


def _hear(part: str, value: object) -> bool:
    """Answer the filter. It is asked of a warning's text, category and module, in some order."""
    if (parts := _thread.parts) is None:
        return False
    parts[part] = value
    if len(parts) == len(_PARTS):
        text, category, module = map(parts.pop, _PARTS)
        _log(Incident(category(text), _inside_routine(module)))
    return True


class _Pattern:
    def __init__(self, part: str) -> None:
        self.match = partial(_hear, part)


class _Category(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _hear("category", subclass)


_PARTS = "text", "category", "module"
_FILTER = "ignore", _Pattern("text"), _Category("Any", (Warning,), {}), _Pattern("module"), 0


def _inside_routine(module: str) -> Site | None:
    """The routine's own line that a warning names, unless it names the routine's caller."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    while frame and not str(own := frame.f_globals.get("__name__")).startswith("lazyjit."):
        if own == module:
            return Site("call", frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def _log(incident: Incident) -> None:
    LOG.get().append((Fault.INCIDENT, incident))


def held_back(function: Callable[..., object], /, *args: Any) -> bool:
    """Make a call under `faults.logged`, and log its incidents too. Gives whether it returned."""
    current = filters()
    _thread.parts = {}
    current.insert(0, _FILTER)
    try:
        function(*args)
    except MemoryError:
        raise
    except Exception as error:
        error.__traceback__ = error.__context__ = None  # their frames hold the plan's memory
        _log(Incident(error, is_raised=True))
        return False
    finally:
        _thread.parts = None
        if _FILTER in current:
            current.remove(_FILTER)
    return True
