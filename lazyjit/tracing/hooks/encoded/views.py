"""The views through which kernels read an outside array of records, times or unaligned numbers."""

from __future__ import annotations

from collections.abc import Hashable
from copy import deepcopy
from dataclasses import dataclass
from math import prod
from operator import getitem
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LAZY_TYPES
from lazyjit.frontend.concrete.ndarrays import Function, is_supported
from lazyjit.frontend.concrete.times import Times
from lazyjit.ir.scalar import DType
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Literal
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.state.session import Session


def _ticks(times: Any) -> Any:
    return times.view(np.int64)


def _bytes(array: np.ndarray) -> np.ndarray:
    return array[..., np.newaxis].view(np.uint8)


def _lanes(records: np.ndarray, dtype: DType) -> np.ndarray:
    """Each record as a row of numbers."""
    return np.asarray(records)[..., np.newaxis].view(dtype)


@dataclass(frozen=True)
class _Decoder:
    """Makes the bytes along an array's last axis into native numbers."""

    dtype: DType

    def __call__(self, octets: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        packed = octets if octets.strides[-1] == 1 else np.ascontiguousarray(octets)
        numbers = packed.view(self.dtype)[..., 0]
        if out is None:
            return numbers.astype(self.dtype.newbyteorder("="))
        out[...] = numbers
        return out


def _lane_type(dtype: DType) -> DType | None:
    """The dtype in which a field is read, if lazy arrays can be reinterpreted as that."""
    base = np.dtype(np.int64) if dtype.kind in "mM" and dtype.isnative else dtype
    return base if is_supported(base) and (base.kind in "iu" or base.char in "fd") else None


class OutsideViews:
    """What a call has taken in of such arrays. Each is kept, lest its id come to be another's."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[Hashable, tuple[Any, Any]] = {}

    def clear(self) -> None:
        self._known.clear()

    def fact(self, array: Any, name: str) -> Any:
        """An attribute, guarded to stay as it is."""
        found = getattr(array, name)
        if (key := (id(array), name)) not in self._known:
            self._known[key] = array, found
            source = ir.Attribute(self._session.locate(array), name)
            # A copy, since the names of a dtype's fields can be changed in place.
            self._session.attempt.require(ir.Equal(source, Literal(deepcopy(found))))
        return found

    def view(self, function: Function, array: Any, *options: Any) -> Any:
        """What hooked code holds for a view of an array, which reads none of its elements."""
        key = id(array), function, repr(options)
        if key not in self._known:
            self.fact(array, "dtype")
            value, origin = function(array, *options), self._session.origin(array)
            source = origin and Computed(Literal(function), (origin, *map(Literal, options)))
            self._known[key] = (array, value), self._session.load((id(array), key), value, source)
        return self._known[key][1]

    def times(self, value: Any) -> Times | None:
        """An outside array or scalar as ticks that share its memory, if they can."""
        if value.dtype.kind not in "mM" or not value.dtype.isnative:
            return None
        ticks = self.view(_ticks, value)
        return None if type(ticks) is np.ndarray else Times(ticks, value.dtype)

    def decoded(self, array: np.ndarray) -> Any:
        """A copy of an array that is unaligned or has its bytes swapped, as it is now."""
        is_times, native = array.dtype.kind in "mM", array.dtype.newbyteorder("=")
        if not (is_times or is_supported(native)) or not (array.ndim and array.size):
            return MISSING
        # The step's result is in Fortran's order, so the axes go in from the innermost.
        axes = sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis]))
        octets = self.view(_bytes, array)
        if type(octets) not in LAZY_TYPES:
            return MISSING
        stored = np.dtype(array.dtype.str[0] + "i8") if is_times else array.dtype
        # A broadcast axis stays one, since it has no say in the order of a ufunc's result.
        if is_broadcast := any(
            n > 1 and not s for n, s in zip(array.shape, array.strides, strict=True)
        ):
            octets = octets[tuple(slice(None if stride else 1) for stride in array.strides)]
        if array.ndim > 1:
            octets = octets.transpose((*axes, array.ndim))
        shape, dtype = octets.shape[:-1], stored.newbyteorder("=")
        result = frontend.pure_step("decode", _Decoder(stored), octets, shape, dtype, has_out=True)
        if array.ndim > 1:
            result = result.transpose(np.argsort(axes).tolist())
        if is_broadcast:
            result = np.broadcast_to(result, array.shape)
        return Times(result, native) if is_times else result

    def field(self, records: Any, name: str) -> Any:
        """A view of a field. Those of one size share a storage, so that writes to them fuse."""
        dtype, offset = self.fact(records, "dtype").fields[name][:2]
        own, size = _lane_type(dtype.base), dtype.base.itemsize
        is_lane = own is not None and not (
            offset % size or records.itemsize % size or records.dtype.hasobject
        )
        if is_lane and records.size and dtype.itemsize:
            kinds = (_lane_type(x[0].base) for x in records.dtype.fields.values())
            lanes = self.view(
                _lanes, records, next(x for x in kinds if x is not None and x.itemsize == size)
            )
            if type(lanes) in LAZY_TYPES:
                first = offset // size
                if dtype.shape:
                    part = lanes[..., first : first + prod(dtype.shape)]
                    part = part.reshape(lanes.shape[:-1] + dtype.shape)
                else:
                    part = lanes[..., first]
                part = part if part.dtype == own else part.view(own)
                return Times(part, dtype.base) if dtype.base.kind in "mM" else part
        return self.view(getitem, records, name)
