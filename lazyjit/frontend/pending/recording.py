"""The recorder: a thread's pending work, and when it has to be materialised."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self
from weakref import ref

from lazyjit import events
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.storage import Storage, StorageOwner
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.addresses import span
from lazyjit.frontend.pending.bindings import Bindings
from lazyjit.frontend.pending.errors import DeferredErrors, Judge
from lazyjit.frontend.pending.execution import Runner
from lazyjit.frontend.pending.listener import Executor, Listener
from lazyjit.frontend.pending.materialise import StorePolicy
from lazyjit.frontend.pending.writes import Writes
from lazyjit.ir import builder
from lazyjit.ir.nodes import Node
from lazyjit.remedies import Remedy

if TYPE_CHECKING:
    from lazyjit.frontend.pending.followers import Follower

# A graph is flushed once it holds this many values and writes: a time loop of a thousand steps
# fits, and planning still takes seconds at most.
MOST_PENDING = 20_000
_TOO_LARGE = Remedy.LONG_LOOP.of("the graph reached its size limit")
_TOO_MUCH_HELD = Remedy.MEMORY.of("pending work held too much memory")
STRETCH_ENDS = Remedy.MEMORY.of("a gradient takes a long loop one stretch at a time")


class Recorder(StorageOwner):
    """Pending values, writes and errors. `with Recorder(...):` makes it the current one."""

    bindings_type = Bindings

    def __init__(self, listener: Listener | None = None, executor: Executor | None = None) -> None:
        self.listener, self.executor = listener or Listener(), executor or Executor()
        self.bindings = self.bindings_type(self.listener)
        self.writes = Writes()
        self.errors = DeferredErrors()
        self.pending: list[ref[Storage]] = []
        self.runner = Runner(self.bindings, self.writes, self.errors, self.pending)
        self.operations = self.elements = 0  # how many it has recorded
        self.is_in_rule = False  # then a call of NumPy is a step of that rule
        self.has_bailed_out = False  # then every operation is left to NumPy
        self.tapes: list[Follower] = []  # of the gradients under way, the outermost first
        self._policy = StorePolicy(self.bindings, self.errors)
        self._lock = threading.RLock()  # a lazy value may be read from another thread

    def __enter__(self) -> Self:
        self._outer = current.recorder, builder.recording.site
        current.recorder, builder.recording.site = self, None
        return self

    def __exit__(self, *_: object) -> None:
        current.recorder, builder.recording.site = self._outer
        # A value that outlives the call must not keep its trace.
        self.listener = self.bindings.listener = Listener()
        self.executor = Executor()

    def store(self, node: Node, layout: Layout) -> Storage:
        """Make a storage whose contents are pending."""
        storage = Storage(self, node, layout)
        self.pending.append(ref(storage))
        self.elements += layout.size
        return storage

    def store_node(self, node: Node) -> Storage:
        """Make a C-ordered storage for a node, which only a storage may keep past a sync."""
        return self.store(node, layouts.dense(node.dtype, node.shape))

    def write(self, storage: Storage, node: Node) -> None:
        """Give a storage new contents."""
        is_first = storage.exposed and storage.node is storage.data
        if self.tapes:  # they make what is in memory look pending
            is_first = storage.exposed and storage not in self.writes.written
        storage.node = node
        self.pending.append(ref(storage))
        if self.errors.scopes:
            self.errors.scoped.append(node)
        if is_first:
            self.writes.written.append(storage)
            if any(self.bindings.aliases(storage)):
                for tape in self.tapes:
                    tape.meets(storage.span)
                self.sync((), Remedy.OVERLAP.of("an array that was written overlaps another"))

    def commit_writes_to(self, array: object) -> None:
        """Make a real array's memory current, before it is read under this new name."""
        for tape in self.tapes:
            tape.meets(span(array))
        others = self.bindings.by_address.meeting(span(array)) if self.writes.written else ()
        if any(storage.node is not storage.data for storage in others):
            self.sync((), Remedy.OVERLAP.of("an array overlaps another that was written"))

    def check(self, node: Node, judge: Judge) -> None:
        """Defer an error that depends on a node's value, unless a handler might be waiting."""
        self.errors.add(node, judge)
        # Without hooks, any handler in the function might be around this line.
        unseen = not self.listener.hooked and sites.user_frame().f_code.co_exceptiontable
        if self.errors.scopes or unseen:
            self.sync((), Remedy.HANDLER.of("an error must reach the enclosing try or with"))

    @property
    def is_in_handler(self) -> bool:
        """Whether something could see on which line an error comes. An `np.errstate` cannot."""
        return self.errors.scopes > self.errors.errstates or not self.listener.hooked

    def raise_pending_errors(self) -> None:
        """Raise any error that is still to come, before something visible happens."""
        first = self.errors.first_fatal
        # An operation's own fault comes after its write, as in NumPy.
        if self.errors.checks or (first and first is not builder.recording.site):
            self.sync((), "a possible error must come before a visible effect")

    def materialise_all(self, reason: str = _TOO_LARGE) -> None:
        self._sync(self.live(), reason, flush=True)

    def free_stranded(self) -> None:
        """Free what pending work holds and the program has dropped, if that has grown too large."""
        ledger = self.bindings.ledger
        ledger.is_due = False
        for selection in ledger.piled_selections():
            selection._storage  # noqa: B018 - asking for it makes the selection an ordinary array
        if ledger.is_overdrawn(self.live):
            self.materialise_all(_TOO_MUCH_HELD)

    def between_turns(self) -> None:
        """Cut the graph, if that is due, at the start of a turn, where no temporary is alive."""
        if [tape for tape in self.tapes if tape.ends_a_stretch()]:
            self.materialise_all(STRETCH_ENDS)
        elif self.bindings.ledger.has_consumed_much():
            self.materialise_all(_TOO_MUCH_HELD)

    def live(self) -> list[Storage]:
        """The storages that are still in use and whose contents are not in memory."""
        alive = dict.fromkeys(reference() for reference in self.pending)
        return [s for s in alive if s is not None and s.node is not s.data]

    def fetch(self, storage: Storage, reason: str) -> None:
        """Materialise one storage for Python to read. Under hooks, other writes can wait."""
        can_wait = self.listener.hooked and not self.errors.checks and not self.tapes
        if not (can_wait and (storage.node is storage.data or self.bindings.look_up(storage))):
            self.sync([storage], reason)

    def sync(
        self, wanted: Iterable[Storage], reason: str, *, flush: bool = False, final: bool = False
    ) -> None:
        """Materialise these storages and all writes. After a flush, nothing lazy reads memory."""
        if self.tapes:
            wanted = list(wanted)
            for tape in self.tapes:
                tape.is_asked(wanted, reason, flush)
        self._sync(wanted, reason, flush=flush, final=final)

    def _sync(
        self, wanted: Iterable[Storage], reason: str, *, flush: bool, final: bool = False
    ) -> None:
        errors, bindings = self.errors, self.bindings
        with self._lock:
            if errors.scoped:
                found = errors.witnesses(storage.node for storage in self.live())
                wanted = [*wanted, *map(self.store_node, found)]
            if errors.first_fatal:  # the earliest error must be the one that is raised
                wanted, flush, errors.first_fatal = [*wanted, *self.live()], True, None
            if flush:
                bindings.ranges.clear()
            needed = [s for s in wanted if s.node is not s.data and not bindings.look_up(s)]
            is_due = needed or errors.checks or (flush and self.pending) or self.writes.written
            if is_due or self.tapes:
                self._materialise(needed, reason, flush, final)
            elif flush:
                bindings.ledger.synced(flush=True)

    def _materialise(self, needed: list[Storage], reason: str, flush: bool, final: bool) -> None:
        tapes, live = self.tapes, self.live()
        for storage in live if tapes else ():
            if not storage.exposed:  # a backward pass may read its old contents
                storage.base = storage.data = None
        stored, guessed = self._policy.choose(needed, live, self.runner.horizon, flush)
        del live
        stored += [copy for tape in tapes for copy in tape.protect(stored)]
        rewritten = [storage for storage in stored if storage.data is not None] if tapes else []
        for tape in tapes:
            tape.will_run(stored)
        try:
            if stored or self.errors.checks:
                if events.wanted():
                    site = builder.recording.site or sites.site_of("sync")
                    events.emit(events.Synced(site, reason, final))
                self.runner.run(stored, self.executor)
                self._policy.note(guessed)
        except BaseException:
            self.errors.raised += 1
            raise
        finally:
            self.pending[:] = map(ref, self.live())
            self.writes.written = [s for s in self.writes.written if s.node is not s.data]
            self.bindings.ledger.synced(flush=flush)
            if flush and not self.pending:
                self.runner.said.clear()
            if tapes:
                self._tell_tapes(rewritten)

    def _tell_tapes(self, rewritten: list[Storage]) -> None:
        for storage in rewritten:
            if storage.node is storage.data:  # a tape knows each version by its node
                storage.node = storage.data = builder.data(storage.node.value)
        for tape in self.tapes:
            tape.has_run()
        for tape in self.tapes:
            tape.hide()


def recorder_of(storage: Storage) -> Recorder:
    """The recorder that owns a storage, which may be another thread's or an earlier call's."""
    assert isinstance(storage.owner, Recorder)
    return storage.owner


class _Current(threading.local):
    def __init__(self) -> None:
        self.recorder = self.outermost = Recorder()


current = _Current()
