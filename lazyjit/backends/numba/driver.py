"""The compiled function that runs a segment's launches, on the caller and on any workers alike.

Each launch is cut into *chunks*, which threads claim by counting. The caller can do them all, so
it waits only for chunks that have begun, never for a worker to wake. There is no lock.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from numba import types

from lazyjit.backends.numba import compiler
from lazyjit.backends.numba.intrinsics import call_kernel, call_plain, fetch_add, peek, stack

ALONE, LEADING, HELPING = range(3)  # a thread's role
_SPINS_BEFORE_YIELDING = 4096
# A worker leaves if the caller has not come by then, for it may have been interrupted.
_MOST_SPINS_FOR_CALLER = 2 * _SPINS_BEFORE_YIELDING
_YIELD, _WIDEST_FRAME, _COUNT, _FIRST_LAUNCH = range(4)  # words of a table


class LaunchRow(NamedTuple):
    """Units `begin` to `end` of a launch. Each word of its frame is a cell plus a number."""

    kernel: int
    begin: int
    end: int
    chunks: int
    frame: Sequence[tuple[int, int]]


def table(rows: Sequence[LaunchRow]) -> ctypes.Array[ctypes.c_int64]:
    widest = max((len(row.frame) for row in rows), default=0)
    words = [_yield_address(), widest, len(rows)]
    for *header, frame in rows:
        words += [*header, len(frame), *chain.from_iterable(frame)]
    return (ctypes.c_int64 * len(words))(*words)


def progress(launches: int) -> ctypes.Array[ctypes.c_int64]:
    """Counters for one run by a team: whether the caller has come, and chunks claimed and done."""
    return (ctypes.c_int64 * (1 + 2 * launches))()


def _run_launches(words: Any, cells: Any, counters: Any, role: int) -> None:
    if role == LEADING:
        fetch_add(counters, 0, 1)
    spins = 0
    while role == HELPING and not peek(counters, 0):
        spins += 1
        if spins > _MOST_SPINS_FOR_CALLER:
            return
        if spins > _SPINS_BEFORE_YIELDING:
            call_plain(words[_YIELD])
    frame, at = stack(words[_WIDEST_FRAME], words[0]), _FIRST_LAUNCH
    for launch in range(words[_COUNT]):
        kernel, begin, end, chunks = words[at], words[at + 1], words[at + 2], words[at + 3]
        length = words[at + 4]
        for k in range(length):
            frame[k] = cells[words[at + 5 + 2 * k]] + words[at + 6 + 2 * k]
        at += 5 + 2 * length
        if role == ALONE:
            call_kernel(kernel, frame, begin, end)
            continue
        claimed, done = 1 + 2 * launch, 2 + 2 * launch
        chunk = fetch_add(counters, claimed, 1)
        while chunk < chunks:
            first = begin + (end - begin) * chunk // chunks
            call_kernel(kernel, frame, first, begin + (end - begin) * (chunk + 1) // chunks)
            fetch_add(counters, done, 1)
            chunk = fetch_add(counters, claimed, 1)
        spins = 0
        while peek(counters, done) < chunks:
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                call_plain(words[_YIELD])


@cache
def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Entries(NamedTuple):
    """Two ways to call `(table, cells, progress, role)`."""

    releasing: Callable[..., None]
    holding: Callable[..., None]  # keeps the GIL, which a brief run would wait long to get back


@cache
def entries() -> Entries:
    words = types.CPointer(types.int64)
    address = compiler.compiled(_run_launches, types.void(words, words, words, types.int64)).address
    parameters = [ctypes.c_void_p] * 3 + [ctypes.c_int64]
    return Entries(*(x(None, *parameters)(address) for x in (ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE)))
