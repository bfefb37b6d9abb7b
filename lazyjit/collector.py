"""Keep Python's cycle collector out of imports, of planning, and of traces that may be replayed.

Which values a sync stores depends on which are still alive, so a collection at a chance moment
would make two traces of one path differ. It would also take a fifth of a first call's time.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LONG_BACKLOG = 5000  # new objects, which take the collector about a millisecond
_MOST_IMMORTALS = 2000  # Python 3.12 freezes a few hundred itself, and `gc.freeze` far more

_pauses: dict[int, int] = {}  # how many modules there were, by the holder's id


def pause(holder: object) -> None:
    if _pauses or gc.isenabled():
        _pauses.setdefault(id(holder), len(sys.modules))
        gc.disable()


def resume(holder: object) -> None:
    modules = _pauses.pop(id(holder), None)
    if modules is not None and not _pauses:
        if len(sys.modules) > modules and gc.get_count()[0] > _LONG_BACKLOG:
            _age_everything()
        gc.enable()


def _age_everything() -> None:
    """Move what imports have made to the oldest generation, sparing it two passes on the way."""
    if gc.get_freeze_count() <= _MOST_IMMORTALS:  # or the program has frozen objects of its own
        gc.freeze()
        gc.unfreeze()


@contextmanager
def paused() -> Iterator[None]:
    holder = object()
    try:
        pause(holder)
        yield
    finally:
        resume(holder)


def _forget_other_threads() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
