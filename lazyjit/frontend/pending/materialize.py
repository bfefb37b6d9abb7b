"""Which of the values that are merely alive a sync stores, and which it leaves lazy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import ref

import numpy as np
from cachetools import LRUCache

from lazyjit.frontend.arrays.storage import Storage, overlap, span
from lazyjit.ir import builder, nodes, reducers
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Node, Site

# A live value that costs no more additions than this is cheaper to compute again than to store.
CHEAP_COST = 16
# Storing fewer elements than this costs too little to be worth a second form of a loop's graph.
FEWEST_SPARED = 1 << 15
_MOST_SITES = 1024


def is_cheap(storage: Storage, horizon: int, flush: bool) -> bool:
    """Whether computing a value again beats storing it. A flush leaves only what reads nothing."""
    cost, reads, extends = 0, False, False
    stack = [storage.node]
    while stack and cost <= CHEAP_COST:
        node = stack.pop()
        if isinstance(node.op, nodes.Map):
            cost += node.op.formula.routine.cost or 1
            extends |= node.serial <= horizon < storage.node.serial
        elif node.operands and not isinstance(node.op, nodes.View):
            return False
        # Its warnings must not wait either: the filters may be others after a flush.
        reads |= isinstance(node.op, nodes.Data) or nodes.watch_of(node.op) is not None
        stack += node.operands
    # A value that grew from one sync to the next would need a new kernel each time.
    return cost <= CHEAP_COST and not (reads and (flush or extends))


def witnesses(results: Sequence[Node], used: Iterable[Node]) -> list[Node]:
    """A reduction of each result that would otherwise go uncomputed, and its warnings unheard."""
    seen, found = set(post_order(used)), []
    for node in reversed(results):
        if node in seen or 0 in node.shape:
            continue
        new = post_order([node], seen)
        if any(nodes.watch_of(x.op) for x in new):
            reducer, axes = reducers.of_ufunc(np.maximum, node.dtype), range(len(node.shape))
            assert reducer is not None
            whole = builder.reduce(reducer, (node,), tuple(axes)) if axes else node
            found.append(builder.reshape(whole, ()))
    return found


class _Guess(NamedTuple):
    storage: ref[Storage]
    site: Site | None
    serial: int  # of the node by which a later graph would read it


class Hindsight:
    """Learns which lines make a loop's temporaries: alive at one sync, and dropped unread.

    It lasts for one call, so that every call runs the same graphs.
    """

    def __init__(self) -> None:
        self._guesses: list[_Guess] = []
        self._is_temporary: LRUCache[Site | None, bool] | None = None

    def note(self, guessed: Iterable[tuple[Storage, Site | None]]) -> None:
        """A sync has stored these values, or spared them, without knowing if they are needed."""
        self._guesses = [_Guess(ref(s), site, s.node.serial) for s, site in guessed]

    def review(self, pending: Iterable[Node]) -> None:
        """See what became of the last guesses, given all that may still be computed."""
        if not self._guesses:
            return
        if self._is_temporary is None:
            self._is_temporary = LRUCache(_MOST_SITES)
        is_any_dropped = any(guess.storage() is None for guess in self._guesses)
        read = {node.serial for node in post_order(pending)} if is_any_dropped else set()
        for storage, site, serial in self._guesses:
            was_wasted = storage() is None and serial not in read
            self._is_temporary[site] = was_wasted and self._is_temporary.get(site, True)
        self._guesses = []

    def spare(self, candidates: Sequence[Storage], written: Sequence[Storage]) -> list[Storage]:
        """The candidates that can stay lazy. What they read of `written` is left as it is."""
        spared: list[Storage] = []
        moved: set[Storage] = set()
        for storage in candidates:
            if self._is_temporary and self._is_temporary.get(storage.node.site):
                read = [n.value for n in post_order([storage.node]) if type(n.op) is nodes.Data]
                # By address, since the caller's memory may have several names.
                spans = list(map(span, read))
                in_the_way = [s for s in written if any(overlap(span(s.base), x) for x in spans)]
                if not any(
                    s.exposed or s.layout.size > 2 * storage.layout.size for s in in_the_way
                ):
                    spared.append(storage)
                    moved.update(in_the_way)
        for storage in moved:  # its new contents get new memory
            storage.base = storage.data = None
        return spared
