"""The `np.errstate` and `warnings.catch_warnings` blocks that a traced call is in.

A trace really enters them, and a replay does not. So what they do must be part of what is recorded.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import watch_of
from lazyjit.replay.ir import Computed, HostCall, Literal
from lazyjit.replay.objects import MISSING
from lazyjit.runtime import warn
from lazyjit.tracing.state.session import PendingStore, Session

_REMEDY = "set the filter outside the traced function"
_NEVER_MATCHED = "default", None, Warning, None, -1


def _added_by(change: Callable[[], Any]) -> tuple[Any, bool] | None:
    """The filter that a call adds, even if this caller has it already, and whether it is first."""
    with warnings.catch_warnings():
        warn.filters()[:] = [_NEVER_MATCHED]
        change()
        first, *others = warn.filters()
    if not others:
        return None
    return (others[0], False) if first is _NEVER_MATCHED else (first, True)


@contextmanager
def _filtered(entry: Any, is_first: bool) -> Iterator[None]:
    """The block in which a replay makes a call that was traced under a filter of its own."""
    with warnings.catch_warnings():
        filters = warn.filters()
        filters.insert(0 if is_first else len(filters), entry)
        yield


class FilterBlock:
    """What is known of an open `catch_warnings`."""

    def __init__(self, session: Session) -> None:
        self.outer_silenced = session.recorder.errors.silenced
        self.outer_surroundings = len(session.attempt.surroundings)
        self.filters = list(warn.filters())  # as hooked code has left them
        self.is_recorded = True  # whether the graph holds all that its filters do


class OpenContexts:
    """The managers that a trace has entered itself, the innermost last."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: list[tuple[Any, FilterBlock | None]] = []
        self._modes: Any = None  # from before `np.seterr`, until that is undone

    def enter(self, manager: Any, *, has_filters: bool) -> None:
        block = FilterBlock(self._session) if has_filters else None
        addition = _added_by(copy(manager).__enter__) if has_filters else None
        self._open.append((manager, block))
        try:
            manager.__enter__()
        except BaseException:
            self._open.pop()
            raise
        if block and addition:
            self._note_filter(block, *addition)

    def leave(self, manager: Any) -> None:
        """Leave a block, once the errors and warnings that belong in it have come."""
        entry = next((entry for entry in reversed(self._open) if entry[0] is manager), None)
        if entry is None:
            return
        session, block = self._session, entry[1]
        try:
            if not session.attempt.next_engine:
                session.recorder.raise_pending_errors()
                if block and not (block.is_recorded and block.filters == warn.filters()):
                    session.hand_over([], "it leaves a block with warnings filters of its own")
        finally:
            if session.attempt.next_engine:
                self.unwind()
            else:
                self._open.remove(entry)
                self._exit(*entry)

    def unwind(self) -> None:
        """Leave every block of an abandoned attempt, those of suspended generators included."""
        while self._open:
            self._exit(*self._open.pop())
        if self._modes is not None:
            np.seterr(**self._modes)
            self._modes = None

    def set_error_modes(self, modes: dict[str, Any]) -> Any:
        """`np.seterr`: a block that ends when the modes are put back, and a store until then."""
        session, place = self._session, (id(np.seterr), None)
        if not session.attempt.replayable or any(block is None for _, block in self._open):
            return MISSING
        session.recorder.raise_pending_errors()
        before = np.seterr(**modes)
        if self._modes is None:
            self._modes = before
            session.recorder.errors.enter_scope(is_errstate=True)
        if (now := np.geterr()) == self._modes:
            session.stores.pop(place, None)
            self._end_modes(None)
        else:
            step = HostCall(Computed(Literal(partial(np.seterr, **now))))
            session.store(place, PendingStore(np.seterr, self._end_modes, lambda _: step, None))
        return before

    def _end_modes(self, _: object) -> None:
        self._modes = None
        self._session.recorder.errors.leave_scope(is_errstate=True)

    def _exit(self, manager: Any, block: FilterBlock | None) -> None:
        manager.__exit__(None, None, None)
        if block:
            self._session.recorder.errors.silenced = block.outer_silenced
            del self._session.attempt.surroundings[block.outer_surroundings :]

    @property
    def filter_block(self) -> FilterBlock | None:
        """The innermost block, if nothing but hooked code has changed the filters in it."""
        block = next((block for _, block in reversed(self._open) if block), None)
        return block if block and block.filters == warn.filters() else None

    def change_filters(self, change: Callable[[], Any], block: FilterBlock) -> None:
        """Make a call that may add a filter to those of the innermost block."""
        addition = _added_by(change)
        change()
        if addition:
            self._note_filter(block, *addition)

    def _note_filter(self, block: FilterBlock, added: Any, is_first: bool) -> None:
        filters = warn.filters()
        old, block.filters = block.filters, list(filters)
        self._session.attempt.surroundings.append(partial(_filtered, added, is_first))
        if issubclass(RuntimeWarning, added[2]):
            filters[:] = old  # what is pending must warn as it would have
            try:
                self._account_for(added, block, is_first)
            finally:
                filters[:] = block.filters

    def _account_for(self, added: Any, block: FilterBlock, is_first: bool) -> None:
        (action, message, _, module, line), recorder = added, self._session.recorder
        if action == "ignore" and is_first and module is None and not line:
            pending = [*recorder.errors.scoped, *(storage.node for storage in recorder.live())]
            if any(watch_of(node.op) for node in post_order(pending)):
                recorder.materialise_all("earlier warnings must come before a new filter")
            recorder.errors.silenced += (message,)
        else:
            self._session.attempt.forbid(f"it sets warnings to {action!r}", _REMEDY)
            self._session.hand_over([], "it adds a warnings filter")
            recorder.errors.silenced, block.is_recorded = (), False
