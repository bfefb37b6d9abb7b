"""Makes the arrays of a batch ready for kernels: in memory, of one float dtype, on the device."""

from __future__ import annotations

import copy
import dataclasses
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyjit import backends


def _map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with the items of its tuples, lists, dicts and dataclasses changed, at any depth."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_map_leaves(change, item) for item in value)
    if type(value) in (tuple, list):
        return type(value)(_map_leaves(change, item) for item in value)
    if isinstance(value, dict):
        changed = copy.copy(value)
        for key, item in value.items():
            changed[key] = _map_leaves(change, item)
        return changed
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, _map_leaves(change, getattr(value, field.name)))
        return record
    return change(value)


def stage(batch: Any, backend: str, dtype: np.dtype | None = None) -> Any:
    def stage_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        wanted = dtype if dtype is not None and leaf.dtype.kind == "f" else leaf.dtype
        if type(leaf) not in (np.ndarray, np.memmap):
            return leaf.astype(wanted, copy=False)
        array = leaf.astype(wanted, subok=False, copy=_is_mapped(leaf))
        memory = backends.load(backend).memory
        return memory.upload_ahead(array) if memory else array

    return _map_leaves(stage_leaf, batch)


def _is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array.obj if isinstance(array, memoryview) else array, mmap.mmap)
