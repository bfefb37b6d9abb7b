"""Ask about an array's contents while recording, where that costs no graph break and no replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, is_supported
from lazyjit.frontend.pending import boundary, folding
from lazyjit.frontend.pending.recording import current

Query = Callable[[np.ndarray], Any]


def foreseen(value: Lazy, query: Query) -> Any:
    """`query(value)` for a constant, or for an input that a replay can ask first. Else None."""
    if (known := folding.folded(value)) is not None:
        return query(known)
    storage = value._storage
    if emit.contents(value) is not storage.data or not isinstance(storage.base, np.ndarray):
        return None
    _, viewers = boundary.derivation(value)
    answer = _ask(query, viewers, storage.base)
    test = partial(_is_answer, answer, query, viewers)
    return answer if current.recorder.listener.relies_on(test, storage.base) else None


def _ask(query: Query, viewers: Sequence[Callable[[Any], Any]], array: np.ndarray) -> Any:
    for viewer in viewers:
        array = viewer(array)
    return query(array)


def _is_answer(answer: Any, query: Query, viewers: Sequence[Any], array: Any) -> bool:
    # A replay asks before it has checked the array's type.
    is_plain = type(array) in ARRAY_TYPES and is_supported(array.dtype)
    return is_plain and bool(_ask(query, viewers, array) == answer)
