"""Render the test of a product's results for infinities and NaNs, which a sum of them shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf

from lazyjit.backends.cpu.builder import Value


class ResultScreen:
    def __init__(self, zeros: Value, *, is_wanted: bool) -> None:
        self._code = zeros.code
        self._sum = self._code.variable(zeros) if is_wanted else None

    def add(self, results: Sequence[Value]) -> None:
        if self._sum is None:
            return
        terms = [*results, self._sum.get()]
        while terms[1:]:
            terms = [*terms[2:], self._code.binary("fadd", terms[0], terms[1])]
        self._sum.set(terms[0])

    def finish(self, cells: Value, words: Iterator[Value]) -> None:
        """Set the flag if need be. Its cell and its offset are the next two of the words."""
        if self._sum is None:
            return
        code, total = self._code, self._sum.get()
        limit = code.constant(inf, total.element, total.lanes)
        is_wild = code.compare("fcmp uge", code.intrinsic("fabs", total), limit)
        flag = cells.at(next(words)).load("ptr").at(next(words), "i8")
        with code.when(code.convert("bitcast", is_wild, f"i{total.lanes}", 1).differs(0)):
            flag.store(code.constant(1, "i8"))
