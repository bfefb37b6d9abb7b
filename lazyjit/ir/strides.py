"""Arithmetic on the strides of arrays."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import prod

from lazyjit.structs import TupleStruct


class Reach(TupleStruct):
    """Where an array's memory starts and stops, from its first element."""

    low: int
    high: int


@lru_cache(4096)  # a time loop asks about the same few shapes at every step
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a C-ordered array, in elements."""
    return tuple(prod(filter(None, shape[axis + 1 :])) for axis in range(len(shape)))


def is_dense(shape: tuple[int, ...], strides: Iterable[int]) -> bool:
    axes = zip(shape, strides, dense_strides(shape), strict=True)
    return all(stride == dense for extent, stride, dense in axes if extent > 1)


def reach_of(shape: tuple[int, ...], strides: Iterable[int], itemsize: int = 1) -> Reach:
    if 0 in shape:
        return Reach(0, 0)
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return Reach(sum(x for x in ends if x < 0), sum(x for x in ends if x > 0) + itemsize)
