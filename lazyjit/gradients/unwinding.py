"""The backward pass over a whole tape: the pending nodes, and then each segment from the last."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.pending.recording import STRETCH_ENDS
from lazyjit.gradients.activity import Source
from lazyjit.gradients.segments import Segment, Work
from lazyjit.gradients.sweep import Sweep
from lazyjit.gradients.tape import Tape
from lazyjit.gradients.terms import Cotangent, Scratch, filled
from lazyjit.gradients.totals import Total
from lazyjit.ir.nodes import Node


def cotangents(tape: Tape, result: Node, variables: Sequence[Source]) -> list[Node | None]:
    """The derivatives of a scalar in the variables. None is zero."""
    unwinding = _Unwinding(tape)
    with Scratch():
        unwinding.sweep([(result, Cotangent(filled(1, (), result.dtype)))])
    for block in tape.segments.blocks_backwards():
        unwinding.go_back_over(block)
    with Scratch():
        totals = map(unwinding.totals.get, variables)
        return [total.result().node if total else None for total in totals]


class _Unwinding:
    """Between syncs, every node that is still needed is in a storage, or in a tape's reading."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._unsynced = tape.pending_work
        self._recomputed: dict[Source, Storage] = {}
        self.totals: dict[Source, Total] = {}

    def sweep(self, seeds: list[tuple[Node, Cotangent]]) -> None:
        Sweep(self._tape.activity, self.totals).run(seeds)
        self._tape.activity.forget()

    def go_back_over(self, block: list[Segment]) -> None:
        if not any(source in self.totals for segment in block for source in segment.results):
            return
        dropped = {x.source for each in block for x in each.readings.values() if x.data is None}
        for segment in block:
            if wanted := [source for source in segment.results if source in dropped]:
                self._recompute(segment, wanted)
        while block:
            self._go_back(block.pop())

    def _recompute(self, segment: Segment, wanted: list[Source]) -> None:
        self._make_room(segment.work)
        with Scratch():
            made = segment.rebuilt(self._recomputed_node)
        store = self._tape.recorder.store_node
        self._recomputed |= {source: store(made[source.position]) for source in wanted}

    def _recomputed_node(self, source: Source) -> Node:
        return self._recomputed[source].node

    def _go_back(self, segment: Segment) -> None:
        for source in segment.results:
            self._recomputed.pop(source, None)
        if reached := [source for source in segment.results if source in self.totals]:
            self._make_room(segment.work)
            with Scratch():
                made = segment.rebuilt(self._recomputed_node)
                self.sweep([(made[x.position], self.totals.pop(x).result()) for x in reached])

    def _make_room(self, work: Work) -> None:
        """Give each stretch a graph of its own, so that equal stretches share one plan."""
        if self._unsynced.operations and (work.fills_a_stretch or self._unsynced.fills_a_stretch):
            self._sync()
        self._unsynced = self._unsynced.plus(work)

    def _sync(self) -> None:
        recorder = self._tape.recorder
        with Scratch():
            changed = (source for source, total in self.totals.items() if not total.is_stored)
            found = {x: self.totals[x].result() for x in sorted(changed, key=attrgetter("serial"))}
        parked = {x: (recorder.store_node(node), gaps) for x, (node, gaps) in found.items()}
        del found
        for source in parked:
            del self.totals[source]
        recorder.materialise_all(STRETCH_ENDS)
        for source, (storage, gaps) in parked.items():
            self.totals[source] = Total.of_stored(Cotangent(storage.node, gaps))
        self._unsynced = Work()
