"""Compare a program under `trace` with the same program without it."""

import importlib.util
import os
import warnings
from collections import deque
from unittest import mock

import numpy as np

import lazyjit
from lazyjit.tracing.state import budget

N = 131_101  # large enough that a call with no replay is still traced
untraceable = os.getpid  # foreign code, so a call of it rules out a replay


def data(shape=N, seed=0, dtype=float):
    """Small whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(1, 50, shape).astype(dtype)


def repeat(function, *args, **kwargs):
    """Enough calls to reach the traced, replayed and eager paths."""
    return [function(*args, **kwargs) for _ in range(4)]


def attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return f"raised {type(error).__name__}"


def assert_same(got, want, where="result"):
    """Exact types, so that a lazy or symbolic value left anywhere is a difference."""
    assert type(got).__name__ == type(want).__name__, f"{where}: {got!r} for {want!r}"
    if isinstance(want, list | tuple | deque):
        assert len(got) == len(want), where
        for index, pair in enumerate(zip(got, want, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), where)
    elif isinstance(want, set):
        assert_same(sorted(got), sorted(want), where)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), where
        if want.dtype.kind in "fc":
            tolerance = 8 * np.finfo(want.dtype).eps  # ours are within 4 ulp, and so are NumPy's
            np.testing.assert_allclose(got, want, rtol=tolerance, err_msg=where)
        else:
            np.testing.assert_array_equal(got, want, where)
    else:
        assert got == want, where


def like_plain(program=None, /, *, backends=("numpy", "cpu"), **counts):
    """Make a test of `program(jit)`, which returns what it saw. Keywords are counters' values.

    Of the backends, only `cpu` has the native array guard and direct entries.
    """
    if program is None:
        return lambda program: like_plain(program, backends=backends, **counts)

    def compare(backend):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            want = program(lambda function: function)
            with lazyjit.options(backend=backend), lazyjit.metrics.scope() as counted:
                got = program(lazyjit.trace)
        assert_same(got, want)
        return counted

    def check(backend):
        counted = compare(backend)
        found = {name: counted[name] for name in counts}
        assert found == counts, (backend, found)
        if not (counts or counted["Sync"]):  # its operations are small, so NumPy ran them
            with mock.patch.object(budget, "large_operation", return_value=0):
                assert compare(backend)["Sync"] > 0, "nothing ran lazily"

    def test():
        for backend in backends:
            check(backend)

    return test


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
