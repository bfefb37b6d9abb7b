"""Trace a function whose source is missing, through NumPy's protocols alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazyjit import frontend
from lazyjit.tracing.session import Session
from lazyjit.tracing.values import all_atoms, is_tuple

# Arguments are opened this deep, which covers a tuple of tuples of arrays.
_DEEPEST_TUPLES = 3


def _with_proxies(session: Session, value: Any, depth: int = 0) -> Any:
    """Mutable containers keep their real arrays, since their owner may be looking."""
    if is_tuple(type(value)) and depth < _DEEPEST_TUPLES and not all_atoms(value):
        items = [_with_proxies(session, item, depth + 1) for item in value]
        is_same = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_same else tuple.__new__(type(value), items)
    return frontend.adopt(value)


def run(
    session: Session, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    session.tape.hooked = False
    session.outside.objects.clear()  # any container may be given a lazy value, unseen
    given = [_with_proxies(session, value) for value in args]
    named = {name: _with_proxies(session, value) for name, value in kwargs.items()}
    return function(*given, **named)
