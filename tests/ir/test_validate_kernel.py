"""Each rule of the loop IR rejects a kernel that breaks it."""

from dataclasses import replace

import numpy as np
import pytest

from lazyjit.ir import casts, faults, reducers
from lazyjit.ir.loops import (
    Address,
    Apply,
    Argument,
    Carry,
    Constant,
    Flag,
    Fold,
    Keep,
    Kernel,
    Load,
    Loop,
    Position,
    Recall,
    Recheck,
    Screen,
    Size,
    Store,
)
from lazyjit.ir.validate_kernel import validate_kernel
from lazyjit.ir.validation import InvalidIR

F4, F8, U1 = map(np.dtype, ("f4", "f8", "u1"))
ADD, NARROW = reducers.of_ufunc(np.add, F8).routine, casts.cast(F8, F4).routine
TEST, OF_SUM = faults.not_finite_part(F8), faults.of_accumulation(F8, 2, by_parts=True).routine
HERE, BYTE = Address(0, ((0, 1),)), Address(1, ())
LOOKED_UP = Address(0, (), 0, ((1, 1),))
X, POSITION = Load(0, F8, HERE), Position(1, ((0, 1),), 0)
SUM = Fold((3,), ADD, (2,), (bytes(8),), True)
TERM = Load(2, F8, Address(0, ((1, 1),)))


def kernel(*body, **changes):
    """The body follows a float64 `v0` and an int64 `v1`."""
    whole = Kernel((Size(0),), ((), (X, POSITION, *body)), False, True, (F8, U1), 2, (F8,))
    return replace(whole, **changes)


def loop(*body, axis=1, **rest):
    return Loop(axis, Size(1), body, **rest)


def test_a_kernel_with_every_statement_is_accepted():
    body = [
        Constant(4, F8, bytes(8)),
        Argument(5, F8, 0),
        loop(TERM, Keep(0, 2), Carry((6,), ADD, (2,)), folds=(SUM,), vector=True),
        loop(Recall(2, F8, 0), Store(HERE, (2,)), block=(0, Size(0))),
        Screen(3, BYTE),
        Recheck((3,), (Apply((6,), ADD, (4, 5)), Flag(TEST, (6,), BYTE))),
        Apply((6,), TEST, (0,)),
        Store(HERE, (3,), mask=6),
        Store(LOOKED_UP, (3,), ADD, Flag(OF_SUM, (), BYTE)),
    ]
    validate_kernel(kernel(*body))
    with pytest.raises(InvalidIR, match=r"kernel \w{8}: .* not in scope"):
        validate_kernel(kernel(*body[1:]))


@pytest.mark.parametrize(
    ("malformed", "message"),
    [
        (kernel(grid=()), "levels do not match"),
        (kernel(grid=(Size(2),)), "no such size"),
        (kernel(levels=((loop(),), ())), "outer level loops or stores"),
        (kernel(levels=((X,), ())), "outside its loop"),
        (kernel(Constant(2, F8, bytes(4))), "not one value"),
        (kernel(Argument(2, F8, 1)), "no such scalar"),
        (kernel(Argument(2, F4, 0)), "no such scalar"),
        (kernel(Position(2, (), Size(2))), "no such size"),
        (kernel(TERM), "outside its loop"),
        (kernel(Load(2, F4, HERE)), "p0 is not a pointer to that type"),
        (kernel(Load(2, F8, Address(2, ()))), "p2 is not a pointer"),
        (kernel(Load(2, F8, Address(0, (), 0, ((0, 1),)))), "not an int64"),
        (kernel(X), "defined twice"),
        (kernel(Apply((2,), ADD, (0, 3)), Load(3, F8, HERE)), "not in scope"),
        (kernel(Apply((2,), ADD, (0, 1))), "takes other types"),
        (kernel(Apply((2, 3), ADD, (0, 0))), "number of results"),
        (kernel(loop(TERM), Store(HERE, (2,))), "not in scope"),
        (kernel(loop(axis=0)), "i0 is already"),
        (kernel(loop(block=(2, Size(0)))), "outside its loop"),
        (kernel(loop(vector=True), vector=True), "vector loops are nested"),
        (kernel(loop(loop(axis=2, vector=True), vector=True)), "vector loops are nested"),
        (kernel(loop(folds=(SUM,))), "not in scope"),
        (kernel(loop(TERM, folds=(replace(SUM, identity=()),))), "identity"),
        (kernel(Keep(0, 0)), "outside any loop"),
        (kernel(Carry((2,), ADD, (0,))), "outside any loop"),
        (kernel(loop(Recall(2, F8, 0))), "no such row"),
        (kernel(loop(Keep(0, 0)), loop(Recall(2, F8, 0), axis=2)), "no such row"),
        (kernel(Store(HERE, (1,))), "not a pointer to that type"),
        (kernel(Store(HERE, (0,), mask=1)), "mask is no bool"),
        (kernel(Store(LOOKED_UP, (0,)), ordered=False), "not ordered"),
        (kernel(Store(HERE, (0,), ADD)), "only a scatter combines"),
        (kernel(Store(LOOKED_UP, (0,), NARROW)), "takes other types"),
        (kernel(Store(HERE, (0,), flag=Flag(OF_SUM, (), BYTE))), "only a store that combines"),
        (kernel(Store(LOOKED_UP, (0,), ADD, Flag(TEST, (), BYTE))), "takes other types"),
        (kernel(Flag(NARROW, (0,), BYTE)), "flag is no bool"),
        (kernel(Flag(TEST, (0,), HERE)), "not a pointer to that type"),
        (kernel(Screen(2, BYTE)), "not in scope"),
        (kernel(Recheck((2,), ())), "not in scope"),
        (kernel(Recheck((0,), (Store(HERE, (0,)),))), "does more than test"),
        (kernel(Recheck((0,), (Load(2, F8, HERE),)), Store(HERE, (2,))), "not in scope"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_kernel_is_rejected(malformed, message):
    with pytest.raises(InvalidIR, match=message):
        validate_kernel(malformed)
