import os
import subprocess
import sys

import numpy as np
from matplotlib.image import imread

from tests.manual import ROOT


def run(name, *arguments, **environment):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


def test_the_demo_checks_its_result_and_shows_the_counters():
    printed = run("demo.py")
    assert "matches NumPy" in printed
    assert ["UncachedCompile", "1"] in [line.split() for line in printed.splitlines()]


def test_the_simulation_draws_the_picture_that_numpy_draws(tmp_path):
    pictures = []
    for enabled in ("true", "false"):
        path = tmp_path / f"{enabled}.png"
        arguments = "--size=60", "--steps=500", f"--out={path}"
        run("reaction_diffusion.py", *arguments, LAZYJIT_ENABLED=enabled)
        pictures.append(imread(path))
    np.testing.assert_array_equal(*pictures)
    assert len(np.unique(pictures[0])) > 100


def test_the_fit_finds_the_mixture_that_made_the_data():
    assert run("fit_mixture.py", "--samples=50000").splitlines()[1:] == [
        "weights [0.2 0.5 0.3]",
        "means   [-4.  0.  3.]",
        "sigmas  [0.5 1.  0.7]",
    ]


def test_streamed_statistics_are_the_whole_tables(tmp_path):
    table = np.random.default_rng(0).normal([1, 50, -3], [1, 2, 3], (150_000, 3))
    table[::7, 1] = np.nan
    np.save(tmp_path / "table.npy", table)
    assert run("stream_statistics.py", tmp_path / "table.npy").splitlines()[1:] == [
        f"mean {np.nanmean(table, axis=0).round(3)}",
        f"std  {np.nanstd(table, axis=0).round(3)}",
    ]
