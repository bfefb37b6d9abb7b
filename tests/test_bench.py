import json
import sys
import time

import numpy as np
import pytest

import lazyjit
from bench import headline, measure
from bench.__main__ import main
from bench.agreement import differences
from bench.suites import memory
from bench.workloads import BY_NAME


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


def off_by_one(fn, args):
    return measure.ENGINES["numpy"](lambda *given: fn(*given) + 1, args)


def test_a_wrong_peer_gets_no_time_and_a_wrong_lazyjit_raises(monkeypatch):
    workload = BY_NAME["quaternion_product"]
    monkeypatch.setattr(measure, "ROUNDS", 1)
    monkeypatch.setitem(measure.ENGINES, "jax", off_by_one)
    row = measure.measure(workload, ["lazyjit", "jax"])
    assert (set(row.seconds), set(row.faults)) == ({"numpy", "lazyjit"}, {"jax"})
    assert row.speedup("jax") == 1
    monkeypatch.setitem(measure.ENGINES, "lazyjit", off_by_one)
    with pytest.raises(measure.WrongResultError, match="quaternion_product"):
        measure.measure(workload, ["lazyjit"])


def test_a_peer_may_compute_more_precisely_than_numpy(monkeypatch):
    def in_float64(fn, args):
        return measure.ENGINES["numpy"](fn, tuple(a.astype(np.float64) for a in args))

    monkeypatch.setattr(measure, "ROUNDS", 1)
    monkeypatch.setitem(measure.ENGINES, "njit", in_float64)
    assert measure.measure(BY_NAME["bias_gelu"], ["lazyjit", "njit"], 0.02).faults == {}


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timer")
def test_a_peer_that_compiles_for_too_long_is_stopped(monkeypatch):
    def endless(fn, args):
        return measure.ENGINES["numpy"](lambda *given: time.sleep(600), args)

    monkeypatch.setattr(measure, "ROUNDS", 1)
    monkeypatch.setitem(measure.ENGINES, "jax", endless)
    row = measure.measure(BY_NAME["quaternion_product"], ["lazyjit", "jax"], patience=0.05)
    assert row.faults == {"jax": "TooSlow: over 0.05 s"}


def test_peak_memory_counts_what_waits_in_the_pool():
    x = np.ones(1_000_000)
    double = lazyjit.trace(lambda x: 2 * x)
    double(x)

    def pooled_then_plain():
        double(x)
        np.ones(len(x) // 2)

    assert memory.peak(lambda: double(x)) == pytest.approx(x.nbytes, rel=0.01)
    assert memory.peak(pooled_then_plain) == pytest.approx(1.5 * x.nbytes, rel=0.01)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "ROUNDS", 1)
    monkeypatch.setenv("LAZYJIT_CACHE_DIR", "")  # so that the command's own is undone

    def run(*arguments):
        line = ["bench", *arguments, "--scale=0.02", f"--out={tmp_path}", "--peers"]
        monkeypatch.setattr(sys, "argv", line)
        return main(), json.loads((tmp_path / "results.json").read_text())

    return run


def test_runs_add_up_to_one_json_one_set_of_tables_and_one_chart(command, tmp_path):
    command("everyday", "memory", "-k", "haversine")
    status, results = command("everyday", "-k", "gelu")
    assert (status, list(results)) == (0, ["everyday", "memory"])
    gelu, haversine = results["everyday"]["rows"]
    assert (gelu["name"], haversine["name"]) == ("bias_gelu", "haversine")
    assert set(gelu["seconds"]) == {"numpy", "lazyjit", "1 thread"}
    assert gelu["counters"]["KernelLaunch"] == 1
    assert (tmp_path / "results.md").read_text(encoding="utf-8").count("| haversine |") == 3
    assert "bias_gelu" in (tmp_path / "chart.svg").read_text(encoding="utf-8")


def test_the_headline_counts_a_peer_that_fails_as_numpy():
    def measured(seconds, faults):
        return {"name": "", "kind": "", "seconds": seconds, "faults": faults} | first_call

    first_call = {"first_call": {"lazyjit": 0.5}}
    everyday = [
        measured({"numpy": 8, "lazyjit": 1, "jax": 2}, {}),
        measured({"numpy": 2, "lazyjit": 1}, {"jax": "wrong"}),
    ]
    loop = {"name": "", "kind": "", "numpy": 9, "lazyjit": 3, "njit": 1, "first call": 0.5}
    rows = {
        "everyday": everyday,
        "textbook": [loop],
        "libraries": [measured(everyday[1]["seconds"], {})],
    }
    text = headline.markdown(rows | {"start": [{"name": "first", "numpy": 1, "seconds": 4}]})
    cells = [
        line.replace("\N{MULTIPLICATION SIGN}", "").split(" | ") for line in text.splitlines()[6:-1]
    ]
    assert [line[2:5] for line in cells] == [
        ["4.00", "2.00", "2.00"],
        ["3.00", "3.00", "0.33"],
        ["2.00", "2.00", "-"],
        ["0.25", "", "-"],
    ]


def test_a_wrong_result_fails_the_command_and_is_published(command, tmp_path, monkeypatch):
    monkeypatch.setitem(measure.ENGINES, "lazyjit", off_by_one)
    status, results = command("everyday", "-k", "gelu")
    assert (status, results["everyday"]["rows"]) == (1, [])
    assert "**Failed:** bias_gelu" in (tmp_path / "results.md").read_text(encoding="utf-8")


def test_objects_with_no_equality_are_compared_by_their_attributes():
    class Model:
        def __init__(self, weight):
            self.weights = np.array([1.0, weight])

    assert not list(differences(Model(2), Model(2)))
    assert list(differences(Model(2), Model(3)))


@pytest.mark.parametrize("suite", ["labelled", "libraries", "routines"])
def test_the_arguments_of_library_workloads_can_be_compared(suite):
    for workload in pytest.importorskip(f"bench.workloads.{suite}").WORKLOADS:
        first, again, other = (workload.arguments(scale=0.01, seed=seed) for seed in (0, 0, 1))
        assert list(differences(first, again)) == [], workload.name
        assert list(differences(first, other)), workload.name
