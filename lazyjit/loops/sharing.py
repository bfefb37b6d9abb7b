"""Share the independent turns of a loop among threads.

Each piece of the turns runs in a frame of its own, after copying what it may write. If one stops
early, the later ones are undone. So Python takes over from the state that one thread would give.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from lazyjit.backends import threads
from lazyjit.loops.flow import TURNS
from lazyjit.loops.handover import Handover, Stop
from lazyjit.loops.heap import Heap
from lazyjit.loops.routes import Cells
from lazyjit.loops.signals import despite_interrupts
from lazyjit.loops.versions import Version

if TYPE_CHECKING:
    from concurrent.futures import Executor

FEWEST_STEPS = 1 << 22  # about a millisecond's; waking a thread takes a tenth of that
STEPS_FOR_A_BYTE = 2  # of what a turn writes; with less work, copying that is too dear
_STEPS_IN_A_ROUND = 1 << 24  # for each thread
_MOST_COPIED = 1 << 23  # bytes, in a round
_PIECES = 3  # for each thread, so that uneven turns even out
_FUEL = 1 << 26
in_order = iter  # in which threads take the pieces; any would do


@cache
def _workers() -> Executor:
    from concurrent.futures import ThreadPoolExecutor  # few loops need it

    return ThreadPoolExecutor(threads.MOST_THREADS, "lazyjit-loop")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)


class _Piece:
    def __init__(self, memory: bytearray, heap: Heap, slabs: list[np.ndarray], end: int) -> None:
        self.memory, self.before, self.heap, self.end = memory, bytes(memory), heap, end
        self.slabs, self.copies = slabs, list[np.ndarray]()
        self.lock = threading.RLock()


class _Round:
    def __init__(self, handover: Handover, pieces: list[_Piece]) -> None:
        self._handover, self._pieces = handover, pieces
        self._waiting = in_order(pieces)
        self._horizon = pieces[-1].end  # no piece that ends after it is to start
        self._is_closed = False

    def _is_whole(self, piece: _Piece) -> bool:
        return self._handover.has_reached(piece.before, bytes(piece.memory), piece.end)

    def _run(self, piece: _Piece) -> None:
        with piece.lock:
            if not piece.copies and piece.end <= self._horizon and not self._is_closed:
                piece.copies = [slab.copy(order="K") for slab in piece.slabs]
                self._handover.call(piece.memory)
                if not self._is_whole(piece):
                    self._horizon = min(self._horizon, piece.end)

    def _work(self) -> None:
        for piece in self._waiting:
            self._run(piece)

    def _settle(self, cells: Cells) -> Stop:
        """It may be done twice."""
        self._is_closed, handover = True, self._handover
        for piece in self._pieces:
            with piece.lock:  # which its thread holds until it has stopped
                pass
        last = next(
            (k for k, x in enumerate(self._pieces) if not self._is_whole(x)), len(self._pieces) - 1
        )
        for piece in self._pieces[last + 1 :]:
            for slab, copy in zip(piece.slabs, piece.copies, strict=False):
                slab[...] = copy
        done = [(x.before, bytes(x.memory), x.heap) for x in self._pieces[: last + 1]]
        ran = [each for each in done if each[0] != each[1]] or done
        for before, after, heap in ran if handover.has_kept else ran[-1:]:
            stop = handover.restore(before, after, cells, heap)
        return stop._replace(spent=sum(handover.stop_of(*each[:2]).spent for each in ran))

    def run(self, team: int, cells: Cells) -> Stop:
        failure: BaseException | None = None
        try:
            with suppress(RuntimeError):  # the process has too many threads, or is about to exit
                for _ in range(team - 1):
                    _workers().submit(self._work)
            self._work()
            for piece in self._pieces:  # wait for it, or run it if its thread is late
                self._run(piece)
        except BaseException as error:
            failure = error
        return despite_interrupts(partial(self._settle, cells), failure)


def shared_run(
    version: Version, memory: bytearray, cells: Cells, heap: Heap, turn_steps: int
) -> Callable[[], Stop] | None:
    """What runs the next turns on several threads, if that is safe and pays."""
    independence, handover, first = (
        version.independence,
        version.handover,
        cells[TURNS].cell_contents,
    )
    assert independence and handover
    left = independence.turns(heap.found) - first
    if left < 2 or left * turn_steps < FEWEST_STEPS or (team := threads.count()) < 2:
        return None
    if not (slabs := independence.slabs(range(first, first + left), heap)):
        return None
    turn_bytes = sum(slab[:1].nbytes for slab in slabs) + 1
    count = min(left, max(team * _STEPS_IN_A_ROUND // turn_steps, team), _MOST_COPIED // turn_bytes)
    if count < 2 or turn_steps < STEPS_FOR_A_BYTE * turn_bytes:
        return None
    parts, pieces = min(count, _PIECES * team), []
    for start, end in pairwise(count * k // parts for k in range(parts + 1)):
        own = heap.fork()
        # The last piece goes on to find that the loop is over.
        turns = range(first + start, first + end + (end == left))
        frame = handover.narrowed(memory, own, turns, _FUEL)
        pieces.append(_Piece(frame, own, [slab[start:end] for slab in slabs], first + end))
    return partial(_Round(handover, pieces).run, team, cells)
