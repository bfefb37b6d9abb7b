"""A compiled loop does what the plain one does."""

import numpy as np
import pytest

import lazyjit
from tests.loops import programs, tables
from tests.loops.comparing import always_hot


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_behaves_as_in_python(seed):
    assert programs.first_difference(seed) is None


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (int, None),
        (np.float32, None),
        (int, int),
        (float, int),
        (np.uint8, int),
        (np.float64, float),
    ],
)
def test_operators_agree_at_the_edges_of_their_types(left, right):
    with always_hot():
        assert tables.first_difference(left, right, pairs=25) is None
    assert lazyjit.metrics.counter_value("LoopRun")
