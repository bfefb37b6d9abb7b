"""The interpreter gives each entry's value."""

import numpy as np

from lazyjit.ir import builder
from lazyjit.ir.graph import Output, capture
from lazyjit.ir.interpreter import evaluate
from lazyjit.ir.nodes import IndexMap


def test_evaluating_shows_every_entry_and_writes_nothing():
    array = np.arange(3)
    data = builder.data(array)
    updated = builder.update(data, builder.param(9, array.dtype), IndexMap((1,), ((),)))
    graph, _, arrays, scalars = capture([Output(updated, data)])
    assert [v.tolist() for v in evaluate(graph, arrays, scalars)] == [[0, 1, 2], 9, [0, 9, 2]]
    assert array.tolist() == [0, 1, 2]
