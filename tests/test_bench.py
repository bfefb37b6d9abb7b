import json
import subprocess
import sys

import numpy as np
import pytest

import lazyjit
from bench import measure
from bench.agreement import differences
from bench.workloads import BY_NAME
from tests.manual import ROOT


@pytest.mark.parametrize("name", BY_NAME)
def test_a_workload_matches_numpy_when_traced_and_when_called_again(name):
    workload = BY_NAME[name]
    traced = lazyjit.trace(workload.fn)
    for seed in (0, 1):
        ours, theirs = (workload.arguments(scale=0.02, seed=seed) for _ in range(2))
        assert list(differences((traced(*ours), ours), (workload.fn(*theirs), theirs))) == []


@pytest.mark.parametrize(
    "wrong",
    [np.array([1.0, 2.000001]), np.float32([1, 2]), np.array([1.0, np.nan]), [1.0, 2.0]],
    ids=["value", "dtype", "nan", "type"],
)
def test_a_wrong_result_is_noticed(wrong):
    assert list(differences({"x": wrong}, {"x": np.array([1.0, 2.0])}))


def test_a_wrong_peer_gets_no_time_and_a_wrong_lazyjit_stops_the_run(monkeypatch):
    def off_by_one(fn, args):
        return measure.ENGINES["numpy"](lambda *given: fn(*given) + 1, args)

    workload = BY_NAME["quaternion_product"]
    monkeypatch.setattr(measure, "ROUNDS", 1)
    monkeypatch.setitem(measure.ENGINES, "jax", off_by_one)
    row = measure.measure(workload, ["lazyjit", "jax"])
    assert (set(row.seconds), set(row.faults)) == ({"numpy", "lazyjit"}, {"jax"})
    assert row.speedup("jax") == 1
    monkeypatch.setitem(measure.ENGINES, "lazyjit", off_by_one)
    with pytest.raises(measure.WrongResultError, match="quaternion_product"):
        measure.measure(workload, ["lazyjit"])


def test_the_command_writes_tables_json_and_the_chart(tmp_path):
    arguments = "everyday", "memory", "-k", "gelu", "--scale=0.02", "--out", tmp_path, "--peers"
    subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, check=True)
    (row,) = json.loads((tmp_path / "everyday.json").read_text())["rows"]
    assert set(row["seconds"]) == {"numpy", "lazyjit", "1 thread"}
    assert row["counters"]["KernelLaunch"] == 1
    assert "| bias_gelu |" in (tmp_path / "memory.md").read_text(encoding="utf-8")
    assert "bias_gelu" in (tmp_path / "chart.svg").read_text(encoding="utf-8")
