import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np

import lazyjit
from lazyjit import backends
from lazyjit.__main__ import try_a_kernel
from lazyjit.backends import diskcache


def command(*arguments, **environment):
    line = [sys.executable, "-m", "lazyjit", *arguments]
    return subprocess.check_output(line, text=True, env=os.environ | environment)


def test_it_describes_the_installation_under_the_environments_options(tmp_path):
    printed = command(LAZYJIT_THREADS="5", LAZYJIT_CACHE_DIR=str(tmp_path))
    facts = {line[:10].strip(): line[10:] for line in printed.splitlines()}
    assert (facts["lazyjit"], facts["numpy"]) == (lazyjit.__version__, np.__version__)
    assert facts["threads"] == "5"
    assert facts["cache"].endswith(f" B in {tmp_path}")
    assert facts["cpu"].endswith("-bit vectors")
    assert facts["cuda"]
    assert "compiled and ran on the " in facts["kernels"]


def test_a_backend_that_refuses_is_explained_and_its_substitute_tried(monkeypatch):
    monkeypatch.setattr(backends.load("cpu"), "check", Mock(side_effect=RuntimeError("too\nold")))
    assert try_a_kernel("cpu") == (
        "not on the cpu backend (too old); compiled and ran on the numba backend"
    )


def test_a_broken_compiler_is_reported_though_the_cache_is_warm():
    script = """
import runpy
from lazyjit.backends.cpu import compiler
compiler.object_code = None
runpy.run_module("lazyjit", run_name="__main__")"""
    lazyjit.trace(np.square)(np.arange(100_000.0))
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "kernels   not on the cpu backend ('NoneType' object is not callable)" in printed


def test_clearing_the_cache_removes_kernels_and_nothing_else(tmp_path):
    diskcache.write(str(tmp_path), "key", b"code")
    (tmp_path / "notes.txt").write_text("mine")
    assert command("--clear-cache", LAZYJIT_CACHE_DIR=str(tmp_path)).startswith("Removed 20 B")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_clearing_a_cache_that_is_off_says_so():
    assert command("--clear-cache", LAZYJIT_CACHE_DIR="") == "The disk cache is off.\n"
