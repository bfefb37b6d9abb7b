"""Take the place of a NumPy call that has no rule, where that can be done without a leak."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyScalar
from lazyjit.frontend.arrays.symbolic import Symbolic
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.pending.recording import current
from lazyjit.gradients.tape import confined, is_active, without_gradient
from lazyjit.ir import builder

# These give only positions, counts and truths, which do not change smoothly.
_QUERIES = frozenset(
    """all allclose any argmax argmin argpartition argsort argwhere array_equal array_equiv contains
    count_nonzero digitize equal flatnonzero greater greater_equal isclose isfinite isin isinf isnan
    less less_equal lexsort matrix_rank nanargmax nanargmin nonzero not_equal
    searchsorted""".split()
)
# These only move elements about. For each, the places and names of the arguments that hold them.
_MOVING: dict[str, tuple[int | str, ...]] = {
    **dict.fromkeys(
        """array asarray ascontiguousarray asfortranarray block column_stack concatenate copy delete
        dstack getitem hstack repeat resize roll rot90 stack take take_along_axis tile
        vstack""".split(),
        (0,),
    ),
    **dict.fromkeys(("compress", "extract", "choose"), (1, "a", "arr", "choices")),
    "append": (0, 1, "values"),
    "insert": (0, 2, "values"),
}
# These write the elements of one argument into their first.
_WRITING = {"setitem": 2, "place": 2, "put": 2, "putmask": 2, "put_along_axis": 2}


def substitute(
    run: Function, name: str, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Make a call. If it is given an active value that none of these cases fits, that is a leak."""
    given = list(leaves((tuple(args), dict(kwargs))))
    if any(callable(x) and not isinstance(x, type) for x in given) or any(map(_is_opaque, given)):
        return run(function, args, kwargs)
    with confined():
        if "out" in kwargs or "dtype" in kwargs or not any(map(is_active, given)):
            return run(function, args, kwargs)
        if name in _QUERIES and not any(map(_is_writeable_bool, args[1:])):
            return run(function, *map_leaves((tuple(args), dict(kwargs)), without_gradient))
        if name in _WRITING and len(args) > _WRITING[name] and isinstance(args[0], Lazy):
            return _written(run, function, list(args), kwargs, _WRITING[name])
        if name in _MOVING and not any(isinstance(x, type | np.dtype) for x in given):
            is_method = getattr(np, name, None) is not function and name != "getitem"
            places = (0,) if is_method and name != "choose" else _MOVING[name]
            return _moved(run, function, args, kwargs, places)
        return run(function, args, kwargs)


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

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._size = 0

    def numbered(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.numbered, value))
        array: Any = as_lazy(value)
        numbers = (emit.iota(array.size) + self._size).reshape(array.shape)
        self._parts.append(emit.copied(array).ravel())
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
        pool = _Pool()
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
    if target.dtype.kind not in "fc" or not target._layout.writeable:
        return run(function, args, kwargs)
    with as_a_rule():
        pool = _Pool()
        args[0] = numbers = emit.copied(pool.numbered(target))
        args[place] = pool.numbered(emit.cast(as_lazy(value), target.dtype))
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
