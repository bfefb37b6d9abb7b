import functools
import os
import pickle
import threading
import time

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import lazyjit
from lazyjit import events, runtime
from lazyjit.backends.interface import CompileError
from lazyjit.explain import verdicts
from tests.runtime.graphs import replace_backend

X = np.linspace(0, 1, 50_000)


@pytest.fixture(autouse=True)
def _cold_cache():
    runtime.clear()


def offsets(function, sites):
    return [line - function.__code__.co_firstlineno for _, _, line in sites]


def wave(x):
    y = x * x * 2.0
    return np.exp(y)


def test_a_kernel_has_its_operations_lines_and_bytes():
    report = lazyjit.trace(wave).explain(X)
    (kernel,) = report.kernels
    assert [site.operation for site in kernel.operations] == ["multiply", "multiply", "exp"]
    assert offsets(wave, kernel.operations) == [1, 1, 2]
    assert (kernel.launches, kernel.bytes_moved) == (1, 2 * X.nbytes)
    assert report.fallbacks == report.syncs == report.refusals == []
    assert report.replayable
    for text in ("1 graph, 1 kernel, 0 fallbacks", "800 kB", "y = x * x * 2.0", "multiply x2"):
        assert text in str(report)


def test_the_call_is_real_and_made_once():
    def step(x, log):
        x += 1
        log.append("called")
        return x.sum()

    x, log = np.zeros(50_000), []
    report = lazyjit.trace(step).explain(x, log=log)
    assert (report.result, x[0], log) == (50_000, 1, ["called"])


def test_a_replayed_call_is_explained_as_fully():
    traced = lazyjit.trace(wave)
    first, second = traced.explain(X), traced.explain(X)
    assert (first.mode, second.mode) == ("traced", "replayed")
    assert second.kernels[0].operations == first.kernels[0].operations
    assert (len(first.compiles), second.compiles) == (1, [])


def test_equal_graphs_from_two_functions_show_their_own_lines():
    def twin(x):
        return np.exp(x * x * 3.0)

    lazyjit.trace(wave)(X)
    report = lazyjit.trace(twin).explain(X)
    assert report.compiles == []
    assert offsets(twin, report.kernels[0].operations) == [1, 1, 1]


def test_a_fallback_in_a_helper_has_its_line_count_and_remedy():
    def helper(x):
        return np.unique(x)

    def outer(x):
        for _ in range(3):
            x = helper(x * 2)
        return x

    report = lazyjit.trace(outer).explain(X)
    (fallback,), (sync,) = report.fallbacks, report.syncs
    assert offsets(helper, [fallback.site, sync.site]) == [1, 1]
    assert (fallback.count, sync.count) == (3, 3)
    assert "unique" in fallback.reason
    assert f"Remedy: {fallback.remedy}" in " ".join(str(report).split())
    assert report.replayable


def test_a_branch_on_data_is_a_break_that_replays():
    def clipped(x):
        if (x * x).sum() > 1:
            return x / 2
        return x

    report = lazyjit.trace(clipped).explain(X)
    (sync,) = report.syncs
    assert offsets(clipped, [sync.site]) == [1]
    assert "np.where" in sync.remedy
    assert "Replay: yes" in str(report)


def test_a_branch_on_data_has_the_same_remedy_once_the_call_is_left_to_numpy():
    traced = lazyjit.trace(lambda x: x / 2 if x[0] > 1 else x)
    *_, report = (traced.explain(X[:3]) for _ in range(5))
    assert report.mode == "eager"
    assert "np.where" in report.replay_obstacles[0].remedy


@pytest.mark.parametrize(
    ("function", "findings", "remedy"),
    [
        (lambda x: np.unique(x + 1), "fallbacks", "docs/operations.md"),
        (lambda x: x.astype(object), "fallbacks", "convert the array"),
        (lambda x: np.apply_along_axis(np.sum, 0, x), "fallbacks", "Python callback"),
        (lambda x: np.pad(x, 2, mode="median"), "fallbacks", "not in this form"),
        (lambda x: [x, print(x.sum())], "syncs", "print outside"),
        (lambda x: x[: int(x.sum())] + 1, "syncs", "keep the value as an array"),
        (lambda x: pickle.dumps(x + 1), "syncs", "before or after"),
    ],
)
def test_a_remedy_fits_its_cause(function, findings, remedy):
    report = lazyjit.trace(function, backend="numpy").explain(X)
    assert remedy in getattr(report, findings)[0].remedy


def test_what_a_fallback_causes_needs_no_remedy_of_its_own():
    report = lazyjit.trace(lambda x: np.apply_along_axis(np.sum, 0, x + 1)).explain(X)
    assert (len(report.syncs), len(report.replay_obstacles)) == (1, 1)
    assert str(report).count("Remedy") == 1


