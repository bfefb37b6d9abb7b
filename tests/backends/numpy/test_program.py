"""The reference backend's handling of inputs, targets and results."""

import numpy as np

from lazyjit.backends.numpy import ReferenceProgram
from lazyjit.ir import builder
from lazyjit.ir.graph import Output, capture


def run(*outputs):
    captured = capture(outputs)
    return ReferenceProgram(captured.graph).run(captured.arrays, captured.scalars)


def test_two_targets_can_swap_their_contents():
    a, b = np.zeros(2), np.ones(2)
    first, second = builder.data(a), builder.data(b)
    results = run(Output(second, first), Output(first, second))
    assert (results[0] is a, a.tolist(), b.tolist()) == (True, [1, 1], [0, 0])


def test_a_transposed_result_owns_its_memory():
    array = np.arange(6).reshape(2, 3)
    (result,) = run(Output(builder.data(array), None, (1, 0)))
    assert (result.flags.owndata, result.flags.f_contiguous) == (True, True)
    assert result.tolist() == array.T.tolist()
