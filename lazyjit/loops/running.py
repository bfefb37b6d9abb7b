"""Run a hot loop: in machine code where that can go on, and step by step in Python in between."""

from __future__ import annotations

import builtins
import os
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from time import perf_counter_ns
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from lazyjit import backends, events, metrics, settings
from lazyjit.frontend.concrete.ndarrays import ERROR_STATE
from lazyjit.ir.faults import Fault
from lazyjit.loops import objects, spelling
from lazyjit.loops.flow import FUNCTION, RESULT, TURNS, Ending, Finish, Flow, Refused, Turn
from lazyjit.loops.inference import Types
from lazyjit.loops.kinds import ROOM_BYTES, Heap
from lazyjit.loops.lift import lift
from lazyjit.loops.signals import with_handlers_deferred
from lazyjit.loops.source import LoopSource, leaf_name
from lazyjit.loops.stepping import Stepper, as_unbound_local
from lazyjit.loops.versions import LoadProcedure, Stop, Version
from lazyjit.runtime.cache import CompileWarning

MOST_VERSIONS = 12  # of one loop; each takes up to a few tenths of a second to compile
# Starting and stopping machine code takes as long as Python needs for about this many steps.
ENTRY_COST = 3000
_MOST_DEBT = 32 * ENTRY_COST  # after losing this much, the loop goes back to plain Python
_KINDS = {"divide": Fault.DIVIDE, "over": Fault.OVERFLOW, "invalid": Fault.INVALID}
_TOO_OFTEN = "machine code ran too few steps at a time to pay"

_COMPILES, _RUNS, _HANDBACKS, _REFUSALS, _FAILURES = map(
    metrics.counter, ("LoopCompile", "LoopRun", "LoopHandback", "LoopRefusal", "CompileFailure")
)
_COMPILE_TIME = metrics.metric("CompileTime", "ns")

# A child process must not inherit a compiler that is stopped halfway.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


class LoopOutcome(NamedTuple):
    """How far a loop got. With no ending, plain Python is to go on after so many items."""

    ending: Ending | None
    turns: int
    result: Any = None
    why: str = ""  # plain Python goes on
    has_run: bool = False
    gain: int = -ENTRY_COST  # the steps that machine code ran, less the cost of starting it


@lru_cache(16)
def _heard(_state: object) -> int | None:
    """The faults that NumPy now reports, unless they include underflow, which has no detector."""
    modes: dict[str, Any] = dict(np.geterr())
    if modes["under"] != "ignore":
        return None
    return sum(kind for name, kind in _KINDS.items() if modes[name] != "ignore")


class HotLoop:
    """The compiled forms of one loop of the user's."""

    def __init__(self, source: LoopSource) -> None:
        self.source = source
        self.versions: tuple[Version, ...] = ()  # the newest first
        self.steppers: dict[Flow, Stepper] = {}
        self.debt = self.cautions = 0
        self.failure = ""  # why no more versions are to be made

    def run(
        self, closure: FunctionType, leaves: Sequence[Any], turns: int, ours: frozenset[str]
    ) -> LoopOutcome:
        """`leaves` are a `for` loop's sequences, of which it has taken `turns` items."""
        options = settings.current()
        loader = backends.load(options.backend).procedure_loader()
        if loader is None or options.verify:
            why = "verify is on" if loader else f"the {options.backend} backend compiles no loops"
            return LoopOutcome(None, turns, why=why)
        cells: dict[str, CellType] = defaultdict(CellType)
        cells.update(zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True))
        cells.update({leaf_name(k): CellType(leaf) for k, leaf in enumerate(leaves)})
        cells[FUNCTION], cells[TURNS] = CellType(closure), CellType(turns)
        try:
            return _Run(self, cells, ours, loader).outcome()
        except NameError as error:
            if (unbound := as_unbound_local(error, self.source.code)) is error:
                raise
        raise unbound

    def add(self, make: Callable[[], Version], loader: LoadProcedure) -> Version | None:
        if len(self.versions) >= MOST_VERSIONS:
            self.failure = self.failure or "its types keep changing"
        if self.failure:
            return None
        start, code = perf_counter_ns(), self.source.code
        try:
            with _compiling:
                version = make()
                version.load(loader)
                self.versions = version, *(x for x in self.versions if x.cautions == self.cautions)
        except Refused as refusal:
            self.failure = str(refusal)
            return None
        except (MemoryError, RecursionError):  # these may pass
            return None
        except Exception as error:
            _FAILURES.add()
            self.failure = f"compiling a loop failed with {type(error).__name__}: {error}"
            message = f"lazyjit runs this code in NumPy, because {self.failure}"
            line = self.source.node.lineno
            warnings.warn_explicit(message, CompileWarning, code.co_filename, line)
            return None
        if not version.refusal:
            _COMPILES.add()
            _COMPILE_TIME.add(perf_counter_ns() - start)
        return version


