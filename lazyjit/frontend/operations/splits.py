"""Cutting an array into a list of views."""

from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building.arguments import axis_index, integer, integers, is_several
from lazyjit.frontend.building.operands import Tracked
from lazyjit.frontend.operations.views import along, viewable
from lazyjit.frontend.refusals import Unsupported
from lazyjit.frontend.routing import table

operation = partial(table.operation, is_view=True)


def _cuts(value: object) -> int | tuple[int, ...]:
    return integers(value) if is_several(value) else integer(value)


@operation(np.array_split)
def _array_split(ary: object, indices_or_sections: object, axis: object = 0) -> list[Lazy]:
    array, cuts = viewable(ary), _cuts(indices_or_sections)
    axis = axis_index(axis, array.ndim)
    if axis and not isinstance(ary, np.ndarray):
        raise Unsupported("NumPy cuts a list by its length, whatever the axis")
    if not isinstance(cuts, tuple):
        if cuts < 1:
            raise ValueError("there must be at least one section")
        each, longer = divmod(array.shape[axis], cuts)
        cuts = tuple(k * each + min(k, longer) for k in range(1, cuts))
    return [along(array, axis, *ends) for ends in zip((0, *cuts), (*cuts, None), strict=True)]


@operation(np.split)
def _split(ary: object, indices_or_sections: object, axis: Any = 0) -> list[Lazy]:
    array, cuts = viewable(ary), _cuts(indices_or_sections)
    if not isinstance(cuts, tuple) and array.shape[axis] % cuts:
        raise ValueError("the sections would not be equal")
    return _array_split(ary, cuts, axis)


@operation(np.hsplit)
def _hsplit(ary: Tracked, indices_or_sections: object) -> list[Lazy]:
    return _split(ary, indices_or_sections, int(np.ndim(ary) > 1))


@operation(np.vsplit)
def _vsplit(ary: Tracked, indices_or_sections: object) -> list[Lazy]:
    if np.ndim(ary) < 2:
        raise ValueError("the array needs two axes")
    return _split(ary, indices_or_sections, 0)


@operation(np.dsplit)
def _dsplit(ary: Tracked, indices_or_sections: object) -> list[Lazy]:
    return _split(ary, indices_or_sections, 2)
