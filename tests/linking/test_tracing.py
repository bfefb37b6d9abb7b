"""The user's Numba functions under `trace`: fusion, replay, Python's numbers and redefinition."""

import gc
import math
import subprocess
import sys
import warnings
import weakref

import numba
import numpy as np
import pytest

import lazyjit
from lazyjit import runtime
from lazyjit.linking import formulas
from tests.linking.comparison import BACKENDS, outcome

N = 40_009  # large enough that a call with no replay is still traced
X = np.random.default_rng(0).integers(1, 50, N).astype(float)
SCALE = 2.0
LOG = np.zeros(1)


@numba.vectorize(["f8(f8)"])
def inverse(x):
    return 1 / x


@numba.njit
def soft(x, knee=2.0):
    return x * x if x < knee else math.log(x) + knee


@numba.njit
def reciprocal(x):
    return 1 / x


@numba.njit
def describe(x):
    return int(x), x > 10, np.float32(x) * np.float32(0.1), complex(x, 1)


def assert_like_plain(function, *args, graphs=1, **options):
    """Three calls, of which the later ones are replays of so many graphs."""
    traced, want = lazyjit.trace(function, **options), outcome(function, *args)
    for _ in range(3):
        with lazyjit.metrics.scope() as counted:
            assert outcome(traced, *args) == want
    if graphs is not None:
        assert (counted["Replay"], counted["Sync"]) == (1, graphs), dict(counted)
    return want


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_ufunc_fuses_and_replays(backend):
    assert_like_plain(lambda x, k: inverse(x * k + 1) - x, X, 0.5, backend=backend, strict=True)


def relax(x):
    for _ in range(3):
        x += np.minimum(abs(inverse(x)), 0) - 1


def relax_a_few(x):
    x[:9] = inverse(x[:9] - x[0])
    x[1:] += 1


def into_itself(x):
    inverse(x - 1, out=x)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [relax, relax_a_few, into_itself])
def test_a_call_that_overwrites_its_input_still_warns(function, backend):
    traced = lazyjit.trace(function, backend=backend, strict=True)
    for x in (X + 9, X, X, X + 9):
        assert outcome(traced, x) == outcome(function, x)
    assert outcome(function, X)[1]


def test_a_warning_names_the_line_of_the_call():
    def spoil(x):
        y = x - 1
        return inverse(y)

    traced = lazyjit.trace(spoil)
    with warnings.catch_warnings(record=True, action="always") as heard:
        traced(X), traced(X)
    line = spoil.__code__.co_firstlineno + 2
    assert [(x.filename, x.lineno) for x in heard] == [(__file__, line)] * 2


def unrolled(x, weight):
    out, total = np.empty(6, np.float32), 0
    for i in range(6):
        out[i] = soft(x[i], knee=weight)
        total += -soft(soft(x[i + 1]) * weight) / 3
    gathered = np.array([soft(v) for v in x[:3]])
    return out, total, gathered, x.astype(np.float32) * soft(x[0]), np.sqrt(soft(x[2]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_njit_function_of_elements_causes_no_graph_break(backend):
    assert_like_plain(unrolled, X, 20.0, backend=backend)


def as_pythons(x):
    whole, is_large, single, pair = describe(x[0])
    small = x[:3].astype(np.int8)
    return (
        (whole, is_large, single, pair),
        (whole * 2**62, is_large + is_large, single * single, whole / 7, pair * 1e308),
        (small + whole, small * is_large, small * single, x[1] - whole, single * 1e308 * 1e308),
        (small[0] + single, np.float32(2) * single, type(single) is float, f"{single}"),
    )


def test_what_it_returns_behaves_as_pythons_numbers_do():
    assert_like_plain(as_pythons, X, graphs=None)
    assert_like_plain(lambda x: soft(x[0]) / (soft(x[0]) - soft(x[0])), X, graphs=None)
    assert_like_plain(lambda x: x.astype(np.int8) + describe(x[0] + 300)[0], X, graphs=None)


def test_a_replay_calls_it_on_new_scalar_arguments():
    def scaled(x, k):
        return x * soft(k) + inverse(k), reciprocal(k)

    traced = lazyjit.trace(scaled)
    traced(X, 1.0)
    with lazyjit.metrics.scope() as counted:
        for k in (1.5, 7.0):
            assert outcome(traced, X, k) == outcome(scaled, X, k)
    assert counted["Replay"] == 2
    assert outcome(traced, X, 0.0)[0] == (ZeroDivisionError, ("division by zero",))


def test_an_exception_comes_after_earlier_writes_and_before_later_ones():
    def fill(x):
        for i in range(4):
            x[i] = reciprocal(x[i + 1])

    def caught(x):
        try:
            return reciprocal(x[3])
        except ZeroDivisionError:
            return "caught"

    spoiled = X.copy()
    spoiled[3] = 0
    for function in (fill, caught):
        traced = lazyjit.trace(function)
        for x in (X, X, spoiled, X):
            assert outcome(traced, x) == outcome(function, x)


def test_a_fixed_signature_converts_its_arguments():
    narrow = numba.njit("f4(f4, i4)")(lambda x, n: x * n)
    assert_like_plain(lambda x: narrow(x[0] / 7, 3), X)
    assert_like_plain(lambda x: narrow(x[0], x[1] / 7), X, graphs=None)


def test_effects_happen_once_and_in_order_and_explain_says_why(capsys):
    @numba.njit
    def noisy(x):
        print("numba", x)
        return x

    @lazyjit.trace(strict=True)
    def talk(x):
        y = noisy(x[0] * 0 + 1)
        print("python")
        return x + noisy(y + 1)

    talk(X)
    with lazyjit.metrics.scope() as counted:
        report = str(talk.explain(X))
    assert capsys.readouterr().out == "numba 1.0\npython\nnumba 2.0\n" * 2
    assert counted["numpy::noisy"] == 2
    assert "calls the interpreter" in report


def test_generalised_ufuncs_and_methods_are_counted():
    def plus(a, b):
        return a + b

    def threaded(x):
        return x + 1

    @numba.guvectorize(["f8[:], f8[:]"], "(n)->(n)")
    def backwards(x, out):
        out[:] = x[::-1]

    plus = numba.vectorize(["f8(f8, f8)"], identity=0)(plus)
    threaded = numba.vectorize(["f8(f8)"], target="parallel")(threaded)

    def program(x):
        return plus.reduce(backwards(x * 2)), plus.accumulate(threaded(x + 1))

    with lazyjit.metrics.scope() as counted:
        assert outcome(lazyjit.trace(program), X) == outcome(program, X)
    assert counted["numpy::threaded"] == 0  # a plain ufunc is a step of the plan
    for name in ("backwards", "plus.reduce", "plus.accumulate"):
        assert counted[f"numpy::{name}"] == 1, dict(counted)


def test_object_mode_sees_pending_writes():
    def shifted(x):
        return x + LOG[0]

    ufunc = numba.vectorize(["f8(f8)"], forceobj=True)(shifted)

    def program(x):
        LOG[0] = x[1]
        result = ufunc(x)
        LOG[0] = 0
        return result

    assert_like_plain(program, X, graphs=None)


def test_a_replay_notices_a_new_function_and_a_recompiled_one(monkeypatch):
    scale = numba.njit(lambda x: x * SCALE)

    def program(x):
        return inverse(x) * scale(x[0])

    traced = lazyjit.trace(program)
    seen = []
    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),  # which Numba has frozen
        scale.recompile,
        lambda: monkeypatch.setitem(globals(), "inverse", numba.vectorize(lambda x: 2 / x)),
    ):
        change()
        seen.append(outcome(program, X))
        assert outcome(traced, X) == outcome(traced, X) == seen[-1]
    assert seen[0] == seen[1] != seen[2] != seen[3]


