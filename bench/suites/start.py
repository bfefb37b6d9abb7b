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
REPEATS = 9


def second_process(settings: Settings) -> Report:
    """A whole script, in a first and in a second process."""
    cold = _start("lazyjit")
    pairs = [(_start("numpy"), _start("lazyjit")) for _ in range(REPEATS)]
    plain, warm = (min(runs, key=lambda run: run["seconds"]) for runs in zip(*pairs, strict=True))
    runs = {"NumPy": plain, "lazyjit, first process": cold, "lazyjit, later processes": warm}
    lines = []
    for name, run in runs.items():
        check(name, run["entropy"], plain["entropy"])
        times = duration(run["seconds"]), ratio(run["seconds"] / plain["seconds"])
        lines.append([name, *times, run["compiled"], "yes" if run["numba"] else "no"])
    header = ["script", "time", "of NumPy's", "kernels compiled", "imports Numba"]
    rows = [{"name": name} | run for name, run in runs.items()]
    importing = min(float(_python("-c", IMPORT)) for _ in range(REPEATS))
    caption = f"From starting Python to its exit. `import lazyjit` takes {duration(importing)}."
    return Report(table(caption, header, lines), [*rows, {"name": "import", "seconds": importing}])


def _python(*arguments: str | Path) -> bytes:
    return subprocess.check_output([sys.executable, *arguments])


def _start(engine: str) -> dict[str, Any]:
    seconds, output = timed(lambda: _python(SCRIPT, engine))
    return {**json.loads(output), "seconds": seconds}
