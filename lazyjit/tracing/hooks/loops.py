"""Hooks for one execution of a `for` or `while`: it is unrolled, until its counts say otherwise."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from types import FunctionType, TracebackType
from typing import Any, Self

import numpy as np

from lazyjit import backends, events, settings
from lazyjit.backends.device_memory import DeviceMemory
from lazyjit.frontend import LazyArray
from lazyjit.frontend.concrete.packages import is_users
from lazyjit.frontend.elementwise.exactness import APPROXIMATED_FOR_REALS, inexact_operations
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Call
from lazyjit.loops.sites import LEDGER, Ended
from lazyjit.replay.builder import Obstacle
from lazyjit.replay.objects import lookup
from lazyjit.tracing.hooks.loop_variables import LoopVariables
from lazyjit.tracing.rewrite.repeats import REPEATER, RepeatSite, RestOfLoop
from lazyjit.tracing.state import costs, loop_choice
from lazyjit.tracing.state.attempt import Engine
from lazyjit.tracing.state.loop_choice import Choice, LoopMeter, Situation, Way
from lazyjit.tracing.state.session import Session

STRETCH = 1000  # operations of a graph, in a long loop that cannot be repeated
_LEAST_BODY_SHARE = 4  # times the work of the iterator, which repeats would leave to NumPy
_SIZED = frozenset({range, list, tuple, dict, str})
_REPEATED = "its loop is repeated, and the code around that is traced"


def _length(items: Any) -> int | None:
    """How many items there are, if asking runs none of the user's code."""
    kind = type(items)
    method = lookup(kind, "__len__")
    is_librarys = type(method) is FunctionType and not is_users(method)
    if kind in _SIZED or kind is LazyArray or kind is np.ndarray or is_librarys:
        with suppress(Exception):
            return len(items)
    return None


def _stays_on_device(session: Session, memory: DeviceMemory) -> bool:
    """Whether every array in use is the caller's device array, or would be given back as one."""
    exposed = [storage.base for storage in session.recorder.bindings.exposed.values()]
    made = (post_order([x.node]) for x in session.recorder.live() if x.node.shape)
    is_derived = (any(memory.is_borrowed(node.value) for node in nodes) for nodes in made)
    return bool(exposed) and all(map(memory.is_borrowed, exposed)) and all(is_derived)


