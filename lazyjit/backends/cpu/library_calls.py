"""Run a plan's library calls on views of its memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazyjit.backends.cpu.native.driver import Source
from lazyjit.backends.numpy.evaluate import run_call
from lazyjit.ir.plan import LibraryCall, Window

Place = tuple[Source, int, int]  # an input or an output, its number, and a byte offset


def stage(step: LibraryCall, places: Mapping[int, Place]) -> Callable[..., None]:
    viewers = [_viewer(window, *places[window.slot]) for window in (step.out, *step.operands)]

    def call(outputs: list[Any], _: int, *inputs: Any) -> None:
        outputs += run_call(step.call, step.watched, [view(inputs, outputs) for view in viewers])

    return call


def _viewer(
    window: Window, source: Source, number: int, start: int
) -> Callable[[Sequence[Any], list[Any]], Any]:
    shape, strides, dtype = window.shape, window.strides, window.dtype
    offset, is_input = start + window.offset, source == Source.INPUT

    def view(inputs: Sequence[Any], outputs: list[Any]) -> Any:
        owner = (inputs if is_input else outputs)[number]
        if not offset and (owner.shape, owner.strides, owner.dtype) == (shape, strides, dtype):
            return owner
        if not owner.flags.forc:
            return np.asarray(_Borrowed(owner, offset, window))
        # Given the array itself, NumPy asks to write, which warns after `broadcast_arrays`.
        return np.ndarray(shape, dtype, owner.data if is_input else owner, offset, strides)

    return view


class _Borrowed:
    """A window on the memory of an array that has gaps, which therefore offers no buffer."""

    def __init__(self, owner: Any, offset: int, window: Window) -> None:
        self.owner = owner
        address, read_only = owner.__array_interface__["data"]
        self.__array_interface__ = {
            "version": 3,
            "data": (address + offset, read_only),
            "shape": window.shape,
            "strides": window.strides,
            "typestr": window.dtype.str,
        }
