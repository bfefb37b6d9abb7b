"""Make a replay depend on how NumPy prints the scalars that the function formats."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.frontend import LazyScalar
from lazyjit.tracing.containers import concrete
from lazyjit.tracing.session import Session
from lazyjit.tracing.tape import BODY
from lazyjit.tracing.values import CONTAINERS


def shown(session: Session, value: Any) -> Any:
    """The value itself, for Python to format."""
    value = concrete(session, value)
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
    """The text of a NumPy scalar depends on which version's printing is asked for."""
    tape = session.tape
    if tape.replayable and _holds_numpy_scalar(values):
        test = f"{tape.literal(_legacy_printing)}() == {tape.literal(_legacy_printing())}"
        tape.require_that(test, BODY, "formats a NumPy scalar under other print options")
