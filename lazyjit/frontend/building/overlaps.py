"""Refuse the writes in which NumPy does not act as if it had copied an overlapping source.

It may then read an element that it has already overwritten, so NumPy itself makes such a write.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd
from operator import attrgetter
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray
from lazyjit.frontend.concrete.addresses import overlap, span
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported

_OVERWRITES = "NumPy overwrites the source as it reads it"
_MOST_WORK = 1000  # candidates that NumPy tries before it takes two views to overlap
_MIDDLE_ADDRESS = 1 << 62
_ELEMENTS = attrgetter("shape", "strides", "dtype")


def require_as_if_copied(target: Lazy, source: object) -> None:
    """Refuse `target[...] = source` if NumPy's copy of vectors would read its own writes."""
    if type(source) is not LazyArray or target.ndim != 1 or not source.ndim:
        return
    count, write_step, read_step = target.size, target.strides[0], source.strides[-1]
    if count < 2 or source.size != count or write_step == read_step or write_step * read_step <= 0:
        return
    distance = _distance(target, source)
    if distance is None:
        return
    if write_step < 0:  # NumPy turns both round
        distance += (read_step - write_step) * (count - 1)
        write_step, read_step = -write_step, -read_step
    is_aligned = target.itemsize == source.itemsize and distance % target.itemsize == 0
    if not is_aligned or _reads_own_writes(count, write_step, read_step, distance):
        raise Unsupported(_OVERWRITES)


def require_apart(target: Lazy, sources: Iterable[Any]) -> None:
    """Refuse sources that overlap the target, unless they are its very elements."""
    for source in sources:
        distance = _distance(target, source) if type(source) is LazyArray else None
        if distance is None or (not distance and _ELEMENTS(source) == _ELEMENTS(target)):
            continue
        places = (target._layout, _MIDDLE_ADDRESS), (source._layout, _MIDDLE_ADDRESS + distance)
        written, read = [layouts.at_address(*place) for place in places]  # they are never read
        if np.may_share_memory(written, read, max_work=_MOST_WORK):  # type: ignore[arg-type]
            raise Unsupported(_OVERWRITES)


def _distance(target: Lazy, source: Lazy) -> int | None:
    """The bytes from the target's first element to the source's, if they may share memory."""
    written, read = target._storage, source._storage
    if not (target.size and source.size):
        return None
    if written is read:
        return _offset(source) - _offset(target)
    if not (written.exposed and read.exposed and overlap(span(written.base), span(read.base))):
        return None
    if not isinstance(written.base, np.ndarray):  # device memory, which NumPy never sees
        return None
    return int(read.base.ctypes.data + _offset(source) - written.base.ctypes.data - _offset(target))


def _offset(view: Lazy) -> int:
    """The bytes from the first element of a storage to that of a view."""
    layout, whole = current.recorder.bindings.pinned(view._layout), view._storage.layout
    index = np.unravel_index(layout.offset, whole.extent)
    steps = zip(index, layouts.permute(whole.strides, whole.order), strict=True)
    return sum(int(i) * stride for i, stride in steps) + view.itemsize * (layout.part == "imag")


def _reads_own_writes(count: int, write_step: int, read_step: int, distance: int) -> bool:
    """Whether some `write_step * i == distance + read_step * j`, with `i` copied before `j`."""
    common = gcd(write_step, read_step)
    if distance % common:
        return False
    write, read, gap = write_step // common, read_step // common, distance // common
    # The solutions are evenly spaced, so `i - j` is extreme at the first or the last.
    least, most = max(0, -(-gap // write)), min(count - 1, (gap + read * (count - 1)) // write)
    residue = gap * pow(write, -1, read)
    first, last = least + (residue - least) % read, most - (most - residue) % read
    if first > last:
        return False
    lags = [(write * i - gap) // read - i for i in (first, last)]
    is_backwards = distance < 0 < distance + count * read_step
    return min(lags) < 0 if is_backwards else max(lags) > 0
