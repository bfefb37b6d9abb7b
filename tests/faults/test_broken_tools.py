"""A compiler that fails, and a cache folder that cannot be used."""

import numpy as np
import pytest

import lazyjit
from lazyjit import runtime
from lazyjit.backends.cpu import loader
from tests.faults.functions import affine, bump
from tests.platforms import needs_posix


@pytest.fixture
def broken_compiler(cold, monkeypatch):
    monkeypatch.setattr(loader, "source_of", lambda kernel: "this is not LLVM IR")


def test_a_failed_compile_completes_on_numpy_and_warns_once(broken_compiler):
    traced, x, log = lazyjit.trace(bump), np.zeros(50_000), []
    with pytest.warns(lazyjit.CompileWarning, match="LLVM rejected") as warned:
        results = [traced(x, log) for _ in range(3)]
    assert [set(result) for result in results] == [{2}, {4}, {6}]
    assert (set(x), log) == ({3}, ["once"] * 3)
    assert [warning.filename for warning in warned] == [bump.__code__.co_filename]
    assert lazyjit.metrics.counter_value("CompileFailure") == 1


def test_a_failed_compile_raises_under_strict_and_spoils_no_later_call(cold, monkeypatch):
    traced, x = lazyjit.trace(bump, strict=True), np.zeros(50_000)
    with monkeypatch.context() as patch:
        patch.setattr(loader, "source_of", lambda kernel: "this is not LLVM IR")
        with pytest.raises(Exception, match="LLVM rejected"):
            traced(x, [])
    assert set(x) == {0}
    assert set(traced(x, [])) == {2}


def test_a_cache_folder_that_cannot_be_made_changes_no_result(cold, tmp_path):
    (tmp_path / "file").touch()
    traced = lazyjit.trace(affine, cache_dir=tmp_path / "file" / "cache", strict=True)
    assert set(traced(np.ones(99))) == {4}


@needs_posix("resource")
def test_a_full_disk_changes_no_result_and_leaves_no_entry(cold, tmp_path):
    import resource

    traced = lazyjit.trace(affine, cache_dir=tmp_path, strict=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = traced(np.ones(99))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert set(result) == {4}
    runtime.clear()
    loader.clear()
    assert set(traced(np.ones(99))) == {4}
    assert lazyjit.metrics.counter_value("KernelCompile") == 2
