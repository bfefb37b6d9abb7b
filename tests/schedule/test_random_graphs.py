"""Plans for random graphs give the reference's results, whatever the machine's numbers are."""

from unittest import mock

import numpy as np
import pytest

from lazyjit import schedule
from lazyjit.backends import numpy as reference
from lazyjit.backends.cpu import BACKEND, MACHINE
from lazyjit.backends.cpu.program import CpuProgram
from lazyjit.ir import builder
from lazyjit.ir.interpreter import evaluate
from lazyjit.ir.nodes import Data
from lazyjit.ir.plan import Machine
from lazyjit.schedule import limits
from tests.schedule.random_graphs import RandomGraph
from tests.writes import stray_stores

# Small thresholds make small arrays take the paths of large ones.
MACHINES = (MACHINE, Machine(4096, 32, 4, loops_in_lanes=True), Machine(0, 64, 4096))


def check(seed):
    operations = 3 + seed % 10
    graph, _, arrays, scalars = RandomGraph(seed).capture(operations)
    _, _, twins, _ = RandomGraph(seed).capture(operations)
    want = reference.BACKEND.prepare(graph, schedule.plan).run(twins, scalars)
    got = CpuProgram(schedule.plan(graph, MACHINES[seed % len(MACHINES)])).run(arrays, scalars)
    for one, other in zip([*got, *arrays], [*want, *twins], strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("seed", range(45))
def test_a_plan_computes_its_graph(seed):
    check(seed)


def check_stores(seed):
    """The reference writes in place, element by element, so it shows what may be stored."""
    graph, _, arrays, scalars = RandomGraph(seed, writes=6).capture(4 + seed % 12)
    with mock.patch.object(limits, "SMALLEST_BLANK", 1 if seed % 2 else limits.SMALLEST_BLANK):
        plan = schedule.plan(graph, MACHINES[seed % len(MACHINES)])
    pure = list(evaluate(graph, arrays, scalars))
    want = [pure[result.position].copy() for result in graph.results]
    for program in (reference.BACKEND.prepare(graph, schedule.plan), CpuProgram(plan)):
        twins = RandomGraph(seed, writes=6).capture(4 + seed % 12).arrays
        for one, other in zip(program.run(twins, scalars), want, strict=True):
            np.testing.assert_array_equal(one, other, strict=True)

    def running(backend):
        def run(*spread):
            entries, remaining = list(graph.entries), iter(spread)
            for k, entry in enumerate(entries):
                if entry.kind is Data:
                    entries[k] = entry._replace(op=builder.data(next(remaining)).op)
            respread = graph._replace(entries=tuple(entries))
            backend.prepare(respread, schedule.plan).run(spread, scalars)

        return run

    assert stray_stores(running(reference.BACKEND), running(BACKEND), arrays) == 0


@pytest.mark.parametrize("seed", range(30))
def test_a_plan_stores_only_to_what_its_graph_writes(seed):
    check_stores(seed)
