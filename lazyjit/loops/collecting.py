"""Collect the items of `np.array([... for ...])` without making an object of each number."""

from __future__ import annotations

from typing import Any

import numpy as np

# Those that fit a word. An item's tag is the position of its type.
NUMBER_TYPES: tuple[type, ...] = (
    *(bool, int, float, np.bool_, np.float32, np.float64),
    *(np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
)
_MOST_RESERVED = 1 << 24


class Collector:
    """Stands in for the list. Its items are the numbers in `words`, and then those in `items`.

    Only machine code adds to the first, while there is room and the second is empty.
    """

    __slots__ = ("_is_for_array", "append", "count", "items", "tags", "words")

    def __init__(self, callee: object) -> None:
        self._is_for_array = callee is np.array
        self.items: list[Any] = []
        self.append = self.items.append
        self.count = 0

    def reserve(self, count: int) -> None:
        size = min(count, _MOST_RESERVED) * self._is_for_array
        self.words, self.tags = np.empty(size, np.int64), np.empty(size, np.uint8)

    def _numbers(self, tag: int) -> np.ndarray:
        dtype = np.dtype(NUMBER_TYPES[tag])
        return self.words[: self.count].view(dtype)[:: self.words.itemsize // dtype.itemsize]

    def result(self) -> Any:
        """The list, or something of which `np.array` makes the same array."""
        if not self.count:
            return self.items
        tags = self.tags[: self.count]
        first, last = int(tags.min()), int(tags.max())
        present = [k for k in range(first, last + 1) if k in (first, last) or (tags == k).any()]
        columns = {tag: self._numbers(tag) for tag in present}
        if not self.items and len({column.dtype for column in columns.values()}) == 1:
            return columns[first]
        pairs = enumerate(tags.tolist())
        return [*(NUMBER_TYPES[tag](columns[tag][k]) for k, tag in pairs), *self.items]
