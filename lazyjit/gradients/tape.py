"""The tape: the history of an objective's values, across the syncs that would erase it.

A dependence cannot be lost unseen. An active value is never bare data, even after a sync has stored
it: it stays under a label, and so looks pending. The one way to its memory is therefore to ask the
recorder for it, and that is a *leak*. Nothing computed after a leak may be the result.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from lazyjit.events import Site
from lazyjit.frontend.arrays.proxies import Lazy, Selection
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.building import emit
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.addresses import AddressRange, overlap, span
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.pending.recording import Recorder, current
from lazyjit.gradients.activity import STOP, STORED, Activity, Source
from lazyjit.gradients.segments import Reading, Segments, Work, origin
from lazyjit.ir import builder, casts, marks, nodes
from lazyjit.ir.graph import Output, capture, post_order
from lazyjit.ir.nodes import Node
from lazyjit.ir.scalar import BOOL

# A shorter loop, say over a network's layers, is better kept whole than computed twice.
_FEWEST_TURNS = 8
_FRAMES_OF_A_LOOP = 12  # that tell it from others; the first few are our own
_OVERLAP = "it is written to an array that overlaps another"
_CONFINED = ContextVar("confined", default=False)


class Leak(NamedTuple):
    """The first time that an active value's memory could be read."""

    serial: int
    site: Site
    reason: str


def _now() -> int:
    return builder.const(False, BOOL).serial


