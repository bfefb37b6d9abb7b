"""Stores that combine with memory, made safe for threads that meet at one place.

Beside such a store's pointer `p<k>`, the kernel has `w<k>`, which points at the word that holds
element 0, and `skew<k>`, the number of elements that precede it there.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazyjit.backends.cuda.writer import CudaWriter
from lazyjit.backends.pysource.primitives import unsigned
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import DType, Scalar, const

# The hardware's float32 atomic sum flushes subnormals. With an addend this large, a subnormal is
# too small to change the sum, and the sum is never a subnormal.
SAFE_ADDEND = 2.0**-100


def word_type(dtype: DType) -> DType:
    """What compare-and-swap exchanges to change an element."""
    return np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)


def can_combine(combine: Routine) -> bool:
    return len(combine.outputs) == 1 or _adds_parts(combine)


def combine_into(
    writer: CudaWriter, pointer: int, place: str, values: Sequence[str], combine: Routine
) -> list[str]:
    """Gives the variables that hold what the values were combined with."""
    dtype, olds = combine.outputs[0], [writer.fresh("old") for _ in values]
    if not _adds_parts(combine) or dtype.itemsize < 4:
        writer.assign(olds, [_exchange(writer, pointer, place, values[0], combine)])
        return olds
    for part, (value, old) in enumerate(zip(values, olds, strict=True)):
        spot = f"index({place} + {part})"
        add = f"{old} = cuda.atomic.add({as_array(f'p{pointer}')}, int64({spot}), {value})"
        if dtype != np.float32:
            writer.line(add)
            continue
        with writer.block(f"if libdevice.fabsf({value}) >= float32({SAFE_ADDEND!r})"):
            writer.line(add)
        with writer.block("else"):
            plus = Routine("plus[f4]", (dtype, dtype), (dtype,), lambda x: [x[0] + x[1]])
            writer.assign([old], [_exchange(writer, pointer, spot, value, plus)])
    return olds


def _adds_parts(combine: Routine) -> bool:
    instructions, results = combine.code
    return all(
        instructions[result].op == "add"
        and [instructions[k][::3] for k in instructions[result].operands]
        == [("input", part), ("input", part + len(results))]
        for part, result in enumerate(results)
    )


def as_array(pointer: str) -> str:
    # Atomics want an array. Its length is only ever added to a negative index, so it must be 0.
    return f"carray({pointer}, 0)"


def _exchange(writer: CudaWriter, pointer: int, place: str, value: str, combine: Routine) -> str:
    """Combine by compare-and-swap on the word that holds the element. Gives its old value."""
    dtype = combine.outputs[0]
    word = word_type(dtype)
    per_word = word.itemsize // dtype.itemsize
    element = writer.let(f"int64({place} + skew{pointer})")
    spot = writer.let(f"{element} >> {per_word.bit_length() - 1}")
    shift = writer.let(f"{word.name}(({element} & {per_word - 1}) * {8 * dtype.itemsize})")
    seen = writer.let(f"w{pointer}[{spot}]")
    with writer.block("while True"):
        wanted, old = writer.apply(_within_word(combine), [seen, shift, value])
        with writer.block(f"if {wanted} == {seen}"):
            writer.line("break")
        found = writer.let(f"cuda.atomic.cas({as_array(f'w{pointer}')}, {spot}, {seen}, {wanted})")
        with writer.block(f"if {found} == {seen}"):
            writer.line("break")
        writer.line(f"{seen} = {found}")
    return old


def _within_word(combine: Routine) -> Routine:
    """From a word, the bit at which an element starts in it, and a value: the combined word,
    and the element as it was."""
    dtype = combine.outputs[0]
    word_dtype, bits = word_type(dtype), unsigned(dtype)

    def expand(inputs: Sequence[Scalar]) -> list[Scalar]:
        word, shift, value = inputs
        old = (word >> shift).cast(bits)
        old = old != 0 if dtype.kind == "b" else old.bitcast(dtype)
        (new,) = combine.expand([old, value])
        new = new.cast(bits) if dtype.kind == "b" else new.bitcast(bits)
        mask = const(np.iinfo(bits).max, word_dtype) << shift
        return [word & ~mask | new.cast(word_dtype) << shift, old]

    inputs = word_dtype, word_dtype, dtype
    return Routine(f"word_{combine.name}", inputs, (word_dtype, dtype), expand)
