"""Run a hot loop: in machine code where that can go on, and step by step in Python in between."""

from __future__ import annotations

import ast
import builtins
import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from time import perf_counter_ns
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from lazyjit import backends, events, metrics, settings
from lazyjit.ir.faults import ERROR_STATE, Fault
from lazyjit.loops import objects, sharing, spelling
from lazyjit.loops.collecting import Collector
from lazyjit.loops.flow import (
    FUNCTION,
    RESULT,
    TURNS,
    Ending,
    Finish,
    Flow,
    Refused,
    Turn,
    target_of,
)
from lazyjit.loops.handover import Stop
from lazyjit.loops.heap import Heap, Rooms
from lazyjit.loops.inference import Types
from lazyjit.loops.lessons import Experience, Surprise
from lazyjit.loops.lifting.inlining import lift
from lazyjit.loops.signals import with_handlers_deferred
from lazyjit.loops.source import LoopSource, leaf_name
from lazyjit.loops.stepping import Stepper, as_unbound_local
from lazyjit.loops.versions import LoadProcedure, Version
from lazyjit.runtime.cache import COMPILING, CompileWarning

MOST_VERSIONS = 12  # of one loop; each takes up to a few tenths of a second to compile
# Starting and stopping machine code takes as long as Python needs for about this many steps.
ENTRY_COST = 3000
_MOST_DEBT = 32 * ENTRY_COST  # after losing this much, the loop goes back to plain Python
SAMPLED_TURNS = 32  # that Python takes first, if the types of some results have to be seen
_UNKNOWN_LENGTH = 1 << 20
_KINDS = {"divide": Fault.DIVIDE, "over": Fault.OVERFLOW, "invalid": Fault.INVALID}
_TOO_OFTEN = "machine code ran too few steps at a time to pay"

_COMPILES, _RUNS, _HANDBACKS, _REFUSALS, _FAILURES = map(
    metrics.counter, ("LoopCompile", "LoopRun", "LoopHandback", "LoopRefusal", "CompileFailure")
)
_SHARED_RUNS = metrics.counter("LoopShare")
_LAUNCHES = metrics.counter("KernelLaunch")
_COMPILE_TIME = metrics.metric("CompileTime", "ns")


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
        self.source, self.experience = source, Experience()
        self.versions: tuple[Version, ...] = ()  # the newest first
        self.steppers: dict[tuple[Flow, str, bool], Stepper] = {}
        self.debt = 0
        self.failure = ""  # why no more versions are to be made
        self.has_waited = False  # whether the latest version asked for samples, in place of code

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
        for name in self.source.variables if self.source.own else ():
            if type(collector := objects.contents(cells[name])) is Collector:
                collector.reserve(
                    len(leaves[0]) if spelling.is_indexed(leaves[0]) else _UNKNOWN_LENGTH
                )
        try:
            return _Run(self, cells, ours, loader).outcome()
        except NameError as error:
            if (unbound := as_unbound_local(error, self.source.code)) is error:
                raise
        raise unbound

    def add(self, make: Callable[[], Version]) -> Version | None:
        if len(self.versions) >= MOST_VERSIONS:
            self.failure = self.failure or "its types keep changing"
        if self.failure:
            return None
        start, code = perf_counter_ns(), self.source.code
        try:
            with COMPILING:
                version = make()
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
        self.has_waited = not (version.handover or version.refusal)
        if not self.has_waited:
            self.versions = version, *(x for x in self.versions if x.lessons is version.lessons)
            flows = {each.flow for each in self.versions}
            self.steppers = {key: x for key, x in self.steppers.items() if key[0] in flows}
        if version.handover:
            _COMPILES.add()
            _COMPILE_TIME.add(perf_counter_ns() - start)
        return version


