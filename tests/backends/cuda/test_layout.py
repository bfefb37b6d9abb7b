"""The launch shapes for an H100. No device is needed to choose them."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest

from lazyjit.backends.cuda.layout import lay_out
from lazyjit.ir.strides import Reach
from tests.backends.cuda.helpers import H100, launches_on_an_h100


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


FUNCTIONS = {
    "elementwise": lambda x: x * 2 + 1,
    "whole sum": lambda x: x.sum(),
    "row sums": lambda x: x.sum(axis=1),
    "column sums": lambda x: x.sum(axis=0),
    "row scans": lambda x: x.cumsum(axis=1),
    "column scans": lambda x: x.cumsum(axis=0),
    "softmax": softmax,
}
SHAPES = [(2048, 2048), (20, 200_000), (200_000, 20), (400, 10_000)]


def heaviest(function, shape):
    launches = launches_on_an_h100(function, np.ones(shape, np.float32))
    return max(launches, key=lambda pair: pair[0].traffic)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_four_million_elements_make_a_legal_launch_for_every_multiprocessor(name, shape):
    _, layout = heaviest(FUNCTIONS[name], shape)
    assert prod(layout.threads) == H100.block
    assert layout.threads[2] <= 64
    # A scan is cut into no more segments than the root of its length.
    assert layout.blocks >= (32 if (name, shape[1]) == ("column scans", 20) else 132)


def test_neighbouring_threads_read_neighbouring_elements():
    abreast, lanes, _ = heaviest(FUNCTIONS["row sums"], (2048, 2048))[1].threads
    assert (abreast, lanes % H100.warp) == (1, 0)
    abreast, _, _ = heaviest(FUNCTIONS["column sums"], (400, 10_000))[1].threads
    assert abreast >= 8


def test_a_softmax_over_thousands_of_long_rows_is_one_launch():
    assert len(launches_on_an_h100(softmax, np.ones((1100, 9000), np.float32))) == 1


def test_indices_are_wide_only_for_a_long_reach():
    launch, layout = heaviest(FUNCTIONS["elementwise"], (1000,))
    assert not layout.form.wide
    assert lay_out(launch, [Reach(0, 2**33)] * 3, H100).form.wide
    long = lay_out(replace(launch, sizes=(2**31,) * len(launch.sizes)), [Reach(0, 4)] * 3, H100)
    assert long.form.wide
    assert long.blocks * H100.block <= H100.waves * H100.resident
