"""Hold back the user's signal handlers while machine code has a loop's variables.

Python would run a handler as soon as machine code returns, before the variables are written back.
One that saves a checkpoint would then see arrays that are ahead of their counters.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal`'s wrappers cost a microsecond a signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import compress
from types import FrameType
from typing import TypeVar

T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object]

_SIGNALS = range(1, _signal.NSIG)


def despite_interrupts(settle: Callable[[], T], failure: BaseException | None) -> T:
    """Make a call that may be repeated until it gets through, and then raise what has come up."""
    while True:
        try:
            result = settle()
            break
        except BaseException as error:
            if failure is not None and type(error) is not KeyboardInterrupt:
                raise
            failure = error
    if failure is None:
        return result
    try:
        raise failure
    finally:
        failure = None  # whose traceback holds this frame


def with_handlers_deferred(call: Callable[[], T]) -> T:
    """Make a call, and only then run the handlers of the signals that came during it."""
    caught = compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS)))
    found = ((number, _signal.getsignal(number)) for number in caught)
    handlers = [pair for pair in found if pair[1] is not _signal.default_int_handler]
    if not handlers or threading.current_thread() is not threading.main_thread():
        return call()
    is_over = False

    def defer(handler: Handler, number: int, frame: FrameType | None) -> None:
        if is_over:  # its own handler is not back yet
            handler(number, frame)
        else:
            waiting.callback(handler, number, frame)

    with ExitStack() as waiting:
        try:
            for number, handler in handlers:
                _signal.signal(number, partial(defer, handler))
            return call()
        finally:
            is_over = True
            for number, handler in handlers:
                _signal.signal(number, handler)