class _Run:
    """One execution of a loop."""

    def __init__(
        self, loop: HotLoop, cells: dict[str, CellType], ours: frozenset[str], loader: LoadProcedure
    ) -> None:
        self._loop, self._cells, self._ours, self._loader = loop, cells, ours, loader
        self._experience = loop.experience
        self._version: Version | None = None  # the latest to run, or to ask for samples
        self._rooms: Rooms | None = None
        self._functions: dict[tuple[int, bool], Callable[[], int]] = {}
        self._seeds: dict[int, Types] = {}  # of a version whose variables had other types
        self._unsampled = 0  # the turns whose steps Python is yet to sample
        self._has_run = False
        self._why = _TOO_OFTEN

    def _fits(self, version: Version) -> bool:
        if version.ours != self._ours:
            return False
        if self._version:
            return version.flow is self._version.flow
        function = self._cells[FUNCTION].cell_contents
        names = version.flow.builtins
        return all(objects.global_of(function, name) is getattr(builtins, name) for name in names)

    def _try(self, version: Version, top: int, heard: int) -> Stop | str | None:
        """Where it stopped; or why it is refused; or None if it is for other types."""
        heap, cells, handover = Heap(), self._cells, version.handover
        if not version.outside.are_found(cells, heap.found):
            return None
        if handover is None:
            assert version.refusal
            number, reason = version.refusal
            line = version.flow.steps[number].place.line
            return f"on line {line} {reason}" if version.is_refusal_for(top, cells, heap) else None
        rooms, capacity = self._rooms, self._experience.capacity
        if handover.rooms and (
            not rooms or rooms.count < handover.rooms or rooms.capacity < capacity
        ):
            self._rooms = Rooms(handover.rooms, capacity)
        heap.rooms = self._rooms
        if (memory := handover.packed(top, cells, heap, heard)) is None:
            self._seeds = self._seeds or version.seeds
            return None
        if not self._has_run:
            _RUNS.value += 1
            _LAUNCHES.value += 1
        self._version, self._has_run = version, True
        run = partial(handover.run, memory, cells, heap)
        run = partial(with_handlers_deferred, run) if handover.hides_state else run
        return (
            self._share(version, memory, heap, run) if version.independence and not top else run()
        )

    def _share(
        self, version: Version, memory: bytearray, heap: Heap, alone: Callable[[], Stop]
    ) -> Stop:
        """Use threads, once a run has shown that the turns are long and seldom leave."""
        turns, steps = self._cells[TURNS], self._experience.turn_steps
        assert version.independence
        first, end = turns.cell_contents, version.independence.turns(heap.found)
        shared = sharing.shared_run(version, memory, self._cells, heap, steps) if steps else None
        stop = with_handlers_deferred(shared) if shared else alone()
        _SHARED_RUNS.value += bool(shared)
        ending = getattr(version.flow.steps[stop.step], "ending", None)
        is_steady = ending is Ending.EXHAUSTED or stop.surprise is Surprise.PAUSE
        taken = (end if ending else turns.cell_contents) - first
        self._experience.turn_steps = stop.spent // max(taken, 1) * is_steady
        return stop

    def _new_version(self, top: int) -> Version:
        loop, latest = self._loop, self._version
        if latest:
            flow, seeds = latest.flow, latest.seeds
        else:
            flow = lift(loop.source, self._cells, is_aligned=bool(self._ours))
            seeds = {0: {k: v for k, v in self._seeds.get(0, {}).items() if k in flow.shared}}
        version = Version(flow, self._ours, self._experience.lessons, seeds)
        version.compile(top, self._cells, self._loader, may_wait=not (latest or loop.has_waited))
        return version

    def _enter(self, top: int) -> Stop | None:
        """Run machine code from the top of a turn, if there is any for the present types."""
        if (heard := _heard(ERROR_STATE.get())) is None:
            self._why = "np.errstate reports underflow"
            return None
        loop, self._seeds = self._loop, {}
        found: Stop | str | None = None
        for old in loop.versions:
            is_current = old.lessons is self._experience.lessons or loop.failure
            if is_current and self._fits(old) and (found := self._try(old, top, heard)):
                break
        else:
            new = loop.add(partial(self._new_version, top))
            if new and not (new.handover or new.refusal):
                self._version, self._unsampled = new, SAMPLED_TURNS
            else:
                found = self._try(new, top, heard) if new else loop.failure
        if isinstance(found, Stop):
            return found
        self._why = found or self._why
        return None

    def _step(self, flow: Flow, number: int) -> int:
        is_sampled = self._unsampled > 0
        function = self._functions.get((number, is_sampled))
        if function is None or flow.steps[number].place.function != FUNCTION:
            key = flow, self._loop.source.hooks if self._ours else "", is_sampled
            if (stepper := self._loop.steppers.get(key)) is None:
                sample = self._experience.sample if is_sampled else None
                stepper = self._loop.steppers[key] = Stepper(flow, key[1], sample)
            function = self._functions[number, is_sampled] = stepper.function(number, self._cells)
        return function()

    def _in_python(self, flow: Flow, number: int) -> int:
        """Run steps up to the end, or to a top at which machine code is to take over."""
        while True:
            step = flow.steps[number := self._step(flow, number)]
            if type(step) is not Turn and type(step) is not Finish:
                continue
            if self._unsampled:
                self._unsampled = self._unsampled - 1 if type(step) is Turn else 0
                if self._unsampled:
                    continue
                if not self._has_run:
                    self._experience.revise()
            if type(step) is Finish or not number:
                return number
            # Once it has given up, it goes on to the end of the outermost turn.
            if self._loop.debt <= _MOST_DEBT and self._experience.resumes():
                return number

    def _learn(self, flow: Flow, stop: Stop) -> None:
        if stop.sample:
            result = self._cells[str(target_of(flow.steps[stop.step - 1]))]
            self._experience.note_result(stop.sample, objects.contents(result))
        if stop.surprise:
            steps, is_inside = range(stop.step, stop.culprit + 1), flow.loop_of(stop.step) > 0
            self._experience.note(stop.surprise, steps, stop.spent, is_inside=is_inside)
        if stop.surprise in (Surprise.UNSAMPLED, Surprise.LAYOUT):
            self._unsampled = 1
        if events.listeners:
            assert self._version
            place, reason = self._version.reason_for_stop(stop.step)
            site = events.Site(place.name, place.filename, place.line)
            events.emit(events.LoopRan(site, "handed back", reason))

    def outcome(self) -> LoopOutcome:
        loop, cells, number = self._loop, self._cells, 0
        stop = self._enter(0)
        if self._version is None:
            _REFUSALS.add()
            return LoopOutcome(None, cells[TURNS].cell_contents, why=self._why)
        flow, gain = self._version.flow, 0
        while True:
            gain += (stop.spent if stop else 0) - ENTRY_COST
            loop.debt = max(loop.debt + ENTRY_COST - (stop.spent if stop else 0), 0)
            number = stop.step if stop else number
            if stop and stop.surprise is Surprise.PAUSE:
                if number:
                    self._experience.resumes(is_needed=True)
            elif type(flow.steps[number]) is not Finish:
                if stop:
                    _HANDBACKS.value += 1
                    self._learn(flow, stop)
                number = self._in_python(flow, number)
                self._experience.review()
            step, why = flow.steps[number], ""
            if loop.debt > _MOST_DEBT and (not number or type(step) is Finish):
                loop.debt, why = 0, self._why
            if isinstance(step, Finish):
                result = objects.contents(cells[RESULT])
                return LoopOutcome(step.ending, 0, result, why, self._has_run, gain)
            if why:
                return LoopOutcome(None, cells[TURNS].cell_contents, None, why, self._has_run, gain)
            stop = self._enter(number)


def prepared(operations: Sequence[str], leaves: Sequence[Any]) -> list[Any]:
    """The outermost loop's leaves, as its steps expect them."""
    return [getattr(spelling, name)(leaf) for name, leaf in zip(operations, leaves, strict=True)]


def streamed(source: LoopSource) -> LoopSource:
    """The same loop with one leaf, which gives its items as they are."""
    node = copy.copy(source.node)
    assert isinstance(node, ast.For)
    node.iter = ast.copy_location(ast.Name(leaf_name(0), ast.Load()), node.iter)
    return source._replace(node=node)
