"""Bring an array that may be on a device to the host."""

from __future__ import annotations

from typing import Any

import numpy as np


def on_host(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    from lazyjit.backends.cuda import to_host

    return np.asarray(to_host(array))
