"""Turn the maps that a GPU cannot compute, those of some linked functions, into host calls."""

from __future__ import annotations

import numpy as np

from lazyjit.ir.formula import Formula
from lazyjit.ir.graph import Entry, Graph
from lazyjit.ir.nodes import Call, Map, Primitive

_HOST_ONLY = ("extern", "loop")  # of the scalar primitives


def with_host_calls(graph: Graph) -> Graph:
    """The same graph, with every entry in its place."""
    return graph._replace(entries=tuple(map(_for_device, graph.entries)))


def _for_device(entry: Entry) -> Entry:
    if type(entry.op) is not Map:
        return entry
    formula, watch = entry.op
    routines = [formula.routine, *([watch.detector.routine] if watch and watch.detector else ())]
    if not any(x.op in _HOST_ONLY for routine in routines for x in routine.code.instructions):
        return entry
    watch = watch and watch._replace(detector=None)  # so the call reports its own faults
    return entry._replace(kind=Call, op=Call(Primitive(formula.name, _fill), (formula,), watch))


def _fill(out: np.ndarray, *rest: np.ndarray | Formula) -> None:
    *operands, formula = rest
    assert isinstance(formula, Formula)
    out[...] = formula.reference(*operands)
