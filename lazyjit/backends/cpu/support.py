"""Whether the CPU backend can be trusted in this process. Asking does not import Numba.

The backend relies on private parts of Numba, on LLVM's options, and on the platform's calling
convention and object format. A mismatch there may abort the process, so no trial is safe: it is
trusted only with what `scripts/matrix` and `scripts/platforms` test.
"""

from __future__ import annotations

import re
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import llvmlite

from lazyjit.backends.cpu.survey import survey

# The first and the last release series. Before llvmlite 0.45, LLVM lacks opaque pointers.
NUMBA, LLVMLITE, LLVM = ((0, 62), (0, 68)), ((0, 45), (0, 50)), ((20,), (22,))
_TRIPLES = re.compile(
    r"(x86_64|aarch64)-[\w-]*linux(-gnu)?"
    r"|(x86_64|arm64)-apple-(darwin|macos).*"
    r"|x86_64-pc-windows-msvc"
)


def refusal() -> str | None:
    """Why the backend must not run, or None."""
    if sys.implementation.name != "cpython" or sys.maxsize < 2**32:
        return "it needs a 64-bit CPython"
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return "it needs the GIL"
    return (
        _untested("Numba", numba_release(), *NUMBA)
        or _untested("llvmlite", llvmlite.__version__, *LLVMLITE)
        or _untested_machine()
    )


def numba_release() -> str:
    """From the file that Numba's build writes, since importing it or its metadata is slow."""
    spec = find_spec("numba")
    file = Path(spec.origin).with_name("_version.py") if spec and spec.origin else None
    text = file.read_text("utf-8") if file and file.is_file() else ""  # a frozen program has none
    found = re.search(r'"version": "(\d+\.\d+[^"]*)"', text)
    return found[1] if found else str(import_module("numba").__version__)


def _untested(name: str, release: str, first: tuple[int, ...], last: tuple[int, ...]) -> str | None:
    series = tuple(map(int, re.findall(r"\d+", release)[: len(first)]))
    if first <= series <= last:
        return None
    tested = " to ".join(".".join(map(str, end)) for end in (first, last))
    return f"it is tested with {name} {tested}, and this is {release}"


def _untested_machine() -> str | None:
    found = survey()
    # A distribution may build llvmlite against another LLVM than that of its wheels.
    if reason := _untested("LLVM", found.release, *LLVM):
        return reason
    if not _TRIPLES.fullmatch(found.triple):
        return f"it has never run on {found.triple}"
    return None
