"""How many threads a CPU kernel may use.

This is imported with the package, so that a limit set before the first call is seen.
"""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import threadpoolctl

from lazyjit import settings

MOST_THREADS = 256
# Dask and joblib set this for their workers, to share the machine out among them. It is read once,
# as OpenMP reads it, since Dask leaves it set in the parent too.
_REQUESTED = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]


def quota(groups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """The cores' worth of time that this process's control groups allow."""
    folders = [groups, groups / "cpu"]
    with suppress(OSError, ValueError):
        for line in own.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                folders += [groups / controllers / part for part in (group, *group.parents)]
    limits = [MOST_THREADS]
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                time, period = " ".join((folder / name).read_text() for name in names).split()
                limits.append(ceil(int(time) / int(period)))
    return min(limit for limit in limits if limit > 0)


@cache
def _allowance() -> int:
    return min(quota(), int(_REQUESTED) or MOST_THREADS) if _REQUESTED.isdecimal() else quota()


def performance_cores(libc: Any) -> int:
    """A Mac's fastest cores, or 0 if it does not say. A kernel would wait for the slower ones."""
    count, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    name = b"hw.perflevel0.logicalcpu"
    libc.sysctlbyname(name, ctypes.pointer(count), ctypes.pointer(size), None, ctypes.c_size_t(0))
    return count.value


@cache
def _cores() -> int:
    fastest = performance_cores(ctypes.CDLL(None)) if sys.platform == "darwin" else 0
    return fastest or os.cpu_count() or 1


def available() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return min(len(affinity(0)) if affinity else _cores(), _allowance())


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets `threadpool_limits` set the default. It finds pools by library, so we name NumPy's."""

    user_api = internal_api = "lazyjit"
    filename_prefixes = ("_multiarray_umath",)
    limit = 0

    def get_num_threads(self) -> int:
        return _Controller.limit or available()

    def set_num_threads(self, num_threads: int) -> None:
        _Controller.limit = 0 if num_threads == available() else num_threads

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)


def count() -> int:
    return min(settings.current().threads or _Controller.limit or available(), MOST_THREADS)
