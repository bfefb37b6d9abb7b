import numpy as np
import pytest

import lazyjit
from lazyjit import events, frontend
from lazyjit.runtime.records import Planned


def model(x, y, axis=0, steps=1, smooth=False):
    z = x * y
    for _ in range(steps):
        z = np.sqrt(z) if smooth else np.abs(z)
    return z.max(axis)


def unrelated(x):
    return x - 1


A, B = np.ones((4, 4)), np.ones((4, 4))


def last_change(*calls, **options):
    heard = []
    with lazyjit.options(backend="numpy", **options), events.listening(heard.append):
        for function, *arguments in calls:
            with frontend.Recorder():
                lazyjit.sync(function(*map(frontend.adopt, arguments)))
    return [event.change for event in heard if isinstance(event, Planned)][-1]


@pytest.mark.parametrize(
    ("arguments", "offset", "what", "remedy"),
    [
        ((A[:3], B[:3]), 1, "was float64[4,4], now float64[3,4]", "pad"),
        ((A.astype("f4"), B), 1, "was float64[4,4], now float32[4,4]", "one dtype"),
        ((A, B[::-1]), 1, "had strides=(4, 1), now strides=(-4, 1)", "ascontiguousarray"),
        ((A, B, 1), 4, "axes=(0,), now float64[4,1] reduce_maximum axes=(1,)", "axes"),
        ((A, B, 0, 3), 4, "had 4 operations, now 6", "loop"),
        ((A, B, 0, 1, True), 3, "another path: sqrt at", "np.where"),
        ((A, A), 4, "which inputs are one array", ""),
    ],
)
def test_a_recompile_says_what_changed_where_and_what_to_do(arguments, offset, what, remedy):
    change = last_change((model, A, B), (unrelated, A), (model, *arguments))
    assert what in change.what
    assert change.site.line == model.__code__.co_firstlineno + offset
    assert remedy in change.remedy


def test_other_code_is_no_recompile():
    assert last_change((model, A, B), (unrelated, A)) is None


def test_an_eviction_is_named():
    change = last_change((model, A, B), (unrelated, A), (model, A, B), cache_size=1)
    assert "evicted" in change.what
    assert "cache_size" in change.remedy
