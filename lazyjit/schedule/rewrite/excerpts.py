"""Find *excerpts*: small views that would keep a large value in memory, so are better copied."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Data, Reshape, View
from lazyjit.ir.versions import partly_written
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.dag import bytes_of


def excerpts(graph: Graph) -> dict[int, list[int]]:
    """For computed entries, the small views of them that are read long after all the rest.

    `samples.append(u[0])` is a copy in NumPy, but here a view, which holds all of `u`.
    """
    sizes = (0 if x.kind in (Data, Reshape, View) else bytes_of(x) for x in graph.entries)
    clock = [*accumulate(sizes, initial=0)]  # the bytes that are computed before each position
    return {
        source: [piece for time, piece in late if clock[time] > clock[done] + limits.SPARE_BYTES]
        for source, done, late in _last_pieces(graph)
        if graph.entries[source].operands
    }


def overwritten_excerpts(graph: Graph) -> dict[int, list[int]]:
    """The excerpts of a large target's versions, which would be copied whole to outlive a write."""
    versions = {
        position
        for target, later in partly_written(graph).items()
        if bytes_of(graph.entries[target]) >= limits.SMALLEST_BLANK
        for position in (target, *later[:-1])
    }
    return {
        source: [piece for time, piece in late if time > done]
        for source, done, late in (_last_pieces(graph) if versions else ())
        if source in versions
    }


def _last_pieces(graph: Graph) -> Iterator[tuple[int, int, list[tuple[int, int]]]]:
    """Each entry, where its bulk is last read, and where some small views of it are, after that."""
    entries = graph.entries
    sources = list(range(len(entries)))  # the entry that each is a rearrangement of
    pieces = list(sources)  # the first small view on the way from there, or else the source
    read_at: dict[int, int] = {}
    for position, entry in enumerate(entries):
        if entry.kind in (Reshape, View):
            (operand,) = entry.operands
            source = sources[position] = sources[operand]
            if pieces[operand] != source or 2 * bytes_of(entry) > bytes_of(entries[source]):
                pieces[position] = pieces[operand]
        else:
            read_at.update((pieces[k], position) for k in (position, *entry.operands))
    read_at.update((pieces[result.position], len(entries)) for result in graph.results)
    readers: dict[int, list[int]] = defaultdict(list)
    for piece in sorted(read_at, key=read_at.__getitem__):
        readers[sources[piece]].append(piece)
    for source, earlier in readers.items():
        late, room = [], bytes_of(entries[source]) // 2
        while earlier[-1] != source and (room := room - bytes_of(entries[earlier[-1]])) >= 0:
            late.append(earlier.pop())
        if late:
            yield source, read_at[earlier[-1]], [(read_at[piece], piece) for piece in sorted(late)]
