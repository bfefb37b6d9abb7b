import builtins

import numpy as np

from lazyjit import backends
from lazyjit.backends.interface import ABSENT
from lazyjit.replay import ir, passes
from lazyjit.replay.ir import Computed, Literal, Local
from tests.replay.scripts import MISSED, compiled, of_type, total_of_integers, traced_script

SCALE = 2.0


def test_unused_values_go_and_an_array_is_released_before_the_next_graph():
    _, run, _ = total_of_integers()
    first, spread, unused, second = (Local() for _ in range(4))
    body = [
        run._replace(targets=(first,)),
        ir.Let(spread, Computed(Literal(np.repeat), (first, Literal(4)))),
        ir.Let(unused, Computed(Literal(np.ravel), (first,))),
        run._replace(targets=(second,), arrays=(spread,)),
        ir.Return(second),
    ]
    assert passes.drop_dead_values(body) == [*body[:2], ir.Release((first,)), *body[3:]]


def add_into(x, y):
    x += y


def test_merged_array_guards_decide_as_the_separate_ones_do():
    prologue, _ = traced_script(add_into, np.zeros(4), np.zeros(4))
    merged = passes.merge_array_guards(prologue, backends.load("cpu").array_guard)
    assert not any(of_type(merged, kind) for kind in (ir.ArrayLayout, ir.Overlaps))
    long, frozen = np.zeros(8), np.zeros(4)
    frozen.flags.writeable = False
    others = [long[4:], long[2:6], long[::2], long, frozen, np.zeros(4, "f"), [0.0] * 4]
    for steps in (prologue, merged):
        entry = compiled(steps, [ir.Return(Literal("ran"))])
        assert [entry(long[:4], y) for y in others] == ["ran"] + [MISSED] * 6


def test_globals_that_are_only_compared_become_bindings():
    script = traced_script(lambda x: abs(x) * SCALE, np.zeros(4))
    prologue, bindings = passes.extract_bindings(script)
    assert bindings == [(globals(), "abs", ABSENT), (vars(builtins), "abs", abs)]
    loads = [step.source for step in of_type(prologue, ir.Let)]
    assert [source.name for source in of_type(loads, ir.Global)] == ["SCALE"]
