"""Hooks for the iterators and generators that hooked code keeps in variables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.state.iterators import Call, Resumable, resumed
from lazyjit.tracing.state.session import Session


def kept(session: Session, kind: type, items: Iterator[Any], call: Call | None) -> Resumable:
    """What hooked code holds for an iterator of a class, which `call` would make without hooks."""
    iterator = Resumable(kind, items, call)
    session.outside.made[id(iterator)] = Resumable
    return iterator


def _resume_foreign(iterator: Any, method: str, value: Any) -> Any:
    return resumed(iterator, method, value)()


def resume(session: Session, iterator: Any, method: str, value: Any) -> Any:
    """Send a value to an iterator, or throw an error into it, and give its next item."""
    is_hooked = type(iterator) is Resumable and iterator.shared is None
    if not is_hooked or (session.is_over and iterator.call):
        reason = f"it iterates over a {type(getattr(iterator, 'shared', iterator)).__name__}"
        return session.foreign(_resume_foreign, reason, iterator, method, value)
    iterator.call = None
    step = resumed(iterator.items, method, value)
    del value
    try:
        return foreseen(step)
    finally:
        del step  # an error that is thrown in must not be in a cycle with this frame


def items_of(session: Session, iterator: Resumable) -> Iterator[Any]:
    while True:
        try:
            yield resume(session, iterator, "send", None)
        except StopIteration:
            return
