"""The disk cache, failures to compile, and standing in for the cpu backend."""

import os
import signal
import tempfile
import threading
import time
from contextlib import suppress

import numba
import numpy as np
import pytest

import lazyjit
from lazyjit import runtime
from lazyjit.backends.numba import kernels
from lazyjit.backends.pysource.writer import FunctionText
from tests.backends.cpu.kernels import python
from tests.faults.functions import affine
from tests.platforms import needs_posix


@pytest.fixture
def compiles(tmp_path):
    """Make a call with nothing in memory. Gives the number of kernels that it compiled."""

    def call():
        runtime.clear()
        kernels.clear()
        with lazyjit.metrics.scope() as counted:
            assert set(lazyjit.trace(affine, cache_dir=tmp_path / "cache")(np.ones(50_000))) == {4}
        assert counted["KernelLaunch"] == 1
        return counted["KernelCompile"]

    return call


def test_a_damaged_entry_is_compiled_again(compiles, tmp_path):
    assert (compiles(), compiles()) == (1, 0)
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert (compiles(), compiles()) == (1, 0)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_numbas_own_cache_is_left_empty(compiles, tmp_path, monkeypatch, elsewhere):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(scratch) if elsewhere else "")
    assert (compiles(), compiles()) == (1, 0)
    assert list(scratch.iterdir()) == []


def test_with_no_temporary_folder_it_still_compiles(compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert (compiles(), compiles()) == (1, 1)


def test_a_kernel_that_numba_rejects_runs_in_numpy_or_raises_under_strict(monkeypatch):
    untyped = FunctionText("kernel", "def kernel(frame, begin, end):\n    frame + ''", {}, {})
    monkeypatch.setattr(kernels, "render", lambda kernel: untyped)
    runtime.clear()
    kernels.clear()
    with pytest.warns(lazyjit.CompileWarning, match="Numba rejected"):
        assert set(lazyjit.trace(affine)(np.ones(50_000))) == {4}
    with pytest.raises(RuntimeError, match="Numba rejected"):
        lazyjit.trace(affine, strict=True)(np.ones(50_000))
    runtime.clear()


@needs_posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_ctrl_c_reaches_the_caller_while_numba_compiles_and_spoils_nothing(compiles, monkeypatch):
    cfunc, heard, finished = numba.cfunc, threading.Event(), []

    def interrupted(*arguments, **options):
        with suppress(KeyboardInterrupt):  # as in one of LLVM's calls back into Python
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            heard.wait(60)
        time.sleep(0.2)
        finished.append(True)
        return cfunc(*arguments, **options)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(numba, "cfunc", interrupted)
            compiles()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not finished
    heard.set()
    if not (child := os.fork()):
        os._exit(not finished)
    assert os.waitpid(child, 0)[1] == 0
    assert compiles() <= 1


def test_it_stands_in_for_the_cpu_backend_with_one_notice_and_starts_warm(tmp_path):
    source = """
        import sys, warnings
        import numpy as np, lazyjit
        from numba.core import event
        from lazyjit.backends.cpu import support
        from tests.faults.functions import affine
        sys.stderr, support.refusal = sys.stdout, lambda: "it is Tuesday"
        warnings.simplefilter("error")
        traced = lazyjit.trace(lambda x: np.exp(affine(x)), strict=True)
        with event.install_recorder("numba:run_pass") as passes:
            for length in [50_000] * 200 + [60_000]:
                assert set(traced(np.full(length, -1 / 3))) == {1}
        print(lazyjit.metrics.counter_value("KernelLaunch"), bool(passes.buffer))
        print("def " in lazyjit.dump_ir(lazyjit.lazy(np.ones(9)) + 1, format="python"))
    """
    for is_cold in (True, False):
        notice, *rest = python(source, LAZYJIT_CACHE_DIR=str(tmp_path)).splitlines()
        assert notice.startswith("lazyjit uses its slower numba backend in place of cpu")
        assert notice.endswith("it is Tuesday")
        assert rest == [f"201 {is_cold}", "True"]
