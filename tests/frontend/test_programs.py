"""Everyday programs are one graph under the decorator, give NumPy's results, and are replayed."""

import inspect

import numpy as np
import pytest

import lazyjit
from tests.frontend import programs
from tests.frontend.harness import assert_same

FUNCTIONS = [f for f in vars(programs).values() if getattr(f, "__module__", 0) == programs.__name__]


def arguments(function, seed):
    rng = np.random.default_rng(seed)
    return [programs.INPUTS[name](rng) for name in inspect.signature(function).parameters]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_program_has_no_graph_break(function):
    traced = lazyjit.trace(function, strict=True)
    for seed in range(2):
        mine, theirs = arguments(function, seed), arguments(function, seed)
        with lazyjit.metrics.scope() as counters:
            got = traced(*mine)
        assert_same([got, mine], [function(*theirs), theirs])
        assert (counters["Sync"], counters["Replay"]) == (1, seed)
