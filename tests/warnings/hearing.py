"""Operands that make NumPy warn, and the comparison of what it and lazyjit say."""

import sys
import warnings
from functools import partial

import numpy as np

from tests.frontend import harness

# Each has one sort of trouble, so that what a sum meets does not depend on its order.
TROUBLES = {
    "zeros": lambda x, _: np.where(_some(x, 2), 0, x),
    "all zeros": lambda x, _: np.zeros_like(x),
    "large": lambda x, largest: np.where(_some(x, 4), abs(x), largest),
    "infinities": lambda x, _: np.where(_some(x, 3), np.where(x.real > 1, np.inf, -np.inf), x),
    "gaps": lambda x, _: np.where(_some(x, 6), np.nan, x),
    "all gaps": lambda x, _: np.full_like(x, np.nan),
}


def _some(x, one_in):
    return np.arange(x.size).reshape(x.shape) % one_in == 0


def _troubled(make, trouble):
    x = make()
    if x.dtype.kind in "fc":
        x = np.where(np.isfinite(x), x, 1)
        return TROUBLES[trouble](x, np.finfo(x.dtype).max * 0.75).astype(x.dtype)
    return x


def operands(dtype, trouble):
    return {name: partial(_troubled, x, trouble) for name, x in harness.operands(dtype).items()}


def heard(function, *args):
    """The outcome of a call, and its warnings in order."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        outcome = function(*args)
    return outcome, [(w.category, str(w.message), w.filename, w.lineno) for w in caught]


def messages(source, makers):
    """What NumPy says of a snippet, and what lazyjit says. Nothing, if NumPy raises."""
    names = harness._compiled(source).co_names
    mine, theirs = ({n: make() for n, make in makers.items() if n in names} for _ in range(2))
    outcome, want = heard(harness.eager, source, theirs)
    _, got = heard(harness.lazily, source, mine, None)
    if isinstance(outcome, Exception):
        return set(), set()
    assert {line for *_, line, _ in got if "lazyjit/" in line} == set(), got
    return {said[:2] for said in want}, {said[:2] for said in got}


def heard_on_own_lines(function, *args):
    """A plain call's warnings. One from within NumPy gets the line that called NumPy."""
    said = []

    def show(message, category, *_):
        frame = sys._getframe()
        while frame.f_code.co_filename != function.__code__.co_filename:
            frame = frame.f_back
        said.append((category, str(message), frame.f_code.co_filename, frame.f_lineno))

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = show
        function(*args)
    return said
