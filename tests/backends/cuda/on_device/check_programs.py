"""Whole programs: the benchmark's everyday workloads, random graphs and random functions."""

import numpy as np
import pytest

import lazyjit
from bench.agreement import differences, leaves
from bench.engines.gpu import ENGINES
from bench.workloads import everyday
from lazyjit import runtime
from tests.fuzz.check import first_difference, report
from tests.fuzz.program import generate
from tests.schedule.random_graphs import RandomGraph


def smaller(workload, device):
    """Its arguments. The simulator has no time for even two of some workloads' fixed blocks."""
    if not device.simulated:
        return workload.arguments(0.01)
    arguments = workload.arguments(0.0002)
    if workload.name == "causal_softmax":
        return arguments[0][:, :37, :37].copy(), *arguments[1:]
    if workload.name == "residual_layer_norm":
        return *(x[:, :9].copy() for x in arguments[:2]), *arguments[2:]
    return arguments


@pytest.mark.parametrize("workload", everyday.WORKLOADS, ids=lambda workload: workload.name)
def test_a_workload_matches_numpy(workload, device):
    ours, theirs = smaller(workload, device), smaller(workload, device)
    got, want = lazyjit.trace(workload.fn)(*ours), workload.fn(*theirs)
    assert list(differences((got, ours), (want, theirs))) == []
    assert lazyjit.metrics.counter_value("KernelLaunch") > 0
    assert not lazyjit.metrics.executed_fallback_ops()


@pytest.mark.parametrize("workload", everyday.WORKLOADS, ids=lambda workload: workload.name)
def test_a_workload_matches_numpy_on_device_arrays(workload, device):
    theirs = smaller(workload, device)
    (run, observe), _, download = ENGINES["lazyjit"](workload.fn, smaller(workload, device))
    for _ in range(1 if device.simulated else 3):  # the later ones may be replays
        got, want = download(observe(run())), (workload.fn(*theirs), theirs)
        assert list(differences(leaves(got), leaves(want))) == []
    assert not lazyjit.metrics.executed_fallback_ops()


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_matches_the_reference(seed):
    outcomes = []
    for backend in (lazyjit.get_option("backend"), "numpy"):
        captured = RandomGraph(seed).capture(5)
        with lazyjit.options(backend=backend):
            results = runtime.compile(captured).run(captured.arrays, captured.scalars)
        outcomes.append(results + captured.arrays)
    for got, want in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_function_gives_numpys_bits(seed):
    program = generate(seed)
    difference = first_difference(program)
    assert difference is None, report(program, difference)
