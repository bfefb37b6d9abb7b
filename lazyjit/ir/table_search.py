"""The library call that finds where many keys belong in a sorted table."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from lazyjit.ir.nodes import Primitive

_KEYS_AT_ONCE = 2**16  # NumPy's positions are twice as wide as ours


def precedes(entry: Any, key: Any, side: str, *, is_float: bool) -> Any:
    """Whether a key belongs after an entry. As in NumPy, NaN is greater than all others."""
    if not is_float:
        return entry < key if side == "left" else entry <= key
    return ~(entry >= key) & (entry == entry) if side == "left" else (entry <= key) | (key != key)


def _search(
    out: np.ndarray, table: np.ndarray, keys: np.ndarray, side: Literal["left", "right"]
) -> None:
    table, flat, places = np.ascontiguousarray(table), keys.reshape(-1), out.reshape(-1)
    for start in range(0, flat.size, _KEYS_AT_ONCE):
        part = slice(start, start + _KEYS_AT_ONCE)
        places[part] = table.searchsorted(flat[part], side)


# Its operands have one dtype. If the table is not sorted, a result is any place in it or its end.
TABLE_SEARCH = Primitive("table search", _search, has_kernel=True)
