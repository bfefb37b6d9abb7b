"""Blocks that catch errors, and the errors that a replay may skip along with their handlers.

An error is *foreseen* if the guards so far decide that it is raised. Then they also decide what its
handler does, and a replay need do neither.
"""

from __future__ import annotations

from dis import opmap
from types import CodeType, TracebackType
from typing import Any, NoReturn

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.tracing.rewrite.expressions import HOOKS
from lazyjit.tracing.state.session import Session

_RAISING = frozenset(opmap[name] for name in ("RAISE_VARARGS", "IMPORT_NAME", "IMPORT_FROM"))


def foreseen(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function written in C, on operands whose guards decide whether it raises."""
    return function(*args, **kwargs)


def as_foreseen(error: BaseException) -> NoReturn:
    """Raise an error again, now that there are guards on all that caused it."""
    try:
        raise error.with_traceback(None)
    finally:
        del error  # or the frames, and their arrays, would be in a cycle


def has_hooks(code: CodeType) -> bool:
    return any(HOOKS in names for names in (code.co_varnames, code.co_cellvars, code.co_freevars))


def _is_foreseen(error: BaseException) -> bool:
    trace = error.__traceback__
    if type(error) is GeneratorExit or trace is None:
        return True
    while trace.tb_next:
        trace = trace.tb_next
    code = trace.tb_frame.f_code
    if code is foreseen.__code__ or code is as_foreseen.__code__:
        return True
    return code.co_code[trace.tb_lasti] in _RAISING and has_hooks(code)


class HandledBlock:
    """A block whose errors a handler is waiting for, so that none may be put off."""

    _is_errstate = False

    def __init__(self, session: Session) -> None:
        self.session = session

    def __enter__(self) -> None:
        self.session.recorder.errors.enter_scope(is_errstate=self._is_errstate)

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> Any:
        self.session.recorder.errors.leave_scope(is_errstate=self._is_errstate)
        if error is not None and self.session.attempt.replayable and not _is_foreseen(error):
            self.session.attempt.forbid(
                f"it raised {type(error).__name__}", "test for that case instead"
            )
