"""The time from starting Python to a first result, with and without the disk cache."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from bench.measure import check, timed
from bench.report import Report, Settings, ratio, table
from lazyjit.quantities import duration

SCRIPT = Path(__file__).with_name("start_script.py")
IMPORT = "import numpy, timeit; print(timeit.timeit('import lazyjit', number=1))"
JOBS = {"250,000 elements": 1, "10 million elements": 40}  # in copies of the script's table
REPEATS = 7


def second_process(settings: Settings) -> Report:
    """A whole script, in a first and in a second process."""
    cold, runs = _start("lazyjit", 1), {}
    for job, copies in JOBS.items():
        plain, warm = _best(copies)
        runs.setdefault("first process", (cold, plain))
        runs[f"later process, {job}"] = warm, plain
    lines = []
    for name, (run, plain) in runs.items():
        check(name, run["entropy"], plain["entropy"])
        ours, theirs = run["seconds"], plain["seconds"]
        times = duration(theirs), duration(ours), ratio(ours / theirs)
        lines.append([name, *times, run["compiled"], "yes" if run["numba"] else "no"])
    header = ["script", "NumPy", "lazyjit", "ratio", "kernels compiled", "imports Numba"]
    rows = [{"name": k, "numpy": plain["seconds"]} | run for k, (run, plain) in runs.items()]
    importing = min(float(_python("-c", IMPORT)) for _ in range(REPEATS))
    caption = f"From starting Python to its exit. `import lazyjit` takes {duration(importing)}."
    return Report(table(caption, header, lines), [*rows, {"name": "import", "seconds": importing}])


def _python(*arguments: str | Path) -> bytes:
    return subprocess.check_output([sys.executable, *arguments])


def _best(copies: int) -> list[dict[str, Any]]:
    pairs = [(_start("numpy", copies), _start("lazyjit", copies)) for _ in range(REPEATS)]
    return [min(runs, key=lambda run: run["seconds"]) for runs in zip(*pairs, strict=True)]


def _start(engine: str, copies: int) -> dict[str, Any]:
    seconds, output = timed(lambda: _python(SCRIPT, engine, str(copies)))
    return {**json.loads(output), "seconds": seconds}
