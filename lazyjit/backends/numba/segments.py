"""Group a plan's launches into *segments*, which the driver runs with no Python between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from math import prod
from operator import call
from typing import Any, NamedTuple

from lazyjit.backends import threads
from lazyjit.backends.numba import driver, workers
from lazyjit.backends.numba.driver import LaunchRow
from lazyjit.backends.numba.render import unit_points
from lazyjit.ir.loops import Store, walk
from lazyjit.ir.plan import Launch

# Times are estimates in nanoseconds, for one core.
BRIEF_NS = 5_000  # less is not worth releasing the GIL for
CHUNK_NS = 10_000  # the least work that repays claiming it
WAKE_NS = 100_000  # the least work in a segment that pays for waking a thread
SEGMENT_NS = 50_000_000  # Python gets a chance to handle Ctrl-C this often
_MOST_CHUNKS = 4 * threads.MOST_THREADS
_MOST_SLICES = 1024  # a launch that needs more may well be too large to allocate
_ADDITIONS_PER_NS = 8
_BYTES_PER_NS = 16
_CALL_NS = 30


class Portion(NamedTuple):
    """A launch, or a slice of a long one."""

    row: LaunchRow
    nanoseconds: int
    continues: bool


def portions(
    launch: Launch, address: int, frame: Sequence[tuple[int, int]], inputs: int
) -> list[Portion]:
    """A long launch is cut up, unless an interruption would leave an input half written."""
    kernel = launch.kernel
    *outer, last = [1] + [launch.sizes[size.number] for size in kernel.grid]
    units = prod(outer) * -(-last // unit_points(kernel))
    time = _CALL_NS + max(launch.work // _ADDITIONS_PER_NS, launch.traffic // _BYTES_PER_NS)
    count = max(min(time // (2 * SEGMENT_NS), _MOST_SLICES, units // threads.MOST_THREADS), 1)
    if count > 1 and any(slot < inputs for slot in _written(launch)):
        count = 1
    chunks = 1 if kernel.ordered else min(time // count // CHUNK_NS, units // count, _MOST_CHUNKS)
    edges = [units * k // count for k in range(count + 1)]
    rows = (LaunchRow(address, begin, end, max(chunks, 1), frame) for begin, end in pairwise(edges))
    return [Portion(row, time // count, launch.continues) for row in rows]


def _written(launch: Launch) -> list[int]:
    stores = (x for x in walk(chain(*launch.kernel.levels)) if isinstance(x, Store))
    return [launch.pointers[store.address.pointer][0] for store in stores]


class Segment:
    def __init__(self, members: Sequence[Portion]) -> None:
        rows = [row for row, _, _ in members if row.begin < row.end]
        self._table, self._launches = driver.table(rows), len(rows)
        shared = sum(time for row, time, _ in members if row.chunks > 1)
        widest = max((row.chunks for row in rows), default=1)
        self._most_threads = min(widest, 1 + shared // WAKE_NS)
        self.is_brief = sum(time for _, time, _ in members) < BRIEF_NS
        self._drive = driver.entries().holding if self.is_brief else driver.entries().releasing

    def run(self, cells: Any) -> None:
        if self._most_threads == 1:
            self._drive(self._table, cells, None, driver.ALONE)
        else:
            list(map(call, self.calls(cells)))

    def calls(self, cells: Any) -> list[Callable[[], None]]:
        """Builtins that run it, when called in order."""
        team = min(self._most_threads, threads.count())
        if team == 1:
            return [partial(self._drive, self._table, cells, None, driver.ALONE)]
        drive = partial(self._drive, self._table, cells, driver.progress(self._launches))
        summons = workers.summons(team - 1, partial(drive, driver.HELPING))
        return [*summons, partial(drive, driver.LEADING)]


def _is_long_and_serial(portion: Portion) -> bool:
    return portion.row.chunks == 1 and portion.nanoseconds > WAKE_NS


def grouped(members: Iterable[Portion]) -> Iterator[Segment]:
    """The steps of one write stay together. Otherwise no worker is kept waiting for long."""
    pending: list[Portion] = []
    time = 0
    for portion in members:
        if pending and not pending[-1].continues:
            changes = _is_long_and_serial(portion) != _is_long_and_serial(pending[-1])
            if changes or time + portion.nanoseconds > SEGMENT_NS:
                yield Segment(pending)
                pending, time = [], 0
        pending.append(portion)
        time += portion.nanoseconds
    if pending:
        yield Segment(pending)
