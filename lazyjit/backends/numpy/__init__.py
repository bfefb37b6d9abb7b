"""The reference backend: run a graph in the interpreter, with no plan."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyjit.backends.interface import Backend, Program, Scheduler
from lazyjit.ir import validation
from lazyjit.ir.faults import Found
from lazyjit.ir.graph import Graph
from lazyjit.ir.interpreter import copied, evaluate
from lazyjit.ir.nodes import Data
from lazyjit.ir.overwrites import Overwrites
from lazyjit.ir.scalar import Numeric


class ReferenceProgram(Program):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, arrays: Sequence[np.ndarray], scalars: Sequence[Numeric]) -> list[Any]:
        graph, run = self.graph, Overwrites(self.graph)
        found: list[Found] = []
        deque(evaluate(graph, arrays, scalars, found, run), maxlen=0)
        data = (k for k, entry in enumerate(graph.entries) if entry.kind is Data)
        inputs = dict(zip(data, arrays, strict=True))
        outputs: list[np.ndarray] = []
        taken: set[int] = set()
        # A value may be a view of a target, so all are copied before any target is written.
        for position, target, axes in graph.results:
            value = run.values[position]
            is_own = position in run.owned and position not in taken and value.base is None
            if not (is_own or (target is not None and _is_same(value, inputs[target]))):
                value = copied(value)
            taken.add(position)
            outputs.append(value if axes is None else value.transpose(axes).copy(order="K"))
        for number, (_, target, _) in enumerate(graph.results):
            if target is not None:
                if not _is_same(outputs[number], inputs[target]):
                    inputs[target][...] = outputs[number]
                outputs[number] = inputs[target]
        return [*outputs, *found]


def _is_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two arrays of one shape have each element at the same address."""
    axes = zip(one.shape, one.strides, other.strides, strict=True)
    return one.ctypes.data == other.ctypes.data and all(n < 2 or a == b for n, a, b in axes)


class ReferenceBackend(Backend):
    def prepare(self, graph: Graph, schedule: Scheduler) -> ReferenceProgram:
        if validation.enabled:
            from lazyjit.ir.validate_graph import validate_graph

            validate_graph(graph)
        return ReferenceProgram(graph)


BACKEND = ReferenceBackend()
