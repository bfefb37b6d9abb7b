"""The recorder: a thread's pending work, and what a sync computes of it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary, ref

import numpy as np

from lazyjit import events, runtime, settings
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.proxies import Lazy, Symbolic
from lazyjit.frontend.arrays.storage import Storage, overlap, span, tangled
from lazyjit.frontend.pending import materialize, sites, writes
from lazyjit.frontend.pending.ledger import Ledger
from lazyjit.ir import builder, nodes
from lazyjit.ir.graph import Capture, Output, capture
from lazyjit.ir.nodes import Node, Site
from lazyjit.runtime.warn import Said

if TYPE_CHECKING:
    from lazyjit.frontend.pending.devices import Devices

# A graph is flushed once it holds this many values and writes: a time loop of a thousand steps
# fits, and planning still takes seconds at most.
MOST_PENDING = 20_000
_SHARED_WRITE = "an array that was written overlaps another"
_TOO_MUCH_HELD = "pending work held too much memory"


class Listener:
    """Hears how every real value came about, which is what a replay needs."""

    hooked = False  # whether the user's code reports all that it does to plain arrays
    errstates = 0  # how many `np.errstate` blocks the function is in

    def __init__(self) -> None:
        self.symbols: dict[Node, Symbolic] = {}

    def declines(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        """Why NumPy must run an operation that is about to be recorded. "" leaves it uncounted."""
        return None

    def aligned(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """What to call on real values, so that they get the bits that lazy ones do."""
        return function

    def pure(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a function of plain values, which a replay need not call again."""
        return function(*args, **kwargs)

    def run(self, compiled: runtime.Compiled, captured: Capture) -> list[Any]:
        """Run a graph."""
        return compiled.run(captured.arrays, captured.scalars)

    def folded(self, captured: Capture) -> None:
        """Kernels computed a constant, which a replay need not compute again."""

    def meet(self, array: np.ndarray) -> Any:
        """Hooked code gave an operation a plain array, which is about to be adopted."""
        return array

    def ran(self, compiled: runtime.Compiled, captured: Capture, results: list[Any]) -> None:
        """A graph ran."""

    def derived(self, value: Any, function: Callable[[Any], Any], source: Any) -> None:
        """`value` is `function(source)`. The function is pure and holds no array."""

    def constant(self, array: np.ndarray) -> None:
        """The array depends on no input, and is never written."""

    def relies_on(self, test: Callable[[Any], bool], array: np.ndarray) -> bool:
        """Whether what is recorded may depend on a test that the array's contents pass now."""
        return True

    def fallible(self) -> None:
        """An operation is recorded whose floating-point faults are errors."""

    def unrepeatable(self, reason: str, site: Site | None) -> None:
        """Something other than a graph read or wrote array data."""


class Check(NamedTuple):
    """An error that depends on data: `judge` raises it, or not, given the value of `node`."""

    node: Node
    judge: Callable[[Any], None]


