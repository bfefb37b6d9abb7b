"""Compile the kernels that an H100 would run, and read their code. `test_ptx.py` runs this."""

import re
import subprocess
from importlib.metadata import distributions
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numba.cuda.cudadrv import nvvm

from bench.workloads import everyday
from lazyjit.backends.cuda import compiler
from lazyjit.backends.cuda.render import parameters, render
from tests.backends.cuda.helpers import launches_on_an_h100

_ARITHMETIC = re.compile(r"\b(?:add|sub|mul|div|sqrt|fma|mad)\.[\w.]*f(?:32|64)\b")
_compiled = {}


@pytest.fixture(scope="module")
def ptxas():
    wheels = (d for d in distributions() if d.name.startswith("nvidia-cuda-nvcc"))
    return next(file.locate() for wheel in wheels for file in wheel.files if file.stem == "ptxas")


@pytest.fixture(autouse=True)
def _a_current_device(monkeypatch):
    """Numba asks it for the architecture of each device function that a kernel calls."""
    device = SimpleNamespace(compute_capability=(8, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)


def for_both_architectures(kernel, form):
    """PTX by architecture. Numba's slow lowering is done once, and NVVM compiles it for each."""
    with mock.patch.object(nvvm, "compile_ir", wraps=nvvm.compile_ir) as compile_ir:
        older = compiler.ptx(render(kernel, form), parameters(kernel, form), (8, 0))
    modules, options = compile_ir.call_args
    newer = nvvm.compile_ir(*modules, **options | {"arch": "compute_90"})
    return {"sm_80": older, "sm_90": newer.decode().rstrip("\0")}


def listings(function, *arguments):
    """Each architecture and its PTX, for each kernel of a call."""
    launches = launches_on_an_h100(function, *arguments)
    assert launches
    for key in dict.fromkeys((launch.kernel, layout.form) for launch, layout in launches):
        if key not in _compiled:
            _compiled[key] = for_both_architectures(*key)
        yield from _compiled[key].items()


@pytest.mark.parametrize("workload", everyday.WORKLOADS, ids=lambda workload: workload.name)
def test_every_kernel_of_a_workload_assembles_without_spills(workload, ptxas, tmp_path):
    source = tmp_path / "kernel.ptx"
    for architecture, ptx in listings(workload.fn, *workload.arguments(0.05)):
        assert f".target {architecture}" in ptx
        source.write_text(ptx)
        command = [ptxas, "-v", f"-arch={architecture}", source, "-o", tmp_path / "kernel.cubin"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        print(architecture, *re.findall(r"Used \d+ registers", report))
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report


def test_a_kernel_links_for_an_h100():
    # The emulated GPU is older. From this one on, Numba may target a variant such as sm_90a.
    ((launch, layout),) = launches_on_an_h100(lambda x: np.exp(x).max(axis=1), np.ones((300, 300)))
    kernel = launch.kernel, layout.form
    ptx = compiler.ptx(render(*kernel), parameters(*kernel), (9, 0))
    assert compiler.cubin(ptx, (9, 0)).startswith(b"\x7fELF")


def test_float32_arithmetic_holds_no_float64():
    def arithmetic(x, y, scale):
        z = np.sqrt(abs(x * 0.1 - y / 3)) + scale * np.maximum(x, 2) ** 2
        return z / z.sum(axis=1, keepdims=True)

    x = np.ones((100, 100), np.float32)
    texts = [ptx for _, ptx in listings(arithmetic, x, x + 1, 0.7)]
    assert any("sqrt.rn.f32" in ptx and "div.rn.f32" in ptx for ptx in texts)
    assert not any(re.search(r"\.f64|\.ftz|\.approx", ptx) for ptx in texts)


@pytest.mark.parametrize("bits", [32, 64])
def test_a_product_cannot_contract_with_a_sum(bits):
    # ptxas may fuse a `mul` and an `add` unless they name a rounding mode.
    a, b, c = (np.ones(100, f"float{bits}") for _ in range(3))
    for _, ptx in listings(lambda a, b, c: a * b + c, a, b, c):
        assert set(_ARITHMETIC.findall(ptx)) == {f"mul.rn.f{bits}", f"add.rn.f{bits}"}


@pytest.mark.parametrize("ufunc", [np.add, np.subtract])
def test_int64_arithmetic_is_not_assumed_to_stay_in_range(ufunc):
    # On that assumption the answer would not depend on x, which would then not be loaded.
    x = np.ones(100, np.int64)
    for _, ptx in listings(lambda x, y: ufunc(x, y) > x, x, x + 1):
        assert ptx.count("ld.global") == 2 * ptx.count("st.global") > 0
