"""The reductions that one term can decide: `any`, `all`, and the position of the first bool."""

from __future__ import annotations

import numpy as np

from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL


def seeks_position(combine: Routine) -> bool:
    """Whether its state is a real value and that value's position, as for `argmax`."""
    return combine.outputs[1:] == (np.dtype(np.int64),)


def short_circuits(combine: Routine) -> bool:
    """Whether a state whose bool is not the identity's stays so, whatever follows it."""
    if combine.outputs != (BOOL,):
        return combine.outputs[0] == BOOL and seeks_position(combine)
    steps = [step.op for step in combine.code.instructions if step.op != "input"]
    return steps in (["or"], ["and"])
