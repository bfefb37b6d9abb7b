"""Snapshots of the arrays of explicit lazy mode, which the user can write at any time.

Pending work reads a snapshot of such an array, and a write goes to both at once.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from lazyjit.events import Site
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.bindings import Bindings
from lazyjit.frontend.pending.recording import Recorder, current, recorder_of
from lazyjit.ir import builder, nodes
from lazyjit.ir.nodes import Node

# Their first operand is the array that they give a new version of.
_VERSIONS = (nodes.Update, nodes.Scatter, nodes.Reshape, nodes.View)


class Loan:
    """The snapshot of one array. Calling it gives the snapshot's node, taking one if need be."""

    snapshot: Lazy | None = None
    is_handed_out = False  # then the user may write the array, and expects its views to follow
    _seen_at: Site | None = None  # the last operation for which it was found unchanged

    def __call__(self, storage: Storage) -> Node:
        site = builder.recording.site
        if self.is_handed_out and (site is None or site is not self._seen_at):
            self.snapshot = self.snapshot if self.is_current(storage) else None
        self._seen_at = site
        if self.snapshot is None:
            outer, current.recorder = current.recorder, recorder_of(storage)
            try:
                self.snapshot = boundary.snapshot(np.asarray(storage.node.value))
            finally:
                current.recorder = outer
        return self.snapshot._storage.node

    def is_current(self, storage: Storage) -> bool:
        """Whether there is a snapshot, and the array still equals it."""
        if self.snapshot is None:
            return False
        return bool(self.snapshot._storage.node.value.tobytes() == storage.node.value.tobytes())


def _onto(node: Node, old: Node, base: Node) -> Node:
    """Rebuild the writes that lead from `old` to a node, on `base` instead."""
    chain, link = [], node
    while link is not old:
        if type(link.op) not in _VERSIONS:
            return node  # every element is new
        chain.append(link)
        link = link.operands[0]
    for link in reversed(chain):
        base = builder.node(link.op, (base, *link.operands[1:]), link.shape, link.dtype)
    return base


class LoanBindings(Bindings):
    """Bindings that put each exposed array on loan."""

    borrowing: object = None  # the array that `lazy` is adopting

    def expose(self, storage: Storage) -> None:
        super().expose(storage)
        # A file that is mapped for reading may not fit in memory.
        is_fixed = getattr(storage.base, "mode", None) == "r"
        if storage.loan is None and isinstance(storage.base, np.ndarray) and not is_fixed:
            storage.loan = Loan()
        if isinstance(storage.loan, Loan) and storage.base is not self.borrowing:
            storage.loan.is_handed_out = True


class ExplicitRecorder(Recorder):
    """The recorder of explicit lazy mode."""

    bindings_type = LoanBindings
    bindings: LoanBindings

    def write(self, storage: Storage, node: Node) -> None:
        loan = storage.loan
        if not isinstance(loan, Loan) or loan.snapshot is None:
            super().write(storage, node)
            return
        copy = loan.snapshot._storage
        written = _onto(node, copy.node, storage.node)
        try:
            super().write(copy, node)
            super().write(storage, written)
            super().sync([copy, storage], "a write must reach the original array")
        except BaseException:
            loan.snapshot = None
            raise
        _lapse(self.bindings.aliases(storage))

    def sync(
        self, wanted: Iterable[Storage], reason: str, *, flush: bool = False, final: bool = False
    ) -> None:
        wanted = list(wanted)
        super().sync(wanted, reason, flush=flush, final=final)
        if flush:  # they are being handed to code that may write them
            _lapse(wanted)

    def follow_originals(self) -> None:
        """From now on, let each array that has not changed since its snapshot be read afresh."""
        for storage in list(self.bindings.exposed.values()):
            if isinstance(storage.loan, Loan) and storage.loan.is_current(storage):
                storage.loan.snapshot = None


def _lapse(storages: Iterable[Storage]) -> None:
    for storage in storages:
        if isinstance(storage.loan, Loan):
            storage.loan.snapshot = None
