"""What the tests of the CUDA backend share."""

import copy
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import lazyjit
from bench.agreement import differences, leaves
from lazyjit import events
from lazyjit.backends.cuda import arrays, callers, products
from lazyjit.backends.cuda.discovery import open_device
from lazyjit.backends.cuda.geometry import Geometry
from lazyjit.backends.cuda.layout import lay_out
from lazyjit.ir.plan import Launch, slot_reaches
from lazyjit.runtime.records import Executed
from lazyjit.schedule import plan

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[2]
H100 = Geometry(resident=132 * 2048)

needs_extra = pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs the cuda extra")
needs_emulator = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)


def run_python(*arguments, **variables):
    """What another process prints. Numba chooses between a driver and its simulator only once."""
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"} | variables
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_pytest(*arguments, **variables):
    report = run_python("-m", "pytest", "-q", "--tb=short", *arguments, **variables)
    assert " passed" in report.splitlines()[-1], report


def launches_on_an_h100(function, *arguments):
    """Each launch that a call would make there, with its layout. NumPy computes the values."""
    seen = []
    with events.listening(seen.append):
        lazyjit.trace(function, backend="numpy", strict=True)(*arguments)
    found = []
    for graph in dict.fromkeys(e.graph for e in seen if isinstance(e, Executed)):
        planned = plan(graph, H100.machine)
        for step in planned.steps:
            launch = step if isinstance(step, Launch) else products.as_launch(step)
            found.append((launch, lay_out(launch, slot_reaches(graph, planned), H100)))
    return found


def run_both(function, *arguments):
    """The result and the arguments afterwards: on CUDA with no fallback, and under NumPy."""
    outcomes = []
    for form in (lazyjit.trace(function, strict=True), function):
        own = copy.deepcopy(arguments)
        with np.errstate(all="ignore"):
            outcomes.append((form(*own), own))
    return outcomes


def assert_close(function, *arguments):
    assert list(differences(*run_both(function, *arguments))) == []


def assert_exact(function, *arguments):
    got, want = run_both(function, *arguments)
    for number, (ours, theirs) in enumerate(zip(leaves(got), leaves(want), strict=True)):
        np.testing.assert_array_equal(ours, theirs, f"array {number}", strict=True)
        if theirs.dtype.kind == "f":
            known = ~np.isnan(theirs)
            assert np.array_equal(np.signbit(ours)[known], np.signbit(theirs)[known]), number


def assert_results_are_like(upload, download):
    """New arrays, views and constants come back in a library's type, when traced and replayed."""

    def update(x, y):
        x += 1
        return x.T * 2, (x @ y)[::2], np.arange(5)

    x, y = integers((18, 20), np.float32), integers((20, 17), np.float32, seed=1)
    ours, other, traced = upload(x), upload(y), lazyjit.trace(update)
    for _ in range(3):
        lazyjit.metrics.clear_all()
        results = traced(ours, other)
        assert transferred("Inbound") == 0
        for got, want in zip(results, update(x, y), strict=True):
            assert type(got) is type(ours)
            np.testing.assert_array_equal(download(got), want, strict=True)
    np.testing.assert_array_equal(download(ours), x)


def integers(shape, dtype=np.int64, low=-9, high=10, seed=0):
    """Whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


class Exporter:
    """A device array of a library that lazyjit does not know."""

    def __init__(self, host, **changes):
        self.memory = arrays.from_host(host, callers.OTHER)
        self.__cuda_array_interface__ = self.memory.__cuda_array_interface__ | changes


def transferred(direction):
    """The bytes that have gone "Outbound" to the device, or come "Inbound"."""
    data = lazyjit.metrics.metric_data(f"{direction}Data")
    return data[1] if data else 0


def copy_back(target, host):
    """Overwrite a device array's elements."""
    device = open_device()
    with device.active():
        callers.memory_of(target).write(host, device)