class _Run:
    """One execution of a loop."""

    def __init__(
        self, loop: HotLoop, cells: dict[str, CellType], ours: frozenset[str], loader: LoadProcedure
    ) -> None:
        self._loop, self._cells, self._ours, self._loader = loop, cells, ours, loader
        self._version: Version | None = None  # the latest to run
        self._rooms: np.ndarray | None = None
        self._functions: dict[int, Callable[[], int]] = {}
        self._seeds: dict[int, Types] = {}  # of a version whose variables had other types
        self._why = _TOO_OFTEN

    def _fits(self, version: Version) -> bool:
        if version.ours != self._ours or version.cautions != self._loop.cautions:
            return False
        if self._version:
            return version.flow is self._version.flow
        function = self._cells[FUNCTION].cell_contents
        names = version.flow.builtins
        return all(objects.global_of(function, name) is getattr(builtins, name) for name in names)

    def _try(self, version: Version, top: int, heard: int) -> Stop | str | None:
        """Where it stopped; or why it is refused; or None if it is for other types."""
        heap = Heap(self._rooms)
        if not version.surroundings(self._cells, heap):
            return None
        if version.refusal:
            number, reason = version.refusal
            line = version.flow.steps[number].place.line
            is_alike = version.is_refusal_for(top, self._cells, heap)
            return f"on line {line} {reason}" if is_alike else None
        if version.rooms * ROOM_BYTES > (0 if self._rooms is None else self._rooms.size):
            heap.rooms = self._rooms = np.empty(version.rooms * ROOM_BYTES, np.uint8)
        if stop := with_handlers_deferred(partial(version.run, top, self._cells, heap, heard)):
            self._version = version
            self._loop.cautions |= stop.wanted
        else:
            self._seeds = self._seeds or version.seeds
        return stop

    def _new_version(self, top: int) -> Version:
        loop, latest = self._loop, self._version
        if latest:
            return Version(latest.flow, self._cells, self._ours, latest.seeds, top, loop.cautions)
        flow = lift(loop.source, self._cells, is_aligned=bool(self._ours))
        seeds = {0: {k: v for k, v in self._seeds.get(0, {}).items() if k in flow.shared}}
        return Version(flow, self._cells, self._ours, seeds, top, loop.cautions)

    def _enter(self, top: int) -> Stop | None:
        """Run machine code from the top of a turn, if there is any for the present types."""
        if (heard := _heard(ERROR_STATE.get())) is None:
            self._why = "np.errstate reports underflow"
            return None
        self._seeds = {}
        tries = (self._try(old, top, heard) for old in self._loop.versions if self._fits(old))
        found = next(filter(None, tries), None)
        if found is None:
            new = self._loop.add(partial(self._new_version, top), self._loader)
            found = self._try(new, top, heard) if new else self._loop.failure
        if isinstance(found, Stop):
            return found
        self._why = found or self._why
        return None

    def _step(self, flow: Flow, number: int) -> int:
        function = self._functions.get(number)
        if function is None or flow.steps[number].place.function != FUNCTION:
            hooks = self._loop.source.hooks if self._ours else ""
            stepper = self._loop.steppers.get(flow) or Stepper(flow, hooks)
            self._loop.steppers[flow] = stepper
            function = self._functions[number] = stepper.function(number, self._cells)
        return function()

    def outcome(self) -> LoopOutcome:
        loop, cells, number = self._loop, self._cells, 0
        stop = self._enter(0)
        if self._version is None:
            _REFUSALS.add()
            return LoopOutcome(None, cells[TURNS].cell_contents, why=self._why)
        _RUNS.value += 1
        flow, gain = self._version.flow, 0
        while True:
            gain += (stop.spent if stop else 0) - ENTRY_COST
            loop.debt = max(loop.debt + ENTRY_COST - (stop.spent if stop else 0), 0)
            number = stop.step if stop else number
            step = flow.steps[number]
            if not (isinstance(step, Finish) or (stop and stop.is_pause and type(step) is Turn)):
                _HANDBACKS.value += 1
                if stop and events.listeners:
                    self._report(flow, number)
                while True:  # once it has given up, to the end of the outermost turn
                    step = flow.steps[number := self._step(flow, number)]
                    is_open = loop.debt <= _MOST_DEBT or not number
                    if isinstance(step, Finish) or (is_open and type(step) is Turn):
                        break
            why = ""
            if loop.debt > _MOST_DEBT:
                loop.debt, why = 0, self._why
            if isinstance(step, Finish):
                result = objects.contents(cells[RESULT])
                return LoopOutcome(step.ending, 0, result, why, has_run=True, gain=gain)
            if why:
                return LoopOutcome(
                    None, cells[TURNS].cell_contents, why=why, has_run=True, gain=gain
                )
            stop = self._enter(number)

    def _report(self, flow: Flow, number: int) -> None:
        assert self._version
        place, reason = self._version.reason_for_stop(number)
        site = events.Site(place.name, place.filename, place.line)
        events.emit(events.LoopRan(site, "handed back", reason))


def prepared(operations: Sequence[str], leaves: Sequence[Any]) -> list[Any]:
    """The outermost loop's leaves, as its steps expect them."""
    return [getattr(spelling, name)(leaf) for name, leaf in zip(operations, leaves, strict=True)]
