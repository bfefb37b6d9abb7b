"""What LLVM says of itself and of this processor.

Where code can be loaded without LLVM, the disk cache has its answers, so a warm start need not ask.
"""

from __future__ import annotations

import os
import sys
from functools import cache

import llvmlite
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from lazyjit import settings
from lazyjit.backends import diskcache
from lazyjit.structs import TupleStruct

_DESCRIBING = (b"vendor_id", b"cpu family", b"model", b"stepping", b"flags")  # in /proc/cpuinfo


class Survey(TupleStruct):
    release: str
    triple: str
    cpu: str
    features: str


def survey() -> Survey:
    return _ask() if "llvmlite.binding" in sys.modules else _remembered()


def _ask() -> Survey:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # it cannot tell on some platforms, where the processor's name must do
        features = ""
    release = ".".join(map(str, llvm.llvm_version_info))
    return Survey(release, llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _key() -> str | None:
    """Changes with the processor, since machines may share a folder, and with LLVM's build."""
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        return None
    try:
        build = os.stat(os.path.join(llvmlite.__path__[0], "binding", "libllvmlite.so"))
        with open("/proc/cpuinfo", "rb") as file:
            first_core = file.read(8192).partition(b"\n\n")[0]
    except OSError:
        return None
    lines = [line for line in first_core.splitlines() if line.startswith(_DESCRIBING)]
    # NumPy asks the processor itself, and so sees what an emulator takes away.
    features = sorted(_multiarray_umath.__cpu_features__.items())
    identity = lines, features, llvmlite.__version__, build.st_size, build.st_mtime_ns
    return f"survey {Survey._fields} {identity}" if len(lines) >= len(_DESCRIBING) else None


@cache
def _remembered() -> Survey:
    folder = settings.current().cache_dir
    if not folder or not (key := _key()):
        return _ask()
    if stored := diskcache.read(folder, key):
        return Survey(*stored.decode().split("\n"))
    found = _ask()
    diskcache.write(folder, key, "\n".join(found).encode())
    return found
