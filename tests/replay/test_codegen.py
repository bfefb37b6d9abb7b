from types import SimpleNamespace

import numpy as np
import pytest

from lazyjit.replay import ir
from lazyjit.replay.diagnose import first_failure
from lazyjit.replay.ir import Computed, Infix, Literal, Local
from tests.replay.scripts import MISSED, compiled, total_of_integers

X, Y = Local(), Local()
FIRST = ir.Let(X, ir.CallArgument(0, "x"))


def test_a_guard_may_test_what_a_graph_has_computed():
    prologue, run, total = total_of_integers()
    is_positive = Infix(">", (ir.Item(total, Literal(())), Literal(0)))
    prologue = [*prologue, run, ir.Holds(is_positive, "is not positive", total)]
    entry = compiled(prologue, [ir.Return(total)])
    assert entry(np.arange(4) * 2) == 12
    assert entry(-np.arange(4)) == MISSED
    assert first_failure(prologue, [-np.arange(4)], {}).reason == "a computed value is not positive"


def test_a_host_call_is_made_once_after_the_guards_and_its_result_feeds_a_graph():
    _, run, total = total_of_integers()
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    draw = Computed(ir.Attribute(X, "integers"), (Literal(0), Literal(100), Literal(4)))
    entry = compiled(
        [FIRST, ir.TypeIs(X, Literal(type(ours))), ir.Signature(1, ())],
        [ir.HostCall(draw, Y), run._replace(arrays=(Y,)), ir.Return(total)],
    )
    assert entry(ours, "one too many") == MISSED
    assert [entry(ours), entry(ours)] == [theirs.integers(0, 100, 4).sum() for _ in range(2)]


def test_an_error_is_a_miss_in_the_prologue_and_raised_in_the_body():
    inverse = ir.Let(Y, Infix("/", (Literal(1), X)))
    assert compiled([FIRST, inverse], [ir.Return(Y)])(0) == MISSED
    with pytest.raises(ZeroDivisionError):
        compiled([FIRST], [inverse, ir.Return(Y)])(0)


@pytest.mark.parametrize(
    "name", ["class", "a b", "x); raise SystemExit #", "\N{KELVIN SIGN}", "\n"]
)
def test_any_text_is_only_a_name(name):
    holder = SimpleNamespace(**{name: 1})
    place = ir.Attribute(X, name)
    prologue = [FIRST, ir.TypeIs(X, Literal(SimpleNamespace)), ir.Let(Y, place)]
    body = [ir.Assign(place, Infix("+", (Y, Y))), ir.Return(Literal(name))]
    assert compiled(prologue, body)(holder) == name
    assert vars(holder) == {name: 2}


def test_operators_keep_their_operands_whole():
    square = Infix("**", (Literal(-3), Literal(2)))
    difference = Infix("-", (X, Infix("-", (square, Infix("-", (X,))))))
    assert compiled([FIRST], [ir.Return(difference)])(5) == 5 - (9 + 5)


@pytest.mark.parametrize(
    ("expected", "same", "other"),
    [(0.0, 0.0, -0.0), (np.nan, float("nan"), 1.0), (complex(0.0, 1), 1j, complex(-0.0, 1))],
)
def test_equality_tells_zeros_apart_and_accepts_a_nan(expected, same, other):
    entry = compiled([FIRST, ir.Equal(X, Literal(expected))], [ir.Return(Literal(True))])
    assert (entry(same), entry(other)) == (True, MISSED)
