"""What strips, phases and folds must keep, and what LLVM makes of them."""

import ast
import math
import platform
import re
from pathlib import Path

import numpy as np
import pytest

import lazyjit
from lazyjit import events
from lazyjit.backends import numba as backend
from lazyjit.backends.numba.render import render
from lazyjit.backends.numba.strips import FEW_LANES, LANES
from lazyjit.ir.loops import Apply, Load, Size, Store
from lazyjit.runtime.records import Executed
from tests.backends.cpu.kernels import F8, at, guarded, launch, python, routine
from tests.backends.cuda.helpers import assert_close, assert_exact, integers
from tests.platforms import needs_posix

# Around a strip, and around the strips that a sum takes between flushes.
LENGTHS = [17, LANES - 1, LANES, LANES + 1, 3 * LANES + 77, 16 * LANES + 1, 40 * LANES + 5]


def listing(function, stage, dtype="f8"):
    return lazyjit.dump_ir(function(lazyjit.lazy(np.ones((300, 500), dtype))), format=stage)


@pytest.mark.parametrize("axis", [0, 1])
def test_folds_and_scans_take_every_position_of_any_length(axis):
    def combine(x):
        folds = x.sum(axis), x.max(axis), x.argmin(axis), (x > 8).any(axis)
        return *folds, np.cumsum(x, axis)

    for length in LENGTHS:
        assert_exact(combine, integers((70, length), np.float64, -9999, 9999))


