"""Trace an expression that uses SciPy, and compare it with the plain one, call after call."""

import linecache
from itertools import count

import numpy as np
import pytest

import lazyjit
from tests.frontend.harness import assert_same, assert_same_values, fallbacks

scipy = pytest.importorskip("scipy")
_MODULES = ("fft", "linalg", "ndimage", "signal", "sparse", "spatial", "special")
_NAMES = {"np": np, **{name: getattr(scipy, name) for name in _MODULES}}
_numbers = count()


def function_of(source, names):
    """A function of these arguments whose body is the statements, of which it returns the last."""
    *statements, last = source.split("; ")
    body = "".join(f"    {line}\n" for line in [*statements, f"return {last}"])
    text, filename = f"def program({', '.join(names)}):\n{body}", f"<program {next(_numbers)}>"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    namespace = {**_NAMES, "__name__": __name__}
    exec(compile(text, filename, "exec"), namespace)
    return namespace["program"]


def _outcome(function, arguments):
    try:
        return function(*arguments.values())
    except (TypeError, ValueError, LookupError) as error:
        return error


def compare(source, make, *, exact=True, steps=True, calls=3):
    """Check a program on `make(rng)`'s arguments. With `steps`, it is one replayed graph."""
    used = compile(source.replace("; ", "\n"), "", "exec").co_names
    names = [name for name in make(np.random.default_rng(0)) if name in used]
    plain = function_of(source, names)
    traced = lazyjit.trace(plain)
    for seed in range(calls):
        mine, theirs = (
            {k: x for k, x in make(np.random.default_rng(seed)).items() if k in names}
            for _ in range(2)
        )
        want = _outcome(plain, theirs)
        with lazyjit.metrics.scope() as counted:
            got = _outcome(traced, mine)
        arrays = [{k: x for k, x in own.items() if type(x) is np.ndarray} for own in (mine, theirs)]
        assert_same(got, want, arrays, exact)
        for name, array in arrays[0].items():
            assert_same_values(array, theirs[name], exact)
    if steps:
        assert not isinstance(want, Exception), want
        found = fallbacks(counted), counted["Replay"], counted["Sync"]
        assert found == ([], 1, 1), found
    return counted
