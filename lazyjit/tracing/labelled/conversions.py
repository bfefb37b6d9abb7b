"""NumPy's functions that only take a labelled object's values, and those that call its methods."""

from __future__ import annotations

import operator
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import containers, subscripts
from lazyjit.tracing.labelled.contents import Contents
from lazyjit.tracing.labelled.workspace import Workspace

# Each makes arrays of its arguments before it does anything else, and gives no labels back.
OF_ARRAYS = frozenset({
    np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.atleast_1d, np.atleast_2d,
    np.where, np.select, np.isclose, np.nan_to_num, np.sinc, np.interp, np.digitize, np.polyval,
    np.stack, np.column_stack, np.hstack, np.vstack, np.concatenate, np.diff, np.gradient,
    np.dot, np.outer, np.einsum, np.convolve, np.linalg.norm, np.cov, np.corrcoef, np.average,
    np.median, np.percentile, np.quantile, np.histogram, np.bincount, np.count_nonzero, np.sort,
    np.nansum, np.nanmean, np.nanstd, np.nanvar, np.nancumsum, np.fft.fft, np.fft.rfft,
    np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.shape, np.ndim, np.size,
})  # fmt: skip
_CALLABLES = (FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum))


def is_plain_callable(function: Any) -> bool:
    """Whether hashing it runs nobody's code."""
    kind: Any = type(function)
    return kind in _CALLABLES or kind.__hash__ is type.__hash__


class Convertible(Contents):
    """Contents of which NumPy can make an array."""

    def array(self) -> Any:
        """What `np.asarray` gives."""
        raise NotImplementedError


def read_only(values: Any) -> Any:
    return np.broadcast_to(values, values.shape) if values.flags.writeable else values


def on_arrays(
    space: Workspace, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Make a call with arrays in place of labelled objects, if it would only take those."""
    is_subscript = function is operator.getitem or function is operator.setitem
    if not is_subscript and function not in OF_ARRAYS:
        return MISSING
    converted = 0

    def convert(value: Any, depth: int = 0) -> Any:
        nonlocal converted
        if type(value) in (list, tuple) and not depth:
            items = containers.opened(space.session, value)
            return type(value)([convert(item, 1) for item in items])
        contents = space.contents_of(value)
        if not isinstance(contents, Convertible):
            return value
        converted += 1
        return contents.array()

    given = [convert(value) for value in args]
    named = {name: convert(value) for name, value in kwargs.items()}
    if not converted:
        return MISSING
    if function is operator.getitem:
        return subscripts.item(space.session, *given)
    if function is operator.setitem:
        return subscripts.set_item(space.session, *given)
    return space.invoke(function, *given, **named)
