"""Plans for random graphs give the reference's results, whatever the machine's numbers are."""

import numpy as np
import pytest

from lazyjit import schedule
from lazyjit.backends import numpy as reference
from lazyjit.backends.cpu import MACHINE
from lazyjit.backends.cpu.program import Program
from lazyjit.ir.plan import Machine
from tests.schedule.random_graphs import RandomGraph

# Small thresholds make small arrays take the paths of large ones.
MACHINES = (MACHINE, Machine(4096, 32, 4, loops_in_lanes=True), Machine(0, 64, 4096))


def check(seed):
    operations = 3 + seed % 10
    graph, _, arrays, scalars = RandomGraph(seed).capture(operations)
    _, _, twins, _ = RandomGraph(seed).capture(operations)
    want = reference.BACKEND.prepare(graph, schedule.plan).run(twins, scalars)
    got = Program(schedule.plan(graph, MACHINES[seed % len(MACHINES)])).run(arrays, scalars)
    for one, other in zip([*got, *arrays], [*want, *twins], strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("seed", range(45))
def test_a_plan_computes_its_graph(seed):
    check(seed)
