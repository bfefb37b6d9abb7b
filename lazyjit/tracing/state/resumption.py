"""Trace a call that has left a replay, without repeating what the replay has done.

The body runs again from its start. Up to the junction, each load gives what the replay read, and
each piece of work gives the replay's result. Blanks do for the arrays that the program had dropped.
"""

from __future__ import annotations

from typing import Any

from lazyjit.events import Site
from lazyjit.replay import ir
from lazyjit.replay.ir import Local
from lazyjit.replay.paths import Detour, Event
from lazyjit.runtime import Compiled
from lazyjit.runtime.warn import Said


class Resumption:
    """The events of a replay up to where it was left, and the values that it took along."""

    def __init__(self, detour: Detour) -> None:
        junction = self.junction = detour.junction
        self.serves = detour.has_acted  # or else the call simply starts again
        self.values: dict[Local | None, Any] = {}
        self.said: Said = {}
        self.error: Exception | None = None  # which the event after the last has raised
        self._events = junction.journal.events
        self._sites: dict[int, tuple[Site | None, Site | None]] = {}
        self._loads: dict[Local, Any] = {}
        self._variables: dict[tuple[type, object], Local] = {}  # the replay's, by their sources
        self._twins: dict[Local, Local] = {}  # the replay's, by this trace's
        if self.serves:
            self.values = dict(zip(junction.live, detour.values, strict=False))
            self.said, self.error = detour.values[0], self._raised(detour)
            self._loads = dict(zip(*detour.loads, strict=True))
            lets = (step for step in junction.journal.prologue if type(step) is ir.Let)
            self._variables = {(type(step.source), step.source): step.target for step in lets}
            detour.values.clear()

    @staticmethod
    def _raised(detour: Detour) -> Exception | None:
        return detour.values[-1] if len(detour.values) > len(detour.junction.live) else None

    def is_pending(self, position: int) -> bool:
        """Whether the replay has done the work of the event at this position."""
        return self.serves and position < self.junction.position + (self.error is not None)

    def event(self, position: int, kind: Compiled | str) -> Event | None:
        """The replay's event at a position, unless it is of another kind."""
        if not (event := self._events[position]).is_like(kind):
            return None
        if position == self.junction.position:
            assert self.error is not None
            try:
                raise self.error
            finally:
                self.error = None
        return event

    def share_sites(self, position: int, compiled: Compiled) -> None:
        """Give a graph the replay's sites, by whose identity an operation warns only once."""
        if position < self.junction.position and (event := self._events[position]).is_like(
            compiled
        ):
            assert isinstance(event.kind, Compiled)
            pairs = zip(compiled.sites, event.kind.sites, strict=True)
            self._sites.update({id(ours): (ours, theirs) for ours, theirs in pairs})
        compiled.sites = [self._sites.get(id(site), (site, site))[1] for site in compiled.sites]

    def loaded(self, source: ir.Source, now: Any) -> Any:
        """What the replay read from a source, which another thread may have changed since."""
        return self._loads.get(self._twin(source), now)  # type: ignore[arg-type]

    def defined(self, variable: Local, source: ir.Source) -> None:
        if twin := self._twin(source):
            self._twins[variable] = twin

    def _twin(self, source: ir.Source) -> Local | None:
        return self._variables.get((type(source), self._translated(source)))

    def _translated(self, node: Any) -> Any:
        if isinstance(node, tuple):
            return tuple(map(self._translated, node))
        return self._twins.get(node, node) if type(node) is Local else node

    def release(self) -> None:
        """Let go of the replay's arrays, now that the trace holds those that it needs."""
        self.values.clear()
        self._loads.clear()
