"""The hook for `with`, inside which an error must come on its own line."""

from __future__ import annotations

import sys
import warnings
from types import TracebackType
from typing import Any

import numpy as np

from lazyjit.remedies import Remedy
from lazyjit.replay.objects import MISSING, lookup, name_of
from lazyjit.tracing.hooks import special_methods
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.contexts import OpenContexts
from lazyjit.tracing.hooks.handlers import HandledBlock
from lazyjit.tracing.rewrite.expressions import Pattern
from lazyjit.tracing.state.session import Session


def managed_block(
    session: Session, invoke: Invoke, contexts: OpenContexts, manager: Any, pattern: Pattern | None
) -> HandledBlock:
    """What stands for the user's context manager, whose value goes to a target of that pattern."""
    kind = type(manager)
    if kind in (np.errstate, warnings.catch_warnings) and manager not in session.outside:
        return SettingsBlock(session, contexts, manager)
    methods = [special_methods.entered(session, manager, n) for n in ("__enter__", "__exit__")]
    if all(methods):
        return _HookedBlock(session, invoke, manager, pattern, methods)
    return _ForeignBlock(session, invoke, manager, pattern)


class SettingsBlock(HandledBlock):
    """An `np.errstate` or a `catch_warnings` that the trace has made."""

    def __init__(self, session: Session, contexts: OpenContexts, manager: Any) -> None:
        super().__init__(session)
        self._contexts, self._manager = contexts, manager
        self._is_errstate = type(manager) is np.errstate

    def __enter__(self) -> None:
        self.session.recorder.raise_pending_errors()
        self._contexts.enter(self._manager, has_filters=not self._is_errstate)
        super().__enter__()

    def __exit__(self, *failure: Any) -> None:
        try:
            super().__exit__(*failure)
        finally:
            self._contexts.leave(self._manager)


class _ManagedBlock(HandledBlock):
    def __init__(
        self, session: Session, invoke: Invoke, manager: Any, pattern: Pattern | None
    ) -> None:
        super().__init__(session)
        self._invoke, self._manager, self._pattern = invoke, manager, pattern

    def _enter(self) -> Any:
        raise NotImplementedError

    def _settle(self) -> None:
        """Raise any error that belongs inside the block."""
        self.session.recorder.raise_pending_errors()

    def _exit(self, *failure: Any) -> Any:
        raise NotImplementedError

    def __enter__(self) -> Any:
        self.session.recorder.raise_pending_errors()
        value = self._enter()
        super().__enter__()
        if self._pattern:
            return special_methods.unpack(self.session, self._invoke, value, self._pattern)
        return value

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> Any:
        super().__exit__(kind, error, trace)
        if self.session.attempt.next_engine:  # nothing has really happened
            return False
        try:
            self._settle()
        except BaseException:
            if self.session.attempt.next_engine or not self._exit(*sys.exc_info()):
                raise
            return True
        return self._exit(kind, error, trace)


class _HookedBlock(_ManagedBlock):
    """A manager whose methods are entered."""

    def __init__(
        self, session: Session, invoke: Invoke, manager: Any, pattern: Any, methods: list[Any]
    ) -> None:
        super().__init__(session, invoke, manager, pattern)
        self._methods = methods

    def _enter(self) -> Any:
        return self._invoke(self._methods[0], self._manager)

    def _exit(self, *failure: Any) -> Any:
        outcome = self._invoke(self._methods[1], self._manager, *failure)
        return failure[0] and special_methods.truth(self.session, self._invoke, outcome)


class _ForeignBlock(_ManagedBlock):
    """A manager whose methods are foreign code, which may change the warnings filters."""

    def _settle(self) -> None:
        reason = Remedy.FOREIGN.of(
            f"entering or leaving a {name_of(self._manager)} cannot be traced"
        )
        (self._manager,) = self.session.hand_over([self._manager], reason)

    def _enter(self) -> Any:
        self._settle()
        if any(lookup(type(self._manager), n) is MISSING for n in ("__enter__", "__exit__")):
            name = type(self._manager).__name__
            raise TypeError(f"{name!r} object does not support the context manager protocol")
        value = self.session.arrive(self._manager.__enter__())
        errors = self.session.recorder.errors
        self._silenced, errors.silenced = errors.silenced, ()
        return value

    def _exit(self, *failure: Any) -> Any:
        self.session.recorder.errors.silenced = self._silenced
        return self._manager.__exit__(*failure)
