"""What to do about a fallback, a graph break or an obstacle to replay, going by its reason."""

from __future__ import annotations

import re
from collections.abc import Mapping

from lazyjit.events import Setback

_BRANCH = {
    r"bool\(\) needs": "choose with np.where(condition, a, b) in place of if, and, or, min and "
    "max; if a loop tests for convergence, trace its body and test outside",
    r"needs the value": "keep the value as an array, and convert it after the call or in the "
    "return statement",
}
_BREAKS = _BRANCH | {
    r"^print\(": "print outside the traced function",
    r"cannot be traced": "nothing fuses across it; call it before or after the traced "
    "function if you can",
    r"size limit": "trace the body of the long loop, and loop outside it",
    r"too much memory": "nothing is needed: it keeps the loop's memory near NumPy's",
    r"enclosing try": "move the indexing out of the try or with block",
    r"overlap": "pass one array and slice it inside the function",
    r"length|mask": "np.where(mask, a, b) and reductions with where=mask keep the shape known",
}
_FALLBACKS = {
    r"dtype \S+ is not supported": "convert the array to a bool, integer, float or complex dtype "
    "of at most 64 bits a part, before the call",
    r"not plain data|an operand is a ": "work on whole arrays in place of a Python callback, and "
    "pass plain arrays in place of pandas objects or subclasses",
    r"as laid out": "pass a copy of the array (array.copy()), which is aligned and contiguous",
    r"errstate": "set np.errstate to 'ignore' or 'warn' around this line",
    r"no compiled form": "write it with the operations in docs/operations.md, or compute it "
    "outside the function and pass it in",
    r"": "the operation compiles, but not in this form; change that, or compute it outside the "
    "function and pass it in",
}


def _first_match(remedies: Mapping[str, str], reason: str) -> str:
    return next((text for pattern, text in remedies.items() if re.search(pattern, reason)), "")


def for_fallback(reason: str) -> str:
    return _first_match(_FALLBACKS, reason)


def for_break(reason: str) -> str:
    general = "nothing fuses across a break; move it to the end of the function, or out of it"
    return _first_match(_BREAKS, reason) or general


def for_obstacle(obstacle: Setback) -> str:
    """The tracer's own remedy, unless there is a more exact one."""
    return _first_match(_BRANCH, obstacle.reason) or obstacle.remedy
