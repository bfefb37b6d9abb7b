"""The reference backend: evaluate a graph with NumPy, one entry at a time and with no plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyjit.backends.interface import Scheduler
from lazyjit.backends.numpy.evaluate import evaluate
from lazyjit.ir.faults import Found
from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel

__all__ = ["BACKEND", "evaluate"]


@dataclass(frozen=True)
class ReferenceProgram:
    graph: Graph
    plan: None = None

    def run(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        results = self.graph.results
        needed = {position for result in results for position in result[:2]}
        found: list[Found] = []
        every = enumerate(evaluate(self.graph, arrays, scalars, found))
        values = {position: value for position, value in every if position in needed}
        # A value may be a view of a target, so all are copied before any target is written.
        outputs = [_owned(values[result.position], result.axes) for result in results]
        for number, result in enumerate(results):
            if result.target is not None:
                values[result.target][...] = outputs[number]
                outputs[number] = values[result.target]
        return [*outputs, *found]


def _owned(value: np.ndarray, axes: tuple[int, ...] | None) -> np.ndarray:
    dense = np.array(value, order="C")
    return dense if axes is None else dense.transpose(axes).copy(order="K")


class ReferenceBackend:
    def prepare(self, graph: Graph, schedule: Scheduler) -> ReferenceProgram:
        return ReferenceProgram(graph)

    def listings(self, kernel: Kernel) -> dict[str, str]:
        return {}


BACKEND = ReferenceBackend()
