"""Convert what the user passes to a rule into lazy values, as NumPy would into arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import Annotated, Any, TypeAlias

import numpy as np

from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS
from lazyjit.frontend.arrays.proxies import LAZY_TYPES, Lazy, LazyArray, LazyOrNumber, LazyScalar
from lazyjit.frontend.arrays.symbolic import Symbolic, current_value, satisfies, specialised
from lazyjit.frontend.building import emit, ranges
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, SCALAR_TYPES, limits, supported
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported, Unusual, unless_it_warns
from lazyjit.ir import builder
from lazyjit.ir.scalar import DType
from lazyjit.remedies import Remedy

_READY = SCALAR_TYPES | LAZY_TYPES


def as_operand(value: object) -> Any:
    """Convert anything but a scalar to a lazy value. A scalar stays as it is, and may be weak."""
    return value if type(value) in _READY or isinstance(value, Symbolic) else as_lazy(value)


def is_numpy_scalar(value: object) -> bool:
    return isinstance(current_value(value), np.generic)


def promoted(*operands: Any) -> DType:
    """`np.result_type`, in which Python's scalars are weak."""
    return _promoted(*[x.dtype.type if type(x) in LAZY_TYPES else emit.kind(x) for x in operands])


@lru_cache(CACHED_LAYOUTS)
def _promoted(*scalar_types: type) -> DType:
    return np.result_type(*(scalar_type(0) for scalar_type in scalar_types))


def as_lazy(value: Any, dtype: DType | None = None) -> Lazy:
    """`np.asarray(value)`, but lazy scalars stay scalars. `dtype` applies to Python's data."""
    if isinstance(value, Lazy):
        return value
    if type(value) in SCALAR_TYPES or isinstance(value, Symbolic):
        number = current_value(value)
        if dtype is None and type(number) is int and not satisfies(value, _fits_int64):
            number = value = specialised(value)  # its size decides its dtype
        return emit.fresh(emit.param(value, _dtype_of(number, dtype)))
    if type(value) in ARRAY_TYPES:
        proxy = _proxy_of(value)
        return boundary.snapshot(value) if proxy is None else proxy
    if type(value) not in (list, tuple, range):
        raise Unsupported(Remedy.OPERAND.of(f"an operand is a {type(value).__name__}"))
    if _is_literal(value):
        return boundary.constant(unless_it_warns(np.array, value, dtype))
    items = [as_lazy(item if dtype is None else storable(item, dtype), dtype) for item in value]
    dtype = dtype or reduce(np.promote_types, [item.dtype for item in items])
    if len({item.shape for item in items}) > 1:
        raise ValueError("the items have different shapes")
    rows = [builder.reshape(emit.node_of(emit.cast(x, dtype)), (1, *x.shape)) for x in items]
    return emit.fresh(builder.concat(rows, 0))


def _fits_int64(number: int) -> bool:
    return -(2**63) <= number < 2**63


def _dtype_of(number: object, dtype: DType | None) -> DType:
    array = np.asarray(number) if dtype is None else unless_it_warns(np.asarray, number, dtype)
    return supported(array.dtype)


def storable(value: object, dtype: DType) -> Any:
    """Prepare a value to be stored in an array. NumPy refuses a scalar that does not fit.

    A scalar that is known is converted, and any other is checked.
    """
    if isinstance(value, Symbolic) and dtype.kind in "iu" and type(value.value) is not int:
        if value.satisfies(partial(_fits, dtype)):
            return value
        value = value.specialise()
    if type(value) in SCALAR_TYPES:
        return unless_it_warns(np.array, [value], dtype)[0]
    if type(value) is LazyScalar and dtype.kind == "i" and _may_not_fit(value, dtype):
        current.recorder.check(emit.node_of(value), partial(_store_as, dtype))
    return value


def _fits(dtype: DType, number: Any) -> bool:
    least, greatest = limits(dtype)
    number = number.item() if isinstance(number, np.generic) else number
    return type(number) is not complex and bool(least <= number <= greatest)


def require_fitting(dtype: DType, *operands: object) -> None:
    """Refuse a Python integer that the dtype cannot hold, where NumPy would wrap it."""
    for number in operands if dtype.kind in "iu" else ():
        if emit.kind(number) is int and not _fits(dtype, current_value(number)):
            raise Unusual(f"a Python integer is out of range for {dtype}")


def _may_not_fit(value: Lazy, dtype: DType) -> bool:
    if value.dtype.kind not in "iu":
        return value.dtype.kind == "f"
    return not all(_fits(dtype, end) for end in ranges.of_node(emit.node_of(value)))


def _store_as(dtype: DType, value: object) -> None:
    np.empty(1, dtype)[0] = value


def _is_literal(items: Sequence[Any]) -> bool:
    return SCALAR_TYPES.issuperset(map(type, items)) or all(
        type(item) in SCALAR_TYPES or (type(item) in (list, tuple, range) and _is_literal(item))
        for item in items
    )


def _proxy_of(array: np.ndarray) -> Lazy | None:
    recorder = current.recorder
    if not recorder.listener.hooked and id(array) not in recorder.bindings.proxies:
        return None
    proxy = boundary.adopt(array)
    return proxy if isinstance(proxy, Lazy) else None


def as_target(value: Any) -> Lazy:
    """The proxy of an array that is to be written or viewed, so that a copy will not do."""
    proxy = _proxy_of(value) if type(value) in ARRAY_TYPES else value
    if not isinstance(proxy, LazyArray):
        raise Unsupported("the target is not a tracked array")
    return proxy


# A rule's parameter with one of these annotations is converted before the rule runs.
Array: TypeAlias = Annotated[Lazy, as_lazy]
ArrayOrScalar: TypeAlias = Annotated[LazyOrNumber, as_operand]
Tracked: TypeAlias = Annotated[Lazy, as_target]
