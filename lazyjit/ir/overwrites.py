"""Decide which writes the interpreter makes in place, and copy the live values they overlap."""

from __future__ import annotations

import numpy as np

from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Scatter, Update
from lazyjit.ir.versions import continues, partly_written


class Overwrites:
    """The live values of one run. Those of its results stay to the end."""

    def __init__(self, graph: Graph) -> None:
        self.values: dict[int, np.ndarray] = {}
        self._entries = entries = graph.entries
        self.last_use = {k: position for position, x in enumerate(entries) for k in x.operands}
        self.last_use.update((result.position, len(entries)) for result in graph.results)
        self._in_target = {k for versions in partly_written(graph).values() for k in versions}
        self.owned: set[int] = set()  # versions of an array that this run has made
        for position, (kind, op, operands, shape, _) in enumerate(entries):
            is_renamed = bool(operands) and operands[0] in self.owned
            if position not in self._in_target and (
                kind in (Update, Scatter)
                or (is_renamed and continues(op, shape, entries[operands[0]].shape))
            ):
                self.owned.add(position)

    def memory_for(self, position: int) -> np.ndarray | None:
        """The array that an entry is to overwrite, if any. No live value is left that views it."""
        kind, _, operands, _, _ = self._entries[position]
        if kind not in (Update, Scatter):
            return None
        base, values = operands[0], self.values
        is_dying = self.last_use[base] == position and base not in operands[1:]
        if position not in self._in_target and not (is_dying and base in self.owned):
            return None
        memory = values[base]
        for other, value in values.items():
            if not (other == base and is_dying) and np.may_share_memory(value, memory):
                values[other] = value.copy()
        return memory
