"""Find the warnings of the user's Numba ufuncs, by running them again where a kernel has doubts.

Their warnings come from the processor's flags, and so from whatever Numba's machine code happens
to compute. A kernel only tells that there may be one. The interpreter, which calls the ufunc
itself, then computes that part of the graph again.

A graph that can run twice starts with quick tests, which any NaN sets off. They count as a chain's
screen, so a closer look replaces them with finer ones.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from lazyjit import backends
from lazyjit.backends.interface import Backend, Program, Scheduler
from lazyjit.ir import builder
from lazyjit.ir.faults import Detector, Fault, Found, Watch
from lazyjit.ir.graph import Entry, Graph, Result
from lazyjit.ir.interpreter import evaluate
from lazyjit.ir.nodes import Const, Data, Map, Param
from lazyjit.ir.overwrites import Overwrites
from lazyjit.ir.plan import Chain
from lazyjit.runtime import warn

_DOUBTS = Chain("doubts", 0)


def prepare(
    backend: Backend, graph: Graph, schedule: Scheduler, *, is_troubled: bool = True
) -> Program:
    """The backend's program, with its doubts settled."""
    doubtful = [k for k, entry in enumerate(graph.entries) if _may_doubt(entry)]
    if not doubtful or backend is backends.load(backends.REFERENCE):
        return backend.prepare(graph, schedule)
    if not is_troubled and all(result.target is None for result in graph.results):
        program = backend.prepare(graph, schedule)
        assert program.plan is not None
        flags = (_DOUBTS if _is_doubt(x) else x for x in program.plan.flags)
        program.plan = replace(program.plan, flags=tuple(flags))
        return program
    saved = _saved(graph, doubtful)
    results = graph.results + tuple(Result(position, None, None) for position in saved)
    entries = tuple(map(_with_finer_test, graph.entries))
    program = backend.prepare(Graph(entries, results), schedule)
    return _Settling(graph, program, saved, backend.on_host)


def _may_doubt(entry: Entry) -> bool:
    watch = entry.op.watch if type(entry.op) is Map else None
    return bool(watch and watch.detector and Fault.DOUBT in watch.detector.kinds)


def _is_doubt(meaning: Chain | tuple[Found, ...]) -> bool:
    return not isinstance(meaning, Chain) and meaning[0].kind is Fault.DOUBT


def _with_finer_test(entry: Entry) -> Entry:
    match entry.op:
        case Map(formula, Watch(detector=Detector(finer=Detector() as finer)) as watch):
            return entry._replace(op=Map(formula, watch._replace(detector=finer)))
    return entry


def _needed(graph: Graph, roots: Iterable[int], given: Collection[int] = ()) -> list[int]:
    """The positions that these need, in order, if the `given` ones are there already."""
    found = set(roots)
    for position in range(max(found), -1, -1):
        if position in found and position not in given:
            found.update(graph.entries[position].operands)
    return sorted(found)


def _saved(graph: Graph, doubtful: Sequence[int]) -> list[int]:
    """What to keep from a run that overwrites inputs: those, or else the ufuncs' operands."""
    entries, targets = graph.entries, {result.target for result in graph.results}
    inputs = [position for position in _needed(graph, doubtful) if position in targets]
    read = {operand for position in doubtful for operand in entries[position].operands}
    operands = [k for k in sorted(read) if entries[k].kind not in (Param, Const)]

    def size(positions: Sequence[int]) -> int:
        return sum(prod(entries[k].shape) * entries[k].dtype.itemsize for k in positions)

    return min(inputs, operands, key=size)


class _Settling(Program):
    """Runs a program whose last results are the saved values."""

    has_doubts = True

    def __init__(
        self, graph: Graph, program: Program, saved: list[int], on_host: Callable[[Any], Any]
    ) -> None:
        self._graph, self._program, self._saved, self._on_host = graph, program, saved, on_host
        self.plan, self.launches = self._program.plan, self._program.launches
        # A direct call that reports anything is made again by `run`, so it must not write.
        if all(result.target is None for result in graph.results):
            self.direct = self._program.direct

    def run(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        results, count = self._program.run(arrays, scalars), len(self._graph.results)
        end, doubted = count + len(self._saved), set[int]()
        reports = [self._sifted(x, doubted) if type(x) is bytes else x for x in results[end:]]
        if doubted and warn.matters(self._graph):
            reports += self._faults(doubted, arrays, scalars, results[count:end])
        return results[:count] + reports

    def _sifted(self, flags: bytes, doubted: set[int]) -> bytes:
        """The flags without those for doubts, whose positions are collected."""
        assert self.plan is not None
        left = bytearray(flags)
        for number, meaning in enumerate(self.plan.flags):
            if left[number] and not isinstance(meaning, Chain) and _is_doubt(meaning):
                doubted.update(found.position for found in meaning)
                left[number] = 0
        return bytes(left)

    def _faults(
        self, doubted: set[int], arrays: Sequence[Any], scalars: Sequence[Any], saved: list[Any]
    ) -> list[Found]:
        whole = self._graph.entries
        inputs: dict[int, Any] = {}
        for kind, values in ((Data, arrays), (Param, scalars)):
            inputs |= zip((k for k, x in enumerate(whole) if x.kind is kind), values, strict=True)
        inputs |= zip(self._saved, saved, strict=True)
        # A doubted value that is also saved has to be computed all the same.
        positions = _needed(self._graph, doubted, inputs.keys() - doubted)
        place = {old: new for new, old in enumerate(positions)}
        entries, data, numbers = [], [], []
        for position in positions:
            entry = whole[position]
            if entry.kind is Param:
                numbers.append(inputs[position])
            elif position in inputs and position not in doubted:
                data.append(self._on_host(inputs[position]))
                entry = Entry(Data, builder.data(data[-1]).op, (), entry.shape, entry.dtype)
            entries.append(entry._replace(operands=tuple(place[k] for k in entry.operands)))
        part, found = Graph(tuple(entries), ()), list[Found]()
        run = Overwrites(part)
        for position, _ in enumerate(evaluate(part, data, numbers, found, run)):
            if position not in run.last_use:
                del run.values[position]
        located = (x._replace(position=positions[x.position]) for x in found)
        return [x for x in located if x.position in doubted]