def test_time_outside_kernels_goes_to_the_fallback_or_foreign_call_that_took_it():
    def waiting(x):
        time.sleep(0.02)
        return np.apply_along_axis(lambda row: time.sleep(0.03), 0, x)

    report = lazyjit.trace(waiting).explain(X)
    (foreign,), (fallback,) = report.foreign_calls, report.fallbacks
    assert offsets(waiting, [foreign.site, fallback.site]) == [1, 2]
    assert report.phases["foreign calls"] == foreign.seconds >= 0.02
    assert report.phases["fallbacks"] == fallback.seconds >= 0.03


def test_a_library_call_is_not_shown_as_a_kernel():
    text = str(lazyjit.trace(lambda x: np.sort(x * x)).explain(X))
    assert "1 kernel, 1 library call" in text
    assert text.index("fused_multiply") < text.index("Library calls") < text.index("library_sort")


def test_another_memory_order_is_not_taken_for_another_shape():
    traced, table = lazyjit.trace(wave), X.reshape(100, 500)
    traced(table), traced(table[:50])
    assert "ascontiguousarray" in traced.explain(np.asfortranarray(table)).compiles[-1].remedy


def test_a_refused_fusion_has_its_line_and_reason():
    def outer_sum(x):
        costly = np.exp(np.sin(x))
        return costly[None, :] + x[:, None]

    (refusal,) = lazyjit.trace(outer_sum).explain(X[:500]).refusals
    assert offsets(outer_sum, [refusal.site]) == [1]
    assert refusal.reason.startswith("exp is stored: ")


def test_a_recompile_says_what_changed_from_the_nearest_graph():
    traced = lazyjit.trace(wave)
    traced(X), traced(X.astype(np.float32))
    report = traced.explain(X[:40_000])
    assert "was float64[50000], now float64[40000]" in report.compiles[-1].reason
    assert "0 kernels compiled" in report.compiles[0].reason
    assert "x.shape" in report.retraces[0].reason


def test_the_graph_after_a_break_is_no_recompile_of_the_one_before():
    (finding,) = lazyjit.trace(lambda x: np.unique(x * 2) + 1).explain(X).compiles
    assert finding.reason.startswith("2 new graphs")


def test_a_call_that_hits_still_tells_of_earlier_recompiles():
    traced = lazyjit.trace(wave)
    traced(X), traced(X[1:]), traced(X[2:])
    (finding,) = traced.explain(X).compiles
    assert "2 other ways" in finding.reason
    assert "was float64[49998], now float64[50000]" in finding.reason


def test_a_call_left_to_numpy_keeps_its_reason():
    def total(x):
        s = 0.0
        for i in range(len(x)):
            s += x[i] ** 2
        return s

    traced = lazyjit.trace(total)
    traced(X[:3000])
    report = traced.explain(X[:3000])
    assert (report.mode, report.kernels) == ("eager", [])
    assert "one element at a time" in report.replay_obstacles[0].reason


def test_a_graph_that_failed_to_compile_is_a_fallback(monkeypatch):
    def prepare(graph, schedule):
        raise CompileError("no code")

    replace_backend(monkeypatch, "cpu", prepare)
    with pytest.warns(lazyjit.CompileWarning):
        (fallback,) = lazyjit.trace(wave).explain(X).fallbacks
    assert "no code" in fallback.reason


def test_other_threads_are_left_out():
    def spawning(x):
        other = threading.Thread(target=lazyjit.trace(wave), args=(X,))
        other.start()
        other.join()
        return x + 1

    (kernel,) = lazyjit.trace(spawning).explain(X).kernels
    assert kernel.name.startswith("fused_add_")


def test_an_error_reaches_the_caller_and_ends_the_listening():
    with pytest.raises(ValueError, match="broadcast"):
        lazyjit.trace(lambda x: x + x[:7]).explain(X)
    assert events.listeners == []


def test_a_long_report_is_cut_short_but_its_data_is_whole(tmp_path):
    path = tmp_path / "many.py"
    path.write_text("def many(x):\n" + "    x = np.unique(x + 1)\n" * 30 + "    return x")
    namespace = {"np": np}
    exec(compile(path.read_text(), path, "exec"), namespace)
    report = lazyjit.trace(namespace["many"], backend="numpy").explain(X)
    assert len(report.fallbacks) == 30
    assert "and 27 more" in str(report)
    assert len(str(report).splitlines()) < 40


def test_the_code_of_each_stage_is_at_hand():
    report = lazyjit.trace(wave).explain(X)
    assert "exp(%" in report.dump_ir()
    assert report.dump_ir("dot").startswith("digraph")
    assert report.dump_ir("loops") == report.kernels[0].listing()
    assert "define " in report.kernels[0].listing("llvm")
    with pytest.raises(ValueError, match="loops, llvm, assembly on the cpu backend, not 'ptx'"):
        report.kernels[0].listing("ptx")


def test_names_and_source_stay_text_in_a_notebook_and_a_terminal():
    def tagged(x):
        return x * len("<script>")

    tagged.__code__ = tagged.__code__.replace(co_qualname="<img src=x>\x1b[2J.<locals>.tagged")
    report = lazyjit.trace(tagged).explain(X)
    page = report._repr_html_()
    assert "&lt;script&gt;" in page
    assert "&lt;img src=x&gt;" in page
    assert "<script" not in page
    assert "<img" not in page
    assert "\x1b" not in str(report)


