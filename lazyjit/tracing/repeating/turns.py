"""Take the remaining turns of one execution of a loop, piece by piece."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import islice, repeat
from operator import itemgetter
from types import CellType, FunctionType
from typing import Any, NamedTuple
from weakref import getweakrefcount

import numpy as np

from lazyjit import metrics
from lazyjit.replay.objects import ATOMS, MISS
from lazyjit.tracing.repeating.attempts import Path
from lazyjit.tracing.repeating.pieces import TracedPiece
from lazyjit.tracing.repeating.signals import HeldSignals
from lazyjit.tracing.rewrite.outlining import FINISHED, HEADER, ITEM, LIST, NEXT, Cuts, Piece
from lazyjit.tracing.rewrite.repeats import RestOfLoop
from lazyjit.tracing.state import loop_choice

# Tracing a turn takes longer than NumPy needs for a statement of this many elements.
HEAVIEST_CUT = 300_000
_MOST_VARIANTS = 2  # of one point, before it is taken to change on every turn
_MOST_PATHS = 1024
_ENDLESS = 2**62

_TURNS = metrics.counter("RepeatedTurn")


class Stage(NamedTuple):
    """A piece, bound to one execution of its loop."""

    function: FunctionType
    pick: Callable[[dict[str, Any]], tuple[Any, ...]]
    traced: TracedPiece | None  # None if plain Python runs it


def _picker(names: tuple[str, ...]) -> Callable[[dict[str, Any]], tuple[Any, ...]]:
    return itemgetter(*names) if len(names) > 1 else lambda values: tuple(map(values.get, names))


def _has_finaliser(value: object) -> bool:
    kind = type(value)
    is_inert = kind in ATOMS or kind is np.ndarray
    return not is_inert and (hasattr(kind, "__del__") or getweakrefcount(value) > 0)


class Turns:
    """Holds the loop's variables until `close`. Subclasses decide when to stop."""

    def __init__(
        self, loop: RestOfLoop, find: Callable[[Piece, Hashable], TracedPiece], cuts: Cuts
    ) -> None:
        closure, body = loop.closure, loop.site.body
        self.loop, self.cuts, self.signals = loop, cuts, HeldSignals()
        self.taken = self.traces = 0
        self.why = ""  # plain Python should take the rest
        self.reasons: dict[int, str] = {}  # for the cuts
        self.values: dict[str, Any] = {}
        self._cells: dict[str, CellType] = defaultdict(CellType)
        self._cells.update(
            zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True)
        )
        self._cells[LIST] = CellType(loop.collected)
        for name in body.variables - body.shared:
            with suppress(ValueError):
                self.values[name] = self._cells[name].cell_contents
        unbound = body.live - self.values.keys()
        dead = body.assigned - body.live
        lasting = {name for name in dead if _has_finaliser(self.values.get(name))}
        self.shared = body.shared | unbound | lasting
        self._own = body.assigned - self.shared
        for name in self._own.intersection(self.values):
            self._cells[name].cell_contents = None  # or the first arrays would outlive the loop
            if name in dead:
                del self.values[name]
        self._shapes = tuple(
            (name, value.shape, value.dtype)
            for name, value in sorted(self.values.items(), key=itemgetter(0))
            if type(value) is np.ndarray
        )
        self._find = find
        self._items = repeat(None) if loop.items is None else loop.items
        self._stages: dict[int, Stage] = {}
        self._seen: set[Path] = set()
        self._variants: dict[int, set[Hashable]] = defaultdict(set)
        self._usual: Path | None = None  # of the latest turn, if such turns may go in a block
        self._is_brief = True
        self._is_foreseen = False
        self._due = 0  # the turns of a block that is to be traced

    def close(self) -> None:
        for name in self._own.intersection(self.values):
            self._cells[name].cell_contents = self.values[name]
        _TURNS.value += self.taken

    def meet(self, path: Path) -> None:
        """Note a path that this execution has not taken before."""

    def vet(self, point: int, stage: Stage) -> bool:
        """Whether a piece is fit to be traced. If not, the cuts have changed."""
        return True

    def plain(self, function: FunctionType) -> FunctionType:
        """What to call for a piece of cuts."""
        raise NotImplementedError

    def cut(self, point: int, why: str) -> None:
        self.cuts |= {point}
        self.reasons.setdefault(point, why)
        self._stages.clear()
        self._usual = None

    def _stage(self, point: int) -> Stage:
        while (stage := self._stages.get(point)) is None:
            body = self.loop.site.body
            piece = body.piece(point, self.cuts, self.shared)
            cells = tuple(self._cells[name] for name in piece.code.co_freevars)
            function = FunctionType(piece.code, self.loop.closure.__globals__, None, None, cells)
            if piece.is_plain:
                stage = Stage(self.plain(function), _picker(piece.parameters), None)
            else:
                vars(function)["moving"] = body.assigned | {ITEM}
                stage = Stage(function, _picker(piece.parameters), self._find(piece, self._shapes))
            if piece.is_plain or self.vet(point, stage):
                self._stages[point] = stage
        return stage

    def foresee(self, item: Any) -> Path:
        """What a turn with this item would do, up to any obstacle."""
        function, pick, traced = self._stage(HEADER)
        assert traced is not None
        return traced.probe((function, 1, None, *pick(self.values | {ITEM: item})))

    def take(self, most: int) -> int:
        """Take about so many turns, and say where the last has led."""
        values, signals, stages, seen = self.values, self.signals, self._stages, self._seen
        end = self.taken + most
        for values[ITEM] in self._items:
            way = HEADER
            while way >= HEADER:
                function, pick, traced = stages.get(way) or self._stage(way)
                if traced is None:
                    way, changes = function(1, None, *pick(values))
                    values |= changes
                    continue
                signals.is_holding = self._is_brief
                if self._usual and not way and self._takes_a_block(function, pick, traced):
                    way = NEXT
                else:
                    path, changes = traced.__call__(function, 1, None, *pick(values))
                    values |= changes
                    if path not in seen:
                        self._note(path)
                    if path.may_group and not way:
                        self._usual = path
                    way = path.way
                signals.is_holding = False
                if signals.waiting:
                    signals.release()
            self.taken += 1
            if way != NEXT or self.taken >= end or self.why:
                return way
        return FINISHED

    def _note(self, path: Path) -> None:
        self.traces += 1
        if len(self._seen) >= _MOST_PATHS:
            self._seen.clear()
        self._seen.add(path)
        self._is_brief &= path.weight <= loop_choice.MOST_OUT_OF_TOUCH
        for point, effort in path.efforts.items():
            variants = self._variants[point]
            if len(variants) <= _MOST_VARIANTS:
                variants.add(effort)
            if effort.elements < HEAVIEST_CUT:
                if point == path.obstacle:
                    self.cut(point, path.why)
                elif len(variants) > _MOST_VARIANTS:
                    self.cut(point, "it needs another replay on each turn")
        self.meet(path)

    def _takes_a_block(
        self, function: FunctionType, pick: Callable[..., tuple[Any, ...]], traced: TracedPiece
    ) -> bool:
        loop, values, usual = self.loop, self.values, self._usual
        assert usual is not None
        step, left, item = None, _ENDLESS, values[ITEM]
        if loop.indices is not None:
            step = loop.indices.step
            left = -((item - loop.indices.stop) // step)
            values[ITEM] = item - step
        elif loop.items is not None:
            return False
        given = pick(values)
        values[ITEM] = item
        turns, result = traced.replay_block(function, step, given, left)
        if not turns:
            is_first = not (self._is_foreseen or traced.blocks or left == _ENDLESS)
            self._is_foreseen = True
            turns = traced.wanted_block(usual, left if is_first else 1)
            if not 0 < turns <= left:
                return False
            if (result := traced.add_block((function, turns, step, *given))) is MISS:
                return False
        values |= result[1]
        self.taken += turns - 1
        next(islice(self._items, turns - 1, turns - 1), None)
        return True
