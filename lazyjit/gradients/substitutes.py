"""Take the place of a NumPy call that has no rule, where that can be done without a leak."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyScalar
from lazyjit.frontend.arrays.symbolic import Symbolic, current_value
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.operations import ufuncs
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import REFUSALS, Unsupported
from lazyjit.gradients.tape import confined, is_active, without_gradient
from lazyjit.ir import builder
from lazyjit.ir.scalar import DType

# These give only positions, counts and truths, which do not change smoothly.
_QUERIES = frozenset(
    """all allclose any argmax argmin argpartition argsort argwhere array_equal array_equiv contains
    count_nonzero digitize equal flatnonzero greater greater_equal isclose isfinite isin isinf isnan
    less less_equal lexsort matrix_rank nanargmax nanargmin nonzero not_equal
    searchsorted""".split()
)
# These only move elements about. For each, the places and names of the arguments that hold them.
_MOVING: dict[Function, tuple[int | str, ...]] = {
    **dict.fromkeys((np.block, np.column_stack, np.concatenate, np.dstack, np.hstack), (0,)),
    **dict.fromkeys((np.stack, np.vstack, np.delete, np.pad, np.repeat, np.resize), (0,)),
    **dict.fromkeys((np.roll, np.take, np.take_along_axis, np.tile), (0,)),
    **dict.fromkeys((np.compress, np.extract), (1, "a", "arr")),
    np.append: (0, 1, "values"),
    np.insert: (0, 2, "values"),
}
_MOVING_METHODS = ("compress", "getitem", "repeat", "take")
_MOVING_PADS = ("edge", "reflect", "symmetric", "wrap")
# These write the elements of the argument at this place into their first.
_WRITING = dict.fromkeys(("place", "put", "put_along_axis", "putmask", "setitem"), 2) | {
    "fill_diagonal": 1
}
_ARITHMETIC = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply,
    operator.truediv: np.divide, operator.pow: np.power, np.dot: np.multiply, np.inner: np.multiply,
}  # fmt: skip


def _spectral_norm(x: Any, ord: Any) -> Any:
    reduction = {2: "max", -2: "min", "nuc": "sum"}[ord]
    (_, _), values = x.shape, np.linalg.svd(x, compute_uv=False)
    return getattr(values, reduction)()


def _least_squares(a: Any, b: Any, rcond: Any = None) -> Any:
    """The shape of its residuals depends on the rank, so a replay guards on that."""
    a, b = as_lazy(a), as_lazy(b)
    (rows, columns), dtype = a.shape, np.result_type(a.dtype, b.dtype)
    if rcond is not None or dtype.char not in "dD" or b.ndim not in (1, 2) or len(b) != rows:
        raise Unsupported("only the usual form is spelled out")
    a, cut = emit.cast(a, dtype), np.finfo(float).eps * max(rows, columns)
    values, solution = np.linalg.svd(a, compute_uv=False), np.linalg.pinv(a, cut) @ b
    rank = np.int32(int((values > cut * values[0]).sum()))
    residuals = (abs(b - a @ solution) ** 2).sum(0).reshape(-1)
    return solution, residuals if rank == columns < rows else residuals[:0], rank, values


# Functions that NumPy runs better, written in operations that have rules.
_SPELLED_OUT: dict[Function, Function] = {
    np.linalg.norm: _spectral_norm,
    np.linalg.lstsq: _least_squares,
}


def substitute(
    run: Function, name: str, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Make a call. If it is given an active value that none of these cases fits, that is a leak."""
    given = list(leaves((tuple(args), dict(kwargs))))
    if any(map(_is_opaque, given)):
        return run(function, args, kwargs)
    with confined():
        if "out" in kwargs or "dtype" in kwargs or not any(map(is_active, given)):
            return run(function, args, kwargs)
        if name in _QUERIES and not any(map(_is_writeable_bool, args[1:])):
            return run(function, *map_leaves((tuple(args), dict(kwargs)), without_gradient))
        with suppress(Unsupported):  # from numbering the elements, before anything has run
            if name in _WRITING and len(args) > _WRITING[name] and isinstance(args[0], Lazy):
                return _written(run, function, list(args), kwargs, _WRITING[name])
            if places := _moving_places(name, function, args, kwargs):
                return _moved(run, function, args, kwargs, places)
        with as_a_rule(), suppress(*REFUSALS):
            if function in _ARITHMETIC and _has_scalar(args):  # only the result's type is special
                return ufuncs.apply(_ARITHMETIC[function], *args)
            if function in _SPELLED_OUT:
                return _SPELLED_OUT[function](*args, **kwargs)
        return run(function, args, kwargs)


