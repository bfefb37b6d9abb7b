"""Arithmetic on the strides of arrays."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import prod


@lru_cache(4096)  # a time loop asks about the same few shapes at every step
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a C-ordered array, in elements."""
    return tuple(prod(filter(None, shape[axis + 1 :])) for axis in range(len(shape)))


def is_dense(shape: tuple[int, ...], strides: Iterable[int]) -> bool:
    axes = zip(shape, strides, dense_strides(shape), strict=True)
    return all(stride == dense for extent, stride, dense in axes if extent > 1)


def bounds(shape: tuple[int, ...], strides: Iterable[int], itemsize: int = 1) -> tuple[int, int]:
    """Where an array's memory starts and stops, from its first element and in its strides' unit."""
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + itemsize
