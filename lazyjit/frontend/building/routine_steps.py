"""Record another library's pure routine as a step of the plan, with its errors and warnings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np

from lazyjit.backends import threads
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.building.library_calls import in_threads
from lazyjit.frontend.building.probes import ExpectedArray
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.pending.recording import current
from lazyjit.ir import builder
from lazyjit.ir.incidents import held_back
from lazyjit.ir.nodes import Call, Primitive

# Has a call write its results: `fill(call, targets, operands)`. It must be a module's own.
Fill = Callable[[Function, Sequence[np.ndarray], Sequence[np.ndarray]], None]


class Blocks(NamedTuple):
    """How threads share a call: in blocks of an axis along which nothing is combined.

    A block's length does not depend on the threads, and so neither do the bits.
    """

    axis: int  # counted from the end, as broadcasting does
    length: int


def copy_results(call: Function, targets: Sequence[Any], operands: Sequence[np.ndarray]) -> None:
    result = call(*operands)
    items = [x for x in result if type(x) is not bool] if isinstance(result, tuple) else (result,)
    for target, item in zip(targets, items, strict=True):
        fits = item.dtype == target.dtype or np.can_cast(item.dtype, target.dtype)
        if item.shape != target.shape or not fits:
            raise RuntimeError(
                f"a routine gave {item.dtype}{list(item.shape)}, "
                f"where lazyjit foresaw {target.dtype}{list(target.shape)}"
            )
        target[...] = item


_inverse = lru_cache(layouts.CACHED_LAYOUTS)(layouts.inverse)


def _extent(result: ExpectedArray) -> tuple[int, ...]:
    return layouts.permute(result.shape, result.order)


def _starts(results: Sequence[ExpectedArray]) -> list[int]:
    return [0, *accumulate(prod(result.shape) for result in results)]


def _parts(packed: Any, results: Sequence[ExpectedArray]) -> list[Any]:
    """The views of a step's array, real or lazy, that hold its results end to end."""
    if len(results) == 1:
        return [packed.transpose(_inverse(results[0].order))]
    return [
        packed[start : start + prod(x.shape)]
        .reshape(_extent(x))
        .transpose(layouts.inverse(x.order))
        for start, x in zip(_starts(results), results, strict=False)
    ]


def _run(out: np.ndarray, *rest: Any) -> None:
    *operands, call, fill, results, blocks = rest
    targets = _parts(out, results)
    if blocks is None:
        has_returned = held_back(fill, call, targets, operands)
    else:
        starts = range(0, targets[0].shape[blocks.axis], blocks.length)
        # The threads share one iterator, so that one that is held up takes fewer blocks.
        job = partial(held_back, _fill_blocks, fill, call, targets, operands, blocks, iter(starts))
        has_returned = all(in_threads([job] * min(threads.count(), len(starts))))
    if not has_returned:
        out[...] = 0  # later steps still run, and may take it for indices


def _fill_blocks(
    fill: Fill,
    call: Function,
    targets: Sequence[np.ndarray],
    operands: Sequence[np.ndarray],
    blocks: Blocks,
    starts: Iterator[int],
) -> None:
    for start in starts:
        key: Any = (..., slice(start, start + blocks.length), *[slice(None)] * (-blocks.axis - 1))
        cut = [x[key] if _varies(x, blocks.axis) else x for x in operands]
        fill(call, [target[key] for target in targets], cut)


def _varies(operand: np.ndarray, axis: int) -> bool:
    return operand.ndim >= -axis and operand.shape[axis] > 1


def blocks_of(result: ExpectedArray, free: Sequence[int], elements: int) -> Blocks | None:
    """Blocks of about so many elements along the outermost free axis, if there are enough."""
    axis = next((k for k in result.order if k in free and result.shape[k] > 1), None)
    if axis is None or prod(result.shape) < 4 * elements:
        return None
    length = -(-elements * result.shape[axis] // prod(result.shape))
    if axis == result.order[-1]:  # vector code may take several lines at once
        length = -(-length // 16) * 16
    return Blocks(axis - len(result.shape), length)


def record(
    name: str,
    call: Function,
    operands: Sequence[Lazy],
    results: Sequence[ExpectedArray],
    *,
    may_fail: bool,
    fill: Fill = copy_results,
    blocks: Blocks | None = None,
) -> list[Lazy]:
    """The new arrays that a hashable call gives. If it `may_fail`, it runs even if none is used."""
    watch = watches.of_routine(name, may_fail=may_fail)
    primitive = Primitive(name, _run, uses_threads=blocks is not None)
    op = Call(primitive, (call, fill, tuple(results), blocks), watch)
    shape = _extent(results[0]) if len(results) == 1 else (_starts(results)[-1],)
    widest = np.result_type(*(result.dtype for result in results))
    node = builder.node(op, tuple(map(emit.node_of, operands)), shape, widest)
    if may_fail:
        current.recorder.errors.scoped.append(node)
    if len(results) == 1:
        return [emit.fresh(node, results[0].order)]
    with watches.SILENT:
        return [
            emit.copied(part if x.dtype.kind == "c" else part.real, x.dtype, x.order)
            for part, x in zip(_parts(emit.fresh(node), results), results, strict=True)
        ]
