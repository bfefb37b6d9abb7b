"""Keep plans in the disk cache, so that a warm start neither imports the scheduler nor runs it."""

from __future__ import annotations

import copyreg
import io
import pickle
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import count
from typing import Any, cast

import numpy as np

from lazyjit import settings
from lazyjit.backends import diskcache
from lazyjit.ir import validation
from lazyjit.ir.faults import Detector
from lazyjit.ir.formula import Formula, Reducer
from lazyjit.ir.graph import Graph
from lazyjit.ir.hashing import blake2b
from lazyjit.ir.loops import Kernel
from lazyjit.ir.nodes import Call
from lazyjit.ir.plan import Chain, Machine, Plan
from lazyjit.ir.routine import Code, Routine
from lazyjit.ir.scalar import Scalar

# A script's start has few graphs. A process that keeps meeting new shapes should not keep writing.
MOST_WRITES = 256
_SHAPERS = ("frontend", "ir", "linking", "schedule")  # the folders whose code a plan comes from
_UNPICKLABLE = (AttributeError, RecursionError, TypeError, pickle.PicklingError)
_writes = count()


@cache
def _source_stamp() -> str:
    """Changes with the source, by the test that Python uses for its bytecode."""
    files = [file for folder in _SHAPERS for file in diskcache.sources(folder)]
    found = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return blake2b(repr(found).encode()).hexdigest()


def _as_text(*parts: object) -> tuple[Any, ...]:
    return str, (repr(parts),)


# The records that hold closures are written by their names, which say all that shapes them.
_KEY_FORMS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    Detector: lambda x: _as_text(x.routine.name, x.kinds, x.sign),
    Formula: lambda x: _as_text("formula", x.routine.name),
    Reducer: lambda x: _as_text("reducer", x.routine.name),
}


def _key(graph: Graph, machine: Machine, troubled: frozenset[Chain] | None) -> str:
    distinct: dict[object, int] = {}  # these are slow to pickle, and most of them recur
    entries = [
        (distinct.setdefault((kind, op, dtype), len(distinct)), operands, shape)
        for kind, op, operands, shape, dtype in graph.entries
    ]
    setting = np.__version__, _source_stamp(), machine, troubled and sorted(troubled)
    writer = pickle.Pickler(text := io.BytesIO())
    writer.fast = True  # with no memo, equal values give equal bytes
    writer.dispatch_table = copyreg.dispatch_table | _KEY_FORMS
    writer.dump((setting, list(distinct), entries, graph.results))
    return f"plan {troubled is None} {blake2b(text.getvalue()).hexdigest()}"


def _own_objects(graph: Graph, machine: Machine) -> list[object]:
    """What a plan may hold of its graph's own calls. Loading takes these from the graph again."""
    calls = [op for op in (machine.clear, *(x.op for x in graph.entries)) if type(op) is Call]
    return [part for call in calls for part in (call, call.primitive, call.watch) if part]


def _expanded(code: Code, arguments: Sequence[Scalar]) -> list[Scalar]:
    values: list[Scalar] = []
    for op, dtype, operands, detail in code.instructions:
        given = tuple(values[place] for place in operands)
        values.append(
            arguments[cast(int, detail)] if op == "input" else Scalar(op, dtype, given, detail)
        )
    return [values[place] for place in code.results]


def _routine(fields: tuple[Any, ...], is_ordered: bool, codes: dict[str, Any]) -> Routine:
    name, inputs, outputs = fields
    routine = Routine(name, inputs, outputs, partial(_expanded, codes["code"]), is_ordered)
    vars(routine).update(codes)
    return routine


class _PlanWriter(pickle.Pickler):
    def __init__(self, file: io.BytesIO, own: Sequence[object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = {id(value): place for place, value in enumerate(own)}

    def persistent_id(self, value: Any) -> Any:
        return self._places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Kernel:
            _ = value.digest  # which is then stored with it
        if type(value) is not Routine:
            return NotImplemented
        codes = {"code": value.code, "extended_code": value.extended_code}
        return _routine, ((value.name, value.inputs, value.outputs), value.is_ordered, codes)


class _PlanReader(pickle.Unpickler):
    def __init__(self, data: bytes, own: Sequence[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._own = own

    def persistent_load(self, place: int) -> object:
        return self._own[place]


def stored_plan(
    schedule: Callable[[], Plan], graph: Graph, machine: Machine, troubled: frozenset[Chain] | None
) -> Plan:
    """The plan from the disk cache, or else the one that `schedule` gives, which goes there."""
    folder = settings.current().cache_dir
    if not folder or validation.enabled:  # validators want the scheduler
        return schedule()
    try:
        key = _key(graph, machine, troubled)
    except _UNPICKLABLE:  # a call's settings can be anything
        return schedule()
    own = _own_objects(graph, machine)
    if data := diskcache.read(folder, key):
        plan: Plan = _PlanReader(data, own).load()
        return plan
    plan = schedule()
    if next(_writes) < MOST_WRITES:
        try:
            _PlanWriter(file := io.BytesIO(), own).dump(plan)
        except _UNPICKLABLE:
            return plan
        diskcache.write(folder, key, file.getvalue())
    return plan
