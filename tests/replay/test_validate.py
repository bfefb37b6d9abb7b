import pytest

from lazyjit.ir.validation import InvalidIR
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Infix, Literal, Local
from lazyjit.replay.validate import validate_script
from tests.replay.scripts import total_of_integers

X, Y = Local(), Local()
FIRST, END = ir.Let(X, ir.CallArgument(0, "x")), ir.Return(Literal(None))
MALFORMED = [
    ("has no value", [], [ir.Return(X)]),
    ("has no value", [FIRST], [ir.Release((X,)), ir.Return(X)]),
    ("has no value", [ir.Let(X, Infix("-", (X,)))], [END]),
    ("defines a variable again", [FIRST, FIRST], [END]),
    ("effect before a guard", [ir.HostCall(Computed(Literal(print)))], [END]),
    ("effect before a guard", [FIRST, ir.Assign(ir.Attribute(X, "a"), X)], [END]),
    ("guard in the body", [FIRST], [ir.TypeIs(X, Literal(int)), END]),
    ("returns early", [], [END, END]),
    ("is last and does not", [], [FIRST]),
    ("unguarded object", [FIRST, ir.Let(Y, ir.Attribute(X, "a"))], [END]),
    ("unknown operator", [FIRST], [ir.Return(Infix("; import os;", (X, X)))]),
]


@pytest.mark.parametrize(("flaw", "prologue", "body"), MALFORMED)
def test_a_malformed_script_is_rejected(flaw, prologue, body):
    with pytest.raises(InvalidIR, match=flaw):
        validate_script(ir.Script(prologue, body))


@pytest.mark.parametrize(
    "change", [{"arrays": ()}, {"scalars": (Literal(1),)}, {"targets": (None,)}]
)
def test_a_step_must_fit_its_graph(change):
    prologue, run, _ = total_of_integers()
    validate_script(ir.Script(prologue, [run, END]))
    with pytest.raises(InvalidIR, match="does not fit its graph"):
        validate_script(ir.Script(prologue, [run._replace(**change), END]))


def test_a_graph_that_may_warn_cannot_come_before_a_guard():
    prologue, run, _ = total_of_integers()
    with pytest.raises(InvalidIR, match="effect before a guard"):
        validate_script(ir.Script([*prologue, run._replace(warned=Literal(None))], [END]))
