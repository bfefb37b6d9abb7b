"""Keep NumPy's own routine ready as a step, for the data on which a fused form is not enough."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.library_calls import Invocation
from lazyjit.ir import builder, nodes
from lazyjit.ir.faults import Watch


def _run_unless(out: np.ndarray, skips: np.ndarray, *rest: Any) -> None:
    *operands, call = rest
    if skips:
        out[0] = 0  # the rest is never read, and its pages are never touched
    else:
        out[:] = np.ravel(call(*operands))


_STANDBY = nodes.Primitive("standby", _run_unless)


def or_else(
    is_enough: LazyResult,
    fused: LazyResult,
    call: Invocation,
    operands: Sequence[Lazy],
    watch: Watch | None = None,
) -> LazyResult:
    """`fused` if a lazy bool is true, and otherwise the call's result, which has the same shape."""
    inputs = tuple(map(emit.node_of, [is_enough, *operands]))
    exact = builder.node(nodes.Call(_STANDBY, (call,), watch), inputs, (fused.size,), fused.dtype)
    places: Any = np.where(is_enough, 0, emit.iota(fused.size).reshape(fused.shape))
    return np.where(is_enough, fused, emit.fresh(builder.gather(exact, [emit.node_of(places)])))
