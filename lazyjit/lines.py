"""Call a function as if from a line of the user's code, which its warnings then name."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType
from typing import Any

from lazyjit.events import Site

_KEPT_LINES = 4096  # each takes a few hundred bytes
_CALL = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__
_NO_COLUMNS = 0xEF, 0  # an entry of a line table: eight instructions on the same line


@lru_cache(_KEPT_LINES)
def caller_at(site: Site) -> Callable[..., Any]:
    """A function `call(function, *args, **kwargs)`, which calls from a frame at the site's line."""
    operation, filename, line = site
    table = bytes(_NO_COLUMNS * (len(_CALL.co_code) // 16 + 1))
    code = _CALL.replace(
        co_name=operation, co_filename=filename, co_firstlineno=line, co_linetable=table
    )
    return partial(_call_from, code)


def warner_at(site: Site, message: str, category: type[Warning]) -> Callable[[], None]:
    """A function that warns as C code would that was called from the site's line."""
    _, filename, line = site
    namespace = _namespace(filename)
    module, shown = namespace.get("__name__"), namespace.setdefault("__warningregistry__", {})
    module = module if type(module) is str else "<string>"
    return partial(warnings.warn_explicit, message, category, filename, line, module, shown)


def raise_at(site: Site, error: Exception) -> None:
    caller_at(site)(_raise, error)


def _raise(error: Exception) -> None:
    raise error


def _call_from(code: CodeType, /, *args: Any, **kwargs: Any) -> Any:
    return FunctionType(code, _namespace(code.co_filename))(*args, **kwargs)


def _namespace(filename: str) -> dict[str, Any]:
    """Globals that give a file's warnings their module, and their record of what has been shown.

    They are looked up each time, for a cache of them would keep the user's arrays alive.
    """
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename != filename:
        frame = frame.f_back
    if frame:
        return frame.f_globals
    name, stand_in = _module_of(filename)
    namespace = _globals_of(sys.modules.get(name))
    return namespace if namespace.get("__file__") == filename else stand_in


@lru_cache(_KEPT_LINES)
def _module_of(filename: str) -> tuple[str, dict[str, Any]]:
    """The name of a file's module, and globals to use if it has none, as a notebook's cell."""
    files = ((key, _globals_of(x).get("__file__")) for key, x in sys.modules.copy().items())
    name = next((key for key, file in files if file == filename), "__main__")
    return name, {"__name__": name, "__builtins__": __builtins__}  # C code imports through these


def _globals_of(module: object) -> dict[str, Any]:
    # Past its own hook, for some modules import a great deal when they are asked anything.
    is_module = issubclass(type(module), type(sys))
    return object.__getattribute__(module, "__dict__") if is_module else {}