class TracedLoop:
    """The context manager around a loop. `share` makes the loop's variables real."""

    def __init__(
        self,
        session: Session,
        share: Callable[..., None],
        site: RepeatSite,
        exits: tuple[bool, bool],
        sharing: tuple[Any, ...],
    ) -> None:
        """`exits` says whether the loop may end early, and whether it may return."""
        self._session, self._site = session, site
        self._variables = LoopVariables(session, site, share, sharing)
        self._may_leave, self._may_return = exits
        self._meter = LoopMeter(session.budget.work())
        self._length: int | None = None
        self._item_elements = 0  # of the work that gave the latest item
        self._follows_library = session.attempt.has_entered_library
        self._holds_repeats = False  # whether this turn has repeated an inner loop
        self._has_begun = False
        self._undecided: Callable[[bool], bool] | None = None  # settles whether it is long
        self._kind: Hashable = None  # executions of one kind in a call go the same way
        self._stretch = self._meter.before
        self._shown = Choice(Way.UNROLLED)

    def __enter__(self) -> Self:
        session = self._session
        session.attempt.is_wary = True
        session.budget.loops.append(self)
        LEDGER.traces += 1
        self._was_over = session.is_over
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        session = self._session
        session.budget.loops.remove(self)
        if self._undecided:
            self._undecided(False)
        if session.attempt.next_engine:
            return
        is_unrolled = self._shown.way in (Way.UNROLLED, Way.IN_STRETCHES)
        if (
            events.listeners
            and is_unrolled
            and not (self._was_over or self._variables.is_suspended)
        ):
            self._site.report("unrolled", self._shown.reason)
        if self._variables.is_suspended:
            self._variables.wake()

    def goes_on(self, ended: Ended) -> bool:
        """Begin a turn of a `while` loop, unless they have all been taken here."""
        return not self._takes_the_rest(ended, RestOfLoop(self._site, self._variables.closure))

    def items(
        self, ended: Ended, items: Iterable[Any], leaves: Sequence[Any], *_: None
    ) -> Iterator[Any]:
        """The items that are left for the loop's own body. `leaves` are what they come from."""
        session, site, source = self._session, self._site, iter(items)
        if leaves:
            counted = zip(site.leaf_operations, leaves, strict=True)
            lengths = [_length(leaf) for operation, leaf in counted if operation != "first_count"]
            self._length = None if None in lengths else min(lengths)  # type: ignore[type-var]

        def real_leaves() -> tuple[Sequence[Any], frozenset[str]] | None:
            if not session.is_over:
                return None
            self._variables.make_real()
            return session.hand_over(leaves, "a loop"), self._ours()

        def unrolled() -> Iterator[Any]:
            indices = items if type(items) is range else None
            loop = RestOfLoop(
                site, self._variables.closure, source, indices, self._variables.collected
            )
            rest = (
                site.resume(ended, source, self._variables.closure, real_leaves)
                if leaves
                else source
            )
            while not session.is_over:
                if self._takes_the_rest(ended, loop):
                    return
                if self._shown.way is Way.REPEATED:
                    rest = source  # the site has lost count
                if session.is_over:
                    break
                before = session.attempt.graphs.elements_read
                try:
                    item = [next(rest)]
                except StopIteration:
                    return
                self._item_elements = session.attempt.graphs.elements_read - before
                if not self._meter.turns and session.attempt.engine is Engine.NUMPY:
                    self._look_ahead(loop, item[0])
                yield item.pop()  # a reference from here would keep an array pending
            self._variables.make_real()
            is_new = self._shown.way is not Way.REPEATED and self._variables.collected is None
            yield from (
                site.timed(ended, rest, items, self._variables.closure, self._ours())
                if is_new
                else rest
            )

        return unrolled()

    def _look_ahead(self, loop: RestOfLoop, item: Any) -> None:
        """Spare a long loop over arrays its first turns in NumPy, whose ufuncs it would keep."""
        session, repeater, left = self._session, REPEATER.get(), self._turns_left
        if left < loop_choice.SURELY_LONG or session.is_over or self._why_not_repeated():
            return
        assert repeater is not None
        self._variables.suspend(_REPEATED)
        try:
            turn, library_calls = repeater().foresee(loop, *session.hand_over([item], _REPEATED))
        finally:
            self._variables.wake()
        if loop_choice.is_promising(turn, library_calls, left):
            session.attempt.keep_kernels()

    def listing(
        self, hold: Callable[[Any], object], iterate: Callable[..., Any], *iterated: Any
    ) -> Iterator[Self]:
        """Surround a comprehension, which `add`s an item for each of `listed`; `hold` its list."""
        self._variables.collected, self._length = [], _length(iterated[0])
        with self:
            self.listed = self.items([], iterate(*iterated), ())
            del iterated
            try:
                yield self
            finally:
                del self.listed
        hold(self._variables.collected)

    def add(self, item: Any) -> None:
        assert self._variables.collected is not None
        is_real = self._variables.collected in self._session.outside
        self._variables.collected.append(
            self._session.hand_over([item], "a loop")[0] if is_real else item
        )

    def _ours(self) -> frozenset[str]:
        return frozenset(self._session.attempt.ufuncs.ours)

    def _takes_the_rest(self, ended: Ended, loop: RestOfLoop) -> bool:
        """Count the turn that has ended, and act on the counts. True if the loop is over."""
        session, meter = self._session, self._meter
        if session.is_over or session.recorder.tapes:
            return False
        if self._holds_repeats:  # that turn has paid for itself, so counting begins again
            self._length = self._length and self._length - meter.turns - 1
            self._meter, self._holds_repeats = LoopMeter(session.budget.work()), False
            return False
        if not self._has_begun:
            self._has_begun, self._kind = (
                True,
                (self._site, self._length, *self._variables.shapes()),
            )
            cost = session.budget.repeated.get(self._kind)
            return cost is not None and self._repeat(ended, loop, cost)
        meter.count(session.budget.work())
        if session.attempt.is_resuming:  # a replay has unrolled the loop this far
            return False
        left = None if self._length is None else self._length - meter.turns
        obstacle = session.attempt.obstacle
        situation = Situation(
            left=left if left in (0, 1) or not self._may_leave else None,
            is_watched=self._may_leave or bool(session.stores),
            obstacle=obstacle.reason if obstacle else "",
            operations=session.recorder.operations,
            entries=prod(outer._turns_left for outer in session.budget.loops[:-1]),
            may_bail_out=session.budget.may_bail_out,
            is_exact=self._is_exact,
            library_calls=self._library_calls,
            has_shown=session.attempt.has_shown,
            has_library=self._follows_library and not obstacle,
        )
        choice = meter.choice(self._with_memory(situation))
        if choice.way is Way.PYTHON and meter.is_over_arrays and self._is_bound(left or 0):
            choice = Choice(Way.REPEATED)
        if choice.way is Way.REPEATED and (why := self._why_not_repeated()):
            choice = meter.without_repeats(situation, why)
        if choice.way is not Way.UNROLLED:
            self._shown = choice
        if choice.way is Way.REPEATED:
            return self._repeat(ended, loop, costs.in_numpy(meter.last))
        if choice.way is Way.PYTHON:
            self._leave_to_python(choice, left or 0)
        elif choice.way is Way.IN_STRETCHES:
            self._end_a_stretch(situation.is_watched)
        return False

    @property
    def may_be_long(self) -> bool:
        return self._length is None or self._length >= loop_choice.FEW_TURNS

    @property
    def _turns_left(self) -> int:
        """Those that are certain, with the one under way."""
        is_known = self._length and not self._may_leave
        return max((self._length or 0) - self._meter.turns, 1) if is_known else 1

    def _with_memory(self, situation: Situation) -> Situation:
        """Recall whether a loop of unknown length was long when it first ran with such turns.

        One that first proves long starts its call again, so that all calls treat it alike.
        """
        meter, attempt, repeater = self._meter, self._session.attempt, REPEATER.get()
        is_settled = situation.left is not None or situation.has_library
        if is_settled or not (repeater and meter.is_worth_remembering):
            return situation
        lengths, key = repeater().lengths, (self._site.place, meter.last[:2])
        if key not in lengths and not self._undecided:
            self._undecided = partial(lengths.settle, key)
        is_open = attempt.replayable and not attempt.has_shown and attempt.resumption is None
        if self._undecided and (meter.has_proved_long or not is_open):
            settle, self._undecided = self._undecided, None
            if settle(is_open) and is_open:
                attempt.restart(attempt.engine)
        return situation._replace(is_known_long=lengths.get(key, False))

    def _is_exact(self) -> bool:
        attempt, pending = self._session.attempt, self._session.recorder.live()
        if attempt.engine is Engine.NUMPY or attempt.is_dry:  # what has run has left no record
            return False
        has_run_exactly = attempt.ufuncs.is_exact or not attempt.graphs.runs
        return has_run_exactly and not inexact_operations(post_order(x.node for x in pending))

    def _library_calls(self) -> int:
        if self._session.attempt.engine is Engine.NUMPY:  # any of its operations may stay NumPy's
            return self._meter.last.operations
        pending = post_order(x.node for x in self._session.recorder.live())
        return sum(type(node.op) is Call for node in pending) // self._meter.turns

    def _why_not_repeated(self) -> str:
        if self._shown.way is Way.IN_STRETCHES:
            return self._shown.reason
        if self._item_elements * _LEAST_BODY_SHARE > self._meter.last.elements:
            return "its iterator does much of the work"
        memory = backends.load(settings.current().backend).memory
        if memory and not _stays_on_device(self._session, memory):
            return "replays would copy NumPy's arrays to the device and back"
        return self._site.body.refusal if REPEATER.get() else "no traced function is running"

    def _end_a_stretch(self, is_watched: bool) -> None:
        """Run what is pending after so many turns, so that a time loop needs only one plan."""
        session = self._session
        done = session.budget.work().since(self._stretch)
        is_late = is_watched and 2 * done.elements > loop_choice.MOST_OUT_OF_TOUCH
        if is_late or done.operations >= STRETCH:
            self._variables.drop_dead_arrays()
            if is_late:
                session.hand_over([], "a long loop lets other code see and change its state")
            else:
                session.recorder.materialise_all()
            self._stretch = session.budget.work()

    def _repeat(self, ended: Ended, loop: RestOfLoop, turn_cost: int) -> bool:
        self._shown = Choice(Way.REPEATED)
        session, repeater = self._session, REPEATER.get()
        assert repeater is not None
        if not session.attempt.keep_kernels():
            self._shown = Choice(Way.PYTHON, "calls like it have been left to NumPy")
            self._bail_out(self._shown)
            return False
        self._variables.suspend(_REPEATED)
        ufuncs, may_stop = session.attempt.ufuncs, session.budget.may_bail_out
        try:
            turns, why = repeater().repeat(ended, loop, ufuncs, turn_cost, may_stop)
        finally:
            self._variables.wake()
        if why:
            self._bail_out(Choice(Way.PYTHON, why))
            return False
        session.budget.note_repeats(self._kind, turns, turn_cost)
        for outer in session.budget.loops:
            outer._holds_repeats = True
        ended[1:] = map(session.arrive, ended[1:])
        return True

    def _is_bound(self, left: int) -> bool:
        """Whether Python would have to use the kernels' formulas, which it calls slowly."""
        has_kernels = self._session.attempt.engine is Engine.KERNELS or self._is_amid_much(left)
        return has_kernels and not self._is_exact()

    def _is_amid_much(self, left: int) -> bool:
        """Whether the call has heavy work besides this nest of loops, or seems to."""
        outermost: TracedLoop = self._session.budget.loops[0]
        meter, inputs = self._meter, sum(array.size for array in self._session.attempt.inputs)
        untouched = inputs if outermost is self and left and inputs > 4 * meter.reach(left) else 0
        return outermost._meter.before.elements + 4 * untouched >= loop_choice.HEAVY_ELEMENTS

    def _leave_to_python(self, choice: Choice, left: int) -> None:
        """Give up the rest of the call, or only this nest of loops if heavy work is around it."""
        outermost, attempt = self._session.budget.loops[0], self._session.attempt
        if self._is_amid_much(left) and not outermost._may_return and attempt.keep_kernels():
            outermost._variables.suspend(choice.reason, is_between_turns=outermost is self)
            # Kernels may run after the loop, so it has to use their formulas.
            attempt.ufuncs.ours |= APPROXIMATED_FOR_REALS - attempt.ufuncs.numpys
        else:
            self._bail_out(choice)

    def _bail_out(self, choice: Choice) -> None:
        self._session.bail_out(Obstacle(self._site.place, choice.reason, choice.remedy))
