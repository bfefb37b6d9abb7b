"""Translate an LLVM function of Numba's into branch-free scalar code, but for its loops.

Every block is computed, under a *predicate* that says whether the function would reach it, and a
phi becomes a choice. Only loops and calls of the C library look at their predicate to save work.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from lazyjit.ir.faults import not_finite
from lazyjit.ir.formula import part_types
from lazyjit.ir.routine import Code
from lazyjit.ir.scalar import BOOL, DType, Scalar, const
from lazyjit.linking import control_flow, memory
from lazyjit.linking.expressions import FALSE, both, chosen, flattened, known, one_of, repeated
from lazyjit.linking.hazards import Hazards
from lazyjit.linking.instructions import BlockContext, InstructionReader
from lazyjit.linking.llvm_text import (
    LlvmFunction,
    LlvmInstruction,
    LlvmModule,
    LlvmType,
    StructType,
    Unlinkable,
)
from lazyjit.linking.memory import (
    Content,
    Memory,
    items,
    leaves,
    number,
    rebuilt,
    selected,
)

# Every path is computed for every element, and compile time grows with the code.
MOST_STATEMENTS = 4000
_FAST_MATH = {"fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"}
_SUCCESS = (0, -2)  # of Numba's status codes
_DOUBT, _UNDEFINED = (-1, 0), (-2, 0)  # cells, so that loops carry them
_SUSPECTS = -3  # the slot of one more such cell for each suspect
_CALLEES = {
    "NRT_": "it allocates memory, or raises an exception that is not a constant",
    "numba_gil": "it calls the interpreter, as print and objmode do",
    "Py": "it calls the interpreter, as print and objmode do",
    "numba_get_": "it draws random numbers",
}

Edges = dict[tuple[str, str], Scalar]  # whether each is taken, by its source and its target


class LoweredFunction(NamedTuple):
    """One compiled signature of a function."""

    module: LlvmModule
    symbol: str
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]  # several if it returns a tuple


class Watching(NamedTuple):
    """What a translation computes besides the function's results."""

    faults: bool = False
    # A *suspect* may raise flags in Numba's ufunc: a block that is not reached, if LLVM computes it
    # to vectorise or to hoist it, or a comparison with a NaN. These, by number, are known not to.
    harmless: frozenset[int] = frozenset()
    excuses_nans: bool = False  # whether to spend more tests on letting a NaN pass
    for_trial: bool = False  # whether to find `suspects` and `undefined` too


class Translation(NamedTuple):
    """Code whose inputs are a bool, that says whether to run, and the parts of the arguments."""

    values: Code  # the parts of the results
    exception: Code  # 0, or else the number of one of `exceptions`, counting from 1
    exceptions: tuple[tuple[Any, ...], ...]
    doubt: Code  # whether Numba's code may raise a floating-point flag
    suspects: Code  # for each, whether it would raise one unless it is harmless
    undefined: Code  # whether Numba's code reads stray memory, traps, or casts out of range


def translate(source: LoweredFunction, watching: Watching) -> Translation:
    dtypes = [BOOL, *(part for dtype in source.inputs for part in part_types(dtype))]
    inputs = [Scalar("input", dtype, detail=k) for k, dtype in enumerate(dtypes)]
    translator = _Translator(source.module, inputs, watching)
    store = translator.memory
    result, exception = store.allocate(), store.allocate()
    passed = [x if x.dtype.kind == "f" else x.cast(f"i{x.dtype.itemsize}") for x in inputs[1:]]
    status = number(translator.call(source.symbol, [result, exception, *passed], inputs[0]))
    returned, _ = store.load(result, StructType(tuple(map(_type_of, source.outputs))))
    parts = (part for dtype in source.outputs for part in part_types(dtype))
    pairs = zip(leaves(returned), parts, strict=True)
    values = [x.cast(BOOL) if dtype == BOOL else x.bitcast(dtype) for x, dtype in pairs]
    if not (exceptions := store.exceptions()) and known(status) not in _SUCCESS:
        raise Unlinkable("it may fail in a way that has no constant exception")
    fails = both(inputs[0], (status != _SUCCESS[0]) & (status != _SUCCESS[1]))
    raised = chosen(fails, number(store.load(exception, "ptr")[0]), const(0, np.int64))
    suspects = translator.suspects.values()
    return Translation(
        flattened(inputs, values),
        flattened(inputs, [raised]),
        exceptions,
        flattened(inputs, [store.cells[_DOUBT]]),
        flattened(inputs, [store.cells.get((_SUSPECTS, k), FALSE) for k in suspects]),
        flattened(inputs, [store.cells[_UNDEFINED]]),
    )


