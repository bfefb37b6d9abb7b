"""Reorder a run of launches over large arrays, so that rows are used again while in cache.

The rows of all the arrays are cut into *tiles*. In a *phase*, each tile takes every launch as far
as it can without touching another tile's rows, which for a time-stepped stencil is a trapezoid.
The next phase cuts half a tile further on, and so fills the gaps. Every element is still computed
once, from the same values, so the results are those of the launches in order.

Sets of rows and of positions along a grid's first axis are the bits of integers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, cycle, groupby, pairwise

from lazyjit.ir.footprints import Access, accesses_of
from lazyjit.ir.plan import Launch
from lazyjit.structs import TupleStruct

TILE_BYTES = 640 * 1024  # fits the second-level cache
SHORTEST_ROW_BYTES = 512  # makes a part worth a call
_FLAT_ROW_POINTS = 512
MOST_ROWS = 2**15  # planning takes time in proportion to the rows times the tiles
FEWEST_TILE_ROWS = 8  # or the gaps would be most of the work
_FEWEST_TILES_PER_THREAD = 2  # with fewer, the arrays stay in the threads' caches anyway
_LEAST_REUSE = 1.3  # bytes moved over bytes touched
_WIDEST_REACH = 16  # rows that one access touches from one position
_MOST_UNSHARED_WORK = 200_000  # additions; a launch in few tiles runs on few threads
_LONGEST_STALL = 64  # launches without progress that end a phase


class Room(TupleStruct):
    """A slot's byte range in its owner. Temporaries share an owner, and reuse dead ones' ranges."""

    owner: object
    start: int
    end: int


class Part(TupleStruct):
    """A stretch of the first axis of a launch's grid, or with None all of the launch."""

    launch: int
    points: range | None


TilePhase = list[list[Part]]  # for each tile, in order
_Array = tuple[object, int]  # an owner and a start


class _Member(TupleStruct):
    """A launch that is cut into `positions` of `grain` points each, or has none and is small."""

    number: int
    positions: int
    grain: int
    extent: int
    traffic: int
    is_small: bool
    accesses: list[tuple[_Array, Access]]

    def part(self, positions: range) -> Part:
        points = range(positions.start * self.grain, min(positions.stop * self.grain, self.extent))
        return Part(self.number, points if self.positions else None)


class _Run:
    """Consecutive launches that agree on the length of a row in each array that they write."""

    def __init__(self) -> None:
        self.members: list[_Member] = []
        self.pitches: dict[_Array, int] = {}
        self.written: set[_Array] = set()
        self._irregular: set[_Array] = set()  # read other than row by row
        self._rooms: set[Room] = set()

    def admit(self, member: _Member, rooms: set[Room]) -> bool:
        pitches, irregular = dict(self.pitches), set(self._irregular)
        written = self.written | {array for array, access in member.accesses if access.writes}
        for array, access in member.accesses:
            is_by_rows = access.step >= SHORTEST_ROW_BYTES and not access.looks_up
            if access.looks_up or (
                member.positions
                and not (is_by_rows and pitches.setdefault(array, access.step) == access.step)
            ):
                irregular.add(array)
        straddles = any(
            new.owner == old.owner and new.start != old.start
            and new.start < old.end and old.start < new.end
            for new in rooms - self._rooms
            for old in self._rooms | rooms
        )  # fmt: skip
        if straddles or written & irregular:
            return False
        self.pitches, self.written, self._irregular = pitches, written, irregular
        self._rooms |= rooms
        self.members.append(member)
        return True


@dataclass(slots=True)
class _Work:
    """What is left of a launch. Position `i` touches row `i + d` for each `d` of an array."""

    member: _Member
    left: int
    reads: dict[_Array, set[int]]
    writes: dict[_Array, set[int]]
    reach: frozenset[int]


