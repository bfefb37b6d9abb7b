"""Keep Python's cycle collector out of a trace that may become a replay.

Which values a sync stores depends on which are still alive, so a collection at a chance moment
would make two traces of one path differ. It would also take a fifth of a first call's time.
"""

from __future__ import annotations

import gc
import os

_pauses: set[int] = set()


def pause(holder: object) -> None:
    if _pauses or gc.isenabled():
        _pauses.add(id(holder))
        gc.disable()


def resume(holder: object) -> None:
    if id(holder) in _pauses:
        _pauses.discard(id(holder))
        if not _pauses:
            gc.enable()


def _forget_other_threads() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
