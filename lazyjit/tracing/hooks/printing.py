"""Make a replay depend on how NumPy prints the scalars that the function formats."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.frontend import LazyScalar
from lazyjit.replay.objects import CONTAINERS
from lazyjit.tracing.hooks import gradient_calls
from lazyjit.tracing.hooks.containers import concrete
from lazyjit.tracing.state.session import Session


def formatted(session: Session, value: Any) -> Any:
    """Make a value concrete for an f-string, and guard the options that affect its text."""
    value = concrete(session, gradient_calls.for_showing(session, value))
    require_print_options(session, value)
    return value


def _legacy_printing() -> Any:
    return np.get_printoptions()["legacy"]


def _holds_numpy_scalar(value: Any) -> bool:
    kind = type(value)
    if kind in CONTAINERS:
        return any(map(_holds_numpy_scalar, value.values() if kind is dict else value))
    return issubclass(kind, np.generic) or kind is LazyScalar


def require_print_options(session: Session, values: Any) -> None:
    """Guard the `legacy` print option, on which the text of a NumPy scalar depends."""
    if session.attempt.replayable and _holds_numpy_scalar(values):
        complaint = "formats a NumPy scalar under other print options"
        session.attempt.require_setting(_legacy_printing, complaint)
