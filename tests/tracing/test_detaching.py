"""A library call with no replay of its own: its outer frames are plain, and inner ones replay."""

import importlib
import sys
import warnings

import numpy as np
import pytest

import lazyjit
from tests.tracing.helpers import N, assert_same, data, repeat, untraceable

SOURCE = """
import os, warnings
import numpy as np

LOG = []

def smooth(x):
    return np.sqrt(x * x + 1) - x

def total(x):
    return x.sum(axis=0)[0] % 8192

def checked(x):
    os.getpid()
    return x

def solve(x, inner=smooth):
    return {"value": inner(checked(x))}

def late(x):
    y = smooth(x)
    LOG.append(os.getpid() > 0)
    return smooth(y)

def writes_first(x):
    x += 1
    return solve(x)

def draws_first(x, rng):
    return solve(x + rng.random(len(x)))

def deprecated(x):
    os.getpid()
    warnings.warn("old", stacklevel=3)
    return smooth(x)

def outer(x):
    return deprecated(x)

class Model:
    def __init__(self, x):
        self.x = x

    def __call__(self):
        os.getpid()
        return self.predict()

    def predict(self):
        return smooth(self.x) * 2
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    (folder / "some_library.py").write_text(SOURCE)
    (folder / "some_library-1.dist-info").mkdir()
    (folder / "some_library-1.dist-info" / "RECORD").write_text("some_library.py,,\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("some_library")
    del sys.modules["some_library"]


def warm_counts(traced, *args):
    repeat(traced, *args)
    with lazyjit.metrics.scope() as counted:
        result = traced(*args)
    return result, counted["Trace"], counted["Replay"]


def test_only_the_inner_function_replays_and_nothing_is_traced(library):
    def f(x):
        return library.solve(x)["value"]

    result, *counts = warm_counts(lazyjit.trace(f), data())
    assert_same(result, f(data()))
    assert counts == [0, 1]


def test_the_users_own_work_stays_fused_around_it(library):
    def f(x):
        return library.solve(x * 2 + 1)["value"] * 3 - x

    result, *counts = warm_counts(lazyjit.trace(f), data())
    assert_same(result, f(data()))
    assert counts == [1, 1]


def test_work_before_the_obstacle_is_detached_too_and_effects_come_once(library):
    library.LOG.clear()
    result, *counts = warm_counts(lazyjit.trace(lambda x: library.late(x)[:]), data())
    assert (counts, len(library.LOG)) == ([0, 2], 5)
    assert_same(result, library.late(data()))


def test_a_write_or_a_draw_before_the_obstacle_is_not_repeated(library):
    def f(x, rng):
        return library.draws_first(x, rng), library.writes_first(x)

    for function in (f, lambda x, rng: library.writes_first(x)):
        runs = [(g, data(), np.random.default_rng(0)) for g in (lazyjit.trace(function), function)]
        assert_same(*[(repeat(g, x, rng), x, rng.random()) for g, x, rng in runs])


def test_an_array_on_an_object_counts(library):
    model = library.Model(data())
    result, *counts = warm_counts(lazyjit.trace(lambda: model()[:]))
    assert_same(result, model())
    assert counts == [0, 1]


def test_a_small_call_is_the_librarys_own(library):
    result, *counts = warm_counts(
        lazyjit.trace(lambda x: library.solve(x, library.smooth)), data(100)
    )
    assert_same(result, library.solve(data(100)))
    assert counts == [0, 0]


@pytest.mark.parametrize("rows", [1000, 3000, 5000, N])
def test_every_call_gives_the_bits_of_the_first(library, rows):
    class Lazily:
        value = property(lambda self: library.solve(x, library.total)["value"])

    def in_a_generator():
        yield library.solve(x, library.total)["value"]

    x = np.full((rows, 2), 8192 + 1, np.float32)  # NumPy's sum of it stalls, and ours does not
    functions = [
        lambda x: library.solve(x, library.total)["value"],
        lambda x: (library.total(x), untraceable())[0],
        lambda x: untraceable() and Lazily().value,
        lambda x: untraceable() and next(in_a_generator()),
    ]
    for function in map(lazyjit.trace, functions):
        assert len({function(x) for _ in range(5)}) == 1


def test_no_frame_comes_between_the_plain_functions(library):
    def f(x):
        return library.outer(x)

    traced = lazyjit.trace(f)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f(data())
        repeat(traced, data())
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, caught[0].lineno)] * 5
