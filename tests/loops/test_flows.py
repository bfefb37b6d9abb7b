"""The two IRs of a loop: their dumps, and the procedure's validator."""

from unittest.mock import patch

import numpy as np
import pytest

from lazyjit.ir import procedure as ir
from lazyjit.ir.scalar import BOOL
from lazyjit.ir.validation import InvalidIR
from lazyjit.loops.flow import flow_text
from lazyjit.loops.translate import Translator
from lazyjit.tracing.rewrite.looping import with_loops
from tests.loops.comparing import always_hot


def test_the_dumps_show_a_loops_steps_and_its_checks():
    def f(x):
        total = 0
        for i in range(len(x)):
            total += x[i]
        return total

    made, write = [], Translator.procedure

    def procedure(translator):
        made.extend([translator.flow, write(translator)])
        return made[-1]

    with always_hot(), patch.object(Translator, "procedure", procedure):
        assert with_loops(f)(np.arange(5)) == 10
    assert "in place Add(total, " in flow_text(made[0])
    assert "checked add(" in ir.procedure_text(made[1])


NUMBER, TEST = ir.Register(1, ir.WORD), ir.Register(2, BOOL)


@pytest.mark.parametrize(
    ("statement", "then", "complaint"),
    [
        (ir.Move((TEST,), (ir.FRAME,)), None, "wrong types"),
        (ir.Move((NUMBER,), (ir.Register(7, ir.WORD),)), None, "r7 is never assigned"),
        (ir.Move((NUMBER,), (ir.FRAME,)), 5, "jumps to no block"),
        (ir.Read((ir.Register(0, BOOL),), (ir.FRAME, ir.FRAME)), None, "two types"),
    ],
)
def test_the_validator_rejects_a_malformed_procedure(statement, then, complaint):
    with pytest.raises(InvalidIR, match=complaint):
        ir.validate_procedure(ir.Procedure((ir.BasicBlock((statement,), then),), holds_lock=False))
