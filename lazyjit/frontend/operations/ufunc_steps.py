"""A ufunc that has no formula, as a step of the plan that threads share."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit, routine_steps
from lazyjit.frontend.building.operands import as_operand
from lazyjit.frontend.building.probes import ExpectedArray
from lazyjit.frontend.concrete import scipy_state
from lazyjit.frontend.concrete.ndarrays import Function, supported
from lazyjit.frontend.elementwise import UfuncLoop
from lazyjit.frontend.pending.recording import current

# A special function takes 20 ns to 2 µs for an element, and starting a thread about 100 µs.
_BLOCK_ELEMENTS = 8192


@dataclass(frozen=True)
class _UfuncCall:
    ufunc: np.ufunc
    loop: UfuncLoop

    def __call__(self, *operands: np.ndarray, out: tuple[np.ndarray, ...]) -> None:
        # Several results share an array of the widest dtype.
        self.ufunc(*operands, out=out, signature=self.loop, casting="unsafe")


def _fill(call: Function, targets: Sequence[np.ndarray], operands: Sequence[np.ndarray]) -> None:
    call(*operands, out=tuple(targets))


@cache
def _has_reentrant_scipy(version: str) -> bool:
    return bool(np.lib.NumpyVersion(version) >= "1.15.0")  # the first to support free threading


def record(ufunc: np.ufunc, loop: UfuncLoop, inputs: Sequence[Any]) -> Any:
    """`ufunc(*inputs)`, by this loop."""
    loop = tuple(map(supported, loop))
    operands = [
        x if isinstance(x, Lazy) else emit.fresh(emit.param(x, dtype))
        for x, dtype in zip(map(as_operand, inputs), loop, strict=False)
    ]
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    order = layouts.common_order(shape, [x._layout for x in operands])
    results = [ExpectedArray(dtype, shape, order) for dtype in loop[ufunc.nin :]]
    is_numpys = getattr(np, ufunc.__name__, None) is ufunc
    is_reentrant = is_numpys or (
        scipy_state.is_special(ufunc) and _has_reentrant_scipy(sys.modules["scipy"].__version__)
    )
    blocks = routine_steps.blocks_of(results[0], order, _BLOCK_ELEMENTS) if is_reentrant else None
    # A few raise on overflow. That is too rare to stop for, unless a handler is waiting for it.
    errors = current.recorder.errors
    may_fail = not is_numpys and errors.scopes > errors.errstates
    arrays = routine_steps.record(
        ufunc.__name__, _UfuncCall(ufunc, loop), operands, results,
        may_fail=may_fail, fill=_fill, blocks=blocks,
    )  # fmt: skip
    return emit.decayed(arrays[0]) if ufunc.nout == 1 else tuple(map(emit.decayed, arrays))
