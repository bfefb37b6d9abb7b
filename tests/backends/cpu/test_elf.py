"""Loading object code without LLVM, and leaving to LLVM what that cannot load."""

import ctypes
import math
import platform
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

import lazyjit
from lazyjit.backends.cpu import compiler, elf, survey, target
from lazyjit.backends.cpu.loader import Library

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="LLVM loads the others' code"
)
EVERY_RELOCATION = """
@calls = global double 0.0
@scale = global double 3.0
@constant = constant double 0.25
@table = global [2 x ptr] [ptr @constant, ptr @outside]
@outside = external global double
declare double @erf(double)
define double @run(double %x) {
  %before = load volatile double, ptr @calls
  %calls = fadd double %before, 1.0
  store volatile double %calls, ptr @calls
  %scale = load volatile double, ptr @scale
  %first = load volatile ptr, ptr @table
  %second = load volatile ptr, ptr getelementptr (ptr, ptr @table, i64 1)
  %quarter = load double, ptr %first
  %pointed = load double, ptr %second
  %outside = load double, ptr @outside
  %erf = call double @erf(double %x)
  %a = fmul double %erf, %scale
  %b = fadd double %a, %calls
  %c = fadd double %b, %quarter
  %d = fmul double %pointed, %outside
  %e = fadd double %c, %d
  ret double %e
}
"""
OUTSIDE = ctypes.c_double(10)
FUNCTION = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)


def image_of(source, **given):
    return elf.Image(compiler.object_code(source, target.host()), given, target.host().triple)


def permissions(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, allowed, *_ = line.split()
        first, end = (int(part, 16) for part in span.split("-"))
        if first <= address < end:
            return allowed
    return None


def test_code_reaches_its_constants_its_variables_and_its_imports():
    image = image_of(EVERY_RELOCATION, outside=ctypes.addressof(OUTSIDE))
    run = FUNCTION(image.address("run"))
    assert [run(0.5), run(0.5)] == [math.erf(0.5) * 3 + calls + 0.25 + 100 for calls in (1, 2)]


def test_no_memory_is_both_writable_and_executable_and_it_goes_with_the_image():
    image = image_of(EVERY_RELOCATION, outside=ctypes.addressof(OUTSIDE))
    code, variable = image.address("run"), image.address("calls")
    assert (permissions(code), permissions(variable)) == ("r-xp", "rw-p")
    del image
    assert permissions(code) != "r-xp"


def test_a_symbol_that_only_llvm_knows_is_left_to_it():
    source = EVERY_RELOCATION.replace("@outside", "@known_to_llvm_alone")
    with pytest.raises(elf.Unloadable, match="known_to_llvm_alone"):
        image_of(source)
    llvm.add_symbol("known_to_llvm_alone", ctypes.addressof(OUTSIDE))
    with lazyjit.options(cache_dir=""):
        library = Library("left to LLVM", lambda: source)
    assert FUNCTION(library.address("run"))(0) == 101.25


def test_thread_local_variables_and_other_formats_are_refused():
    with pytest.raises(elf.Unloadable, match="unknown kind"):
        image_of("@own = thread_local global i64 1")
    with pytest.raises(elf.Unloadable, match="not an ELF object"):
        elf.Image(b"\xcf\xfa\xed\xfe" + bytes(60), {}, target.host().triple)


def test_what_llvm_said_is_remembered_for_the_same_processor_only(tmp_path, monkeypatch):
    truth, asked = survey._ask(), []
    monkeypatch.setattr(survey, "_ask", lambda: asked.append(1) or truth)
    with lazyjit.options(cache_dir=str(tmp_path)):
        assert [survey._remembered.__wrapped__() for _ in range(2)] == [truth, truth]
        assert len(asked) == 1
        monkeypatch.setattr(survey._multiarray_umath, "__cpu_features__", {"SSE": True})
        survey._remembered.__wrapped__()
    assert len(asked) == 2
