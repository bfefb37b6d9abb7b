"""Count the memory that pending work keeps alive where NumPy would have freed it.

An array is *stranded* once the program has dropped it, for as long as a pending node reads it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary, ref

from lazyjit.events import Site
from lazyjit.frontend.arrays.proxies import Selection
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.ir import builder

# Pending work may keep this much alive, besides half of what the program itself holds.
SPARE_BYTES = 16 << 20
# A smaller array takes little more memory than the nodes that read it, whose number is bounded.
FEWEST_BYTES = 2048
# A time step replaces each field of its state. Cutting it short would free none of them sooner.
_FIELDS = 8
# So many masks are more than one turn of a loop and the next would use on one line.
_PILED_MASKS = 3


class Ledger:
    """The sizes of one recorder's arrays, and which of them are stranded."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget every array, and so drop the weak references that would block its `resize`."""
        self.is_due = False  # whether enough has been dropped or selected to look again
        self._owned: dict[ref[Storage], int] = {}
        self._stranded: dict[int, tuple[ref[Any], int]] = {}  # by the array's id
        self._replaced: dict[int, int] = {}  # those of them that were state at the last sync
        self._bytes = self._largest = 0
        self._consumed = 0  # bytes of new data that were stranded since the last sync
        self._allowance = SPARE_BYTES
        self._selections: dict[Site | None, WeakValueDictionary[int, Selection]] = {}

    def own(self, storage: Storage, array: object, *, is_state: bool) -> None:
        """Track a storage's array. A loop replaces its state, but new data like draws piles up."""
        size = storage.layout.size * storage.layout.dtype.itemsize
        if size >= FEWEST_BYTES:
            self._owned.pop(ref(storage), None)
            dropped = partial(_dropped, ref(self), ref(array), is_state)
            self._owned[ref(storage, dropped)] = size

    def _strand(self, array: object, size: int, is_state: bool) -> None:
        key = id(array)
        if key in self._stranded:
            return
        self._stranded[key] = ref(array, partial(_freed, ref(self), key)), size
        if is_state:
            self._replaced[key] = size
        else:
            self._consumed += size
        self._bytes += size
        self._largest = max(self._largest, size)
        self.is_due |= self._bytes > self._allowance

    def synced(self, *, flush: bool) -> None:
        """Reset the counts after a sync. After a flush, what is still alive is not ours to free."""
        self._replaced.clear()
        self._consumed = 0
        if flush:
            self._stranded.clear()
            self._bytes = self._largest = 0
        self._allowance = SPARE_BYTES
        self.is_due |= self._bytes > self._allowance

    def has_consumed_much(self) -> bool:
        return self._consumed > SPARE_BYTES

    def is_overdrawn(self, pending: Callable[[], list[Storage]]) -> bool:
        """Whether too much is stranded, given the program's values that are not in memory yet."""
        if self._bytes <= self._allowance:
            return False
        held = sum(self._owned.copy().values())
        held += sum(s.layout.size * s.layout.dtype.itemsize for s in pending() if s.base is None)
        state = min(sum(self._replaced.copy().values()), _FIELDS * self._largest)
        self._allowance = SPARE_BYTES + max(held // 2, self._largest) + state
        return self._bytes > self._allowance

    def select(self, selection: Selection) -> None:
        """Track a masked read, which holds the whole array where NumPy's holds a part."""
        size = selection._whole.nbytes
        if size >= FEWEST_BYTES:
            alike = self._selections.setdefault(builder.recording.site, WeakValueDictionary())
            alike[id(selection)] = selection
            self.is_due |= len(alike) >= _PILED_MASKS and len(alike) * size > SPARE_BYTES

    def piled_selections(self) -> list[Selection]:
        """Remove and return the masked reads that a loop has piled up."""
        piled: list[Selection] = []
        for alike in self._selections.values():
            waiting = [x for x in alike.values() if type(x) is Selection]
            masks = {x._mask._storage.node for x in waiting}
            size = sum(x._whole.nbytes for x in waiting)
            if len(masks) >= _PILED_MASKS and size > SPARE_BYTES:
                piled += waiting
                alike.clear()
        return piled


# These hold the ledger weakly, so that it needs no garbage collection. Any thread may call them.


def _dropped(owner: ref[Ledger], base: ref[Any], is_state: bool, storage: ref[Storage]) -> None:
    if (ledger := owner()) is not None:
        size = ledger._owned.pop(storage, 0)
        if (array := base()) is not None:
            ledger._strand(array, size, is_state)


def _freed(owner: ref[Ledger], key: int, _: ref[Any]) -> None:
    if (ledger := owner()) is not None and (entry := ledger._stranded.pop(key, None)):
        ledger._replaced.pop(key, None)
        ledger._bytes -= entry[1]
