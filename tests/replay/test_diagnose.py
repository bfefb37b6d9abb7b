"""Each kind of guard says what changed, in the user's names."""

from types import SimpleNamespace

import numpy as np
import pytest

from lazyjit.replay.diagnose import first_failure
from tests.replay.scripts import traced_script

X, LONG, FROZEN = np.ones(4), np.ones(8), np.broadcast_to(np.ones(4), 4)
PAIR = SimpleNamespace(rate=1.0, mode="a"), SimpleNamespace(rate=1.0, mode="b")


def scale(x, k):
    return x * k


def add_into(x, y):
    x += y


CHANGES = {
    "the call has other arguments": (scale, (X, 1.0), (X,)),
    "type(k) was float, now int": (scale, (X, 1.0), (X, 1)),
    "x.dtype was float64, now float32": (scale, (X, 1.0), (X.astype("f"), 1.0)),
    "x.shape was (4,), now (8,)": (scale, (X, 1.0), (LONG, 1.0)),
    "x.strides was (8,), now (16,)": (scale, (X, 1.0), (LONG[::2], 1.0)),
    "x.flags.writeable was True, now False": (scale, (X, 1.0), (FROZEN, 1.0)),
    "k is no longer x": (scale, (X, X), (X, X.copy())),
    "k was True, now False": (scale, (X, True), (X, False)),
    "k was 1, now 300, which is out of range for uint8": (
        *(scale, (X.astype("B"), 1), (X.astype("B"), 300)),
    ),
    "len(k) was 1, now 2": (scale, (X, [1.0]), (X, [1.0, 2.0])),
    "((k + 1) > 2) was True, now False": (lambda x, k: x * (k + 1 > 2), (X, 5), (X, 0)),
    "(1 / k) now gives ZeroDivisionError": (lambda x, k: x * (1 / k), (X, 5), (X, 0)),
    "o.mode was 'a', now 'b', and the function depends on its value": (
        *(lambda x, o: x * len(o.mode), (X, PAIR[0]), (X, PAIR[1])),
    ),
    "d has lost 'a'": (lambda x, d: x * ("a" in d), (X, {"a": 1}), (X, {})),
    "a is the same as b now": (lambda x, a, b: x * (a is b), (X, [], []), (X, *[[]] * 2)),
    "the function writes to an array that overlaps the others in another way": (
        *(add_into, (np.ones(4), X), (LONG[:4], LONG[2:6])),
    ),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_miss_names_its_cause(reason):
    function, traced_with, missing = CHANGES[reason]
    prologue, _ = traced_script(function, *traced_with)
    assert first_failure(prologue, traced_with, {}) is None
    assert first_failure(prologue, missing, {}).reason == reason


def test_an_array_of_the_right_dtype_is_nearer_than_one_of_the_wrong():
    prologue, _ = traced_script(scale, X, 1.0)
    near, far = (first_failure(prologue, (x, 1.0), {}) for x in (LONG, X.astype("f")))
    assert near.passed > far.passed
