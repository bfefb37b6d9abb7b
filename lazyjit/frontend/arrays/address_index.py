"""Find the storages that overlap a range of addresses, without looking at all the others."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from operator import itemgetter
from weakref import WeakSet, ref

from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.concrete.addresses import AddressRange, overlap

_START = itemgetter(0)
_FEWEST_SWEPT = 64


class AddressIndex:
    """Storages in order of their first address, which it holds weakly.

    There is a list for each power of two of their lengths, which bounds how far back to search.
    """

    def __init__(self) -> None:
        self._members: WeakSet[Storage] = WeakSet()
        self._unsorted: WeakSet[Storage] = WeakSet()  # most calls never ask for an address
        self._lists: dict[int, list[tuple[int, ref[Storage]]]] = defaultdict(list)
        self._entries = 0  # the dead included

    def add(self, storage: Storage) -> None:
        if storage not in self._members:
            self._members.add(storage)
            self._unsorted.add(storage)

    def meeting(self, addresses: AddressRange) -> list[Storage]:
        if self._entries > 2 * len(self._members) + _FEWEST_SWEPT:
            self._lists.clear()
            self._unsorted, self._entries = self._members.copy(), 0
        while self._unsorted:
            low, high = (storage := self._unsorted.pop()).span
            insort(self._lists[(high - low).bit_length()], (low, ref(storage)), key=_START)
            self._entries += 1
        (low, high), near = addresses, []
        for bits, entries in self._lists.items():
            first, end = (bisect_left(entries, x, key=_START) for x in (low - (1 << bits), high))
            near += [member() for _, member in entries[first:end]]
        return [x for x in near if x is not None and overlap(addresses, x.span)]
