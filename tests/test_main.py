import os
import subprocess
import sys

import numpy as np

import lazyjit
from lazyjit.backends import diskcache


def command(*arguments, **environment):
    line = [sys.executable, "-m", "lazyjit", *arguments]
    return subprocess.check_output(line, text=True, env=os.environ | environment)


def test_it_describes_the_installation_under_the_environments_options(tmp_path):
    printed = command(LAZYJIT_THREADS="5", LAZYJIT_CACHE_DIR=str(tmp_path))
    facts = {line[:10].strip(): line[10:] for line in printed.splitlines()}
    assert (facts["lazyjit"], facts["numpy"]) == (lazyjit.__version__, np.__version__)
    assert (facts["threads"], facts["cache"]) == ("5", f"0 B in {tmp_path}")
    assert facts["cpu"].endswith("-bit vectors")
    assert facts["cuda"]


def test_clearing_the_cache_removes_kernels_and_nothing_else(tmp_path):
    diskcache.write(str(tmp_path), "key", b"code")
    (tmp_path / "notes.txt").write_text("mine")
    assert command("--clear-cache", LAZYJIT_CACHE_DIR=str(tmp_path)).startswith("Removed 20 B")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_clearing_a_cache_that_is_off_says_so():
    assert command("--clear-cache", LAZYJIT_CACHE_DIR="") == "The disk cache is off.\n"
