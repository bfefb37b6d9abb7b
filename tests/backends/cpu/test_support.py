"""The CPU backend runs only with the releases and on the platforms that it is tested with."""

import sys

import llvmlite.binding as llvm
import numba
import pytest

from lazyjit.backends.cpu import support
from lazyjit.backends.cpu.native import Runtime
from lazyjit.backends.cpu.support import numba_release, refusal
from lazyjit.backends.interface import CompileError
from tests.backends.cpu.kernels import python


@pytest.fixture(autouse=True)
def install(monkeypatch):
    def install(package, release):
        if package == "numba":
            monkeypatch.setattr(support, "numba_release", lambda: release)
        else:
            monkeypatch.setattr("llvmlite.__version__", release)

    install("numba", "0.65.1")
    install("llvmlite", "0.47.0")
    monkeypatch.setattr(llvm, "llvm_version_info", (20, 1, 8))
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: True, raising=False)
    return install


@pytest.mark.parametrize("release", ["0.62.0", "0.68.9", "0.68.0rc1", "0.64.0+3.gabc"])
def test_a_tested_series_is_trusted(install, release):
    install("numba", release)
    assert refusal() is None


@pytest.mark.parametrize(
    ("package", "release"),
    [
        *[("numba", release) for release in ("0.61.2", "0.99.0.dev0", "1.62.0", "0+unknown")],
        *[("llvmlite", release) for release in ("0.44.0", "0.99.0")],
    ],
)
def test_another_release_is_refused_by_name(install, package, release):
    install(package, release)
    assert f"tested with {package} " in refusal().lower()
    assert refusal().endswith(f"this is {release}")


def test_the_runtime_does_not_load_after_a_refusal(install):
    install("numba", "0.61.2")
    with pytest.raises(CompileError, match=r"this is 0\.61\.2"):
        Runtime()


def test_numbas_release_is_found_with_or_without_its_files(monkeypatch):
    assert numba_release() == numba.__version__
    monkeypatch.setattr(support, "find_spec", lambda name: None)
    assert numba_release() == numba.__version__


def test_asking_imports_nothing_slow():
    source = """
        import sys
        from lazyjit.backends.cpu.support import refusal
        refusal()
        print({"numba", "importlib.metadata"} & set(sys.modules))
    """
    assert python(source) == "set()"


def test_a_build_with_another_llvm_is_refused(monkeypatch):
    monkeypatch.setattr(llvm, "llvm_version_info", (19, 1, 7))
    assert refusal().endswith("this is 19.1.7")


@pytest.mark.parametrize(
    ("triple", "is_trusted"),
    [
        ("x86_64-conda-linux-gnu", True),
        ("aarch64-unknown-linux-gnu", True),
        ("arm64-apple-darwin24.0.0", True),
        ("x86_64-pc-windows-msvc", True),
        ("aarch64-pc-windows-msvc", False),
        ("aarch64_be-unknown-linux-gnu", False),
        ("powerpc64le-unknown-linux-gnu", False),
        ("x86_64-unknown-freebsd14", False),
    ],
)
def test_only_platforms_that_have_run_it_are_trusted(monkeypatch, triple, is_trusted):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    assert refusal() == (None if is_trusted else f"it has never run on {triple}")


def test_a_python_without_the_gil_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False)
    assert refusal() == "it needs the GIL"
