"""Learn the shapes, dtypes and layouts of a routine's results by calling it on small stand-ins.

Long axes are shortened in two ways, each of which keeps their order and their equalities. An axis
of a result must then follow one of them in both calls, or stay the same in both.
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS, Axes, Layout
from lazyjit.frontend.arrays.proxies import Lazy, LazyScalar
from lazyjit.frontend.arrays.symbolic import Symbolic, specialised
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, SCALAR_TYPES, Function, supported
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.ir import faults
from lazyjit.ir.incidents import held_back
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType

# The longest axis that a stand-in keeps, by the greatest rank. Some filters need long signals.
_LONGEST_KEPT = {0: 64, 1: 64, 2: 40, 3: 16}
_LONGEST_KEPT_BEYOND = 6
_HEAVY = 100
_MOST_ELEMENTS = 1 << 20
_MOST_CONSTANT_BYTES = 1 << 14  # of a call's options and lists, which caches keep
_OPTION_TYPES = SCALAR_TYPES | {str, type(None), type}


class _Slot(NamedTuple):
    """The place of an operand among a call's arguments."""

    number: int
    scalar: type | None  # the type that it has there, unless it is an array
    order: Any  # in which the user's array is contiguous, as a plan's view of it may not be


@dataclass(frozen=True)
class RoutineCall:
    """A library's function with its arguments, of which the operands are left open."""

    function: Function
    args: tuple[Any, ...] = field(compare=False)
    kwargs: dict[str, Any] = field(compare=False)
    spelling: bytes = field(repr=False)  # unlike `==`, it tells 1 from 1.0, and finds NaN equal

    @cached_property
    def _open_places(self) -> tuple[list[int], list[str]]:
        """Those of the arguments that are slots, or may hold some."""
        places = [k for k, x in enumerate(self.args) if isinstance(x, list | tuple)]
        return places, [name for name, x in self.kwargs.items() if isinstance(x, list | tuple)]

    def __call__(self, *operands: np.ndarray, **more: Any) -> Any:
        args, named, (places, names) = list(self.args), self.kwargs | more, self._open_places
        for place in places:
            args[place] = _filled(args[place], operands)
        for name in names:
            named[name] = _filled(named[name], operands)
        return self.function(*args, **named)


def _filled(value: Any, operands: Sequence[np.ndarray]) -> Any:
    if type(value) is _Slot:
        number, scalar, order = value
        return scalar(operands[number][()]) if scalar else np.asarray(operands[number], None, order)
    if type(value) in (list, tuple):
        return type(value)([_filled(item, operands) for item in value])
    return value


def _slotted(value: Any, operands: list[Lazy]) -> Any:
    """An argument with slots in place of its operands, which are added to the list."""
    if type(value) in (list, tuple):
        return type(value)([_slotted(item, operands) for item in value])
    scalar = value.dtype.type if type(value) is LazyScalar else None
    if isinstance(value, Symbolic) and isinstance(value.value, float):
        scalar = type(value.value)
    if scalar or isinstance(value, Lazy) or type(value) in ARRAY_TYPES:
        operands.append(operand := as_lazy(value))
        layout = operand._layout
        order = "C" if layout.c_contiguous else "F" if layout.f_contiguous else None
        return _Slot(len(operands) - 1, scalar, order)
    value = specialised(value)
    if type(value) not in _OPTION_TYPES and not isinstance(value, np.dtype):
        raise Unsupported(f"an argument is a {type(value).__name__}")
    return value