def _has_scalar(args: Sequence[Any]) -> bool:
    kinds = {type(current_value(x)) for x in args}
    is_usual = kinds <= {float, int, complex, LazyScalar, LazyArray} and kinds != {LazyArray}
    return is_usual and len(args) == 2


def _moving_places(
    name: str, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[int | str, ...]:
    if function is np.pad:
        modes = [*args[2:], *kwargs.values()]
        return (0,) * (len(modes) == 1 and type(modes[0]) is str and modes[0] in _MOVING_PADS)
    places = _MOVING.get(function) or (0,) * (name in _MOVING_METHODS)
    may_have_out = any(isinstance(x, Lazy) and k not in places for k, x in enumerate(args) if k > 1)
    return () if may_have_out else places


def _is_opaque(value: Any) -> bool:
    """Whether NumPy might run somebody's code on meeting a value."""
    known = Lazy | Symbolic | np.generic | np.dtype | complex | float | int | str | range | type
    return not (
        isinstance(value, known) or type(value) is np.ndarray or value is None or value is ...
    )


def _is_writeable_bool(value: Any) -> bool:
    """Whether an argument may be a query's `out`, given by position."""
    return isinstance(value, Lazy) and value.dtype.kind == "b"


class _Pool:
    """The elements of some arrays, end to end. NumPy moves their numbers in their place."""

    def __init__(self, dtype: DType | None) -> None:
        self._dtype = dtype  # to which they are all cast, if not to their common one
        self._parts: list[Any] = []
        self._size = 0

    def numbered(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.numbered, value))
        array: Any = as_lazy(value)
        numbers = (emit.iota(array.size) + self._size).reshape(array.shape)
        self._parts.append(emit.copied(array, self._dtype).ravel())
        self._size += array.size
        return emit.decayed(numbers) if type(array) is LazyScalar else numbers

    def picked(self, numbers: Any) -> Lazy:
        numbers, pool = as_lazy(numbers), np.concatenate(self._parts)
        if not numbers.size:
            return emit.filled(0, numbers.shape, pool.dtype)
        order = numbers._layout.order
        return emit.fresh(builder.gather(emit.node_of(pool), [emit.node_of(numbers, order)]), order)  # type: ignore[arg-type]


def _moved(
    run: Function,
    function: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    places: Sequence[int | str],
) -> Any:
    with as_a_rule():
        pool = _Pool(as_lazy(args[0]).dtype if function is np.insert else None)
        given = [pool.numbered(x) if k in places else x for k, x in enumerate(args)]
        named = {k: pool.numbered(x) if k in places else x for k, x in kwargs.items()}
    numbers = run(function, given, named)
    if any(x is numbers for x in given) or _is_view(numbers, given):
        return run(function, args, kwargs)  # a write to it would have to reach the operand
    with as_a_rule():
        result = pool.picked(numbers)
        return result if isinstance(numbers, np.ndarray) else emit.decayed(result)


def _is_view(result: Any, given: Sequence[Any]) -> bool:
    real = result._real if isinstance(result, Lazy) else result
    arrays = (x._real for x in leaves(given) if isinstance(x, Lazy))
    return any(np.may_share_memory(real, array) for array in arrays)


def _written(
    run: Function, function: Function, args: list[Any], kwargs: Mapping[str, Any], place: int
) -> Any:
    target, value = args[0], args[place]
    # NumPy may read some of a value after it has overwritten them.
    overlaps = isinstance(value, Lazy) and value._storage is target._storage
    if overlaps or target.dtype.kind not in "fc" or not target._layout.writeable:
        return run(function, args, kwargs)
    with as_a_rule():
        pool = _Pool(target.dtype)
        args[0] = numbers = emit.copied(pool.numbered(target))
        args[place] = pool.numbered(as_lazy(value))
    run(function, args, kwargs)
    with as_a_rule():
        is_written = numbers != emit.iota(target.size).reshape(target.shape)
        emit.write(target, pool.picked(numbers), is_written)
    return None


@contextmanager
def as_a_rule() -> Iterator[None]:
    """A block whose operations are steps of one rule, as they may not be while a selection asks."""
    recorder = current.recorder
    was_in_rule, recorder.is_in_rule = recorder.is_in_rule, True
    try:
        yield
    finally:
        recorder.is_in_rule = was_in_rule
