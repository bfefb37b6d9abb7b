import pytest

import lazyjit
from bench.agreement import differences, leaves
from bench.workloads.labelled import WORKLOADS


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_a_labelled_benchmark_matches_the_library(workload):
    traced = lazyjit.trace(workload.fn, backend="numpy")
    for seed in (0, 1):
        args = workload.arguments(scale=0.001, seed=seed)
        assert list(differences(traced(*args), workload.fn(*args))) == []
    assert not list(differences(leaves(workload.fn(*args)), leaves(workload.fn(*args))))


def test_a_result_under_other_labels_is_noticed():
    frame, _ = WORKLOADS[0].arguments(scale=0.001)
    assert list(differences(frame.set_axis(frame.index + 1), frame))
