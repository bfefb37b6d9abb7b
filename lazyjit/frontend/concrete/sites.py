"""Find the code that is being traced on the stack, and the user's line that led to it."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path
from types import FrameType

import numpy as np

from lazyjit.events import LibrarySite, Site
from lazyjit.frontend.concrete.packages import is_installed

_OURS = str(Path(__file__).parents[2]) + os.sep
_UNSEEN = (_OURS, *(folder + os.sep for folder in np.__path__))
_NUMBAS_UFUNC = os.path.join("numba", "np", "ufunc", "dufunc.py")  # it passes calls on to us
_new = tuple.__new__


class _Tracing(threading.local):
    # That of the function which is being traced, whose code is the user's even if it is installed.
    package: str | None = None


tracing = _Tracing()


def user_frame() -> FrameType:
    """The frame that NumPy would take for its caller's, which may be a library's."""
    frame = sys._getframe(3)  # no caller is closer than this to the user's code
    while frame.f_code.co_filename.startswith(_UNSEEN) and frame.f_back:
        frame = frame.f_back
    return frame.f_back or frame if frame.f_code.co_filename.endswith(_NUMBAS_UFUNC) else frame


def _is_librarys(frame: FrameType) -> bool:
    return (
        tracing.package is not None
        and is_installed(frame.f_code.co_filename)
        and str(frame.f_globals.get("__name__")).partition(".")[0] != tracing.package
    )


def is_in_library() -> bool:
    """Whether the running line is a library's that a trace has entered."""
    return _is_librarys(user_frame())


def site_of(operation: str) -> Site:
    frame = user_frame()
    parts = operation, frame.f_code.co_filename, frame.f_lineno
    if not _is_librarys(frame):
        return _new(Site, parts)
    outer: FrameType | None = frame
    while outer and (_is_librarys(outer) or outer.f_code.co_filename.startswith(_UNSEEN)):
        outer = outer.f_back
    if outer is None:
        return _new(Site, parts)
    site = _new(LibrarySite, parts)
    site.entry = Site(operation, outer.f_code.co_filename, outer.f_lineno)
    return site


def is_literal(value: object) -> bool:
    """Whether the user's code holds this very constant, so that it takes few values."""
    return any(constant is value for constant in user_frame().f_code.co_consts)
