"""Run a plan's library calls on views of its memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lazyjit.backends import windows
from lazyjit.backends.cpu.native.driver import CellKind
from lazyjit.backends.numpy.evaluate import run_call
from lazyjit.ir.plan import LibraryCall, Window

SlotAddress = tuple[CellKind, int, int]  # an input or an output, its number, and a byte offset


def stage(step: LibraryCall, places: Mapping[int, SlotAddress]) -> Callable[..., None]:
    viewers = [_viewer(window, *places[window.slot]) for window in (step.out, *step.operands)]

    def call(outputs: list[Any], _: int, *inputs: Any) -> None:
        outputs += run_call(step.call, step.watched, [view(inputs, outputs) for view in viewers])

    return call


def _viewer(
    window: Window, source: CellKind, number: int, start: int
) -> Callable[[Sequence[Any], list[Any]], Any]:
    if source == CellKind.INPUT:
        return lambda inputs, outputs: windows.view(window, inputs[number], start, is_input=True)
    return lambda inputs, outputs: windows.view(window, outputs[number], start, is_input=False)
