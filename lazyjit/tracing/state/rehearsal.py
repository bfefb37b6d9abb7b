"""A dry run: values for a trace to branch on, with no effect and no compiling.

The trace is then thrown away. It only shows whether the call can be replayed, so a value that is
wrong costs at worst a poor choice between kernels and NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np

from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.ir import nodes
from lazyjit.ir.graph import Capture
from lazyjit.ir.interpreter import evaluate
from lazyjit.tracing import probing

T = TypeVar("T")

# A small call may still write to a large array, which would have to be copied whole.
MOST_ELEMENTS = 1 << 17
_FREE = (nodes.Data, nodes.View)


def blanks(captured: Capture) -> list[Any]:
    """Zero-filled stand-ins for a graph's results."""
    results = []
    for position, target, axes in captured.graph.results:
        node = captured.nodes[position]
        if target is not None:
            results.append(captured.nodes[target].value)
        else:
            blank = np.zeros(node.shape, node.dtype)
            results.append(blank if axes is None else blank.transpose(axes))
    return results


def quietly(call: Callable[[], T]) -> T:
    with np.errstate(all="ignore"):
        return probing.filtered("ignore", call)


class Rehearsal:
    """The copies that take a dry run's writes and draws."""

    def __init__(self) -> None:
        self.is_guessing = False  # whether it has made values up
        self._copies: dict[int, tuple[object, Any]] = {}  # by id, with the original

    def current(self, value: Any) -> Any:
        """What the dry run has made of an array."""
        return self._copies.get(id(value), (value, value))[1]

    def generator(self, generator: T) -> T:
        if id(generator) not in self._copies:
            self._copies[id(generator)] = generator, deepcopy(generator)
        copy: T = self.current(generator)
        return copy

    def copies(self, arguments: Any) -> Any:
        """The arguments of a call that may write to its arrays."""

        def copy(value: Any) -> Any:
            if type(value) is np.ndarray and id(value) not in self._copies:
                self._copies[id(value)] = value, value.copy("K")
            return self.current(value)

        return map_leaves(arguments, copy)

    def run(self, captured: Capture) -> list[Any]:
        graph = captured.graph
        if any(x.kind not in _FREE and prod(x.shape) > MOST_ELEMENTS for x in graph.entries):
            self.is_guessing = True
            return blanks(captured)
        arrays = list(map(self.current, captured.arrays))
        values: list[Any] = quietly(partial(list, evaluate(graph, arrays, captured.scalars)))
        results = []
        for position, target, axes in graph.results:
            value = np.array(values[position], order="C")
            if target is not None:
                written = captured.nodes[target].value
                self._copies[id(written)], value = (written, value), written
            results.append(value if axes is None else value.transpose(axes))
        return results