def test_a_product_keeps_numpys_order():
    assert_exact(lambda x: x.prod(), np.tile(np.float32([2.0**100, 2.0**-100]), LANES + 9))


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), 0), ((70, 50_000), 1), ((9000, 600), 0)]
)
def test_a_float_sum_is_as_accurate_as_a_pairwise_one(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    got = lazyjit.trace(lambda x: abs(x).sum(axis), strict=True)(x)
    true = shape[axis] * float(x.flat[0])
    assert np.abs(got - true).max() <= 3 * np.spacing(np.float32(true))


def test_rare_lanes_go_to_the_c_library_and_the_others_keep_their_bits():
    def twice(x):
        return np.sin(x), np.cos(np.sin(x) * 1e22)

    x, traced = np.linspace(-3, 3, 3 * LANES + 5), lazyjit.trace(twice, strict=True)
    usual, rare = traced(x)[0], [0, LANES + 3, x.size - 1]
    x[rare] = 1e22, -3e100, 1e300
    usual[rare] = list(map(math.sin, x[rare]))
    sines, cosines = traced(x)
    np.testing.assert_array_equal(sines, usual)
    np.testing.assert_array_max_ulp(cosines, np.array([math.cos(y * 1e22) for y in sines]), 1)


def test_stores_wait_for_every_load_of_what_they_overwrite():
    def rotate(a, b):
        a[...], b[...] = b + 1, a * 2

    assert_exact(rotate, *integers((2, 2 * LANES + 9)))


@pytest.mark.parametrize(("shape", "lanes"), [((70, 4096), 1), ((700, 200, 9), FEW_LANES)])
def test_rows_are_kept_along_the_lanes_and_within_each_lane(shape, lanes):
    def softmax(x):
        weights = np.exp(x - x.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    assert_close(softmax, x)
    heard = []
    with events.listening(heard.append):
        lazyjit.trace(softmax)(x)
    ((step,),) = [event.plan.steps for event in heard if isinstance(event, Executed)]
    assert re.search(rf"row\d+ = stack\(.* \* {lanes},", render(step.kernel).text)


def test_a_float_out_of_an_integers_range_still_obeys_a_clip():
    x = np.tile([np.nan, np.inf, -1e300, 3.5], 100)
    with np.errstate(invalid="ignore"):
        got = lazyjit.trace(lambda x: x.astype(np.int64).clip(0, 9), strict=True)(x)
    assert set(got[3::4]) == {3}
    assert 0 <= got.min() <= got.max() <= 9


def test_more_flags_than_a_word_holds_are_told_apart():
    def many(x):
        for k in range(9):
            x += 1 / (x * 0 + (k != 8))

    with pytest.warns(RuntimeWarning) as heard:
        lazyjit.trace(many, strict=True)(np.ones(999))
    assert {str(warning.message) for warning in heard} == {"divide by zero encountered in divide"}


@needs_posix("mprotect")
@pytest.mark.parametrize("at_end", [False, True])
def test_no_loop_reads_beyond_an_array(at_end):
    traced = lazyjit.trace(lambda x: (x[::3] * 2, x[::-1] + 1, x.max()), strict=True)
    for length in LENGTHS[:5]:
        x = guarded(np.arange(3.0 * length - 2), at_end=at_end)
        np.testing.assert_equal(traced(x), (x[::3] * 2, x[::-1] + 1, x.max()))


def test_a_new_length_or_scalar_compiles_nothing():
    traced = lazyjit.trace(lambda x, k: np.sqrt(x) * k, strict=True)
    traced(np.ones(1000), 2.5)
    with lazyjit.metrics.scope() as counted:
        assert traced(np.ones(70_001), 3.5).sum() == 3.5 * 70_001
    assert (counted["UncachedCompile"], counted["KernelCompile"]) == (1, 0)


def test_a_listener_hears_every_step_once_and_in_order():
    def stages(x):
        return np.sort(np.roll(x, 5) * 2)[::2].sum()

    heard, x = [], integers(300_000, np.float64)
    with events.listening(heard.append):
        assert lazyjit.trace(stages, strict=True, threads=3)(x) == stages(x)
    (plan,) = [event.plan for event in heard if isinstance(event, Executed)]
    ran = [event for event in heard if isinstance(event, events.StepRan)]
    assert [event.number for event in ran] == list(range(len(plan.steps)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sin(x) * np.exp(x),
        lambda x: (x * x).sum(axis=1),
        lambda x: (x * x).max(axis=0),
    ],
    ids=["patched", "along the lanes", "within each lane"],
)
def test_llvm_vectorises_the_arithmetic_with_no_fast_math(function):
    code = listing(function, "llvm")
    assert re.search(r"fmul <(vscale x )?\d+ x double>", code)
    assert not re.search(r"= f\w+ (fast|contract|reassoc|nnan|ninf|nsz|arcp|afn) |fmuladd", code)


def test_each_stage_has_a_listing():
    source = listing(np.tanh, "python", "f4")
    assert [type(node) for node in ast.parse(source).body] == [ast.FunctionDef] * 2
    assert "lazyjit_" in listing(np.tanh, "assembly", "f4")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
def test_a_processor_without_fma_is_as_accurate():
    source = """
        import numpy as np, lazyjit
        from tests.frontend.elementwise.accuracy import ulp_errors
        x = np.geomspace(1e-3, 80, 5000, dtype=np.float32)
        for function in np.cos, np.tanh:
            lazy = function(lazyjit.lazy(x))
            print("fma" in lazyjit.dump_ir(lazy, format="assembly").replace("fmaf", ""))
            print(ulp_errors(np.asarray(lazy), function(x.astype(np.float64))).max() <= 2)
    """
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert python(source, LAZYJIT_BACKEND="numba", **generic).split() == ["False", "True"] * 2


def test_only_numbas_public_modules_are_imported():
    folder = Path(backend.__file__).parent
    files = [*folder.glob("*.py"), *folder.with_name("pysource").glob("*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    theirs = {name for name in names if name.startswith(("numba", "llvmlite"))}
    assert theirs == {"numba", "numba.extending", "llvmlite"}


@pytest.mark.parametrize("stride", [1, Size(1)])
def test_many_stores_and_patches_share_loops_since_numba_is_slow_on_many(stride):
    body = [Load(0, F8, at(0, 1))]
    for k in range(1, 41):
        body += Apply((k,), routine(np.sin, F8), (0,)), Store(at(k, stride), (k,))
    kernel = launch(body, [np.empty(0)] * 41, [9, 9]).kernel
    assert render(kernel).text.count("for lane") == 4
