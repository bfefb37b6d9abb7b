"""Choose which live values a sync materialises although nobody asked for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from weakref import ref

from cachetools import LRUCache

from lazyjit.events import Site
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.concrete.addresses import overlap, span
from lazyjit.frontend.pending.bindings import Bindings
from lazyjit.frontend.pending.errors import DeferredErrors
from lazyjit.ir import nodes
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Node
from lazyjit.structs import TupleStruct

# A live value that costs no more additions than this is cheaper to compute again than to store.
CHEAP_COST = 16
# Storing fewer elements than this costs too little to be worth a second version of a loop's graph.
FEWEST_SPARED = 1 << 15
_MOST_SITES = 1024


def _is_cheap(storage: Storage, horizon: int, flush: bool) -> bool:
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


class _StoreGuess(TupleStruct):
    storage: ref[Storage]
    site: Site | None
    serial: int  # of the node by which a later graph would read it


class StorePolicy:
    """Chooses which live values a sync stores.

    It learns which lines make a loop's temporaries, which are alive at one sync and then dropped
    unread. It lasts for one call, so that every call runs the same graphs.
    """

    def __init__(self, bindings: Bindings, errors: DeferredErrors) -> None:
        self._bindings, self._errors = bindings, errors
        self._guesses: list[_StoreGuess] = []
        self._is_temporary: LRUCache[Site | None, bool] | None = None

    def choose(
        self, needed: list[Storage], live: list[Storage], horizon: int, flush: bool
    ) -> tuple[list[Storage], list[tuple[Storage, Site | None]]]:
        """What to store, and the large values of which that was a guess, with their lines."""
        self._review([*(s.node for s in live), *(x.node for x in self._errors.checks)])
        written = [storage for storage in live if storage.data is not None]
        if written:
            self._bindings.ranges.clear()
        is_flush, look_up = flush or bool(written), self._bindings.look_up
        dear = (s for s in live if s.data is not None or not _is_cheap(s, horizon, is_flush))
        chosen = [storage for storage in dear if not look_up(storage)]
        large = (s for s in chosen if s.data is None and s.layout.size >= FEWEST_SPARED)
        guesses = [] if flush else [storage for storage in large if storage not in needed]
        spared = self._spare(guesses, written)
        stored = dict.fromkeys(needed + [storage for storage in chosen if storage not in spared])
        return list(stored), [(storage, storage.node.site) for storage in guesses]

    def note(self, guessed: Iterable[tuple[Storage, Site | None]]) -> None:
        """Remember the values that a sync stored or spared without knowing if they are needed."""
        self._guesses = [_StoreGuess(ref(s), site, s.node.serial) for s, site in guessed]

    def _review(self, pending: Iterable[Node]) -> None:
        """Learn which of the last guesses were wasted, given all that may still be computed."""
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

    def _spare(self, candidates: Sequence[Storage], written: Sequence[Storage]) -> list[Storage]:
        """The candidates that can stay lazy. Written storages that they read get new memory."""
        spared: list[Storage] = []
        moved: set[Storage] = set()
        for storage in candidates:
            if self._is_temporary and self._is_temporary.get(storage.node.site):
                read = [n.value for n in post_order([storage.node]) if type(n.op) is nodes.Data]
                # By address, since the caller's memory may have several names.
                spans = list(map(span, read))
                in_the_way = [s for s in written if any(overlap(span(s.base), x) for x in spans)]
                largest = 2 * storage.layout.size
                if not any(s.exposed or s.layout.size > largest for s in in_the_way):
                    spared.append(storage)
                    moved.update(in_the_way)
        for storage in moved:  # its new contents get new memory
            storage.base = storage.data = None
        return spared
