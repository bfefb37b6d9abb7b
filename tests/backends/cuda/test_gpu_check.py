"""`scripts/gpu_check`, as far as it goes without a GPU."""

import re

import pytest

from bench.gpu import Row, report
from tests.backends.cuda.helpers import needs_emulator, needs_extra, run_python


@needs_extra
def test_without_a_gpu_it_fails_and_says_why():
    with pytest.raises(AssertionError, match="needs an NVIDIA GPU"):
        run_python("scripts/gpu_check", CUDA_VISIBLE_DEVICES="")


@needs_extra
@needs_emulator
def test_a_rehearsal_times_a_workload_and_claims_no_gpu():
    options = ["--rehearse", "--only", "bench", "-k", "adam", "--patience", "9", "--peers"]
    printed = run_python("scripts/gpu_check", *options)
    assert re.search(r"\| adam_step \| 0\.3 \| \d+% \| \d+% \|", printed)
    assert "gpu_check, in rehearsal: bench passed" in printed


def test_the_report_compares_only_what_was_timed():
    rows = [
        Row("a", 10**9, 0.001, {"lazyjit": 0.002, "cupy": 0.004}, {"lazyjit": 1}),
        Row("b", 10**9, 0.001, {"lazyjit": 0.001, "cupy": 0.008}, {"lazyjit": 1}),
        Row("c", 10**9, 0.001, {"lazyjit": 0.001}, {"lazyjit": 1}, {"cupy": "TypeError"}),
        Row("d", resident={"cupy": 1}, faults={"lazyjit": "WrongResultError"}),
    ]
    text = report(rows, ["cupy"], bandwidth=2e12)
    assert re.search(r"\| geometric mean \|  \| 4\.00. of 2 \|", text)
    assert "| a | 1000.0 | 25% | 50% |" in text
    assert "c, cupy: TypeError\nd, lazyjit: WrongResultError" in text
