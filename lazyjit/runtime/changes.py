"""Say how a graph differs from an earlier one that came from the same lines."""

from __future__ import annotations

from collections.abc import Iterator

from lazyjit.events import Site, place
from lazyjit.ir.dump import array_type, operation
from lazyjit.ir.graph import Entry, Graph
from lazyjit.ir.nodes import Data
from lazyjit.runtime.records import Change, Sites, last_site, named

_MOST_INPUTS_NAMED = 3  # one new shape often changes every input; the first few make the point

_SHAPES = "each shape is planned once; if shapes keep changing, pad them to a few sizes"
_DTYPES = "each dtype has its own kernels; convert the inputs to one dtype before the call"
_LAYOUTS = "each layout is planned once; np.ascontiguousarray gives every call the same one"
_PATHS = "each path is compiled once; to have one graph, choose with np.where"
_LOOPS = "each count of steps is planned once; trace the loop's body and loop outside it"
_SETTINGS = "axes, slice bounds and special exponents are part of the graph; keep them to a few"


def what_changed(old: Graph, old_sites: Sites, new: Graph, new_sites: Sites) -> Change:
    """The first cause among: the inputs, the operations, and which values are needed."""
    if changes := list(_changed_inputs(old, new, new_sites)):
        texts = list(dict.fromkeys(change.what for change in changes))
        more = len(texts) - _MOST_INPUTS_NAMED
        what = "; ".join(texts[:_MOST_INPUTS_NAMED]) + f"; and {more} more" * (more > 0)
        return changes[0]._replace(what=what)
    before, after = _operations(old, old_sites), _operations(new, new_sites)
    same_sites = set(old_sites) == set(new_sites)
    end = last_site(new_sites)
    if same_sites and len(before) != len(after):
        return Change(end, f"the graph had {len(before)} operations, now {len(after)}", _LOOPS)
    for (was, was_site), (now, site) in zip(before, after, strict=False):
        if site != was_site:
            what = f"the code took another path: {named(site)} in place of {named(was_site)}"
            return Change(site, what, _PATHS)
        if _described(was) != _described(now):
            what = f"{named(site)} was {_described(was)}, now {_described(now)}"
            return Change(site, what, _SETTINGS)
    if len(before) != len(after):
        what = f"the graph ended at {place(last_site(old_sites))}, now at {place(end)}"
        return Change(end, what, _PATHS)
    if old.entries != new.entries:
        return Change(end, "the operands changed: which inputs are one array, or are scalars")
    return Change(end, "the operations are the same, but other values are kept or written")


def _operations(graph: Graph, sites: Sites) -> list[tuple[Entry, Site | None]]:
    return [pair for pair in zip(graph.entries, sites, strict=True) if pair[0].operands]


def _described(entry: Entry) -> str:
    return " ".join(filter(None, [array_type(entry), *operation(entry)]))


def _changed_inputs(old: Graph, new: Graph, sites: Sites) -> Iterator[Change]:
    before = [entry for entry in old.entries if entry.kind is Data]
    after = [(k, entry) for k, entry in enumerate(new.entries) if entry.kind is Data]
    if len(before) != len(after):
        return
    first_readers = {
        operand: site
        for entry, site in zip(reversed(new.entries), reversed(sites), strict=True)
        for operand in entry.operands
    }
    for was, (position, now) in zip(before, after, strict=True):
        site = first_readers.get(position)
        name = f"an input of {named(site)}"
        if was.shape != now.shape and sorted(was.shape) == sorted(now.shape):
            # A graph has its axes in memory order, so Fortran order looks like a transpose.
            what = f"{name} was {array_type(was)}, now {array_type(now)} (axes in memory order)"
            yield Change(site, what, _LAYOUTS)
        elif array_type(was) != array_type(now):
            remedy = _SHAPES if was.dtype == now.dtype else _DTYPES
            yield Change(site, f"{name} was {array_type(was)}, now {array_type(now)}", remedy)
        elif was.op != now.op:
            yield Change(site, f"{name} had {operation(was)[1]}, now {operation(now)[1]}", _LAYOUTS)
