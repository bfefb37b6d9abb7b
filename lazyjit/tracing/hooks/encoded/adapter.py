"""Record subscripts, operators and NumPy's functions on records, times and unaligned numbers."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from types import MethodDescriptorType, MethodType
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LAZY_TYPES, Lazy, LazyArray, Selection
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function, is_supported
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.frontend.concrete.times import Times, astype
from lazyjit.replay.objects import MISSING, lookup
from lazyjit.tracing.hooks import containers, subscripts
from lazyjit.tracing.hooks.encoded.views import OutsideViews
from lazyjit.tracing.state.composites import Adapter, Composite, Recipe, settled
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Symbol, apply_to_scalars
from lazyjit.tracing.state.wrappers import ArrayMethod

_ARRAYS = (np.ndarray, np.recarray)
_TIME_SCALARS = (np.datetime64, np.timedelta64)
_UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply,
    operator.truediv: np.divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder,
    operator.eq: np.equal, operator.ne: np.not_equal, operator.lt: np.less,
    operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.neg: np.negative, operator.pos: np.positive, abs: np.absolute,
    operator.pow: np.power, operator.matmul: np.matmul, operator.invert: np.invert,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift, operator.rshift: np.right_shift,
}  # fmt: skip
_IN_PLACE = {
    in_place: function
    for function in _UFUNCS
    if (in_place := getattr(operator, f"i{function.__name__.rstrip('_')}", None))
}
_FACTS = frozenset({"dtype", "itemsize", "ndim", "shape", "size"})
# These only read their operands, and give new arrays of numbers in the machine's own byte order.
READERS: dict[str, Function] = {
    name: operator.attrgetter(name)(np)
    for name in """all allclose amax amin angle any argmax argmin argsort argwhere array_equal
    average bincount convolve corrcoef correlate count_nonzero cov cross cumprod cumsum diff dot
    flatnonzero histogram inner interp isclose isin kron max mean median min nanargmax nanargmin
    nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar nonzero outer
    polyval prod ptp searchsorted sinc std sum tensordot trace trapezoid unwrap var vdot where
    fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2 fft.ifftn fft.irfft fft.rfft fft.rfft2 fft.rfftn
    linalg.det linalg.inv linalg.norm linalg.solve""".split()
}
_METHODS: dict[str, Function] = READERS | {"astype": astype, "clip": np.clip}
# These move the elements of their first argument without looking at them.
_MOVERS = frozenset(
    {operator.getitem, np.broadcast_to, np.copy, np.flip, np.ravel, np.repeat, np.reshape, np.roll}
    | {np.take, np.tile, np.transpose}
)
_CONVERTERS = frozenset({np.array, np.asarray, np.asanyarray})
_BUILTINS = frozenset({len, operator.getitem, operator.setitem, *_UFUNCS, *_IN_PLACE, *_CONVERTERS})
_MOVING_METHODS = frozenset({"copy", "flatten", "ravel", "reshape", "transpose"})


class _Flat(NamedTuple):
    """The contents of `array.flat`, for an array in C order."""

    array: Lazy


def _method(name: str, holder: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(holder, name)(*args, **kwargs)


_VIEW = partial(_method, "view")


def _is_ordinary(array: np.ndarray) -> bool:
    return is_supported(array.dtype) and not any(x % array.itemsize for x in array.strides)


def _is_basic(key: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    return all(type(x) in (int, slice) or x is None or x is ... for x in items)


class EncodedAdapter(Adapter):
    def __init__(self, session: Session) -> None:
        self._session, self._views = session, OutsideViews(session)
        self._live: WeakSet[Composite] = WeakSet()

    @property
    def is_busy(self) -> bool:
        return bool(self._live)

    def settle(self, reason: str) -> None:
        if live := list(self._live):
            self._session.commit(self._session.compute(live, reason), live)
            for composite in live:
                composite.contents = None
        self.close()

    def close(self) -> None:
        self._live.clear()
        self._views.clear()

    def _new(self, kind: type, contents: Any, function: Function, *parts: Any) -> Composite:
        self._live.add(composite := Composite(kind, Recipe(function, parts), contents))
        return composite

    def _held(self, value: Any, recipe: Sequence[Any] = ()) -> Any:
        """What hooked code holds for a result. Times with no recipe are made from their ticks."""
        if type(value) is not Times:
            return MISSING if value is None else value
        kind = np.ndarray if type(value.ticks) in (LazyArray, Selection) else value.dtype.type
        return self._new(kind, value, *(recipe or (astype, value.ticks, value.dtype)))

    def _contents(self, value: Any) -> Any:
        """The `Times` or `_Flat` that share a value's memory, or else None."""
        if type(value) is Composite:
            return value.contents if value in self._live else None
        if type(value) in _TIME_SCALARS or type(value) is np.ndarray:
            return self._views.times(value) if self._is_input(value) else None
        return None

    def _is_input(self, value: Any) -> bool:
        return type(value) in _ARRAYS + _TIME_SCALARS and value in self._session.outside

    def _operand(self, value: Any, depth: int = 1) -> Any:
        """An argument for reading: plain data, a lazy value or `Times`. Otherwise MISSING."""
        value = settled(value)
        if type(found := self._contents(value)) is Times:
            return found
        if type(value) is np.ndarray and self._is_input(value) and not _is_ordinary(value):
            return self._views.decoded(value)
        if depth and type(value) in (list, tuple):
            items = [self._operand(x, 0) for x in containers.opened(self._session, value)]
            return MISSING if any(x is MISSING for x in items) else type(value)(items)
        return containers.as_data(self._session, value, arrays=True, symbols=bool(depth))

    def _is_encoded(self, value: Any) -> bool:
        value = settled(value)
        if type(value) in (list, tuple):
            return bool(value) and type(value[0]) is not type(value) and self._is_encoded(value[0])
        if type(value) is np.ndarray and _is_ordinary(value):
            return False
        return (type(value) is Composite and value in self._live) or self._is_input(value)

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        args, kind = tuple(map(settled, args)), type(function)
        if kind is ArrayMethod:
            return self._of_numbers(function, args, kwargs)
        if kind is MethodType and type(function.__func__) is MethodDescriptorType:
            return self._call_method(settled(function.__self__), function.__name__, args, kwargs)
        if function is np.datetime64 or function is np.timedelta64:
            return MISSING if kwargs else self._scalar(function, args)
        if function is getattr and len(args) == 2 and type(args[1]) is str:
            return self._attribute(*args)
        is_known = kind in (np.ufunc, type(np.sum)) or (kind is type(len) and function in _BUILTINS)
        if not is_known or not any(map(self._is_encoded, args)):
            return MISSING
        if self._session.origin(function):
            self._session.require_identity(function)
        if function is len and len(args) == 1:
            shape = self._attribute(args[0], "shape")
            return shape[0] if shape is not MISSING and shape else MISSING
        if function is operator.setitem:
            return self._assign(*args)
        if function in _IN_PLACE:
            return self._update(_IN_PLACE[function], function, *args)
        if function is operator.getitem and (found := self._subscript(*args)) is not MISSING:
            return found
        if function in _MOVERS or (function in _CONVERTERS and len(args) == 1 and not kwargs):
            return self._moved(function, args, kwargs)
        return self._computed(function, args, kwargs)

    def _computed(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given = [self._operand(value) for value in args]
        named = {name: containers.as_data(self._session, x) for name, x in kwargs.items()}
        if any(value is MISSING for value in (*given, *named.values())):
            return MISSING
        if Times in map(type, leaves(given)):
            return self._held(frontend.on_times(_UFUNCS.get(function, function), given, named))
        if function in _UFUNCS:
            return function(*given) if LAZY_TYPES & set(map(type, given)) else MISSING
        if type(function) is np.ufunc and len(args) == function.nin:
            return frontend.call(function, given, named)
        if function in READERS.values() and len(args) <= 2 + (function in (np.where, np.interp)):
            result = frontend.call(function, given, named)
            is_copy = result is given[0] and self._is_encoded(args[0])  # as in `np.diff(x, 0)`
            return MISSING if is_copy else result
        return MISSING

    def _moved(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        session, (first, *others) = self._session, args
        is_subscript = function is operator.getitem
        given = containers.as_data(session, tuple(others), arrays=True, symbols=is_subscript)
        named = {name: containers.as_data(session, x) for name, x in kwargs.items()}
        if given is MISSING or any(x is MISSING for x in named.values()):
            return MISSING
        if type(times := self._contents(first)) is not Times:
            # An unaligned array's copy will do for a subscript that copies in any case.
            is_copy = is_subscript and not _is_basic(given[0]) and LazyArray in map(type, given)
            is_native = type(first) is np.ndarray and first.dtype.isnative
            times = self._operand(first) if is_copy and is_native else MISSING
            if type(times) is not Times:
                return MISSING if times is MISSING else times[given[0]]
        has_out = "out" in kwargs or (function is np.take and others[2:])
        if type(times.ticks) not in (LazyArray, Selection) or has_out:
            return MISSING
        if frontend.handles(function):
            ticks = frontend.call(function, (times.ticks, *given), named)
        else:
            ticks = function(times.ticks, *given, **named)
        if ticks is times.ticks:
            return first
        is_view = frontend.shares_storage(ticks, times.ticks)
        recipe = (partial(function, **named), first, *given) if is_view else ()
        return self._held(Times(ticks, times.dtype), recipe)

    def _subscript(self, holder: Any, key: Any) -> Any:
        """A field, a slice of records or of unaligned numbers, or elements of `flat`."""
        if type(contents := self._contents(holder)) is _Flat:
            index = containers.as_data(self._session, key)
            if type(index) not in (int, slice):
                return MISSING
            part = contents.array.reshape(-1)[index]
            return part.copy() if type(index) is slice else part
        if contents is not None or type(holder) not in _ARRAYS or not self._is_input(holder):
            return MISSING
        if type(key) is str:
            if key not in (self._views.fact(holder, "dtype").names or ()):
                return MISSING
            return self._held(self._views.field(holder, key), (operator.getitem, holder, key))
        index = containers.as_data(self._session, key)
        if index is MISSING or not _is_basic(index) or holder.dtype.hasobject:
            return MISSING
        try:
            is_view = type(holder[index]) in _ARRAYS
        except IndexError:
            return MISSING
        return self._views.view(operator.getitem, holder, index) if is_view else MISSING

    def _assign(self, holder: Any, key: Any, value: Any) -> Any:
        if type(key) is str:
            holder, key = self._subscript(holder, key), ...
        index = containers.as_data(self._session, key, arrays=True, symbols=True)
        contents = holder if type(holder) is LazyArray else self._contents(holder)
        if holder is MISSING or index is MISSING or contents is None:
            return MISSING
        if type(holder) is LazyArray and not self._is_encoded(value):
            subscripts.set_item(self._session, holder, key, value)
            return None
        if (given := self._operand(value)) is MISSING:
            return MISSING
        if type(contents) is Times:
            if type(given) is not Times or given.dtype.kind != contents.dtype.kind:
                return MISSING
            if given.dtype != contents.dtype:
                given = frontend.on_times(astype, (given, contents.dtype), {})
            if given is None or type(contents.ticks) not in (LazyArray, Selection):
                return MISSING
            contents, given = contents.ticks, given.ticks
        elif Times in map(type, leaves([given])):
            return MISSING
        elif type(contents) is _Flat:
            if type(index) not in (int, slice) or type(given) in (list, tuple):
                return MISSING
            contents = contents.array.reshape(-1)
            # Other values would be repeated, or cast more strictly.
            is_array = type(given) in (LazyArray, Selection)
            if is_array and (given.shape, given.dtype) != (contents[index].shape, contents.dtype):
                return MISSING
        contents[index] = given
        return None

    def _update(self, function: Function, in_place: Function, left: Any, right: Any) -> Any:
        """An augmented assignment."""
        if containers.real_type(left) is not np.ndarray:
            return self._computed(function, (left, right), {})
        if type(left) in LAZY_TYPES:
            given = self._operand(right)
            return in_place(left, given) if type(given) in LAZY_TYPES else MISSING
        if type(times := self._contents(left)) is not Times:
            return MISSING
        result = self._computed(function, (left, right), {})
        found = result.contents if type(result) is Composite else None
        if found is None or (found.dtype, found.ticks.shape) != (times.dtype, times.ticks.shape):
            return MISSING
        times.ticks[...] = found.ticks
        return left

    def _attribute(self, holder: Any, name: str) -> Any:
        if type(holder) is LazyArray:
            flags: Any = holder.flags
            if name != "flat" or not flags.c_contiguous or not flags.writeable:
                return MISSING
            return self._new(np.flatiter, _Flat(holder), getattr, holder, name)
        if not self._is_encoded(holder) or type(holder) in (list, tuple):
            return MISSING
        kind, times = containers.real_type(holder), self._contents(holder)
        if type(times) is _Flat:
            return MISSING
        if name in _FACTS:
            if type(holder) is not Composite:
                return self._views.fact(holder, name)
            model = times.ticks if type(times.ticks) in LAZY_TYPES else np.int64(0)
            return times.dtype if name == "dtype" else getattr(model, name)
        if name == "T":
            return self._moved(np.transpose, (holder,), {})
        found = lookup(kind, name)
        if kind is np.recarray and found is MISSING and not vars(holder):
            return self._subscript(holder, name)
        is_known = name in _METHODS or name in _MOVING_METHODS or name == "view"
        is_method = is_known and type(found) is MethodDescriptorType
        return MethodType(found, holder) if is_method else MISSING

    def _call_method(
        self, holder: Any, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        if not self._is_encoded(holder):
            return MISSING
        if name in _MOVING_METHODS:
            return self._moved(partial(_method, name), (holder, *args), kwargs)
        if name == "view":
            return self._as_integers(holder, args, kwargs)
        if name == "astype" and len(args) == 1 and not kwargs and self._contents(holder) is None:
            given, dtype = self._operand(holder), containers.as_data(self._session, args[0])
            if type(given) is LazyArray and dtype is not MISSING:
                result = self._of_numbers(ArrayMethod(given, name), args, {})
                return given.astype(dtype) if result is MISSING else result
        function = _METHODS.get(name)
        return self._computed(function, (holder, *args), kwargs) if function else MISSING

    def _as_integers(self, holder: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        times = self._contents(holder)
        dtype = containers.as_data(self._session, args[0]) if len(args) == 1 else MISSING
        if kwargs or type(times) is not Times or type(times.ticks) is not LazyArray:
            return MISSING
        if (dtype := _dtype_of(dtype)) is None or dtype != np.int64:
            return MISSING
        # The ticks are now the user's, so the real times have to be a view of them, and no copy.
        while type(holder) is Composite and holder.recipe.function not in (astype, _VIEW):
            holder = holder.recipe.parts[0]
        if type(holder) is Composite:
            holder.recipe.function = _VIEW
        return times.ticks.view()

    def _of_numbers(
        self, method: ArrayMethod, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        """Integers that are converted to times, or viewed as such."""
        array, name = method
        dtype = _dtype_of(args[0]) if len(args) == 1 and not kwargs else None
        if dtype is None or dtype.kind not in "mM" or not dtype.isnative:
            return MISSING
        if name == "view" and type(array) is LazyArray and array.dtype == np.int64:
            return self._held(Times(array, dtype), (_VIEW, array, dtype))
        return (
            self._held(frontend.on_times(astype, (array, dtype), {}))
            if name == "astype"
            else MISSING
        )

    def _scalar(self, kind: Any, args: tuple[Any, ...]) -> Any:
        """A time that is spelled out, or a count of some unit."""
        if not args or not all(type(x) is str for x in args[1:]):
            return MISSING
        first, *unit = args
        is_text = type(first) is str and first.strip().lower() not in ("now", "today")
        number = frontend.current_value(first)
        if not is_text and (
            type(number) not in SCALAR_TYPES or not isinstance(number, int | np.integer)
        ):
            return MISSING
        self._session.require_identity(kind)
        value = self._session.attempt.call_pure(kind, (number, *unit), {})
        ticks = value.view(np.int64)
        if type(first) is Symbol:
            ticks = apply_to_scalars(self._session.attempt, np.int64, [first])
        return self._held(Times(ticks, value.dtype))


def _dtype_of(value: Any) -> Any:
    try:
        return np.dtype(value) if isinstance(value, str | type | np.dtype) else None
    except TypeError:
        return None
