"""Call a function as if from a line of the user's code, which its warnings then name."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from types import FrameType, FunctionType
from typing import Any

from lazyjit.events import Site

_KEPT_LINES = 4096  # each takes a few hundred bytes
_CALL = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__
_NO_COLUMNS = 0xEF, 0  # an entry of a line table: eight instructions on the same line


@lru_cache(_KEPT_LINES)
def caller_at(site: Site) -> Callable[..., Any]:
    """A function `call(function, *args, **kwargs)`, whose frame is at the site's line."""
    operation, filename, line = site
    table = bytes(_NO_COLUMNS * (len(_CALL.co_code) // 16 + 1))
    code = _CALL.replace(
        co_name=operation, co_filename=filename, co_firstlineno=line, co_linetable=table
    )
    return FunctionType(code, _namespace(filename))


@lru_cache(_KEPT_LINES)
def _namespace(filename: str) -> dict[str, Any]:
    """Globals that give a file's warnings their module, and their record of what has been shown."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename != filename:
        frame = frame.f_back
    for module in list(sys.modules.values()):
        # Past its own hook, for some modules import a great deal when they are asked anything.
        namespace = object.__getattribute__(module, "__dict__") if _is_module(module) else {}
        if namespace is frame.f_globals if frame else namespace.get("__file__") == filename:
            return namespace
    # No module holds these globals, so a cache must not.
    name = frame.f_globals.get("__name__", "<string>") if frame else "__main__"
    return {"__name__": name, "__builtins__": __builtins__}  # C code imports through the latter


def _is_module(value: object) -> bool:
    return issubclass(type(value), type(sys))
