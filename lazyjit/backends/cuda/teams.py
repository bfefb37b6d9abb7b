"""Folds and scans across a team of threads, through shared memory.

A team is `lanes` threads of a block, a power of two, of which this one is `lane`. It has `seat` in
each shared array, where its team's seats start at `bench` and are `pitch` apart. Every thread of
the block must reach this code, for it holds barriers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from lazyjit.backends.cuda.writer import BARRIER, CudaWriter
from lazyjit.backends.pysource.primitives import type_name
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import DType

# Values that share one round of barriers. That many arrays of every type fit in the 48 KB of
# shared memory that any GPU gives a block.
MOST_SHARED = 4

Partial = tuple[Routine, list[str]]  # how to combine, and the variables that each lane holds


def fold(writer: CudaWriter, partials: Sequence[Partial]) -> None:
    """Replace every lane's variables by the combination of the whole team's."""
    for group in _groups(partials):
        variables = [name for _, names in group for name in names]
        arrays = _shared(writer, [dtype for combine, _ in group for dtype in combine.outputs])
        _publish(writer, arrays, variables)
        step = writer.let("index(lanes >> 1)", "step")
        with writer.block(f"while {step} > 0"):
            with writer.block(f"if lane < {step}"):
                others = iter(_read(writer, arrays, f"seat + pitch * {step}"))
                for combine, names in group:
                    operands = names + [next(others) for _ in names]
                    writer.assign(names, writer.apply(combine, operands))
                _write(writer, arrays, variables)
            writer.line(BARRIER)
            writer.line(f"{step} = index({step} >> 1)")
        writer.assign(variables, _read(writer, arrays, "bench"))
        writer.line(BARRIER)


def scan(writer: CudaWriter, partial: Partial, last: str) -> tuple[list[str], list[str]]:
    """Each lane's running result, and that of lane `last`, which the lanes beyond it repeat."""
    combine, variables = partial
    arrays = _shared(writer, combine.outputs)
    _publish(writer, arrays, variables)
    step = writer.let("index(1)", "step")
    with writer.block(f"while {step} < lanes"):
        with writer.block(f"if lane >= {step}"):
            earlier = _read(writer, arrays, f"seat - pitch * {step}")
            writer.assign(variables, writer.apply(combine, earlier + variables))
        writer.line(BARRIER)
        _publish(writer, arrays, variables)
        writer.line(f"{step} = index({step} << 1)")
    running = _read(writer, arrays, f"bench + pitch * min(lane, {last})")
    total = _read(writer, arrays, f"bench + pitch * {last}")
    writer.line(BARRIER)
    return running, total


def _groups(partials: Sequence[Partial]) -> Iterator[list[Partial]]:
    group: list[Partial] = []
    for partial in partials:
        if group and sum(len(names) for _, names in [*group, partial]) > MOST_SHARED:
            yield group
            group = []
        group.append(partial)
    if group:
        yield group


def _shared(writer: CudaWriter, dtypes: Sequence[DType]) -> list[str]:
    arrays = []
    taken: Counter[str] = Counter()
    for name in map(type_name, dtypes):
        arrays.append(f"shared_{name}_{taken[name]}")
        writer.declare(f"{arrays[-1]} = ptx.shared.array(THREADS, {name})")
        taken[name] += 1
    return arrays


def _read(writer: CudaWriter, arrays: Sequence[str], place: str) -> list[str]:
    return [writer.let(f"{array}[uint32({place})]") for array in arrays]


def _write(writer: CudaWriter, arrays: Sequence[str], values: Sequence[str]) -> None:
    for array, value in zip(arrays, values, strict=True):
        writer.line(f"{array}[uint32(seat)] = {value}")


def _publish(writer: CudaWriter, arrays: Sequence[str], values: Sequence[str]) -> None:
    _write(writer, arrays, values)
    writer.line(BARRIER)
