import json
import os
import subprocess
import sys
import threading
from itertools import pairwise

import numpy as np
import pytest

import lazyjit
from lazyjit import events, runtime
from lazyjit.profiler import chrome
from lazyjit.profiler.timeline import spans

X = np.linspace(0, 1, 50_000)


def wave(x):
    y = x * x * 2.0
    return np.exp(y) + np.expm1(x)


def distinct(x):
    return np.unique(x * x)


def profiled(function, calls, **options):
    runtime.clear()
    traced = lazyjit.trace(function, **options)
    with lazyjit.profile() as profile:
        for _ in range(calls):
            traced(X)
    return profile


@pytest.fixture(scope="module")
def waves():
    return profiled(wave, 3)


def test_kernels_have_launches_bytes_and_bandwidth_replays_included(waves):
    (row,) = waves.by_kernel()
    assert row.name.startswith("fused_multiply_exp_expm1_add_")
    assert (row.launches, row.bytes_moved) == (3, 3 * 2 * X.nbytes)
    assert row.gb_per_second == pytest.approx(row.bytes_moved / row.seconds / 1e9)


def test_phases_share_out_the_whole_time(waves):
    shares = {row.phase: row.share for row in waves.by_phase()}
    assert all(shares[p] > 0 for p in ("tracing", "compiling", "kernels", "replaying"))
    assert shares["fallbacks"] == 0
    assert sum(shares.values()) == pytest.approx(1)


def test_a_span_owns_the_time_outside_those_that_it_holds():
    site = ("f", "user.py", 1)
    heard = [
        events.KernelBuilt("0" * 8, "compiled", 10, 40),
        events.Fallback(site, "", 50, 60),
        events.Called(site, "traced", 0, 100),
        events.Called(site, "eager", 100, 130),
    ]
    assert [(span.phase, span.own) for span in spans(heard)] == [
        ("tracing", 60),
        ("compiling", 30),
        ("fallbacks", 10),
        ("eager calls", 30),
    ]


def test_lines_share_a_kernels_time_by_cost(waves):
    rows = waves.by_line()
    assert [row.source for row in rows] == ["return np.exp(y) + np.expm1(x)", "y = x * x * 2.0"]
    assert sum(row.seconds for row in rows) == pytest.approx(waves.by_kernel()[0].seconds)


def test_a_fallback_counts_toward_its_phase_and_line():
    profile = profiled(distinct, 1)
    phases = {row.phase: row.seconds for row in profile.by_phase()}
    (line,) = profile.by_line()
    assert phases["fallbacks"] > 0
    assert line.seconds == pytest.approx(phases["fallbacks"] + phases["kernels"])


def test_operations_have_one_row_each_and_can_be_filtered(waves):
    rows = waves.op_kernels_and_delay()
    counts = {row.op_name: row.occurrence_count for row in rows}
    assert counts == {"multiply": 6, "exp": 3, "expm1": 3, "add": 3}
    assert {row.kernel_sequence for row in rows} == {(waves.by_kernel()[0].name,)}
    assert [row.op_name for row in waves.op_kernels_and_delay("exp")] == ["exp", "expm1"]
    assert waves.op_kernels_and_delay(op_name_pattern="e.p") == []


def test_the_delay_to_launch_includes_compiling_once(waves):
    compiling = next(row.seconds for row in waves.by_phase() if row.phase == "compiling")
    total = sum(row.seconds for row in waves.by_phase())
    (row,) = waves.op_kernels_and_delay("add")
    assert compiling < 3 * row.avg_op_launch_delay / 1e6 < total
    assert row.avg_runtime_delay >= 0


def test_the_numpy_backend_is_covered():
    (row,) = profiled(wave, 2, backend="numpy").by_kernel()
    assert (row.name, row.launches) == ("numpy_graph", 2)


def test_cuda_is_covered():
    pytest.importorskip("numba_cuda")
    code = (
        "import lazyjit, numpy as np\n"
        "with lazyjit.options(backend='cuda'), lazyjit.profile() as p:\n"
        "    lazyjit.sync(np.sqrt(lazyjit.lazy(np.ones(8))))\n"
        "print(*[(row.name[:10], row.launches, row.bytes_moved) for row in p.by_kernel()])"
    )
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output == "('fused_sqrt', 1, 128)\n"


