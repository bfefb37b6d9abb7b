"""Masked reads, which stay lazy for as long as nobody needs their length."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyjit.frontend import values
from lazyjit.frontend.proxies import Lazy, LazyArray, Selection
from lazyjit.frontend.recording import current
from lazyjit.frontend.table import fallback
from lazyjit.ir import nodes
from lazyjit.ir.nodes import Node

MOST_COMPARED_NODES = 64  # of two masks that might be one expression, written twice
_set_class = object.__dict__["__class__"].__set__


def select(array: Lazy, mask: Lazy) -> Selection:
    return Selection(values.copied(array), values.copied(mask))


def resolve(selection: Selection) -> None:
    """Turn a selection into an ordinary array, in place."""
    reason = "the length of a masked read depends on the data"
    result = fallback("getitem", reason, operator.getitem, selection._origin)
    _set_class(selection, LazyArray)
    Lazy.__init__(selection, result._storage, result._form)


def _same_nodes(first: Node, second: Node) -> bool:
    symbols = current.recorder.listener.symbols
    pairs = [(first, second)]
    for _ in range(MOST_COMPARED_NODES):
        if not pairs:
            return True
        a, b = pairs.pop()
        if a is b:
            continue
        if isinstance(a.op, nodes.Data) or type(a.op) is not type(b.op):
            return False
        if (a.op, a.shape, a.dtype, len(a.operands)) != (b.op, b.shape, b.dtype, len(b.operands)):
            return False
        if isinstance(a.op, nodes.Param) and (
            symbols.get(a) is not symbols.get(b) or a.value.tobytes() != b.value.tobytes()
        ):
            return False
        pairs += zip(a.operands, b.operands, strict=True)
    return False


def is_under(value: Any, mask: Lazy, rank: int) -> bool:
    """Whether a value is a selection by this mask from an array of this rank."""
    if type(value) is not Selection:
        return False
    whole, own = value._origin
    if (whole.ndim, own.shape) != (rank, mask.shape):
        return False
    return own is mask or _same_nodes(values.node_of(own), values.node_of(mask))


def spread(value: Any, mask: Lazy, rank: int) -> Any:
    """A value that lines up with a selection, over the whole array; None if there is none."""
    if is_under(value, mask, rank):
        return value._origin[0]
    if isinstance(value, Lazy) and (type(value) is Selection or value.ndim > rank - mask.ndim):
        return None
    return value


def elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Apply an elementwise function, to the whole arrays if its operands are selections."""
    if Selection in map(type, operands):
        whole, mask = next(x for x in operands if type(x) is Selection)._origin
        wholes = [spread(x, mask, whole.ndim) for x in operands]
        if not any(x is None for x in wholes):
            return Selection(function(*wholes), mask)
    return function(*operands)


def widened(mask: Any, rank: int) -> Any:
    """A mask of leading axes, made to broadcast against an array of this rank."""
    return mask[(...,) + (np.newaxis,) * (rank - mask.ndim)]