def test_a_replay_notices_a_loop_that_a_ufunc_has_gained():
    double = numba.vectorize(lambda x: x + x)
    double(X)

    def program(x):
        return double(x)

    traced, x = lazyjit.trace(program), X.astype(np.int64)
    assert traced(x).dtype == traced(x).dtype == np.float64
    double.add("i8(i8)")
    with lazyjit.metrics.scope() as counted:
        assert outcome(traced, x) == outcome(program, x)
    assert not counted["Replay"]


def test_only_bounded_caches_keep_a_function_alive():
    def program(x, function):
        return x * function(x[0])

    function = numba.njit(lambda x: x + 1)
    lazyjit.trace(program)(X, function)
    alive = weakref.ref(function.py_func)
    del function
    runtime.clear()
    for cache in (x for x in gc.get_objects() if type(x) is type(formulas._linked)):
        module = cache.__module__
        if module.startswith(("lazyjit.linking", "lazyjit.frontend.building", "lazyjit.schedule")):
            assert cache.cache_info().maxsize or not module.startswith("lazyjit.linking")
            if cache.cache_info().maxsize:
                cache.cache_clear()
    gc.collect(), gc.collect()
    assert alive() is None


PROGRAM = """
import numba, numpy as np, lazyjit
TABLE = np.array([1.0, {entry}])
@numba.njit(cache={cache})
def helper(x): return x + {term}
@numba.vectorize(["f8(f8)"], cache={cache})
def ufunc(x): return helper(x) * {factor} + TABLE[int(x) & 1]
def program(x): return ufunc(x) - 1
x = np.arange(50_000.0)
with lazyjit.metrics.scope() as counted:
    assert np.array_equal(lazyjit.trace(program, strict=True)(x), program(x))
assert counted["Sync"] == 1 and not counted["numpy::ufunc"]
print(counted["KernelCompile"])
"""


def test_both_kernel_caches_follow_the_function_its_helper_and_its_globals(tmp_path):
    first = {"entry": 2, "term": 3, "factor": 4, "cache": False}
    edits = [{}, {}, {"factor": 5}, {"term": 6}, {"entry": 7}, {"cache": True}]
    for number, edit in enumerate(edits):
        (tmp_path / f"version{number}.py").write_text(PROGRAM.format(**first | edit))

    def compiles(*numbers):
        script = f"import sys, lazyjit; sys.path.insert(0, {str(tmp_path)!r})\n"
        script += f"lazyjit.set_option('cache_dir', {str(tmp_path)!r})\n"
        script += "".join(f"import version{k}\n" for k in numbers)
        return subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert compiles(0, 5) == ["1", "0"]
    assert compiles(1, 2, 3, 4, 5) == ["0", "1", "1", "1", "0"]  # the last from Numba's own cache


def test_a_program_without_numba_functions_does_not_import_numba():
    script = """
import sys, numpy as np, lazyjit
def twice(x): return x + x
lazyjit.trace(twice, backend="numpy")(np.ones(50_000))
assert "numba" not in sys.modules and "lazyjit.linking.translation" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
