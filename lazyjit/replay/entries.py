"""A script compiled for calling: by the dispatcher, or as a much-used function's direct entry."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from lazyjit import backends, events, metrics, settings
from lazyjit.ir import validation
from lazyjit.ir.faults import ERROR_STATE
from lazyjit.metrics import registry
from lazyjit.metrics.registry import Counter
from lazyjit.replay import codegen, ir, passes
from lazyjit.replay.builder import Obstacle
from lazyjit.replay.diagnose import GuardFailure, first_failure
from lazyjit.replay.ir import ARGS, KWARGS, OPTIONS, Computed, Count, Infix, Literal, Script
from lazyjit.replay.objects import MISS
from lazyjit.replay.paths import Detour, Family, Junction, Loads
from lazyjit.runtime import Compiled
from lazyjit.settings import Options

if TYPE_CHECKING:
    from lazyjit.replay.checks import FusedChecks

_REPLAYS, _EAGER_CALLS = metrics.counter("Replay"), metrics.counter("EagerCall")
_GRAPH_HITS, _SYNCS = metrics.counter("CachedCompile"), metrics.counter("Sync")
_LAUNCHES = metrics.counter("KernelLaunch")
_tallies: set[_Tally] = set()


class _Tally(Counter):
    """A count of a direct entry's calls, which is added to several counters when they are read."""

    __slots__ = ("_shares",)

    def __init__(self, shares: Sequence[Count]) -> None:
        super().__init__()
        self._shares = shares
        _tallies.add(self)

    def pay(self) -> None:
        calls, self.value = self.value, 0
        for counter, share in self._shares:
            counter.value += calls * share

    def close(self) -> None:
        _tallies.discard(self)
        self.pay()


def update_counters() -> None:
    for tally in list(_tallies):
        tally.pay()


registry.BEFORE_READING.append(update_counters)


def _compiled(
    script: Script, on_miss: ir.Expression, on_exit: Computed, *, is_entry: bool
) -> Callable[..., Any]:
    if validation.enabled:
        from lazyjit.replay.validate import validate_script

        validate_script(script)
    return codegen.generate(script, on_miss, on_exit, is_entry=is_entry)


def _is_false(value: ir.Expression) -> ir.Guard:
    return ir.Holds(Infix("not", (value,)))


def _runs_before(junction: Junction) -> list[Compiled]:
    earlier = junction.journal.events[: junction.position]
    return [event.kind for event in earlier if isinstance(event.kind, Compiled)]


def _leave_entry(
    dispatch: Callable[..., Any],
    owed: dict[Junction, tuple[int, int]],
    junction: Junction,
    values: list[Any],
    loads: Loads,
    *call: Any,
) -> Any:
    """Go on from a junction of a direct entry, which has not counted its launches so far."""
    if junction not in owed:
        runs = _runs_before(junction)
        owed[junction] = len(runs), sum(run.cached.program.launches for run in runs)
    syncs, launches = owed[junction]
    _SYNCS.value += syncs
    _LAUNCHES.value += launches
    result = junction.follow(values, loads, *call)
    return dispatch(*call[1:], result) if type(result) is Detour else result


