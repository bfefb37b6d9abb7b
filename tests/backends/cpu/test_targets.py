"""Kernels run on older x86 processors, and compile for AVX-512 and for ARM."""

import ctypes
import re
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

from lazyjit.backends.cpu import native, target
from lazyjit.backends.cpu.render import render
from lazyjit.ir import casts, reducers
from lazyjit.ir.loops import Apply, Carry, Load, Loop, Size, Store
from tests.backends.cpu.kernels import F4, F8, I8, at, fold, launch, pytest_on, routine
from tests.platforms import needs_posix

X86 = "x86_64-unknown-linux-gnu"
TARGETS = {
    "generic": (X86, "generic", ""),
    "avx2": (X86, "haswell", ""),
    "avx512": (X86, "skylake-avx512", ""),
    "arm": ("aarch64-unknown-linux-gnu", "generic", ""),
}


@pytest.fixture(autouse=True, scope="module")
def _every_target():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def varied_kernel():
    """Maths, roundings, float16, a gather, a fold, a scan and strided narrow accesses."""
    f2, u1, u2 = map(np.dtype, ("f2", "u1", "u2"))
    values = [Load(0, F8, at(0, 0, 1)), Load(1, u1, at(1, 0, 3))]
    values += [Apply((2,), casts.cast(u1, I8).routine, (1,))]
    values += [Load(3, F4, at(2, lookups=((2, 1),))), Apply((4,), routine(np.tanh, F4), (3,))]
    values += [Apply((5,), routine(np.sin, F8), (0,)), Apply((6,), routine(np.rint, F8), (5,))]
    values += [Apply((7,), routine(np.power, F8), (6, 0))]
    values += [Apply((8,), casts.cast(F8, f2).routine, (7,)), Store(at(3, 0, -1), (8,))]
    values += [Carry((9,), routine(np.add, F4), (4,)), Apply((10,), routine(np.isnan, F4), (9,))]
    anywhere = fold(reducers.of_ufunc(np.logical_or, np.dtype("?")), (11,), (10,))
    body = [Loop(1, Size(1), tuple(values), (anywhere,), vector=True), Store(at(4, 1), (11,))]
    arrays = [np.empty(0, dtype) for dtype in (F8, u1, F4, u2, "?")]
    return launch(body, arrays, [0, 0], vector=False).kernel


def assembly(source, name):
    return target.machine(*TARGETS[name]).emit_assembly(llvm.parse_assembly(source))


@pytest.mark.parametrize(
    ("name", "evidence"),
    [("generic", r"mulpd"), ("avx2", r"pd\t%ymm"), ("avx512", r"pd\t%zmm"), ("arm", r"fmla\t.*2d")],
)
def test_kernels_are_vector_code_that_needs_only_the_c_library(name, evidence):
    text = assembly(render(varied_kernel(), target.describe(*TARGETS[name])), name)
    assert re.search(evidence, text)
    called = set(re.findall(r"(?:\tbl\t|movabsq\t\$|:abs_g3:)([A-Za-z_]\w*)", text))
    assert "sin" in called
    libm = ctypes.CDLL(
        "ucrtbase" if sys.platform == "win32" else np._core._multiarray_umath.__file__
    )
    assert [name for name in called if name.startswith("_") or not hasattr(libm, name)] == []


@pytest.mark.parametrize(
    ("name", "evidence"),
    [("generic", r"cmov"), ("avx2", r"maskmov"), ("avx512", r"\) \{%k"), ("arm", r"csel")],
)
def test_masked_stores_use_what_the_processor_has(name, evidence):
    u1, truth = np.dtype("u1"), np.dtype("?")
    body = [Load(0, truth, at(0, 1)), Load(1, F8, at(1, 1)), Load(2, u1, at(2, 1))]
    body += [Load(3, truth, at(0)), Store(at(1, 1), (1,), mask=0), Store(at(2, 3), (2,), mask=0)]
    body += [Store(at(3, 2), (1, 1), mask=3)]
    kernel = launch(body, [np.empty(0, dtype) for dtype in (truth, F8, u1, F8)], [0]).kernel
    assert re.search(evidence, assembly(render(kernel, target.describe(*TARGETS[name])), name))


@needs_posix("madvise")
def test_the_runtime_compiles_for_arm():
    assert "isb" in assembly(native.source(target.describe(*TARGETS["arm"])), "arm")


@pytest.mark.parametrize(
    ("cpu", "features", "register_bytes", "has_fma"),
    [
        ("generic", "", 16, False),
        ("haswell", "", 32, True),
        ("skylake-avx512", "", 64, True),
        ("skylake-avx512", "-avx512f", 32, True),
        ("generic", "+avx2,-avx512bw,-fma", 32, False),
    ],
)
def test_the_vector_unit_follows_the_name_and_the_features(cpu, features, register_bytes, has_fma):
    assert target.describe(X86, cpu, features)[3:] == (register_bytes, has_fma)


@pytest.mark.parametrize(("cpu", "register_bytes"), [("generic", 16), ("haswell", 32)])
def test_the_kernel_tests_pass_on_older_processors(cpu, register_bytes):
    files = [f"tests/backends/cpu/test_{name}.py" for name in ("access", "render", "product")]
    assert "passed" in pytest_on(cpu, register_bytes, *files)


@pytest.mark.parametrize(("cpu", "register_bytes"), [("generic", 16), ("haswell", 32)])
def test_masked_stores_skip_the_other_lanes_on_older_processors(cpu, register_bytes):
    chosen = ("tests/frontend/pending/test_writes.py", "-k", "any_type_and_stride")
    assert "passed" in pytest_on(cpu, register_bytes, *chosen)
