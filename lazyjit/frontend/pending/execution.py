"""Run the graph of a sync, and bind its results to their storages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING
from weakref import ref

import numpy as np

from lazyjit import backends, runtime, settings
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.concrete.addresses import span
from lazyjit.frontend.pending.bindings import Bindings
from lazyjit.frontend.pending.errors import DeferredErrors
from lazyjit.frontend.pending.listener import Executor
from lazyjit.frontend.pending.writes import StagedWrite, Writes
from lazyjit.ir import builder, nodes
from lazyjit.ir.graph import Capture, Output, capture
from lazyjit.ir.nodes import Node
from lazyjit.remedies import Remedy
from lazyjit.runtime import warn

if TYPE_CHECKING:
    from lazyjit.frontend.pending.devices import Devices


class Runner:
    """Runs a recorder's graphs. It shares the recorder's parts and its list of pending storages."""

    def __init__(
        self,
        bindings: Bindings,
        writes: Writes,
        errors: DeferredErrors,
        pending: list[ref[Storage]],
    ) -> None:
        self._bindings, self._writes, self._errors = bindings, writes, errors
        self._pending = pending
        self.devices: Devices | None = None  # once it has used a backend with its own memory
        self.horizon = -1  # nodes up to this serial number were there at the last run
        self.said: warn.Said = {}

    def reach_devices(self) -> Devices | None:
        if self.devices is None and backends.load(settings.current().backend).memory:
            from lazyjit.frontend.pending.devices import Devices  # kept out of `import lazyjit`

            self.devices = Devices(self._bindings)
        return self.devices

    def compile(self, captured: Capture) -> tuple[runtime.Compiled, Capture]:
        devices = self.reach_devices()
        return devices.compile(captured) if devices else (runtime.compile(captured), captured)

    def run(self, stored: list[Storage], executor: Executor) -> None:
        """Materialise these storages, then give the warnings and raise the deferred errors."""
        # A warning's handler may keep its frame, and so its callers' with their operands, which a
        # later sync would store. A generator's frame lets go of its callers.
        for _ in (report() for report in self._run(stored, executor)):
            pass

    def _run(self, stored: list[Storage], executor: Executor) -> list[Callable[[], object]]:
        tests = [Output(check.node) for check in self._errors.checks]
        written = self._writes.finished()
        captured = capture([_output(storage) for storage in stored] + tests)
        # The plan sees no hazard between different data nodes, so such a write takes two graphs.
        aliased = _aliased_data(captured) if written else set()
        staged = {storage: StagedWrite(storage) for storage in written if storage.data in aliased}
        if staged:
            stored = [storage for storage in stored if storage not in staged]
            inputs = [Output(node) for write in staged.values() for node in write.inputs]
            captured = capture([*map(_output, stored), *inputs, *tests])
            if warn.may_raise(captured.graph):  # a replay would raise between the two graphs
                reason = "a write to overlapping arrays may raise a floating-point error"
                self._bindings.listener.unrepeatable(Remedy.OVERLAP.of(reason), None)
        compiled, outcome = None, executor.rehearse(captured)
        if outcome is None:
            compiled, captured = self.compile(captured)
        checks = self._errors.take_checks()
        listener = self._bindings.listener
        try:
            if compiled:
                compiled.judges = [check.judge for check in checks]
                outcome = executor.run(compiled, captured)
            assert outcome is not None
            results = outcome[: len(captured.graph.results)]
            listener.ran(compiled, captured, results)
            if self.devices:
                results = self.devices.received(results, len(results) - len(checks))
            computed = iter(results)
            for storage, result in zip(stored, computed, strict=False):
                if storage.data is None:
                    self._bindings.attach(storage, result)
                else:
                    storage.node = storage.data
            for storage, write in staged.items():
                storage.node = write.rebuilt([builder.data(next(computed)) for _ in write.inputs])
        except BaseException:
            self._abandon([*stored, *staged])
            raise
        self.horizon = captured.nodes[-1].serial
        later = self._run(list(staged), executor) if staged else []
        judged = [partial(listener.derive, check.judge, next(computed)) for check in checks]
        warnings = [partial(compiled.warn, outcome, self.said)] if compiled else []
        return [*warnings, *later, *judged]

    def _abandon(self, stored: Sequence[Storage]) -> None:
        """Forget a graph that stopped midway, since some of its writes may have been made."""
        if all(storage.data is None for storage in stored):
            return
        if self.devices:
            self.devices.forget()
        for storage in stored:
            node = storage.node
            if storage.exposed and storage.data is not None:
                storage.node = storage.data
            else:
                storage.node = builder.node(_LOST, (), node.shape, node.dtype)
        self._pending[:] = [reference for reference in self._pending if reference() not in stored]


def _output(storage: Storage) -> Output:
    order = storage.layout.order
    if storage.data is not None or order == layouts.c_order(len(order)):
        return Output(storage.node, storage.data)
    return Output(storage.node, None, layouts.inverse(order))


def _lost(out: np.ndarray) -> None:
    raise RuntimeError("this array was lost when its computation was interrupted")


_LOST = nodes.Call(nodes.Primitive("lost", _lost))


def _aliased_data(captured: Capture) -> set[Node]:
    """The data nodes whose memory overlaps another's."""
    spans = [(span(x.value), x) for x in captured.nodes if isinstance(x.op, nodes.Data)]
    found: set[Node] = set()
    furthest, end = None, 0
    for (low, high), node in sorted(spans, key=itemgetter(0)):
        if furthest is not None and low < end:
            found |= {furthest, node}
        if high > end:
            furthest, end = node, high
    return found
