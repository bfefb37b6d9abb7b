"""Each rule of plans rejects a real plan that has been changed to break it."""

from dataclasses import replace

import numpy as np
import pytest

from lazyjit import schedule
from lazyjit.frontend import elementwise
from lazyjit.ir import builder, validation
from lazyjit.ir.graph import Output, capture
from lazyjit.ir.nodes import Call, Primitive
from lazyjit.ir.plan import Machine
from lazyjit.ir.validate_plan import validate_plan
from lazyjit.ir.validation import InvalidIR
from lazyjit.schedule.memory import buffers

F4, F8 = np.dtype("f4"), np.dtype("f8")
MACHINE = Machine(0, 1024, 4)


@pytest.fixture(scope="module")
def graph():
    """`y[:] = x * s` and `reverse(x * s + s)`."""
    x, y = (builder.data(np.zeros(100)) for _ in range(2))
    s = builder.param(2, F8)
    multiply, add = (elementwise.formula(ufunc, (F8,) * 3) for ufunc in (np.multiply, np.add))
    product = builder.mapped(multiply, (x, s), x.shape)
    total = builder.mapped(add, (product, s), x.shape)
    flipped = builder.node(Call(Primitive("reverse", np.flip)), (total,), x.shape, F8)
    return capture([Output(product, y), Output(flipped)]).graph


def changing(field, number, **changes):
    """Changes a step or a buffer. A function is given the old value."""

    def change(plan):
        items = list(getattr(plan, field))
        new = {k: x(getattr(items[number], k)) if callable(x) else x for k, x in changes.items()}
        items[number] = replace(items[number], **new)
        return replace(plan, **{field: tuple(items)})

    return change


def moved(slots, by=0):
    return lambda pointers: tuple((slots.get(slot, slot), at + by) for slot, at in pointers)


# The slots are x, y, the sum and the result. A launch stores y and the sum, and the call follows.
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: replace(plan, inputs=1), "other inputs"),
        (lambda plan: replace(plan, results=(1,)), "other results"),
        (lambda plan: replace(plan, results=(0, 3)), "not in its target"),
        (lambda plan: replace(plan, results=(1, 0)), "has no buffer"),
        (lambda plan: replace(plan, parameters=(F4,)), "scalars have other types"),
        (changing("steps", 0, pointers=moved({0: 3})), "reads slot 3 before any write"),
        (changing("buffers", 1, dtype=F4), "unlike its buffer"),
        (changing("buffers", 1, last_step=1), "a result is freed"),
        (changing("buffers", 0, last_step=0), "step 1: slot 2 is not alive"),
        (changing("buffers", 0, first_step=1), "step 0: slot 2 is not alive"),
        (changing("buffers", 0, shape=(99,)), "step 0: it reaches outside slot 2"),
        (changing("steps", 0, sizes=()), "not its kernel's"),
        (changing("steps", 0, sizes=(101,)), "reaches outside"),
        (changing("steps", 0, pointers=moved({}, -8)), "reaches outside"),
        (changing("steps", 0, pointers=moved({0: 9})), "no slot 9"),
        (changing("steps", 0, pointers=moved({1: 0})), "writes slot 0, which is no target"),
        (changing("steps", 0, checks=(None,)), "never added"),
        (changing("steps", 0, kernel=lambda x: replace(x, grid=())), "step 0: kernel .* levels"),
        (changing("steps", 1, out=lambda x: replace(x, offset=8)), "step 1: it reaches outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_plan_is_rejected(graph, change, message):
    plan = schedule.plan(graph, MACHINE)
    validate_plan(plan, graph)
    with pytest.raises(InvalidIR, match=message):
        validate_plan(change(plan), graph)


def test_the_switch_has_the_scheduler_validate_its_plans(graph, monkeypatch):
    make = buffers.Buffer
    monkeypatch.setattr(buffers, "Buffer", lambda *fields: replace(make(*fields), first_step=9))
    monkeypatch.setattr(validation, "enabled", False)
    assert schedule.plan(graph, MACHINE).buffers[0].first_step == 9
    monkeypatch.setattr(validation, "enabled", True)
    with pytest.raises(InvalidIR, match="not alive"):
        schedule.plan(graph, MACHINE)
