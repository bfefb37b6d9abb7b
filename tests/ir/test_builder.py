"""The builder's simplifications of views and reshapes."""

import numpy as np

from lazyjit.ir import builder, nodes
from lazyjit.ir.nodes import IndexMap

TRANSPOSE = IndexMap((0, 0), ((0, 1), (1, 0)))


def matrix():
    return builder.data(np.zeros((4, 6)))


def test_views_that_cancel_leave_no_node():
    source = matrix()
    assert builder.view(builder.view(source, TRANSPOSE, (6, 4)), TRANSPOSE, (4, 6)) is source


def test_a_view_of_a_view_reads_the_source_directly():
    source = matrix()
    inner = builder.view(source, IndexMap((1, 5), ((1, 0), (0, -2))), (3, 3))
    diagonal = builder.view(inner, IndexMap((1, 1), ((1,), (1,))), (2,))
    assert diagonal.operands == (source,)
    assert diagonal.op.index == IndexMap((2, 3), ((1,), (-2,)))


def test_splitting_an_axis_is_a_view_and_merging_two_is_a_reshape():
    assert type(builder.reshape(matrix(), (2, 2, 1, 6)).op) is nodes.View
    assert type(builder.reshape(matrix(), (24,)).op) is nodes.Reshape


def test_strides_that_run_off_an_axis_have_no_map():
    assert builder.locate((4, 6), (3,), (2,), 1) == IndexMap((0, 1), ((0,), (2,)))
    assert builder.locate((4, 6), (4,), (2,), 1) is None
