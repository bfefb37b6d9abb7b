"""Write the statements that report floating-point faults.

Flags are gathered as the bits of integers, an `or` that LLVM can vectorise, and stored at the end.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazyjit.backends.numba.strips import LaneValues
from lazyjit.backends.pysource.writer import Writer
from lazyjit.ir.faults import not_finite_part
from lazyjit.ir.loops import Address, Flag
from lazyjit.ir.scalar import DType

_FLAGS_IN_A_WORD = 31


def word_for(dtypes: Sequence[DType]) -> str:
    """The integer type in which tests of such values are gathered without changing width."""
    return np.dtype(f"i{max(4, *(dtype.itemsize for dtype in dtypes))}").name


def gather(writer: Writer, variable: str, truth: str, bit: int = 0) -> None:
    writer.line(f"{variable} = marked({variable}, {truth}, {1 << bit})")


class FlagWords:
    def __init__(self, values: LaneValues) -> None:
        self._writer, self._values = values.writer, values
        self._words: dict[tuple[int, int, str], str] = {}  # by pointer, first offset and type

    def flag(self, flag: Flag, operands: Sequence[str]) -> None:
        for number, truth in enumerate(self._writer.apply(flag.routine, operands)):
            self._set_if(truth, word_for(flag.routine.inputs), flag.address, number)

    def screen(self, value: int, address: Address) -> None:
        dtypes = [self._values.dtypes[value]]
        self._set_if(self.suspect(self._values.read([value]), dtypes), word_for(dtypes), address)

    def suspect(self, names: Sequence[str], dtypes: Sequence[DType]) -> str:
        """Whether any of these variables is not finite."""
        pairs = zip(names, dtypes, strict=True)
        return " | ".join(self._writer.apply(not_finite_part(t), [x])[0] for x, t in pairs)

    def finish(self) -> None:
        for (pointer, first, _), variable in self._words.items():
            self._writer.line(f"set_flags(p{pointer}, {first}, {variable})")

    def _set_if(self, truth: str, word: str, address: Address, number: int = 0) -> None:
        offset = address.offset + number
        key = address.pointer, offset - offset % _FLAGS_IN_A_WORD, word
        if key not in self._words:
            self._words[key] = self._writer.fresh("flags")
            self._writer.declare(f"{self._words[key]} = {word}(0)")
        gather(self._writer, self._words[key], truth, offset % _FLAGS_IN_A_WORD)