def _type_of(dtype: DType) -> LlvmType:
    """How Numba passes and returns a number."""
    if dtype.kind == "c":
        return StructType(tuple(map(_type_of, part_types(dtype))))
    return {"f": "float", "d": "double"}.get(dtype.char, f"i{8 * dtype.itemsize}")


class _Translator:
    def __init__(self, module: LlvmModule, inputs: Sequence[Scalar], watching: Watching) -> None:
        self.module, self.watching = module, watching
        self.passes = [inputs[0]]  # whether the function runs, and a turn of each open loop
        self.memory = Memory(module)
        self.memory.cells |= {_DOUBT: FALSE, _UNDEFINED: FALSE}
        self.suspects: dict[tuple[str, str], int] = {}  # their numbers, by function and name
        floats = (x for x in inputs if x.dtype.kind == "f")
        self.is_wild = reduce(one_of, map(not_finite, floats), FALSE)  # such may raise no flag
        self.callers: list[str] = []
        self.statements = 0

    def call(self, symbol: str, arguments: Sequence[Content], predicate: Scalar) -> Content:
        definition = self.module.definition(symbol)
        if definition is None or len(definition.parameters) != len(arguments):
            raise Unlinkable("Numba's code for it could not be read")
        if symbol in self.callers:
            raise Unlinkable("it is recursive")
        for statement in (x for block in definition.blocks.values() for x in block):
            _vet(statement)
        self.callers.append(symbol)
        result = _Activation(self, definition, arguments).run(predicate)
        self.callers.pop()
        return result

    def undefined_if(self, condition: Scalar) -> None:
        if self.watching.for_trial:
            self.accumulate(_UNDEFINED, condition)

    def is_harmless(self, name: str) -> bool:
        return self._number(name) in self.watching.harmless

    def suspect(self, name: str, condition: Scalar) -> None:
        if self.watching.for_trial:
            self.accumulate((_SUSPECTS, self._number(name)), condition)

    def _number(self, name: str) -> int:
        return self.suspects.setdefault((self.callers[-1], name), len(self.suspects))

    def accumulate(self, cell: memory.StackCell, condition: Scalar) -> None:
        self.memory.cells[cell] = one_of(self.memory.cells.get(cell, FALSE), condition)


def _vet(statement: LlvmInstruction) -> None:
    """Refuse an effect before anything else, for that is the reason which helps most."""
    if _FAST_MATH.intersection(statement.words):
        raise Unlinkable("with fastmath, its last bits depend on the code around it")
    callee = statement.operands[0].value if statement.opcode == "call" else None
    for prefix, reason in _CALLEES.items():
        if isinstance(callee, str) and callee.startswith(prefix, 1):
            raise Unlinkable(reason)