def test_only_the_block_is_recorded_even_if_it_raises():
    traced = lazyjit.trace(wave)
    with pytest.raises(KeyError), lazyjit.profile() as profile:
        traced(X)
        raise KeyError
    traced(X)
    assert events.listeners == []
    assert profile.by_kernel()[0].launches == 1


def test_an_empty_profile_prints_and_exports(tmp_path):
    profile = profiled(wave, 0)
    profile.export_chrome_trace(tmp_path / "trace.json", hta=True)
    assert "tracing" in str(profile)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_a_profile_is_bounded_and_says_so(monkeypatch):
    monkeypatch.setattr("lazyjit.profiler.recording.MOST_EVENTS", 30)
    with pytest.warns(UserWarning, match="first 30 of"):
        profile = profiled(wave, 100)
    assert 0 < profile.by_kernel()[0].launches < 15


def test_each_thread_has_its_track_in_the_chrome_trace(tmp_path):
    traced = lazyjit.trace(wave)
    names = ['"first"\n', "<second>"]
    with lazyjit.profile() as profile:
        threads = [threading.Thread(target=traced, args=(X,), name=name) for name in names]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    profile.export_chrome_trace(tmp_path / "trace.json")
    found = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {e["args"]["name"]: e["tid"] for e in found if e["name"] == "thread_name"}
    assert set(tracks) == set(names)
    for track in tracks.values():
        slices = [e for e in found if e["ph"] == "X" and e["tid"] == track]
        (call,) = (e for e in slices if e["name"] == "wave")
        (kernel,) = (e for e in slices if e["cat"] == "kernels")
        assert call["ts"] < kernel["ts"] < kernel["ts"] + kernel["dur"] < call["ts"] + call["dur"]


def test_tables_show_source_as_text():
    profile = profiled(lambda x: x * (len("<script>") > 1), 1)
    assert '"<script>"' in str(profile)
    assert "&lt;script&gt;" in profile._repr_html_()
    assert "<script>" not in profile._repr_html_()


@pytest.mark.filterwarnings("ignore")
def test_holistic_trace_analysis_reads_the_export(tmp_path, monkeypatch):
    from hta.trace_analysis import TraceAnalysis

    monkeypatch.setattr("plotly.graph_objects.Figure.show", lambda *_, **__: None)
    traced = lazyjit.trace(lambda x: np.sort(np.exp(x))[:4] + 1)
    with lazyjit.profile() as profile:
        for _ in range(5):
            traced(X)
    profile.export_chrome_trace(tmp_path / "trace.json", hta=True)
    names = {row.name for row in profile.by_kernel()}

    analysis = TraceAnalysis(trace_dir=str(tmp_path))
    kinds, kernels = analysis.get_gpu_kernel_breakdown(visualize=False, duration_ratio=1)
    assert "COMPUTATION" in set(kinds["kernel_type"])
    assert set(kernels["name"]) == names
    assert analysis.get_temporal_breakdown(visualize=False)["compute_time(us)"][0] > 0
    assert len(analysis.get_cuda_kernel_launch_stats(visualize=False)[0]) == 15
    operations = analysis.get_aten_op_kernels_and_delay()[0]
    assert set(operations["aten_op_name"]) == {"aten::exp", "aten::sort", "aten::add"}
    assert set(operations["kernel_sequence"]) == names
    assert list(operations["occurrence_count"]) == [5, 5, 5]


def test_the_export_for_hta_keeps_the_order_of_moments_within_a_microsecond(tmp_path, monkeypatch):
    traced = lazyjit.trace(lambda x: np.sort(np.exp(x))[:4] + 1)
    with lazyjit.profile() as profile:
        for _ in range(5):
            traced(X)
    exact = chrome._Writer.slice

    def hurried(writer, kind, name, thread, start, end, args):
        start, end = (writer._origin + (t - writer._origin) // 100 for t in (start, end))
        return exact(writer, kind, name, thread, start, end, args)

    monkeypatch.setattr(chrome._Writer, "slice", hurried)
    profile.export_chrome_trace(tmp_path / "trace.json", hta=True)
    found = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    operations = [event for event in found if event.get("cat") == "cpu_op"]
    assert len(operations) == 15
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(operations))
