"""Threads that help whichever caller asks. None of Numba's layers survives callers and `fork` both.

A caller never relies on them, so one that is busy, late or missing only costs time.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

_requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
_started: dict[int, threading.Thread] = {}


def _serve(requests: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        requests.get()()


def summons(count: int, task: Callable[[], None]) -> list[Callable[[], None]]:
    """Builtins that each hand the task to a worker."""
    for number in range(len(_started), count):
        name = f"lazyjit-{number}"
        thread = threading.Thread(target=_serve, args=(_requests,), name=name, daemon=True)
        if _started.setdefault(number, thread) is thread:
            with suppress(RuntimeError):  # the process has too many, or is about to exit
                thread.start()
    # While requests wait, the workers are all taken.
    return [partial(_requests.put, task)] * (count - _requests.qsize())


def _forget() -> None:
    global _requests  # noqa: PLW0603
    _requests = SimpleQueue()
    _started.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