class Replay:
    """`run(options, args, kwargs)` gives a call's result, or MISS, or a `Detour`.

    With an obstacle it is a bail-out, whose script only returns EAGER. With a `start`, it is the
    rest of a path from that junction, and `run` also takes the values that were carried there.
    """

    def __init__(
        self,
        script: Script,
        options: Options,
        obstacle: Obstacle | None = None,
        family: Family | None = None,
        start: Junction | None = None,
    ) -> None:
        prologue, body = self.script = Script(script.prologue, passes.drop_dead_values(script.body))
        self.options, self.obstacle, self.family = options, obstacle, family or Family()
        self.start = start
        self.hits = Counter() if start else self.family.hits
        self._runs = [step.graph for step in body if type(step) is ir.RunGraph]
        self._graphs = {run.cached for run in self._runs}
        self._counts = [Count(self.hits), *[Count(self.family.hits)] * bool(start)]
        same = Infix("is", (OPTIONS, Literal(options)))
        if obstacle:  # it must hold for good, even under options that are made afresh
            same = Infix("or", (same, Infix("==", same.operands)))
        else:
            graphs = len(self._runs) + (len(_runs_before(start)) if start else 0)
            self._counts += Count(_REPLAYS), Count(_GRAPH_HITS, graphs)
        is_loaded = self._graphs and not any(cached.failure for cached in self._graphs)
        is_native = is_loaded and passes.can_merge_array_guards(prologue)
        self._array_guard = backends.load(options.backend).array_guard if is_native else None
        if self._array_guard:
            prologue = passes.merge_array_guards(prologue, self._array_guard)
        guards = [ir.Holds(same), *self._freshness(), *prologue]
        whole = Script(guards, passes.after_last_exit(body, self._counts))
        on_exit = Computed(Literal(Junction.follow), (OPTIONS, ARGS, KWARGS))
        self.run = _compiled(whole, Literal(MISS), on_exit, is_entry=False)

    @property
    def is_stale(self) -> bool:
        return any(cached.evicted for cached in self._graphs)

    def _freshness(self) -> list[ir.Guard]:
        return [_is_false(ir.Attribute(Literal(cached), "evicted")) for cached in self._graphs]

    def diagnose(
        self, options: Options, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> GuardFailure:
        """Why a call missed."""
        for name, was, now in zip(Options._fields, self.options, options, strict=True):
            if was != now:
                return GuardFailure(0, f"option {name} was {was!r}, now {now!r}")
        failure = first_failure(self.script.prologue, args, kwargs)
        return failure or GuardFailure(len(self.script.prologue), "its graph has left the cache")

    def direct_entry(
        self, dispatch: Callable[..., Any], plain: Callable[..., Any], rivals: Sequence[Replay]
    ) -> Callable[..., Any] | None:
        """A function to call in place of the dispatcher, for calls of about a microsecond.

        It serves those under the options and the error state of this moment that fit no rival, and
        gives the rest to `dispatch(args, kwargs)`, followed by any detour.
        """
        options, tally = Literal(self.options), None
        guards: list[ir.ReplayStep] = [_is_false(Literal(events.listeners)), *self._freshness()]
        body: list[ir.ReplayStep]
        if self.obstacle:
            guards.append(ir.Holds(Infix("is", (Computed(Literal(settings.current)), options))))
            guards += self.script.prologue
            body = [*self._counts, Count(_EAGER_CALLS), ir.TailCall(Literal(plain))]
        elif prologue := self._native_prologue():
            guards += prologue
            work, runs = self.script.body, []
            if fused := self._fused_checks():
                guards.append(_is_false(ir.Attribute(Literal(self.family), "has_failed_a_check")))
                work, runs = fused.body, [fused.graph]
            runs += (step.graph for step in work if type(step) is ir.RunGraph)
            launches = sum(run.cached.program.launches for run in runs)
            tally = _Tally([*self._counts, Count(_SYNCS, len(runs)), Count(_LAUNCHES, launches)])
            body = passes.after_last_exit(passes.launch_directly(work), [Count(tally)])
        else:
            return None
        for rival in rivals:
            outcome = Computed(Literal(rival.run), (options, ARGS, KWARGS))
            guards.append(ir.Holds(Infix("is", (outcome, Literal(MISS)))))
        on_miss = Computed(Literal(dispatch), (ARGS, KWARGS))
        on_exit = Computed(Literal(partial(_leave_entry, dispatch, {})), (options, ARGS, KWARGS))
        entry = _compiled(Script(guards, body), on_miss, on_exit, is_entry=True)
        if tally:
            weakref.finalize(entry, tally.close).atexit = False
        return entry

    def _fused_checks(self) -> FusedChecks | None:
        if self.family.has_failed_a_check or ir.Fork not in map(type, self.script.body):
            return None
        from lazyjit.replay.checks import fuse_checks  # kept out of a warm start

        on_failure = partial(setattr, self.family, "has_failed_a_check", True)
        return fuse_checks(self.script.body, self.options, on_failure)

    def _native_prologue(self) -> list[ir.ReplayStep] | None:
        """The prologue, with globals, options and the error state left to the array guard too."""
        is_direct = all(run.brief.direct for run in self._runs) and not self.options.verify
        if not (self._array_guard and is_direct):
            return None
        prologue, bindings = passes.extract_bindings(self.script)
        table, key, layer = settings.whereabouts()
        array_guard = partial(
            self._array_guard,
            entries=[*bindings, (table, key, table[key])],
            variables=[(variable, variable.get()) for variable in (layer, ERROR_STATE)],
        )
        rest = [step for step in prologue if type(step) is not ir.ErrorState]
        return passes.merge_array_guards(rest, array_guard)
