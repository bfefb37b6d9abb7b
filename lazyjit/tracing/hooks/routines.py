"""Calls of SciPy's pure routines, which the frontend records in place of their being entered."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend.concrete import scipy_state
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import library
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state.session import Session


def call(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """The result, or MISSING if the function is no such routine or must be called another way."""
    if not scipy_state.is_scipys(function):
        return MISSING
    if str(getattr(function, "__module__", "")).startswith("scipy.sparse._"):
        from lazyjit.tracing.hooks import sparse  # kept out of `import lazyjit`

        return sparse.call_method(session, function.__name__, args, kwargs)
    if (found := frontend.find_routine(function)) is None:
        return MISSING
    if type(function).__module__ == "uarray":
        complaint = "meets another backend of scipy.fft"
        session.attempt.require_setting(scipy_state.has_other_fft_backend, complaint)
        if scipy_state.has_other_fft_backend():
            return MISSING
    if (given := library.as_plain_arguments(session, args, kwargs, found.numbers)) is None:
        return MISSING
    session.require_identity(function)
    return found.call(*given)


def operate(session: Session, function: Function, operands: Arguments) -> Any:
    """An operator's result on an array that has no proxy or on a sparse matrix, or MISSING."""
    if np.ndarray in map(type, operands):
        return session.adapter.apply(function, operands, {})
    if "scipy.sparse" not in sys.modules or len(operands) != 2:
        return MISSING
    from lazyjit.tracing.hooks import sparse

    return sparse.apply(session, function, *operands)