class _Activation:
    """One call of a function."""

    def __init__(
        self, outer: _Translator, definition: LlvmFunction, given: Sequence[Content]
    ) -> None:
        self.outer, self.memory, self.blocks = outer, outer.memory, definition.blocks
        self.values = {str(x.value): y for x, y in zip(definition.parameters, given, strict=True)}
        self.reader = InstructionReader(outer, self.values)
        self.successors = {name: block[-1].labels for name, block in self.blocks.items()}
        self.result: Content | None = None

    def run(self, predicate: Scalar) -> Content:
        self.region(self.blocks, next(iter(self.blocks)), predicate)
        if self.result is None:
            raise Unlinkable("it never returns")
        return self.result

    def region(self, blocks: Collection[str], entry: str, predicate: Scalar) -> Edges:
        """Translate one pass, in which the entry's phis have their values already."""
        edges: Edges = {}
        predicates = {entry: predicate}
        for block, loop, twin in control_flow.waypoints(self.successors, blocks, entry):
            if block != entry:
                arrivals = (taken for (_, target), taken in edges.items() if target == block)
                predicates[block] = predicates[twin] if twin else reduce(one_of, arrivals)
                self.values |= self.phis(block, edges)
            reached = predicates[block]
            edges |= self.loop(loop, block, reached) if loop else self.block(block, reached)
        return edges

    def phis(self, block: str, edges: Edges) -> dict[str, Content]:
        found = {}
        for phi in (x for x in self.blocks[block] if x.opcode == "phi"):
            choices = [
                (edges[source, block], self.reader.value(operand))
                for source, operand in zip(phi.labels, phi.operands, strict=True)
                if (source, block) in edges
            ]
            found[phi.name] = choices.pop()[1]
            for taken, value in choices:
                found[phi.name] = selected(taken, value, found[phi.name])
        return found

    def loop(self, blocks: Sequence[str], header: str, predicate: Scalar) -> Edges:
        """Its state is whether it goes on, its phis, the cells that it writes, and its results."""
        phis = [x.name for x in self.blocks[header] if x.opcode == "phi"]
        first, before = [self.values[name] for name in phis], dict(self.memory.cells)
        written: dict[memory.StackCell, Scalar] = {}  # with their first values
        while True:  # a turn is translated again if it writes cells that were not expected
            initial: Content = [predicate, list(first), list(written.values())]
            state = [Scalar("state", x.dtype) for x in leaves(initial)]
            goes_on, carried, cells = items(rebuilt(initial, list(state)))
            self.values |= zip(phis, items(carried), strict=True)
            start = before | dict(zip(written, leaves(cells), strict=True))
            self.memory.cells = dict(start)
            self.outer.passes.append(number(goes_on))
            edges = self.region(blocks, header, number(goes_on))
            self.outer.passes.pop()
            changed = {k: x for k, x in self.memory.cells.items() if x is not start.get(k)}
            if changed.keys() <= written.keys():
                break
            written |= {k: before.get(k, const(0, x.dtype)) for k, x in changed.items()}
        again = reduce(one_of, (taken for (_, target), taken in edges.items() if target == header))
        following: Content = [
            again,
            list(self.phis(header, edges).values()),
            [self.memory.cells[cell] for cell in written],
        ]
        memory.require_same_bases(initial, following)
        exits = {edge: taken for edge, taken in edges.items() if edge[1] not in blocks}
        names = self.used_outside(blocks)
        results: Content = [list(exits.values()), [self.values[name] for name in names]]
        blanks = [const(0, x.dtype) for x in leaves(results)]
        state += [Scalar("state", x.dtype) for x in blanks]
        final = repeated(state, leaves(initial) + blanks, leaves([following, results]))
        goes_on, _, cells = items(rebuilt(initial, final))
        self.memory.cells = before | dict(zip(written, leaves(cells), strict=True))
        self.outer.undefined_if(number(goes_on))  # a trial has to run even a loop with no result
        taken, values = items(rebuilt(results, final))
        self.values |= zip(names, items(values), strict=True)
        return dict(zip(exits, leaves(taken), strict=True))

    def used_outside(self, blocks: Collection[str]) -> list[str]:
        others = (x for name, block in self.blocks.items() if name not in blocks for x in block)
        used = {x.value for other in others for x in other.operands if isinstance(x.value, str)}
        return [x.name for name in blocks for x in self.blocks[name] if x.name in used]

    def block(self, name: str, predicate: Scalar) -> Edges:
        outer, (*statements, last) = self.outer, self.blocks[name]
        outer.statements += len(statements) + 1
        if outer.statements > MOST_STATEMENTS:
            raise Unlinkable("it is too long")
        may_speculate = outer.watching.faults and not outer.is_harmless(name)
        is_in_loop = len(outer.passes) > 1  # which the extra tests would slow
        hazards = Hazards(excuses_nans=outer.watching.excuses_nans and not is_in_loop)
        block = BlockContext(predicate, outer.passes[-1] if may_speculate else predicate, hazards)
        for statement in statements:
            if statement.opcode != "phi":
                self.values[statement.name] = self.reader.result(statement, block)
        if outer.watching.faults:
            self.watch(name, block)
        edges: Edges = {}
        for target, condition in self.branches(last, predicate):
            edges[name, target] = one_of(
                edges.get((name, target), FALSE), both(predicate, condition)
            )
        return edges

    def watch(self, name: str, block: BlockContext) -> None:
        outer, (predicate, computed, hazards) = self.outer, block
        for comparison, meets_nan in hazards.comparisons.items():
            outer.suspect(comparison, both(predicate, meets_nan))
            if not outer.is_harmless(comparison) or not outer.watching.excuses_nans:
                hazards.add(meets_nan)
        outer.accumulate(_DOUBT, both(computed, hazards.any()))
        outer.suspect(name, both(~(predicate | outer.is_wild), hazards.any()))

    def branches(self, last: LlvmInstruction, predicate: Scalar) -> Iterator[tuple[str, Scalar]]:
        operands = list(map(self.reader.value, last.operands))
        match last.opcode:
            case "br" if not operands:
                yield last.labels[0], const(True, BOOL)
            case "br":
                yield from zip(last.labels, (test := number(operands[0]), ~test), strict=True)
            case "switch":
                cases = [number(operands[0]) == number(case) for case in operands[1:]]
                yield from zip(last.labels, [~reduce(one_of, cases, FALSE), *cases], strict=True)
            case "ret":
                value = operands[0] if operands else []
                earlier = value if self.result is None else self.result
                self.result = selected(predicate, value, earlier)
            case "unreachable":
                self.outer.undefined_if(predicate)
            case _:
                raise Unlinkable(f"Numba's code for it uses the instruction {last.opcode}")
