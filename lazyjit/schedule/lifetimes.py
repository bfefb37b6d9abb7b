"""How long a graph's values stay in memory, and which small views would keep large ones there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Node, Reshape, View
from lazyjit.schedule import limits
from lazyjit.schedule.group import Group
from lazyjit.schedule.program import WRITES, Program, bytes_of, owner


def last_reads(program: Program, groups: Sequence[Group]) -> dict[Node, int]:
    """The last group that needs each value in memory. Results outlast them all."""
    last: dict[Node, int] = {}
    for time, group in enumerate(groups):
        bases = [x.operands[0] for x, _ in group.roots if isinstance(x.op, WRITES)]
        for node in (*(node for node, _ in group.reads), *bases):
            last[owner(node)] = time
    return last | {owner(node): len(groups) for node, _ in program.results}


def peak_bytes(program: Program, groups: Sequence[Group]) -> int:
    """The most bytes of stored values that are needed at once."""
    last, changes = last_reads(program, groups), [0] * (len(groups) + 2)
    for time, group in enumerate(groups):
        for node, _ in group.roots:
            changes[time] += bytes_of(node)
            changes[last.get(node, time) + 1] -= bytes_of(node)
    return max(accumulate(changes))


def excerpts(graph: Graph) -> dict[int, list[int]]:
    """For computed entries, the small views of them that are read long after all the rest.

    `samples.append(u[0])` is a copy in NumPy, but here a view, which holds all of `u`.
    """
    entries = graph.entries
    sources = list(range(len(entries)))  # the computed entry or the data that each rearranges
    pieces = list(sources)  # the first small view on the way from there, or else the source
    read_at: dict[int, int] = {}  # for each piece, in bytes that the program has computed by then
    clock = 0
    for position, entry in enumerate(entries):
        if entry.kind in (Reshape, View):
            (operand,) = entry.operands
            source = sources[position] = sources[operand]
            if pieces[operand] != source or 2 * bytes_of(entry) > bytes_of(entries[source]):
                pieces[position] = pieces[operand]
        elif entry.operands:
            read_at.update((pieces[operand], clock) for operand in entry.operands)
            clock += bytes_of(entry)
            read_at[position] = clock
    read_at.update((pieces[result.position], clock) for result in graph.results)
    readers: dict[int, list[int]] = defaultdict(list)
    for piece in sorted(read_at, key=read_at.__getitem__):
        if entries[sources[piece]].operands:
            readers[sources[piece]].append(piece)
    found: dict[int, list[int]] = {}
    for source, earlier in readers.items():
        late, room = [], bytes_of(entries[source]) // 2
        while earlier[-1] != source and (room := room - bytes_of(entries[earlier[-1]])) >= 0:
            late.append(earlier.pop())
        due = read_at[earlier[-1]] + limits.SPARE_BYTES
        found[source] = sorted(piece for piece in late if read_at[piece] > due)
    return found
