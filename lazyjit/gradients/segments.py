"""Keep the graphs that have run, and as few of their inputs as it takes to compute them again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from lazyjit.events import Site
from lazyjit.gradients.activity import STORED, Activity, Source
from lazyjit.ir import builder, marks, nodes
from lazyjit.ir.graph import Capture, Entry
from lazyjit.ir.nodes import Node

# Checkpoints of up to this many bytes in all are worth more than the time to compute them again.
SPARE_BYTES = 16 << 20
# A stretch of a loop ends at either of these. The first takes a fraction of a second to plan. With
# the second, what its backward pass keeps is still near the processor.
_STRETCH_OPERATIONS = 320
_STRETCH_ELEMENTS = 1 << 22


class Work(NamedTuple):
    """What the recorder has counted."""

    operations: int = 0
    elements: int = 0

    def plus(self, other: Work, sign: int = 1) -> Work:
        return Work(*(mine + sign * theirs for mine, theirs in zip(self, other, strict=True)))

    @property
    def fills_a_stretch(self) -> bool:
        return self.operations >= _STRETCH_OPERATIONS or self.elements >= _STRETCH_ELEMENTS


@dataclass(eq=False, slots=True)
class Reading:
    """An array that a segment reads. Without `data`, its source must be computed again."""

    source: Source | None
    data: Node | None


class _Outline(NamedTuple):
    entries: tuple[Entry, ...]
    sites: tuple[Site | None, ...]


class Segment(NamedTuple):
    """A graph that has run. The stretches of a loop share one outline."""

    outline: _Outline
    readings: dict[int, Reading]  # each of these tables is by position
    parameters: dict[int, Node]
    labels: dict[int, object]
    results: list[Source]
    work: Work

    def rebuilt(self, recomputed: Callable[[Source], Node]) -> list[Node]:
        """New nodes that compute the same, without giving its warnings again."""
        made: list[Node] = []
        for position, ((_, op, places, shape, dtype), site) in enumerate(
            zip(*self.outline, strict=True)
        ):
            builder.recording.site = site
            if reading := self.readings.get(position):
                source, data = reading.source, reading.data
                assert data or source
                made.append(marks.labelled(data or recomputed(source), source or STORED))  # type: ignore[arg-type]
            elif position in self.parameters:  # a replay knows a parameter by its node
                made.append(self.parameters[position])
            else:
                silent = op._replace(watch=None) if nodes.watch_of(op) else op  # type: ignore[call-arg]
                operands = tuple([made[place] for place in places])
                made.append(builder.node(silent, operands, shape, dtype, self.labels.get(position)))
        return made


class Segments:
    """The segments of a tape, in *blocks* of equal length, whose inputs are the checkpoints.

    What one segment of a block gives to another is dropped. There are at most twice as many blocks
    as each has segments, so both grow as the square root of the segments.
    """

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._outlines: dict[_Outline, _Outline] = {}
        self._produced = 0  # bytes
        self.all: list[Segment] = []
        self.block_length = 1

    def add(self, captured: Capture, results: Sequence[Node], work: Work) -> Segment:
        activity, number = self._activity, len(self.all)
        outline = _Outline(captured.graph.entries, tuple(node.site for node in captured.nodes))
        segment = Segment(self._outlines.setdefault(outline, outline), {}, {}, {}, [], work)
        for position, node in enumerate(captured.nodes):
            if type(node.op) is nodes.Data:
                segment.readings[position] = Reading(activity.source_of(node), node)
            elif type(node.op) is nodes.Param:
                segment.parameters[position] = node
            elif (label := marks.label_of(node)) is not None:
                segment.labels[position] = label
        for node, result in zip(results, captured.graph.results, strict=True):
            serial = origin(node, activity)
            source = Source(activity.owner, node in activity, serial, number, result.position)
            segment.results.append(source)
            self._produced += prod(node.shape) * node.dtype.itemsize
        self.all.append(segment)
        self._thin(number)
        return segment

    def _thin(self, newest: int) -> None:
        start = newest
        while self._produced > SPARE_BYTES and len(self.all) > 2 * self.block_length**2:
            self.block_length, start = 2 * self.block_length, 0
        for number in range(start, len(self.all)):
            first = number - number % self.block_length
            for reading in self.all[number].readings.values():
                if reading.source and reading.source.segment >= first:
                    reading.data = None

    def blocks_backwards(self) -> Iterator[list[Segment]]:
        """Give up the blocks, from the last, so that each checkpoint is freed after its use."""
        while self.all:
            first = (len(self.all) - 1) // self.block_length * self.block_length
            block, self.all[first:] = self.all[first:], []
            yield block


def origin(node: Node, activity: Activity) -> int:
    """The serial of the node that computed a value, which may since have been stored."""
    while (source := activity.source_of(node)) is None and marks.label_of(node) is not None:
        node = node.operands[0]
    return source.serial if source else node.serial
