"""Give NumPy's warnings, or raise its errors, for the faults that a graph has met."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from re import Pattern

from lazyjit.events import Site
from lazyjit.ir.faults import WORDS, Fault, Found, Incident
from lazyjit.ir.graph import Graph
from lazyjit.ir.incidents import filters as filters
from lazyjit.ir.nodes import watch_of
from lazyjit.lines import caller_at, raise_at, warner_at
from lazyjit.runtime.records import Sites
from lazyjit.structs import TupleStruct

# The warnings that one call has given, by the identity of each operation's site. A cheap value
# may be computed by several graphs, and one of NumPy's operations may be several nodes.
Said = dict[tuple[int, str], Site]

_UNKNOWN = Site("an operation", __file__, 0)


def possible_actions() -> set[str]:
    """What the filters may do with a `RuntimeWarning`, whatever its message and its line."""
    actions = set()
    for action, message, category, module, line in filters():
        # A filter with any other sort of pattern is a thread's own, for a moment.
        if issubclass(RuntimeWarning, category) and isinstance(message, Pattern | str | None):
            actions.add(action)
            if message is module is None and not line:
                return actions
    return actions | {vars(warnings)["defaultaction"]}


def matters(graph: Graph) -> bool:
    """Whether the filters or the error state would let any fault of the graph through."""
    if possible_actions() != {"ignore"}:
        return True
    return any(watch.raised for entry in graph.entries if (watch := watch_of(entry.op)))


def may_raise(graph: Graph) -> bool:
    """Whether the filters or the error state would make an error of any fault of the graph."""
    watches = [watch for entry in graph.entries if (watch := watch_of(entry.op))]
    return any(x.raised for x in watches) or (bool(watches) and "error" in possible_actions())


class Notice(TupleStruct):
    """What NumPy says of a fault."""

    site: Site
    what: str | Incident
    warn: Callable[[], None] | None = None  # unless it is an error, or an incident


def notices(faults: Iterable[Found], graph: Graph, sites: Sites) -> list[Notice]:
    """Those that are heard: in the program's order, and within an operation in NumPy's."""
    found = []
    for position, kind, name in sorted(faults, key=lambda found: found[: 1 if found.name else 2]):
        watch, site = watch_of(graph.entries[position].op), sites[position] or _UNKNOWN
        assert watch is not None
        if isinstance(name, Incident):
            found.append(Notice(site, name))
        elif int(kind) & int(watch.heard):
            message = name or watch.name
            if kind is not Fault.NOTICE:
                message = f"{WORDS[kind]} encountered in {message}"
            is_raised = int(kind) & int(watch.raised)
            warn = None if is_raised else warner_at(site, message, RuntimeWarning)
            found.append(Notice(site, message, warn))
    return found


def give(heard: Iterable[Notice], said: Said) -> None:
    """Warn or raise for each, unless the call has already."""
    for site, what, warn in heard:
        if isinstance(what, Incident):
            _repeat(what, site, said)
        elif (key := (id(site), what)) not in said:
            said[key] = site
            try:
                (warn or partial(raise_at, site, FloatingPointError(what)))()
            except Warning as error:
                raise_at(site, error.with_traceback(None))


def _repeat(incident: Incident, site: Site, said: Said) -> None:
    if incident.is_raised:
        raise_at(site, incident.what)
    elif (key := (id(site), str(incident.what))) not in said:
        said[key] = site
        caller_at(incident.site or site)(warnings.warn, incident.what)
