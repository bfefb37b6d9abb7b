"""Keep Ctrl-C out of Numba's compiler, by running that on a thread that gets no signals.

LLVM calls back into Python, where a `KeyboardInterrupt` would be printed and lost, and would leave
the function half compiled. The caller hears it at once, and the compiler finishes unheeded.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Answer = TypeVar("_Answer")

_NAME = "lazyjit compiler"
_POLL_S = 0.05  # on Windows, Ctrl-C ends no wait


def shielded(work: Callable[[], _Answer]) -> _Answer:
    if threading.current_thread() is not threading.main_thread():
        return work()
    outcome: Future[_Answer] = Future()
    unfinished = threading.Lock()
    unfinished.acquire()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        unfinished.release()

    try:
        threading.Thread(target=run, name=_NAME, daemon=False).start()
    except RuntimeError:  # the process has too many, or is about to exit
        return work()
    while not unfinished.acquire(timeout=_POLL_S):
        pass
    return outcome.result()


def _wait_for_abandoned() -> None:
    """A child must not inherit Numba's lock from a thread that it does not have."""
    for thread in threading.enumerate():
        if thread.name == _NAME and thread.is_alive() and thread is not threading.current_thread():
            thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_abandoned)