def _work(member: _Member, run: _Run) -> _Work:
    rows: dict[bool, dict[_Array, set[int]]] = {False: defaultdict(set), True: defaultdict(set)}
    for array, access in member.accesses:
        if array in run.written:
            low, high = access.low, access.high
            pitch = run.pitches.get(array)
            touched = range(low // pitch, (high - 1) // pitch + 1) if pitch else [0]
            few = touched if len(touched) <= _WIDEST_REACH else [-1]  # which no tile holds
            rows[access.writes][array].update(few)
    reach = frozenset().union(*rows[False].values(), *rows[True].values())
    return _Work(member, (1 << max(member.positions, 1)) - 1, rows[False], rows[True], reach)


def _stretches(bits: int) -> Iterator[range]:
    while bits:
        lowest = bits & -bits
        beyond = (bits + lowest) & ~bits
        yield range(lowest.bit_length() - 1, beyond.bit_length() - 1)
        bits &= -beyond


class _Tiles:
    """The two cuts of the rows into tiles. In the second, one tile holds both ends."""

    def __init__(self, rows: int, count: int) -> None:
        edges = [1 << rows * k // (2 * count) for k in range(2 * count + 1)]
        halves = [end - start for start, end in pairwise(edges)]
        self._cuts = [
            [halves[k - shift] | halves[k + 1 - shift] for k in range(0, 2 * count, 2)]
            for shift in (0, 1)
        ]
        self.inside = cache(self._inside)

    def _inside(self, cut: int, reach: frozenset[int]) -> list[int]:
        """For each tile, the positions that touch only its rows."""
        tiles = self._cuts[cut]
        positions = [-1] * len(tiles)
        for distance in reach:
            positions = [x & tile >> distance for x, tile in zip(positions, tiles, strict=True)]
        return positions

    def can_hold(self, work: _Work) -> bool:
        if min(work.reach, default=-1) < 0:
            return False
        return not work.left & ~(sum(self.inside(0, work.reach)) | sum(self.inside(1, work.reach)))

    def phases(self, works: list[_Work]) -> Iterator[TilePhase]:
        for cut in cycle((0, 1)):
            if not (works := [work for work in works if work.left]):
                return
            if phase := self._phase(cut, works):
                yield phase

    def _phase(self, cut: int, works: Iterable[_Work]) -> TilePhase:
        phase: TilePhase = [[] for _ in self._cuts[cut]]
        # The rows that earlier launches have yet to read, and to write.
        unread: dict[_Array, int] = defaultdict(int)
        unwritten: dict[_Array, int] = defaultdict(int)
        stall = 0
        for work in works:
            ready = work.left
            hazards = (work.reads, unwritten), (work.writes, unwritten), (work.writes, unread)
            for touched, pending in hazards:
                for array, distances in touched.items():
                    for distance in distances:
                        ready &= ~(pending[array] >> distance)
            stall += 1
            for parts, inside in zip(phase, self.inside(cut, work.reach), strict=True):
                for positions in _stretches(ready & inside) if ready else ():
                    parts.append(work.member.part(positions))
                    work.left &= ~(ready & inside)
                    stall = 0
            if stall > _LONGEST_STALL:
                break
            for touched, pending in (work.reads, unread), (work.writes, unwritten):
                for array, distances in touched.items():
                    for distance in distances:
                        pending[array] |= work.left << distance
        return [parts for parts in phase if parts]


def _schedule(run: _Run, threads: int) -> Iterator[TilePhase | int]:
    numbers = [member.number for member in run.members]
    height = max((member.positions for member in run.members), default=0)
    count = -(-height * sum(run.pitches.values()) // (TILE_BYTES * threads)) * threads
    is_cut_well = FEWEST_TILE_ROWS * count <= height <= MOST_ROWS
    if count < _FEWEST_TILES_PER_THREAD * threads or not is_cut_well:
        yield from numbers
        return
    works = [_work(member, run) for member in run.members]
    ends = [max(work.reach, default=0) + work.left.bit_length() for work in works]
    tiles = _Tiles(max(0, *ends), count)  # no tile holds a reversed input's rows, which are below 0

    def suits(work: _Work) -> bool:
        is_spread = work.member.is_small or 2 * work.member.positions >= height
        return is_spread and tiles.can_hold(work)

    for can_hold, group in groupby(works, suits):
        chosen = list(group)
        arrays = {array for work in chosen for array, _ in work.member.accesses}
        touched = height * sum(run.pitches.get(array, 0) for array in arrays)
        moved = sum(work.member.traffic for work in chosen)
        if can_hold and moved >= _LEAST_REUSE * touched and _has_two_large(chosen, touched):
            yield from tiles.phases(chosen)
        else:
            yield from (work.member.number for work in chosen)


def _has_two_large(works: Sequence[_Work], touched: int) -> bool:
    return sum(work.member.traffic > touched / 8 for work in works) > 1


def _is_small(launch: Launch) -> bool:
    return launch.traffic <= TILE_BYTES and launch.work <= _MOST_UNSHARED_WORK


def _member(
    number: int,
    launch: Launch,
    accesses: list[Access],
    rooms: Mapping[int, Room],
    pitches: Mapping[int, int],
) -> _Member | None:
    extent, *others = [launch.sizes[size.number] for size in launch.kernel.grid] or [1]
    step = min((access.step for access in accesses if access.writes), default=0)
    if launch.kernel.ordered or 0 in (extent, *others):
        return None
    if extent > 1 and step >= SHORTEST_ROW_BYTES:
        grain = 1
    elif _is_small(launch):
        grain = extent
    elif step > 0:  # a flattened loop, whose rows are those that other launches see
        known = [pitches[x.slot] // x.step for x in accesses if x.step > 0 and x.slot in pitches]
        grain = max(known, default=0) or _FLAT_ROW_POINTS
    else:
        return None
    placed = []
    for slot, writes, step, low, high, looks_up in accesses:
        reach = step * (grain - 1)
        span = low + min(reach, 0), high + max(reach, 0)
        placed.append((rooms[slot][:2], Access(slot, writes, step * grain, *span, looks_up)))
    positions = -(-extent // grain) if grain < extent else 0
    return _Member(number, positions, grain, extent, launch.traffic, _is_small(launch), placed)


def arrange(
    launches: Sequence[Launch | None], rooms: Mapping[int, Room], threads: int
) -> Iterator[TilePhase | int]:
    """Phases, and the numbers of launches that run by themselves, as any None does."""
    if sum(launch.traffic > TILE_BYTES * threads for launch in launches if launch) < 2:
        yield from range(len(launches))
        return
    run = _Run()
    accesses = [accesses_of(launch) if launch else [] for launch in launches]
    pitches = {x.slot: x.step for x in chain(*accesses) if x.step >= SHORTEST_ROW_BYTES}
    for number, launch in enumerate(launches):
        member = launch and _member(number, launch, accesses[number], rooms, pitches)
        used = {rooms[slot] for slot, _ in launch.pointers} if launch else set()
        if not (member and run.admit(member, used)):
            yield from _schedule(run, threads)
            run = _Run()
            if not (member and run.admit(member, used)):
                yield number
    yield from _schedule(run, threads)
