"""How groups become launches: peeled, unrolled, and lowered once for each spec."""

import numpy as np
import pytest

import lazyjit
from lazyjit.ir.loops import Store, walk
from lazyjit.schedule import limits
from lazyjit.schedule.lower.lowering import lower
from tests.schedule.plans import kernels, normal, passes_over, planned, temporaries


def test_the_edges_of_a_roll_are_peeled_onto_the_same_kernel():
    plan = planned(lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1) - 2 * x, normal(60, 70))
    assert (len(plan.steps), len(kernels(plan))) == (4, 1)
    assert not temporaries(plan)


def test_only_the_reads_that_overlap_a_later_one_are_marked_as_trailing():
    (stencil,) = planned(lambda x: x[:-2] + x[1:-1] * x[2:], normal(600, 70)).steps
    (halves,) = planned(lambda x: x[:300] + x[300:], normal(600, 70)).steps
    offsets = [stencil.pointers[number][1] for number in stencil.kernel.trailing]
    assert (sorted(offsets), halves.kernel.trailing) == ([0, 70 * 8], ())


def test_a_part_that_no_one_reads_is_not_computed():
    plan = planned(lambda x: np.concatenate([np.exp(x), x + 1])[5000:] * 2, normal(5000))
    assert passes_over(plan, 5000 * 20) == 0


def test_the_steps_of_a_row_recurrence_are_lowered_once():
    def smooth(x):
        for i in range(1, len(x)):
            x[i] = 0.9 * x[i - 1] + 0.1 * x[i]

    lower.cache_clear()
    assert len(planned(smooth, normal(50, 3000)).steps) == 49
    assert lower.cache_info().misses == 1


@pytest.mark.parametrize("shape", [(300, 12, 12), (100, 8, 8, 8)])
@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_padding_a_batch_of_small_images_does_not_unroll_them_whole(shape, mode):
    def padded(x):
        return np.pad(x, [(0, 0)] + [(1, 1)] * (x.ndim - 1), mode)

    for step in planned(padded, normal(*shape)).steps:
        statements = walk([statement for level in step.kernel.levels for statement in level])
        assert sum(isinstance(x, Store) for x in statements) <= limits.MOST_UNROLLED_STORES


@pytest.mark.parametrize("index_shape", [(500,), (500, 2)])
def test_a_scatter_unrolls_its_short_rows_and_never_its_indices(index_shape):
    def scatter(index, values):
        out = np.zeros((40, 3))
        np.add.at(out, index, values)
        return out

    index = np.random.default_rng(0).integers(0, 40, index_shape)
    args = index, normal(*index_shape, 3)
    (kernel,) = [step.kernel for step in planned(scatter, *args).steps if step.kernel.ordered]
    statements = walk([statement for level in kernel.levels for statement in level])
    assert sum(isinstance(x, Store) for x in statements) == 3
    np.testing.assert_array_equal(lazyjit.trace(scatter)(*args), scatter(*args))
