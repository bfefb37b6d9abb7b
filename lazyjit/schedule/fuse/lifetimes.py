"""How long the values that groups store stay in memory."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from lazyjit.ir.nodes import Node
from lazyjit.schedule.analysis.dag import WRITES, Dag, bytes_of, owner
from lazyjit.schedule.fuse.group import Group


def last_reads(dag: Dag, groups: Sequence[Group]) -> dict[Node, int]:
    """The last group that needs each value in memory. Results outlast them all."""
    last: dict[Node, int] = {}
    for time, group in enumerate(groups):
        bases = [x.operands[0] for x, _ in group.roots if isinstance(x.op, WRITES)]
        for node in (*(node for node, _ in group.reads), *bases):
            last[owner(node)] = time
    return last | {owner(node): len(groups) for node, _ in dag.results}


def peak_bytes(dag: Dag, groups: Sequence[Group]) -> int:
    """The most bytes of stored values that are needed at once."""
    last, changes = last_reads(dag, groups), [0] * (len(groups) + 2)
    for time, group in enumerate(groups):
        for node, _ in group.roots:
            changes[time] += bytes_of(node)
            changes[last.get(node, time) + 1] -= bytes_of(node)
    return max(accumulate(changes))
