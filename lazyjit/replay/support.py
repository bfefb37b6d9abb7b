"""The functions that generated replays call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lazyjit.frontend.concrete.addresses import overlapping_pairs, span
from lazyjit.frontend.concrete.ndarrays import WARNS_ON_WRITE, WRITEABLE
from lazyjit.ir.faults import ERROR_STATE

ACCESS = WRITEABLE | WARNS_ON_WRITE


def is_same_number(a: complex, b: complex) -> bool:
    """Unlike `==`, it tells the zeros apart, and finds a NaN the same as a NaN."""
    return repr(complex(a)) == repr(complex(b))


def are_distinct(*objects: object) -> bool:
    return len(set(map(id, objects))) == len(objects)


def overlaps(written: Sequence[int], *arrays: np.ndarray) -> tuple[tuple[int, int, int], ...]:
    """Each pair of overlapping arrays of which one is written, and the distance between them."""
    if all(array.base is None for array in arrays) and are_distinct(*arrays):
        return ()
    spans = [span(array) for array in arrays]
    pairs = sorted(overlapping_pairs(spans, written))
    return tuple((target, other, spans[other][0] - spans[target][0]) for target, other in pairs)


@lru_cache(16)
def strict_state(state: object) -> object:
    """The error state in force, but raising whatever it does not ignore."""
    modes: Any = {kind: "raise" for kind, mode in np.geterr().items() if mode != "ignore"}
    with np.errstate(**modes):
        return ERROR_STATE.get()


def call_under(state: object, function: Callable[[], object]) -> object:
    """Make a call under one of NumPy's error states."""
    token = ERROR_STATE.set(state)
    try:
        return function()
    finally:
        ERROR_STATE.reset(token)
