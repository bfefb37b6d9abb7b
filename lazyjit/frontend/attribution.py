"""Call NumPy so that its warnings name the user's line, or only learn whether it would warn.

Python takes a warning's file, line and module from the frame of the caller.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import CodeType, FunctionType, MappingProxyType
from typing import Any

from lazyjit.frontend import sites
from lazyjit.frontend.forms import Unsupported

Function = Callable[..., Any]

NO_KEYWORDS: Mapping[str, Any] = MappingProxyType({})
_CACHED_LINES = 1024
# It has one line, so that a copy can be moved to any other.
_CALLER: CodeType = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


@lru_cache(_CACHED_LINES)
def _caller_at(file: str, line: int) -> CodeType:
    return _CALLER.replace(co_filename=file, co_firstlineno=line)


def call_as_user(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any] = NO_KEYWORDS
) -> Any:
    """`function(*args, **kwargs)`, called from a frame that passes for the user's current one."""
    frame = sites.user_frame()
    code, namespace = _caller_at(frame.f_code.co_filename, frame.f_lineno or 0), frame.f_globals
    del frame  # a traceback would keep it in a cycle
    try:
        return FunctionType(code, namespace)(function, args, kwargs)
    except BaseException as error:
        if (own := error.__traceback__) and own.tb_next:
            own.tb_next = own.tb_next.tb_next  # the user's line is in the traceback already
        del own
        raise


def call_muted(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any] = NO_KEYWORDS
) -> tuple[Any, bool]:
    """The result of a call, and whether it tried to warn its caller. No such warning is given.

    Python drops a warning whose module is None, after making that module's registry. Unlike
    `catch_warnings`, this changes nothing for other threads.
    """
    namespace = {"__name__": None}
    result = FunctionType(_CALLER, namespace)(function, args, kwargs)
    return result, "__warningregistry__" in namespace


def unless_it_warns(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A rule's own call of NumPy. A replay would not repeat a warning, so then the rule refuses."""
    result, warned = call_muted(function, args, kwargs)
    if warned:
        raise Unsupported("NumPy warns of these arguments")
    return result