class Recorder:
    """Pending values, writes and checks. `with Recorder(listener):` makes it the current one."""

    def __init__(self, listener: Listener | None = None) -> None:
        self.listener = listener or Listener()
        self.guarded = 0  # how many `try` and `with` blocks the user's code is in
        self.eager = False  # whether every operation is left to NumPy
        self.has_memmaps = False  # whether it has adopted one
        self.operations = 0
        self.elements = 0
        self.failures = 0  # errors that came from a sync or from NumPy, and not from a rule
        self.ledger = Ledger()
        self.writes = writes.Writes()
        self.pending: list[ref[Storage]] = []
        self.checks: list[Check] = []
        self.first_fallible: Site | None = None  # of the pending operations whose faults are errors
        self.has_handlers = False  # whether anything that may warn was inside `try` or `with`
        self._said: Said = {}
        # Results from inside `try` or `with`, whose warnings may be all that they are there for.
        self.overheard: list[Node] = []
        self.checked: set[Hashable] = set()  # what the pending checks test, lest one be repeated
        # The least and greatest elements of data, by its node's serial, while nothing is written.
        self.ranges: dict[tuple[int, Layout], tuple[int, int]] = {}
        self.masked_rows = (-1, 0)  # the serial of the last data reduced under masks, and how often
        self.proxies: WeakValueDictionary[int, Lazy] = WeakValueDictionary()
        self.exposed: WeakValueDictionary[int, Storage] = WeakValueDictionary()
        self.constants: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()
        self.devices: Devices | None = None  # once it has used CUDA
        self._written: list[Storage] = []  # exposed, so their writes outlive their proxies
        self._horizon = -1  # nodes up to this serial number were there at the last sync
        self._hindsight = materialize.Hindsight()
        self._lock = threading.RLock()  # a lazy value may be read from another thread

    def __enter__(self) -> Recorder:
        self._outer = current.recorder, builder.recording.site
        current.recorder, builder.recording.site = self, None
        return self

    def __exit__(self, *_: object) -> None:
        current.recorder, builder.recording.site = self._outer
        self.listener = Listener()  # a value that outlives the call must not keep its trace

    def reach_devices(self) -> Devices | None:
        if self.devices is None and settings.current().backend == "cuda":
            from lazyjit.frontend.pending.devices import Devices  # kept out of `import lazyjit`

            self.devices = Devices(self)
        return self.devices

    def store(self, node: Node, layout: Layout) -> Storage:
        storage = Storage(self, node, layout)
        self.pending.append(ref(storage))
        self.elements += layout.size
        return storage

    def derive(self, function: Callable[[Any], Any], source: Any) -> Any:
        value = function(source)
        self.listener.derived(value, function, source)
        return value

    def data_of(self, array: Any, layout: Layout) -> Node:
        """The node of a real array, with its axes in memory order."""
        if layout.order != layouts.c_order(array.ndim):
            array = self.derive(methodcaller("transpose", layout.order), array)
        return builder.data(array)

    def attach(self, storage: Storage, base: Any) -> None:
        storage.base = base
        self.ledger.own(storage, base, is_state=True)
        storage.node = storage.data = self.data_of(base, storage.layout)

    def expose(self, storage: Storage) -> None:
        storage.exposed = True
        self.exposed[id(storage.base)] = storage
        self.ledger.own(storage, storage.base, is_state=True)

    def commit_writes_to(self, array: Any) -> None:
        """Make a real array's memory current, before it is read under this new name."""
        if self._written:
            addresses = span(array)
            if any(overlap(addresses, storage.span) for storage in self._written):
                self.sync((), "an array overlaps another that was written")

    def write(self, storage: Storage, node: Node) -> None:
        """Give a storage new contents."""
        is_first = storage.exposed and storage.node is storage.data
        others = (other for other in self.exposed.values() if other is not storage)
        is_shared = is_first and any(overlap(storage.span, other.span) for other in others)
        if is_shared and (write := writes.lone_and_small(node, storage.node)):
            # With its operands computed first, it reads none of that memory and stays in place.
            base, *operands = write.operands
            computed = [self.store(x, layouts.dense(x.dtype, x.shape)) for x in operands]
            self.sync(computed, _SHARED_WRITE, flush=True)
            write = builder.node(
                write.op, (base, *(x.node for x in computed)), write.shape, write.dtype
            )
            node = builder.reshape(write, node.shape)
        storage.node = node
        self.pending.append(ref(storage))
        if self.guarded:
            self.overheard.append(node)
        if is_first:
            self._written.append(storage)
        if is_shared:
            self.sync((), _SHARED_WRITE)

    def check(self, node: Node, judge: Callable[[Any], None]) -> None:
        site = builder.recording.site
        self.checks.append(Check(node, partial(_judge_at, site, judge)))
        # Without hooks, any handler in the function might be around this line.
        unseen = not self.listener.hooked and sites.user_frame().f_code.co_exceptiontable
        if self.guarded or unseen:
            self.sync((), "an error must reach the enclosing try or with")

    @property
    def is_in_handler(self) -> bool:
        """Whether something could see on which line an error comes. An `np.errstate` cannot."""
        return self.guarded > self.listener.errstates or not self.listener.hooked

    def settle(self) -> None:
        """Raise any error that is still to come, before something visible happens."""
        # An operation's own fault comes after its write, as in NumPy.
        if (
            self.checks
            or (self.first_fallible or builder.recording.site) is not builder.recording.site
        ):
            self.sync((), "a possible error must come before a visible effect")

    def relieve(self) -> None:
        """Compute everything, because too much is pending."""
        self.sync(self.live(), "the graph reached its size limit", flush=True)

    def shed(self) -> None:
        """Free what pending work holds and the program has dropped, if that has grown too large."""
        self.ledger.is_due = False
        for selection in self.ledger.piled_selections():
            selection._storage  # noqa: B018 - asking for it makes the selection an ordinary array
        if self.ledger.is_overdrawn(self.live):
            self.sync(self.live(), _TOO_MUCH_HELD, flush=True)

    def between_turns(self) -> None:
        """Shed draws sooner at the start of a turn, where no temporary has to be stored for it."""
        if self.ledger.has_consumed_much():
            self.sync(self.live(), _TOO_MUCH_HELD, flush=True)

    def live(self) -> list[Storage]:
        """The storages that are still in use and whose contents are not in memory."""
        alive = dict.fromkeys(reference() for reference in self.pending)
        return [s for s in alive if s is not None and s.node is not s.data]

    def sync(
        self, wanted: Iterable[Storage], reason: str, *, flush: bool = False, final: bool = False
    ) -> None:
        """Put these storages' contents in memory. After a flush, nothing lazy reads memory."""
        with self._lock:
            if self.overheard:
                wanted = [*wanted, *self._witnesses()]
            if self.first_fallible:  # the earliest error must be the one that is raised
                wanted, flush, self.first_fallible = [*wanted, *self.live()], True, None
            if flush:
                self.ranges.clear()
            needed = [s for s in wanted if s.node is not s.data and not self._look_up(s)]
            if not (needed or self.checks or (flush and self.pending) or self._written):
                if flush:
                    self.ledger.synced(flush=True)
                return
            stored, guessed = self._choose(needed, flush)
            try:
                if stored or self.checks:
                    if events.wanted():
                        site = builder.recording.site or sites.site_of("sync")
                        events.emit(events.Synced(site, reason, final))
                    self._run(stored)
                    self._hindsight.note(guessed)
            except BaseException:
                self.failures += 1
                raise
            finally:
                self.pending = [ref(s) for s in self.live()]
                self._written = [s for s in self._written if s.node is not s.data]
                self.ledger.synced(flush=flush)
                if flush and not self.pending:
                    self._said.clear()

    def fetch(self, storage: Storage, reason: str) -> None:
        """Put one storage in memory for Python to read. Under hooks, other writes can wait."""
        can_wait = self.listener.hooked and not self.checks
        if not (can_wait and (storage.node is storage.data or self._look_up(storage))):
            self.sync([storage], reason)

    def _witnesses(self) -> list[Storage]:
        """Scalars that need the overheard results which nothing else does."""
        results, self.overheard = self.overheard, []
        used = [*(storage.node for storage in self.live()), *(x.node for x in self.checks)]
        found = materialize.witnesses(results, used)
        return [self.store(node, layouts.dense(node.dtype, ())) for node in found]

    def _choose(
        self, needed: list[Storage], flush: bool
    ) -> tuple[list[Storage], list[tuple[Storage, Site | None]]]:
        """What to store, and the large values of which that was a guess, with their lines."""
        live = self.live()
        self._hindsight.review([*(s.node for s in live), *(check.node for check in self.checks)])
        written = [storage for storage in live if storage.data is not None]
        if written:
            self.ranges.clear()
        chosen = [
            s
            for s in live
            if s.data is not None
            or not (
                materialize.is_cheap(s, self._horizon, flush or bool(written)) or self._look_up(s)
            )
        ]
        large = (s for s in chosen if s.data is None and s.layout.size >= materialize.FEWEST_SPARED)
        guesses = [] if flush else [storage for storage in large if storage not in needed]
        spared = self._hindsight.spare(guesses, written)
        stored = dict.fromkeys(needed + [storage for storage in chosen if storage not in spared])
        return list(stored), [(storage, storage.node.site) for storage in guesses]

    def _look_up(self, storage: Storage) -> bool:
        """Fetch a single element that is in memory already, which needs no graph."""
        node = storage.node
        if node.shape or storage.data is not None or not isinstance(node.op, nodes.View):
            return False
        (source,) = node.operands
        if not isinstance(source.op, nodes.Data) or not isinstance(source.value, np.ndarray):
            return False
        self.attach(storage, self.derive(partial(_element, node.op.index.offsets), source.value))
        return True

    def _run(self, stored: list[Storage]) -> None:
        tests = [Output(check.node) for check in self.checks]
        for storage in self._written:
            self.writes.finish(storage)
        captured = capture([_output(storage) for storage in stored] + tests)
        # The plan sees no hazard between different data nodes, so such a write takes two graphs.
        staged: dict[Storage, writes.Masks] = {}
        if self._written:
            knot = tangled(node for node in captured.nodes if isinstance(node.op, nodes.Data))
            if staged := {s: writes.masks_of(s) for s in self._written if s.data in knot}:
                outputs = [Output(s.node) if s in staged else _output(s) for s in stored]
                outputs += [Output(mask) for masks in staged.values() for mask in masks.values()]
                captured = capture(outputs + tests)
        if devices := self.reach_devices():
            compiled, captured = devices.compile(captured)
        else:
            compiled = runtime.compile(captured)
        checks, self.checks = self.checks, []
        self.checked.clear()
        compiled.judges = [check.judge for check in checks]
        try:
            outcome = self.listener.run(compiled, captured)
            results = outcome[: len(captured.graph.results)]
            self.listener.ran(compiled, captured, results)
            if devices:
                results = devices.received(results, len(results) - len(checks))
            computed = iter(results[len(stored) :])
            for masks in staged.values():
                masks.update((part, builder.data(next(computed))) for part in list(masks))
            for storage, result in zip(stored, results, strict=False):
                if storage in staged and storage.data:
                    value = builder.data(result)
                    storage.node = writes.masked(storage.data, value, staged[storage])
                elif storage.data is not None:
                    storage.node = storage.data
                else:
                    self.attach(storage, result)
        except BaseException:
            self._abandon(stored)
            raise
        self._horizon = captured.nodes[-1].serial
        if staged:
            self._run(list(staged))
        compiled.warn(outcome, self._said)
        for check, result in zip(checks, computed, strict=True):
            self.derive(check.judge, result)

    def _abandon(self, stored: Sequence[Storage]) -> None:
        """Forget a graph that stopped midway, since some of its writes may have been made."""
        if all(storage.data is None for storage in stored):
            return
        if self.devices:
            self.devices.forget()
        for storage in stored:
            node = storage.node
            if storage.exposed and storage.data is not None:
                storage.node = storage.data
            else:
                storage.node = builder.call("lost", _lost, (), node.shape, node.dtype)
        self.pending = [reference for reference in self.pending if reference() not in stored]


def _output(storage: Storage) -> Output:
    order = storage.layout.order
    if storage.data is not None or order == layouts.c_order(len(order)):
        return Output(storage.node, storage.data)
    return Output(storage.node, None, layouts.inverse(order))


def _element(index: tuple[int, ...], array: Any) -> np.ndarray:
    return np.array(array[index])


def _lost(out: np.ndarray) -> None:
    raise RuntimeError("this array was lost when its computation was interrupted")


def _judge_at(site: Site | None, judge: Callable[[Any], None], value: Any) -> None:
    try:
        judge(value[()])
    except Exception as error:
        error.add_note(f"from {site[0] if site else 'an operation'} at {events.place(site)}")
        raise


class _Current(threading.local):
    def __init__(self) -> None:
        self.recorder = self.outermost = Recorder()


current = _Current()


def recorder() -> Recorder:
    return current.recorder
