"""Loops with little for a compiler to gain: they work on Python's objects, or they are short."""

import heapq
from typing import Any

from bench.workloads.spec import Args, Array, Rng, count, workload


def tally(x: Array) -> int:
    counts: dict[int, int] = {}
    for value in x:
        key = int(value * 10)
        counts[key] = counts.get(key, 0) + 1
    return len(counts)


def largest_ten(x: Array) -> Any:
    heap: list[Any] = []
    for i in range(len(x)):
        heapq.heappush(heap, x[i])
        if len(heap) > 10:
            heapq.heappop(heap)
    return heap[0]


def _repeated(number: int, times: int) -> int:
    total = 0
    for _ in range(times):
        total += number
    return total


def short_helper(x: Array) -> int:
    table = {}
    for i in range(len(x)):
        table[i] = _repeated(i, 2)
    return len(table)


def frequent_set(x: Array) -> int:
    found = set()
    for i in range(len(x)):
        if x[i] > 1:
            found.add(i)
    return len(found)


def _partitions(total: int, most: int) -> int:
    ways = int(total == 0)
    for part in range(1, min(total, most) + 1):
        ways += _partitions(total - part, part)
    return ways


def recursion(x: Array) -> Any:
    return x[0] + _partitions(30, 30)


def twenty_turns(x: Array) -> Any:
    total = 0
    for value in x:
        if value > 0:
            total += value
    return total


def _long(rng: Rng, scale: float) -> Args:
    return (rng.normal(size=count(60_000, scale)),)


WORKLOADS = [
    *(
        workload("plain", fn, _long)
        for fn in (tally, largest_ten, short_helper, frequent_set, recursion)
    ),
    workload("plain", twenty_turns, lambda rng, _: (rng.normal(size=20),)),
]
