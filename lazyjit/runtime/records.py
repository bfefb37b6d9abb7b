"""The events that hold graphs and plans, which `lazyjit.events` cannot import."""

from __future__ import annotations

from collections.abc import Sequence

from lazyjit.events import Event, Site, place
from lazyjit.ir.graph import Graph
from lazyjit.ir.plan import Plan
from lazyjit.structs import TupleStruct, struct

Sites = Sequence[Site | None]  # one for each entry of a graph


def last_site(sites: Sites) -> Site | None:
    return next(filter(None, reversed(sites)), None)


def named(site: Site | None) -> str:
    return f"{site.operation} at {place(site)}" if site else "an operation"


class Change(TupleStruct):
    site: Site | None
    what: str
    remedy: str = ""


@struct(eq=False, repr=False)
class Planned(Event):
    """A graph missed the cache. `change` says why, if the same lines were compiled before."""

    sites: Sites
    change: Change | None
    start: int
    end: int

    def message(self) -> str:
        why = self.change.what if self.change else "first time"
        return (
            f"compiled a graph of {len(self.sites)} nodes ending at {place(last_site(self.sites))} "
            f"in {(self.end - self.start) / 1e6:.1f} ms: {why}"
        )


@struct(eq=False, repr=False)
class Executed(Event):
    """A graph ran. The `StepRan` events of its plan came just before."""

    backend: str
    graph: Graph
    sites: Sites
    plan: Plan | None
    failure: str | None  # why it could not be compiled, and so ran in NumPy
    start: int
    end: int
