"""Indices as affine functions of a loop nest's axes, so that a view costs nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from lazyjit.ir.nodes import IndexMap, Shape

T = TypeVar("T")

remembered = lru_cache(maxsize=4096)  # a time loop asks the same few questions at every step


class Affine(NamedTuple):
    """`offset`, plus each axis's position times its step. Terms are in the order of their axes."""

    offset: int = 0
    terms: tuple[tuple[int, int], ...] = ()

    def shifted(self, by: int) -> Affine:
        return Affine(self.offset + by, self.terms)

    def step(self, axis: int) -> int:
        return next((step for other, step in self.terms if other == axis), 0)

    def bounds(self, extents: Sequence[int]) -> tuple[int, int]:
        """The least and the greatest value."""
        reaches = [step * (extents[axis] - 1) for axis, step in self.terms]
        low = sum(reach for reach in reaches if reach < 0)
        return self.offset + low, self.offset + sum(reaches) - low

    @property
    def plain_axis(self) -> int | None:
        """The axis whose position this simply is, if any."""
        if not self.offset and len(self.terms) == 1 and self.terms[0][1] == 1:
            return self.terms[0][0]
        return None


Index = tuple[Affine, ...]
ZERO = Affine()


def along(axis: int) -> Affine:
    return Affine(0, ((axis, 1),))


def dot(index: Iterable[Affine], weights: Iterable[int], offset: int = 0) -> Affine:
    steps: dict[int, int] = {}
    for place, weight in zip(index, weights, strict=True):
        if weight:
            offset += place.offset * weight
            for axis, step in place.terms:
                steps[axis] = steps.get(axis, 0) + step * weight
    return Affine(offset, tuple(sorted(term for term in steps.items() if term[1])))


@remembered
def through(view: IndexMap, index: Index) -> Index:
    return tuple(dot(index, *row) for row in zip(view.steps, view.offsets, strict=True))


def as_map(index: Index, rank: int) -> IndexMap:
    steps = tuple(tuple(map(place.step, range(rank))) for place in index)
    return IndexMap(tuple(place.offset for place in index), steps)


def unit_steps(rank: int) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(int(a == k) for k in range(rank)) for a in range(rank))


def with_item(items: tuple[T, ...], position: int, item: T) -> tuple[T, ...]:
    return (*items[:position], item, *items[position + 1 :])


@remembered
def axes_of(index: Index) -> frozenset[int]:
    return frozenset(axis for place in index for axis, _ in place.terms)


@remembered
def identity(shape: Shape) -> Index:
    """The index whose axis `k` runs along dimension `k`."""
    return tuple(along(k) if extent != 1 else ZERO for k, extent in enumerate(shape))
