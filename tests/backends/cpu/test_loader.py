"""Where machine code comes from, and when it goes."""

import gc
import re
import weakref

import llvmlite.binding as llvm
import numpy as np
import pytest
from cachetools import LRUCache

import lazyjit
from lazyjit import metrics
from lazyjit.backends.cpu import BACKEND, compiler, loader, target
from lazyjit.backends.interface import CompileError
from lazyjit.ir.loops import Position, Store
from tests.backends.cpu.kernels import I8, at, increment, incrementer, launch, python
from tests.backends.cpu.test_targets import varied_kernel


def counting_from(start):
    body = [Position(0, ((0, 1),), start), Store(at(0, 1), (0,))]
    return launch(body, [np.empty(0, I8)], [0]).kernel


def test_a_kernel_comes_from_memory_then_from_disk_and_is_compiled_again_if_damaged(tmp_path):
    def load():
        with lazyjit.options(cache_dir=str(tmp_path)), metrics.scope() as counted:
            loader.load(counting_from(-12345))
        return dict(counted)

    compiled = {"KernelCompile": 1, "PersistentCacheMiss": 1}
    assert load() == compiled
    assert load() == {}
    loader.clear()
    assert load() == {"PersistentCacheHit": 1}
    loader.clear()
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:200])
    assert load() == compiled


def test_an_evicted_kernel_is_freed_once_no_program_uses_it(monkeypatch):
    monkeypatch.setattr(loader, "_kernels", LRUCache(1))
    add_one = incrementer(3)
    loaded = weakref.ref(loader.load(increment(3, 0, 1).kernel))
    with metrics.scope() as counted:
        loader.load(counting_from(1))
    assert counted["KernelEviction"] == 1
    assert add_one(np.zeros(3)).tolist() == [1, 1, 1]
    del add_one
    gc.collect()
    assert loaded() is None


def test_a_second_process_neither_compiles_nor_imports_numba(tmp_path):
    source = """
        import sys, numpy, lazyjit
        from tests.backends.cpu.kernels import incrementer
        result = incrementer(2)(numpy.zeros(2))
        print(result, lazyjit.metrics.counter_value("KernelCompile"), "numba" in sys.modules)
    """
    assert python(source, LAZYJIT_CACHE_DIR=str(tmp_path)) == "[1. 1.] 1 True"
    assert python(source, LAZYJIT_CACHE_DIR=str(tmp_path)) == "[1. 1.] 0 False"


@pytest.mark.parametrize("ours", [compiler._Library, compiler._Codegen])
def test_what_the_compiler_overrides_is_still_part_of_numba(ours):
    overridden = [name for name in vars(ours) if re.fullmatch(r"_[a-z]\w+", name)]
    assert len(overridden) > 1
    assert [name for name in overridden if not hasattr(ours.__base__, name)] == []


def test_numbas_optimisation_level_does_not_shape_code_that_other_processes_will_load():
    source = """
        from lazyjit.backends.cpu import BACKEND
        from tests.backends.cpu.kernels import increment
        print(BACKEND.listings(increment(3, 0, 1).kernel)["assembly"])
    """
    usual = BACKEND.listings(increment(3, 0, 1).kernel)["assembly"]
    assert python(source, NUMBA_OPT="0") == usual.strip()


@pytest.mark.parametrize("option", compiler._UNWANTED_PASSES)
def test_each_option_turns_a_pass_off_for_our_kernels_alone(option, monkeypatch):
    """LLVM ignores an option that it does not know."""
    host, source = target.host(), loader.source_of(varied_kernel())

    def for_others():
        return target.machine(*host[:3]).emit_assembly(llvm.parse_assembly(source))

    ours = compiler.assembly(source, host)
    after = for_others()
    with compiler._in_written_order():
        assert for_others() != after
    monkeypatch.delitem(compiler._UNWANTED_PASSES, option)
    assert compiler.assembly(source, host) != ours


def test_bad_code_is_a_compile_error():
    with pytest.raises(CompileError, match="LLVM rejected"):
        compiler.object_code("define void @kernel() { nonsense }", target.host())


def test_listings_show_vector_code():
    listings = BACKEND.listings(increment(3, 0, 1).kernel)
    assert "fadd <" in listings["llvm"]
    assert "addpd" in listings["assembly"] or "fadd" in listings["assembly"]
