"""Find the user's code on the stack."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import FrameType

import numpy as np

from lazyjit.events import Site

_LIBRARIES = tuple(folder + os.sep for folder in (str(Path(__file__).parents[2]), *np.__path__))
_NUMBAS_UFUNC = os.path.join("numba", "np", "ufunc", "dufunc.py")  # it passes calls on to us
_new = tuple.__new__


def user_frame() -> FrameType:
    frame = sys._getframe(3)  # no caller is closer than this to the user's code
    while frame.f_code.co_filename.startswith(_LIBRARIES) and frame.f_back:
        frame = frame.f_back
    return frame.f_back or frame if frame.f_code.co_filename.endswith(_NUMBAS_UFUNC) else frame


def site_of(operation: str) -> Site:
    frame = user_frame()
    return _new(Site, (operation, frame.f_code.co_filename, frame.f_lineno))


def is_literal(value: object) -> bool:
    """Whether the user's code holds this very constant, so that it takes few values."""
    return any(constant is value for constant in user_frame().f_code.co_consts)
