"""Hold back signal handlers while a brief replay has written arrays and not yet made its stores."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal`'s wrappers cost a microsecond a signal
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Self

from lazyjit.replay.codegen import REPLAY_FILE

Handler = Callable[[int, FrameType | None], object]

_OUR_FILES = (f"{Path(__file__).parents[2]}{os.sep}", REPLAY_FILE)


class HeldSignals:
    """While `is_holding`, a signal that interrupts only our own code waits for `release`."""

    def __init__(self) -> None:
        self.is_holding = False
        self.waiting: list[tuple[Handler, int]] = []
        self._replaced: list[tuple[int, Handler, Handler]] = []
        self._base: FrameType | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._base = sys._getframe(1)
            for number in range(1, _signal.NSIG):
                if callable(handler := _signal.getsignal(number)):
                    self._replaced.append((number, handler, ours := partial(self._hear, handler)))
                    _signal.signal(number, ours)
        return self

    def __exit__(self, *_: object) -> None:
        self.is_holding, self._base = False, None
        while self._replaced:
            number, handler, ours = self._replaced.pop()
            if _signal.getsignal(number) is ours:
                _signal.signal(number, handler)
        self.release()

    def _hear(self, handler: Handler, number: int, frame: FrameType | None) -> None:
        above = frame
        while above and above is not self._base and above.f_code.co_filename.startswith(_OUR_FILES):
            above = above.f_back
        is_repeated = (handler, number) in self.waiting  # then the replay may be stuck
        is_urgent = is_repeated and number == _signal.SIGINT
        if not self.is_holding or above is not self._base or is_urgent:
            handler(number, frame)
        elif not is_repeated:
            self.waiting.append((handler, number))

    def release(self) -> None:
        while self.waiting:
            handler, number = self.waiting.pop(0)
            handler(number, sys._getframe())
