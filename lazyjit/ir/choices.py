"""Recognise the routines through which a mask takes effect."""

from __future__ import annotations

from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL


def _steps(routine: Routine) -> list[tuple[str, list[object]]]:
    """The primitive that makes each result, and the inputs that it takes."""
    instructions, results = routine.code
    inputs = {k: step.detail for k, step in enumerate(instructions) if step.op == "input"}
    return [(instructions[k].op, list(map(inputs.get, instructions[k].operands))) for k in results]


def chooses(routine: Routine) -> bool:
    """Whether it is `where(condition, yes, no)`."""
    parts = len(routine.outputs)
    is_ternary = len(routine.inputs) == 1 + 2 * parts and routine.inputs[0] == BOOL
    return is_ternary and _steps(routine) == [
        ("select", [0, 1 + k, 1 + parts + k]) for k in range(parts)
    ]


def is_and(routine: Routine) -> bool:
    return routine.inputs == (BOOL, BOOL) and _steps(routine) == [("and", [0, 1])]
