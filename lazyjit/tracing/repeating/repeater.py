"""A traced function's repeated loops, and the two ways in which a loop comes to be one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from contextlib import closing
from functools import partial
from time import perf_counter_ns
from types import FunctionType
from typing import Any

from cachetools import LRUCache

from lazyjit import backends, events, metrics, settings
from lazyjit.frontend.elementwise.exactness import APPROXIMATED_FOR_REALS
from lazyjit.loops.sites import Ended
from lazyjit.tracing.repeating.attempts import Path, Terms
from lazyjit.tracing.repeating.pieces import TracedPiece
from lazyjit.tracing.repeating.turns import Stage, Turns
from lazyjit.tracing.rewrite import looping
from lazyjit.tracing.rewrite.expressions import HOOKS
from lazyjit.tracing.rewrite.outlining import BROKE, NEXT, RESULT, RETURNED, Cuts, Piece
from lazyjit.tracing.rewrite.repeats import Departure, RepeatSite, RestOfLoop
from lazyjit.tracing.state import costs
from lazyjit.tracing.state.costs import Work
from lazyjit.tracing.state.indices import IndexHistory
from lazyjit.tracing.state.loop_choice import MOST_RACED, Lengths
from lazyjit.tracing.state.ufunc_choices import UfuncChoices

MOST_PIECES = 64  # of one function, for all its loops and their shapes
_MOST_OLD_REPLAYS = 16  # of a piece: one execution's must fit beside them
_FREE_TRACES = 12
_OPERATIONS_IN_A_TRACE = 16  # what any trace costs
_TURNS_FOR_A_TRACE = 64
_LAP_NS, LOST_LAPS = 2_000_000, 8  # of a race against plain turns
_LOST_EXECUTIONS = 3
_LEAST_SPEED_UP = 1.1
_MOST_IDLE_CUTS = 4

UNFIT_BACKENDS: tuple[str, ...] = (backends.REFERENCE,)  # for a race against NumPy

_CHANGING = "a loop's turns keep needing new traces"

_TRACES = metrics.counter("Trace")

Finder = Callable[[Piece, Hashable], TracedPiece]


def _hooks_of(loop: RestOfLoop) -> Any:
    names, cells = loop.closure.__code__.co_freevars, loop.closure.__closure__ or ()
    return cells[names.index(HOOKS)].cell_contents if HOOKS in names else None


class _KernelTurns(Turns):
    """Turns that a trace has chosen to repeat. All that they decide follows from counts."""

    def __init__(
        self, loop: RestOfLoop, find: Finder, ufuncs: UfuncChoices, turn_cost: int | None
    ) -> None:
        """The cost of a turn in NumPy is None if the loop may not be left to it."""
        super().__init__(loop, find, frozenset())
        self._ufuncs, self._turn_cost, self._debt = ufuncs, turn_cost, 0

    def meet(self, path: Path) -> None:
        self._ufuncs.ours |= path.inexact
        self._ufuncs.is_exact &= path.is_exact
        if self.traces > _FREE_TRACES and self._turn_cost is not None:
            self._debt += costs.tracing(path.work.operations + _OPERATIONS_IN_A_TRACE)
            if self._debt > self.taken * self._turn_cost:
                self.why = f"{_CHANGING}: {path.why}" if path.why else _CHANGING

    def cut(self, point: int, why: str) -> None:
        if self._turn_cost is not None:
            super().cut(point, why)

    def plain(self, function: FunctionType) -> FunctionType:
        self._ufuncs.ours |= APPROXIMATED_FOR_REALS - self._ufuncs.numpys
        return _hooks_of(self.loop).aligned(function)  # type: ignore[no-any-return]

    def take_all(self) -> int:
        return self.take(2**62)


class _Record:
    """What earlier executions have shown of a loop that begins in plain Python."""

    def __init__(self) -> None:
        self.cuts: Cuts = frozenset()
        self.reasons: dict[int, str] = {}
        self.has_arrays = False
        self.lost = 0.0  # laps in a row
        self.lost_to_traces = 0  # executions in a row that had to trace, and gained little


class _ExactTurns(Turns):
    """Turns that give NumPy's bits, for as long as they are quicker than plain ones."""

    def __init__(self, loop: RestOfLoop, find: Finder, record: _Record, plain_ns: int) -> None:
        super().__init__(loop, find, record.cuts)
        self._record, self._plain_ns = record, plain_ns
        self.reasons = record.reasons

    def meet(self, path: Path) -> None:
        if self.traces > _FREE_TRACES + self.taken // _TURNS_FOR_A_TRACE:
            self.why = _CHANGING

    def vet(self, point: int, stage: Stage) -> bool:
        """Leave to Python what a rehearsal shows to be no work on arrays, before any compile."""
        function, pick, traced = stage
        assert traced is not None
        if traced.is_vetted:
            return True
        path = traced.probe((function, 1, None, *pick(self.values)))
        is_for_arrays = 2 * path.work.scalars < path.work.operations and path.gains
        is_hopeless = path.obstacle is None or len(self.cuts) >= _MOST_IDLE_CUTS
        if is_hopeless and not (is_for_arrays or self._record.has_arrays):
            self.why = "its turns have too little to fuse"
        elif path.reshapes:
            self.why = "its arrays change shape from turn to turn"
        elif path.work.operations > MOST_RACED:
            self.why = "its turns are too long to trace"
        self._record.has_arrays |= is_for_arrays
        if self.why:
            self.cuts = self.loop.site.body.points
            self.cut(point, self.why)
        elif path.obstacle is not None:
            self.cut(path.obstacle, path.why)
        else:
            traced.is_vetted = True
        return traced.is_vetted

    def plain(self, function: FunctionType) -> FunctionType:
        hooks = _hooks_of(self.loop)
        return hooks.aligned(function) if hooks else looping.with_loops(function)  # type: ignore[no-any-return]

    def take_all(self) -> int:
        record, way, began, traced = self._record, NEXT, perf_counter_ns(), _TRACES.value
        while way == NEXT and not self.why:
            start, taken, traces = perf_counter_ns(), self.taken, self.traces
            way = self.take(_LAP_NS // self._plain_ns + 1)
            spent, in_numpy = perf_counter_ns() - start, self._plain_ns * (self.taken - taken)
            if spent * _LEAST_SPEED_UP < in_numpy:
                record.lost = 0
            elif not events.listeners:  # which slow it down
                record.lost += 1 if traces == self.traces else 1 / 2
            if record.lost >= LOST_LAPS:
                record.lost, self.why = 0, "its replays are no quicker than NumPy"
        # With new shapes at each execution, the later laps win but never make up for the first.
        # The plain turns were timed cold, so only a wide margin counts.
        is_slow = 2 * (perf_counter_ns() - began) > self._plain_ns * self.taken
        record.lost_to_traces = (record.lost_to_traces + 1) * (is_slow and traced != _TRACES.value)
        record.cuts = frozenset() if self.why else self.cuts
        return way


class Repeater:
    """Keeps the replays. `new_dispatcher` makes the dispatcher of each piece."""

    def __init__(self, new_dispatcher: Callable[..., Any]) -> None:
        self._new_dispatcher, self.lengths = new_dispatcher, Lengths()
        self._indices, self._lock = IndexHistory(), threading.Lock()
        self._foreseen = IndexHistory()  # apart, so that looking ahead changes no later trace
        self._pieces: LRUCache[Hashable, tuple[Piece, TracedPiece]] = LRUCache(MOST_PIECES)
        self._records: LRUCache[RepeatSite, _Record] = LRUCache(MOST_PIECES)

    def _find(self, terms: Terms, module: object, piece: Piece, shapes: Hashable) -> TracedPiece:
        key = id(piece), terms, shapes, settings.current()
        with self._lock:
            _, traced = self._pieces.get(key, (None, None))
        if traced is None or traced.dispatcher.cache_info().currsize > _MOST_OLD_REPLAYS:
            traced = TracedPiece(self._new_dispatcher, terms, module)
            with self._lock:
                self._pieces[key] = piece, traced
        traced.forget_stale_blocks()
        return traced

    def _finder(self, loop: RestOfLoop, terms: Terms) -> Finder:
        return partial(self._find, terms, loop.closure.__globals__.get("__name__"))

    def repeat(
        self, ended: Ended, loop: RestOfLoop, ufuncs: UfuncChoices, turn_cost: int, may_stop: bool
    ) -> tuple[int, str]:
        """Take a traced loop's other turns. Says how many, and why Python must go on if it must."""
        find = self._finder(loop, Terms(False, frozenset(ufuncs.numpys), self._indices))
        turns = _KernelTurns(loop, find, ufuncs, turn_cost if may_stop else None)
        why = _run(turns, ended)
        return turns.taken, why

    def foresee(self, loop: RestOfLoop, item: Any) -> tuple[Work, int]:
        """The work and the library calls of a turn with this item, which is not taken."""
        find = self._finder(loop, Terms(False, frozenset(), self._foreseen))
        with closing(Turns(loop, find, frozenset())) as turns:
            path = turns.foresee(item)
        return path.work, path.library_calls

    def race(self, ended: Ended, loop: RestOfLoop, ours: frozenset[str], plain_ns: int) -> str:
        """Take a plain loop's, which take so long each. Says why Python must go on, if it must."""
        options = settings.current()
        is_fit = options.backend not in UNFIT_BACKENDS and not (options.strict or options.verify)
        if not is_fit or backends.load(options.backend).memory is not None:
            return "its options rule that out"
        if loop.site.body.refusal:
            return loop.site.body.refusal
        with self._lock:
            record = self._records.setdefault(loop.site, _Record())
        if record.lost_to_traces >= _LOST_EXECUTIONS:
            record.lost_to_traces -= 1  # it gets one more try, much later
            return _CHANGING
        return _run(
            _ExactTurns(
                loop, self._finder(loop, Terms(True, ours, self._indices)), record, plain_ns
            ),
            ended,
        )


def _run(turns: _KernelTurns | _ExactTurns, ended: Ended) -> str:
    try:
        with turns.signals:
            way = turns.take_all()
    except StopIteration as error:
        ended.append(Departure(error=error))
        return ""
    except NameError as error:
        if not _is_of_a_local(error, turns):
            raise
        message = f"cannot access local variable {error.name!r} where it is not associated with"
        raise UnboundLocalError(f"{message} a value").with_traceback(error.__traceback__) from None
    finally:
        turns.close()
        if events.wanted():
            _report(turns)
    if way == RETURNED:
        ended += Departure(has_returned=True), turns.values[RESULT]
    elif way == BROKE:
        ended.append(Departure())
    return turns.why if way == NEXT else ""


def _is_of_a_local(error: NameError, turns: Turns) -> bool:
    """Whether a piece found no value in a cell that, to the user, is a local variable."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    is_in_piece = last is not None and last.tb_frame.f_code.co_varnames[:1] == ("_lazyjit_count",)
    return type(error) is NameError and is_in_piece and error.name in turns.loop.site.body.own


def _report(turns: Turns) -> None:
    site = turns.loop.site
    if turns.why:
        site.report("left to Python", turns.why)
        return
    site.report("repeated", "with NumPy's bits" * isinstance(turns, _ExactTurns))
    for point, why in turns.reasons.copy().items():
        place = site.place._replace(line=site.body.line(point))
        events.emit(events.LoopRan(place, "handed back", why))
