"""Hooks for `try` and `with`, inside which an error must come on its own line."""

from __future__ import annotations

import sys
from types import TracebackType
from typing import Any

import numpy as np

from lazyjit.remedies import Remedy
from lazyjit.replay.objects import MISSING, lookup, name_of
from lazyjit.tracing.hooks import containers
from lazyjit.tracing.rewrite.expressions import Pattern
from lazyjit.tracing.state.session import Session


class HandledBlock:
    """A block whose errors a handler is waiting for, so that none may be put off."""

    _is_errstate = False

    def __init__(self, session: Session) -> None:
        self.session = session

    def __enter__(self) -> None:
        self.session.recorder.errors.enter_scope(is_errstate=self._is_errstate)

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> Any:
        self.session.recorder.errors.leave_scope(is_errstate=self._is_errstate)
        if error is not None:
            self.session.attempt.forbid(
                f"it raised {type(error).__name__}", "test for that case instead"
            )


class ManagedBlock(HandledBlock):
    """The user's context manager, whose methods are foreign code unless it is an `np.errstate`."""

    def __init__(self, session: Session, manager: Any, pattern: Pattern | None) -> None:
        super().__init__(session)
        self._manager, self._pattern = manager, pattern
        self._is_errstate = type(manager) is np.errstate and manager not in session.outside
        if not self._is_errstate:
            self._flush()
        if any(lookup(type(self._manager), n) is MISSING for n in ("__enter__", "__exit__")):
            name = type(self._manager).__name__
            raise TypeError(f"{name!r} object does not support the context manager protocol")

    def _flush(self) -> None:
        reason = Remedy.FOREIGN.of(
            f"entering or leaving a {name_of(self._manager)} cannot be traced"
        )
        (self._manager,) = self.session.hand_over([self._manager], reason)

    def __enter__(self) -> Any:
        session = self.session
        session.recorder.raise_pending_errors()
        value = session.arrive(self._manager.__enter__())
        super().__enter__()
        return containers.unpack(session, value, self._pattern) if self._pattern else value

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> Any:
        super().__exit__(kind, error, trace)
        try:
            if self._is_errstate:
                self.session.recorder.raise_pending_errors()
            else:
                self._flush()
        except BaseException:
            if not self._manager.__exit__(*sys.exc_info()):
                raise
            return True
        return self._manager.__exit__(kind, error, trace)