def test_the_verdict_and_the_largest_cost_come_first():
    def waiting(x):
        y = np.exp(x)
        time.sleep(0.2)
        return y + 1

    traced, x = lazyjit.trace(waiting, backend="numpy"), np.tile(X, 3)
    traced(x)
    report = traced.explain(x)
    heading, verdict, cost, line, *_ = str(report).splitlines()
    assert heading.startswith(waiting.__qualname__)
    assert verdict.strip().startswith("About as fast as NumPy")
    assert cost.strip().startswith("Largest cost: sleep(), which is not fused")
    assert line.endswith("time.sleep(0.2)")
    assert offsets(waiting, [report.largest_cost.site]) == [2]


@pytest.mark.parametrize(
    ("phases", "is_replayable", "pace"),
    [
        ({"kernels": 1e-3}, True, "faster"),
        ({"kernels": 1e-3, "tracing": 0.1, "compiling": 1}, True, "faster"),
        ({"kernels": 1e-3, "tracing": 0.1}, False, "slower"),
        ({"kernels": 0.1}, True, "slower"),
        ({"kernels": 1e-3, "tracing": 0.1, "foreign calls": 1}, False, "about the same"),
    ],
)
def test_the_verdict_weighs_what_later_calls_will_spend(phases, is_replayable, pace):
    extra = verdicts.overhead(phases, 1, is_replayable)
    assert verdicts.judge(phases, 1, extra, in_numpy=0.01).pace == pace


def test_a_call_that_is_traced_for_too_little_work_is_likely_slower():
    def interrupted(x):
        for _ in range(20):
            os.getpid()
            x = x + 1
        return x

    traced = lazyjit.trace(interrupted, strict=True)
    traced(X[:10])
    report = traced.explain(X[:10])
    assert (report.verdict.pace, report.largest_cost.reason) == ("slower", "tracing")
    assert "Likely slower than NumPy" in str(report)


def test_numpys_time_is_estimated_from_the_size_and_the_cost_of_the_work():
    def estimate(function, x):
        return verdicts.numpy_seconds(lazyjit.trace(function).explain(x)._graphs)

    assert estimate(wave, X) > 5 * estimate(wave, X[:2000])
    assert estimate(wave, X) > 2 * estimate(lambda x: x * x * 2.0 + 1, X)


def test_the_heading_names_the_function_inside_its_wrappers():
    def bare(function):
        return lambda *args: +function(*args)

    def polite(function):
        return functools.wraps(function)(lambda x: +function(x))

    for wrapped in (bare(wave), polite(bare(wave)), functools.partial(polite(wave))):
        name, _, line = lazyjit.trace(wrapped, backend="numpy").explain(X).function
        assert (name, line) == ("wave", wave.__code__.co_firstlineno)


def test_an_operator_of_another_library_is_a_foreign_call_and_not_tracing():
    matrix = scipy.sparse.eye_array(len(X), format="csr")
    report = lazyjit.trace(lambda x, m: (m @ m, np.exp(x)), strict=True).explain(X, matrix)
    assert "foreign calls" in report.phases
    assert report.foreign_calls


def test_compiles_are_listed_only_if_a_kernel_was_built():
    traced = lazyjit.trace(wave)
    traced(X)
    texts = [str(traced.explain(x)) for x in (X[1:], X[1:])]
    assert "New plans" in texts[0]
    assert not any("Compiles" in text for text in texts)


def test_the_reason_for_reading_a_value_names_the_function_that_needs_it():
    report = lazyjit.trace(lambda x: np.zeros((x > 0.5).sum()), backend="numpy").explain(X)
    assert report.syncs[0].reason == "zeros needs the value of an argument"


def test_an_abandoned_trace_adds_no_break():
    def clipped(x):
        y = np.sqrt(x * x + 1) * 3
        return np.exp(y / 2) - x if y.sum() > 1 else y

    (sync,) = lazyjit.trace(clipped).explain(X[:10]).syncs
    assert sync.count == 1


def test_a_replay_shows_its_graph_breaks():
    traced = lazyjit.trace(lambda x: x * 2 if np.exp(x).sum() > 1 and x.max() > 0 else x + 1)
    traced(X)
    report = traced.explain(X)
    assert report.mode == "replayed"
    assert sum(sync.count for sync in report.syncs) == len(report._graphs) - 1 > 0


def test_work_inside_a_library_is_shown_briefly_at_the_users_line():
    def likelihood(x):
        return scipy.stats.norm.logpdf(x, 0.1, 2.0).sum()

    report = lazyjit.trace(likelihood, backend="numpy").explain(X)
    sites = [site for kernel in report.kernels for site in kernel.operations]
    assert len(sites) > 5
    assert {site.filename for site in sites + [x.site for x in report.syncs]} == {__file__}
    assert all("scipy" in sync.inside.filename for sync in report.syncs)
    assert len(str(report).splitlines()) < 50
