"""Order the blocks of an LLVM function, and find its loops."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from lazyjit.linking.llvm_text import Unlinkable

Successors = Mapping[str, Sequence[str]]


class Waypoint(NamedTuple):
    """A block, or a whole loop that is entered at that block."""

    block: str
    loop: tuple[str, ...]  # empty for a single block
    twin: str | None  # an earlier waypoint that runs exactly when this one does


def _reachable(start: str, edges: Successors) -> dict[str, None]:
    found = dict.fromkeys(edges[start])
    for block in (queue := list(found)):
        queue += [target for target in edges[block] if target not in found]
        found |= dict.fromkeys(edges[block])
    return found


def waypoints(successors: Successors, region: Collection[str], entry: str) -> list[Waypoint]:
    """Those of one pass through a region, which ends on leaving it or regaining its entry."""
    edges = {b: [t for t in successors[b] if t in region and t != entry] for b in region}
    reach = {block: _reachable(block, edges) for block in [entry, *_reachable(entry, edges)]}
    loops: dict[str, tuple[str, ...]] = {entry: ()}
    head = {entry: entry}
    for block, ahead in reach.items():  # breadth first, so a loop's entry comes before the rest
        if block not in head:
            loops[block] = tuple(other for other in ahead if block in reach[other])
            head |= dict.fromkeys((block, *loops[block]), block)
    before: dict[str, dict[str, None]] = {block: {} for block in loops}
    after: dict[str, set[str | None]] = {block: set() for block in loops}
    for source in reach:
        for target in successors[source] or [entry]:
            if target not in edges[source]:
                after[head[source]].add(None)
            elif head[target] != head[source]:
                if head[target] != target:
                    raise Unlinkable("a loop in it has two entries")
                before[target][head[source]] = None
                after[head[source]].add(target)
    order = list(TopologicalSorter(before).static_order())
    dominators = _unavoidable(order, before)
    sequels = _unavoidable(order[::-1], after)
    twins = ((x for x in order if x != b and x in dominators[b] and b in sequels[x]) for b in order)
    return [Waypoint(b, loops[b], next(found, None)) for b, found in zip(order, twins, strict=True)]


def _unavoidable(
    order: Sequence[str], neighbours: Mapping[str, Collection[str | None]]
) -> dict[str | None, set[str]]:
    """For each block, those on every path from it by way of its neighbours. None ends a path."""
    found: dict[str | None, set[str]] = {None: set()}
    for block in order:
        found[block] = {block} | set.intersection(*(found[x] for x in neighbours[block] or [None]))
    return found
