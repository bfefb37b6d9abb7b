"""Walk the lists, tuples, dicts and slices in which arguments and results are nested."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES

_CONTAINERS = (list, tuple, deque)


def leaves(value: object) -> Iterator[Any]:
    """The items of nested arguments that are not containers. Lists of scalars are skipped."""
    if isinstance(value, _CONTAINERS):
        if not SCALAR_TYPES.issuperset(map(type, value)):
            for item in value:
                yield from leaves(item)
    elif type(value) is dict:
        yield from leaves(list(value.values()))
    elif type(value) is slice:
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def map_leaves(value: object, change: Callable[[Any], Any]) -> Any:
    """Apply a function to the leaves of nested arguments. An unchanged sequence is kept."""
    if isinstance(value, _CONTAINERS):
        items = [map_leaves(item, change) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if type(value) is dict:
        return {key: map_leaves(item, change) for key, item in value.items()}
    if type(value) is slice:
        return slice(*map(change, (value.start, value.stop, value.step)))
    return change(value)
