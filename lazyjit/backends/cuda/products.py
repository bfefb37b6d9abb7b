"""A matrix product as a launch of the loop IR, for when cuBLAS is not at hand."""

from __future__ import annotations

from itertools import count
from math import prod

import numpy as np

from lazyjit.ir import casts, reducers
from lazyjit.ir.formula import Reducer, part_types
from lazyjit.ir.loops import Address, Apply, Fold, Kernel, Load, Loop, Size, Statement, Store
from lazyjit.ir.plan import Launch, LibraryCall, Window
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import DType


def as_launch(step: LibraryCall) -> Launch:
    """A launch with a thread for each result. A warp shares its left operand, through the cache."""
    out, (left, right) = step.out, step.operands
    dtype, rank = out.dtype, len(out.shape)
    (part, *_), parts = part_types(dtype), len(part_types(dtype))
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    add, multiply = _reducer(np.add, working), _reducer(np.multiply, working)
    sizes = [*out.shape, left.shape[-1]]
    numbers = count()
    body: list[Statement] = []

    def address(pointer: int, window: Window, axes: tuple[int, int]) -> Address:
        terms = []
        batch_axes = range(rank - len(window.shape), rank - 2)
        for axis, extent, stride in zip(
            (*batch_axes, *axes), window.shape, window.strides, strict=True
        ):
            terms.append((axis, Size(len(sizes))))
            sizes.append(stride // part.itemsize if extent > 1 else 0)
        return Address(pointer, tuple(terms))

    def apply(
        routine: Routine, operands: tuple[int, ...], into: list[Statement]
    ) -> tuple[int, ...]:
        outs = tuple(next(numbers) for _ in routine.outputs)
        into.append(Apply(outs, routine, operands))
        return outs

    def load(first: Address) -> tuple[int, ...]:
        outs = tuple(next(numbers) for _ in range(parts))
        body.extend(
            Load(v, part, Address(first.pointer, first.terms, k)) for k, v in enumerate(outs)
        )
        return apply(casts.cast(dtype, working).routine, outs, body)

    row, column, inner = rank - 2, rank - 1, rank
    factors = load(address(1, left, (row, inner))) + load(address(2, right, (inner, column)))
    terms = apply(multiply.routine, factors, body)
    totals = tuple(next(numbers) for _ in terms)
    zeros = tuple(bytes(t.itemsize) for t in add.routine.outputs)
    fold = Fold(
        totals, add.routine, terms, zeros, is_float_sum=False
    )  # BLAS is not pairwise either
    point: list[Statement] = [Loop(inner, Size(inner), tuple(body), (fold,))]
    result = apply(casts.cast(working, dtype).routine, totals, point)
    point.append(Store(address(0, out, (row, column)), result))
    kernel = Kernel(
        grid=tuple(map(Size, range(rank))),
        levels=(*[()] * rank, tuple(point)),
        vector=True,
        ordered=False,
        pointers=(part,) * 3,
        sizes=len(sizes),
        scalars=(),
    )
    windows = (out, left, right)
    return Launch(
        kernel,
        tuple((window.slot, window.offset) for window in windows),
        tuple(sizes),
        scalars=(),
        work=2 * prod(sizes[: rank + 1]),
        traffic=sum(prod(window.shape) for window in windows) * dtype.itemsize,
        origins=step.origins,
    )


def _reducer(ufunc: np.ufunc, dtype: DType) -> Reducer:
    reducer = reducers.of_ufunc(ufunc, dtype)
    assert reducer is not None
    return reducer
