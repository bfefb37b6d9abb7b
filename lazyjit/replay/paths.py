"""The paths that a function's calls take through its branches on data, and where they part.

A script follows one path. If a test of a computed value fails, the replay leaves at a *junction*,
and takes along the values that the program still held there. A path that was traced from that
junction goes on from them, so no work is done twice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from lazyjit.events import Site
from lazyjit.metrics.registry import Counter
from lazyjit.replay import ir, passes
from lazyjit.replay.ir import CARRIED, Computed, Literal, Local
from lazyjit.replay.objects import MISS
from lazyjit.runtime import Compiled
from lazyjit.structs import TupleStruct


class Event(TupleStruct):
    """One piece of a body's work. Two traces of one path have the same events, in order."""

    kind: Compiled | str
    variables: tuple[Local | None, ...] = ()  # its results
    recorded: Any = None  # what stands in for those, once the program has dropped them

    def is_like(self, kind: Compiled | str) -> bool:
        if isinstance(self.kind, str) or isinstance(kind, str):
            return self.kind == kind
        return self.kind.cached is kind.cached or self.kind.cached.graph == kind.cached.graph


class Family:
    """What a replay shares with all the paths that part from it."""

    def __init__(self) -> None:
        self.hits = Counter()
        self.size = 1
        self.has_failed_a_check = False  # then its checks are not fused with its work
        self.is_small = False  # whether NumPy would do well on its calls


class Journal:
    """A trace's events and loads, from which it can be traced again without doing its work."""

    def __init__(self, prologue: list[ir.ReplayStep]) -> None:
        self.events: list[Event] = []
        self.prologue = prologue
        self.said = Local()  # the warnings that the call has given
        self.family = Family()


class Path(Protocol):
    run: Callable[..., Any]
    hits: Counter

    @property
    def is_stale(self) -> bool: ...


class Junction:
    """A place in a script where a replay may leave it, and the paths that go on from there."""

    def __init__(
        self, journal: Journal, live: tuple[Local, ...], has_acted: bool, site: Site
    ) -> None:
        self.journal, self.live, self.site = journal, live, site
        self.position = len(journal.events)
        self.has_acted = has_acted  # whether the caller could tell that the call got this far
        self.paths: tuple[Path, ...] = ()
        self.bail_out: Any = None  # why calls that fit none of those are left to NumPy

    def follow(self, values: list[Any], loads: Loads, *call: object) -> Any:
        """The result of the path that fits a call, or else a `Detour`.

        `values` has those of `live`, and then any exception that made the replay leave.
        """
        if len(values) == len(self.live):
            for path in self.paths:
                if (result := path.run(*call, values)) is not MISS:
                    return result
        return Detour(self, values, loads)


Loads = tuple[Sequence[Local], Sequence[Any]]  # a prologue's variables, and their values


class Detour(TupleStruct):
    """A call that has left a replay, for a path that has not been traced."""

    junction: Junction
    values: list[Any]
    loads: Loads

    @property
    def has_acted(self) -> bool:
        """Whether starting the call again would repeat an effect, be it only a warning."""
        return self.junction.has_acted or any(self.values[:1])


def continuation(junction: Junction, script: ir.Script, journal: Journal) -> ir.Script | None:
    """The rest of a script from another one's junction on, if the two agree up to there."""
    count = junction.position
    theirs, ours = junction.journal.events[:count], journal.events[:count]
    if len(ours) < count or not all(a.is_like(b.kind) for a, b in zip(theirs, ours, strict=True)):
        return None
    forks = [(n, step) for n, step in enumerate(script.body) if type(step) is ir.Fork]
    found = [(n, x) for n, x in forks if x.exit and x.exit.junction.value.position == count]
    if not found:
        return None
    ((start, fork),) = found
    twins: dict[Local | None, Local | None] = {junction.journal.said: journal.said}
    for a, b in zip(theirs, ours, strict=True):
        twins.update(zip(a.variables, b.variables, strict=False))
    carried = [
        ir.Let(twin, ir.Item(CARRIED, Literal(index)))
        for index, variable in enumerate(junction.live)
        if (twin := twins.get(variable))
    ]
    results = {variable for event in ours for variable in event.variables}
    arithmetic = [
        step
        for n, earlier in forks
        for step in earlier.steps
        if n < start and type(step) is ir.Let and step.target not in results
    ]
    rest = [ir.HostCall(Computed(Literal(list.clear), (CARRIED,))), *script.body[start + 1 :]]
    needed = passes.slice_for(arithmetic, set(ir.variables_in((*fork.steps, *rest))))
    entry = [step for step in (*carried, *arithmetic) if step.target in needed]
    earlier = {variable for step in script.body[:start] for variable in ir.defined_by(step)}
    if not needed & earlier <= {step.target for step in entry}:
        return None
    return ir.Script(script.prologue, [ir.Fork((*entry, *fork.steps), None), *rest])
