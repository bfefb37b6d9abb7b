"""Scalar expressions flattened into straight-line code, the form that backends render."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import field
from functools import cached_property

from lazyjit.ir.pressure import evaluation_order
from lazyjit.ir.scalar import BOOL, DType, Scalar
from lazyjit.structs import TupleStruct, struct

# Rough time of a primitive, in additions. The others cost one.
_COSTS = {"input": 0, "const": 0, "bitcast": 0, "div": 8, "rem": 8, "sqrt": 10, "lookup": 6,
          "libm": 100, "extern": 100, "iterate": 100, "loop": 1000, "final": 0}  # fmt: skip


class Instruction(TupleStruct):
    """A primitive whose operands are the positions of earlier instructions."""

    op: str
    dtype: DType
    operands: tuple[int, ...]
    detail: Hashable


class Code(TupleStruct):
    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]

    def reordered(self) -> Code:
        """The same code, in an order that needs fewer registers."""
        order = evaluation_order([step.operands for step in self.instructions], self.results)
        place = {old: new for new, old in enumerate(order)}
        steps = (self.instructions[old] for old in order)
        return Code(
            tuple(step._replace(operands=tuple(place[k] for k in step.operands)) for step in steps),
            tuple(place[k] for k in self.results),
        )


@struct()
class Routine:
    """A function between machine types. Its name says everything that shapes its code."""

    name: str
    inputs: tuple[DType, ...] = field(repr=False, compare=False)
    outputs: tuple[DType, ...] = field(repr=False, compare=False)
    expand: Callable[[Sequence[Scalar]], Sequence[Scalar]] = field(repr=False, compare=False)
    # Whether terms that it combines must be taken one after another, from the first.
    is_ordered: bool = field(default=False, repr=False, compare=False)

    @cached_property
    def code(self) -> Code:
        return self._flatten(extended=False)

    @cached_property
    def extended_code(self) -> Code:
        """The same function, for a backend that has the scalar `EXTENSIONS`."""
        return self._flatten(extended=True)

    def _flatten(self, *, extended: bool) -> Code:
        arguments = [Scalar("input", dtype, detail=i) for i, dtype in enumerate(self.inputs)]
        results = self.expand(arguments)
        if tuple(r.dtype for r in results) != self.outputs:
            raise TypeError(f"{self.name} gives {[r.dtype.name for r in results]}")
        numbers: dict[Instruction, int] = {}
        visited: dict[int, int] = {}
        stack = list(reversed(results))
        while stack:
            scalar = stack[-1]
            needed = (scalar.operands[extended],) if scalar.op == "either" else scalar.operands
            if waiting := [x for x in reversed(needed) if id(x) not in visited]:
                stack += waiting
                continue
            operands = tuple(visited[id(x)] for x in needed)
            if stack.pop().op == "either":
                visited[id(scalar)] = operands[0]
                continue
            instruction = Instruction(scalar.op, scalar.dtype, operands, scalar.detail)
            visited[id(scalar)] = numbers.setdefault(instruction, len(numbers))
        return Code(tuple(numbers), tuple(visited[id(x)] for x in results)).reordered()

    @cached_property
    def cost(self) -> int:
        return sum(_COSTS.get(instruction.op, 1) for instruction in self.code.instructions)


def iterated(turn: Callable[..., Sequence[Scalar]], *state: Scalar) -> list[Scalar]:
    """The state after `turn` has been applied to it for as long as its first item holds."""
    dtypes = tuple(x.dtype for x in state)
    loop = Scalar("iterate", BOOL, state, Routine("", dtypes, dtypes, lambda xs: turn(*xs)).code)
    return [Scalar("final", dtype, (loop,), k) for k, dtype in enumerate(dtypes)]
