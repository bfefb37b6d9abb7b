"""What the rewrites before fusion make of writes, reductions and reshapes."""

from math import prod

import numpy as np
import pytest

from tests.schedule.plans import normal, planned, temporaries


def test_many_writes_to_a_few_rows_stay_in_registers():
    def mix(state):
        for k in range(20):
            state[k % 4] += 0.5 * state[(k + 1) % 4]

    plan = planned(mix, normal(4, 5000))
    assert len(plan.steps) == 1
    assert not temporaries(plan)


@pytest.mark.parametrize("shape", [(20, 40_000), (1000,), (3000, 300)])
def test_a_whole_reduction_has_blocks_for_many_threads(shape):
    launch = planned(np.sum, normal(*shape)).steps[0]
    blocks = prod(launch.sizes[size.number] for size in launch.kernel.grid)
    assert blocks >= min(32, prod(shape) // 256)


def test_a_reshape_that_merges_axes_does_not_store_what_leads_to_it():
    plan = planned(lambda x, y: np.dot((x - 0.5).ravel(), (x * y).ravel()), *normal(2, 90, 70))
    assert max(temporaries(plan)) < 100