def opened(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[RoutineCall, list[Lazy]]:
    """A call with slots in place of its arrays and symbolic floats, and those operands."""
    operands: list[Lazy] = []
    given = _slotted(tuple(args), operands)
    named = {name: _slotted(value, operands) for name, value in kwargs.items()}
    try:
        spelling = pickle.dumps((given, named))
    except (pickle.PicklingError, AttributeError):
        raise Unusual("an argument is a local class") from None
    if len(spelling) > _MOST_CONSTANT_BYTES:
        raise Unsupported("it is given a long list, where an array would do")
    return RoutineCall(function, given, named, spelling), operands


class ExpectedArray(NamedTuple):
    """What a routine's result will be like."""

    dtype: DType
    shape: Shape
    order: Axes
    is_scalar: bool = False
    is_view: bool = False


class Forecast(NamedTuple):
    """A routine's results, and the type of tuple that holds them. Flags stand for themselves."""

    results: tuple[ExpectedArray | bool, ...]
    holder: type | None = None


def _stand_in(layout: Layout, lengths: Mapping[int, int], heavy: str) -> np.ndarray:
    """An array of ones in the same memory order, with one `heavy` line. Pivots are zeros."""
    shape = tuple(lengths.get(n, n) for n in layout.shape)
    if prod(shape) > _MOST_ELEMENTS:
        raise Unsupported("an operand has too many axes")
    extent = layouts.permute(shape, layout.order)
    if layout.c_contiguous or layout.f_contiguous:
        array = np.empty(extent, layout.dtype)
    else:
        array = np.empty((*extent, 2), layout.dtype)[..., 0]
    array = array.transpose(layouts.inverse(layout.order))
    if layout.dtype.kind in "iu" and len(shape) == 1:
        array[...] = 0
    else:
        array[...] = 1
        if heavy == "diagonal" and len(shape) > 1:
            array[...] += np.eye(*shape[-2:], dtype=layout.dtype)
        elif heavy and shape:
            array[-(heavy == "last")] = _HEAVY
    strides = [own if real else 0 for own, real in zip(array.strides, layout.strides, strict=True)]
    return as_strided(array, shape, strides) if layout.may_repeat else array


def _outcome(call: RoutineCall, operands: Sequence[Layout], lengths: Mapping[int, int]) -> Forecast:
    returned: list[Any] = []

    def attempt(arrays: Sequence[np.ndarray]) -> None:
        returned.append(call(*arrays))

    # Matrices may have to be positive definite, whole or in bands, and coefficients normalised.
    for heavy in ("diagonal", "", "first", "last"):
        arrays = [_stand_in(layout, lengths, heavy) for layout in operands]
        before = [array.copy() for array in arrays]
        with faults.logged():
            if held_back(attempt, arrays):
                break
    else:
        raise Unusual("its result cannot be foreseen for these arguments")
    (result,) = returned
    items = result if isinstance(result, tuple) else (result,)
    expected = tuple(map(_expected, items))
    is_shared = any(np.may_share_memory(item, array) for item in items for array in arrays)
    if is_shared or not all(map(np.array_equal, arrays, before)):
        raise Unsupported("it overwrites or returns its operand")
    holder = type(result) if isinstance(result, tuple) else None
    if holder not in (None, tuple) and not hasattr(holder, "_make"):
        raise Unsupported(f"it returns a {type(result).__name__}")
    return Forecast(expected, holder)


def _expected(result: Any) -> ExpectedArray | bool:
    if type(result) is bool:
        return result
    if isinstance(result, np.generic):
        return ExpectedArray(supported(result.dtype), (), (), is_scalar=True)
    if type(result) is not np.ndarray or not result.flags.writeable:
        raise Unsupported(f"it returns a {type(result).__name__}")
    order = layouts.memory_order(result.shape, [result.strides])
    is_view = not result.flags.owndata
    return ExpectedArray(supported(result.dtype), result.shape, order, is_view=is_view)


def _shortenings(operands: Sequence[Layout]) -> list[dict[int, int]]:
    rank = max((len(layout.shape) for layout in operands), default=0)
    kept = _LONGEST_KEPT.get(rank, _LONGEST_KEPT_BEYOND)
    long = sorted({n for layout in operands for n in layout.shape if n > kept})
    return [{n: kept + k * gap for k, n in enumerate(long, 1)} for gap in (1, 2)]


@lru_cache(CACHED_LAYOUTS)
def forecast(call: RoutineCall, *operands: Layout, shape: Shape | None = None) -> Forecast:
    """What the call gives for operands of these layouts. A rule may know its one result's shape."""
    if not all(layout.size for layout in operands):
        raise Unsupported("an operand is empty")
    one, other = _shortenings(operands)
    first = _outcome(call, operands, one)
    if shape is not None:
        (result,) = first.results
        assert isinstance(result, ExpectedArray)
        return first._replace(results=(result._replace(shape=shape),))
    second = _outcome(call, operands, other) if one else first
    lengths = {(one[n], other[n]): n for n in one}

    def restored(a: ExpectedArray | bool, b: ExpectedArray | bool) -> ExpectedArray | bool:
        if isinstance(a, bool) or isinstance(b, bool):
            return a
        pairs = list(zip(a.shape, b.shape, strict=False))
        is_alike = a._replace(shape=b.shape) == b
        if not is_alike or any(m != n and (m, n) not in lengths for m, n in pairs):
            raise Unsupported("the shape of its result cannot be foreseen")
        return a._replace(shape=tuple(lengths.get(pair, pair[0]) for pair in pairs))

    return first._replace(results=tuple(map(restored, first.results, second.results)))