class Tape:
    """What one gradient knows of a recorder's past. `with tape:` has the recorder report to it."""

    def __init__(self, recorder: Recorder, substitute: Function) -> None:
        self.recorder, self._substitute = recorder, substitute
        self.activity = Activity(_now())
        self.segments = Segments(self.activity)
        self.leak: Leak | None = None
        self.has_made_text = False
        self.is_recording = True  # afterwards it only protects what the backward pass reads
        self._counted = self._counts()
        self._loops: dict[object, int] = {}  # the turns of each, from the outermost
        self._at_risk: dict[Node, list[Reading]] = {}  # by data that others might overwrite
        self._copies: dict[Node, Storage] = {}
        self._results: list[tuple[Storage, Source]] = []
        self._exposed: dict[Storage, None] = {}  # the caller's arrays that were given active values
        self._hiding: list[Storage] = []
        self._wanted: list[Storage] = []
        self._is_flush = False

    def __enter__(self) -> Self:
        self.recorder.tapes.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        tapes = self.recorder.tapes
        tapes.remove(self)
        for storage in self._exposed:
            if _is_hidden(storage) and not any(tape.follows(storage.node) for tape in tapes):
                storage.node = storage.node.operands[0]

    def _counts(self) -> Work:
        return Work(self.recorder.operations, self.recorder.elements)

    @property
    def pending_work(self) -> Work:
        return self._counts().plus(self._counted, -1)

    def variable(self, node: Node) -> tuple[Node, Source]:
        """A node with the same value, with respect to which the objective is differentiated."""
        source = Source(self.activity.owner, True, _now())
        return marks.labelled(node, source), source

    def follows(self, node: Node) -> bool:
        return self.is_recording and node in self.activity

    def may_have_leaked_into(self, result: Lazy | None) -> bool:
        if self.leak is None or result is None or result._storage.exposed:
            return self.leak is not None
        return origin(result._storage.node, self.activity) > self.leak.serial

    def note_leak(self, reason: str) -> None:
        if self.leak is None:
            self.leak = Leak(_now(), builder.recording.site or sites.site_of("call"), reason)

    # What follows is how the recorder reports.

    def is_asked(self, wanted: Sequence[Storage], reason: str, flush: bool) -> None:
        self._wanted, self._is_flush = list(wanted), flush
        in_reach: Iterable[Storage] = wanted
        if flush and not is_confined():
            in_reach = [*wanted, *self._exposed, *self.recorder.writes.written]
        if any(self.follows(storage.node) for storage in in_reach):
            self.note_leak(reason)

    def meets(self, addresses: AddressRange) -> None:
        for storage in (*self._exposed, *self.recorder.writes.written):
            if overlap(addresses, storage.span) and self.follows(storage.node):
                self.note_leak(_OVERLAP)

    def fall_back(
        self,
        run: Function,
        name: str,
        function: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        return self._substitute(run, name, function, args, kwargs)

    def ends_a_stretch(self) -> bool:
        frame = sys._getframe()
        calls: list[tuple[int, int]] = []
        while frame.f_back and len(calls) < _FRAMES_OF_A_LOOP:
            frame = frame.f_back
            calls.append((id(frame.f_code), frame.f_lasti))
        loops, loop = self._loops, tuple(calls)
        while loop in loops and next(reversed(loops)) != loop:  # the loops inside it have ended
            loops.popitem()
        loops[loop] = turns = loops.get(loop, -1) + 1
        if turns < _FEWEST_TURNS or not (self.is_recording and self.pending_work.fills_a_stretch):
            return False
        loops[loop] = 0
        return True

    def protect(self, stored: Sequence[Storage]) -> list[Storage]:
        """Copies of what the backward pass may read, and this sync or outside code may change."""
        is_anything = self._is_flush and not is_confined()
        changing = [storage.span for storage in stored if storage.data is not None]
        changing += [s.span for s in self._wanted if self._is_flush and s.data is not None]
        self._copies = {}
        if not (is_anything or changing):
            return []
        held = [data for data, readings in self._at_risk.items() if any(x.data for x in readings)]
        if any(self.follows(storage.node) for storage in stored):
            held += filter(self._may_change, post_order(storage.node for storage in stored))
        for data in dict.fromkeys(held):
            if is_anything or any(overlap(span(data.value), x) for x in changing):
                copy = builder.mapped(casts.cast(data.dtype, data.dtype), (data,), data.shape)
                self._copies[data] = self.recorder.store_node(copy)
        return list(self._copies.values())

    def _may_change(self, node: Node) -> bool:
        if type(node.op) is not nodes.Data:
            return False
        source = self.activity.source_of(node)
        return not (source and source.is_active) or any(s.data is node for s in self._exposed)

    def will_run(self, stored: Sequence[Storage]) -> None:
        results = [storage.node for storage in stored]
        if any(map(self.follows, results)):
            captured = capture([*map(Output, results)])
            segment = self.segments.add(captured, results, self.pending_work)
            self._results = list(zip(stored, segment.results, strict=True))
            for reading in segment.readings.values():
                if reading.data and self._may_change(reading.data):
                    self._at_risk.setdefault(reading.data, []).append(reading)
            self._drop_the_unread()
        self._counted = self._counts()
        self.activity.forget()

    def _drop_the_unread(self) -> None:
        count = len(self.segments.all)
        if not count % self.segments.block_length:
            pairs = self._at_risk.items()
            self._at_risk = {data: found for data, found in pairs if any(x.data for x in found)}

    def has_run(self) -> None:
        results, copies, self._results, self._copies = self._results, self._copies, [], {}
        for data, copy in copies.items():
            for reading in self._at_risk.pop(data, ()) if copy.data else ():
                reading.data = reading.data and copy.data
        for storage, source in results:
            if storage.data is None or not (storage.node is storage.data or _is_hidden(storage)):
                continue  # the graph failed
            if source.is_active or not storage.exposed:  # or others may change it unseen
                self.activity.results[storage.data.serial] = source
            if source.is_active and storage.exposed:
                self._exposed[storage] = None
        self._hiding = [s for s, source in results if source.is_active and s not in self._wanted]

    def hide(self) -> None:
        """Put the active results back under a label. It follows every tape's `has_run`."""
        for storage in self._hiding:
            if storage.node is storage.data:
                storage.node = marks.labelled(storage.node, STORED)
                if not storage.exposed:
                    storage.base = storage.data = None
        for data in (storage.data for storage in self._wanted if self._is_flush):
            if data and data not in self.activity:  # once lent, it cannot be computed again
                self.activity.results.pop(data.serial, None)
        self._hiding, self._wanted, self._is_flush = [], [], False
        self.activity.forget()


def _is_hidden(storage: Storage) -> bool:
    return marks.label_of(storage.node) is STORED and storage.node.operands[0] is storage.data


@contextmanager
def confined() -> Iterator[None]:
    """A block in which the code that is given real arrays can reach no others."""
    token = _CONFINED.set(True)
    try:
        yield
    finally:
        _CONFINED.reset(token)


def is_confined() -> bool:
    return _CONFINED.get()


def _tapes() -> list[Tape]:
    return [tape for tape in current.recorder.tapes if isinstance(tape, Tape) and tape.is_recording]


def note_leak(reason: str) -> None:
    for tape in _tapes():
        tape.note_leak(reason)


def note_text() -> None:
    """Note that the digits of an active value are about to be written out."""
    for tape in _tapes():
        tape.has_made_text = True


def has_made_text() -> bool:
    return any(tape.has_made_text for tape in _tapes())


def is_active(value: object) -> bool:
    """Whether a value depends on an argument that is being differentiated."""
    if not isinstance(value, Lazy):
        return False
    node = (value._whole if type(value) is Selection else value)._storage.node
    return any(tape.follows(node) for tape in current.recorder.tapes)


def without_gradient(value: Any) -> Any:
    """A copy for a reader that cannot affect the result smoothly, such as `print` or `bool`."""
    if not is_active(value):
        return value
    if type(value) is Selection:
        return emit.selection(without_gradient(value._whole), value._mask)
    order = value._layout.order
    copy = emit.fresh(marks.labelled(emit.node_of(value, order), STOP), order)
    return type(value)(copy._storage, copy._layout)
