"""Try a translation beside Numba's own code, on ordinary and extreme samples.

That confirms its values and exceptions, and shows which floating-point flags Numba's loop raises
from branches that are not taken and from comparisons with NaN: LLVM decides that as it vectorises,
for each processor anew.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf, nan, prod
from typing import NamedTuple

import numpy as np

from lazyjit.ir import faults
from lazyjit.ir.formula import part_types
from lazyjit.ir.routine import Code
from lazyjit.ir.scalar import DType
from lazyjit.linking.emulator import CodeEmulator
from lazyjit.linking.llvm_text import Unlinkable
from lazyjit.linking.overloads import Overload
from lazyjit.linking.translation import Translation

_MOST_SAMPLES = 400  # each takes about 50 µs
_MOST_CONSTANTS = 12
# The user's function is given only samples on which its translation ends within this many turns.
_MOST_TURNS = 64
# A length and a step, for Numba's scalar loop, its widest vector loop and its strided loop.
_LAYOUTS = ((1, 1), (128, 1), (256, 2))
# LLVM leaves such a shift open, and x86 gives one result in a vector loop and another outside it.
_DIFFERS = "a trial gave another result than Numba's own code, as a shift by 64 bits or more may"


class _Outcome(NamedTuple):
    values: list[np.ndarray]
    error: type[BaseException] | None
    has_faults: bool


def parts_of(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [part for x in arrays for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]


def _constants(code: Code) -> Iterator[float]:
    """The numbers that the code compares with, near which its branches change."""
    for op, _, operands, _ in code.instructions:
        for source in (code.instructions[k] for k in operands if op in ("lt", "le", "eq", "ne")):
            if source.op == "const" and isinstance(source.detail, bytes):
                yield float(np.frombuffer(source.detail, source.dtype)[0])


def _values(dtype: DType, constants: Sequence[float]) -> np.ndarray:
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        near = [int(x) + step for x in constants if abs(x) < 2**31 for step in (0, 1)]
        return np.array([0, 1, -1, 2, 3, -7, 12, 100, *near]).astype(dtype)
    (part, *_), largest = part_types(dtype), float(np.finfo(dtype).max)
    usual = [0, 1, -1, 0.3, -0.7, 2.5, -17.1, 1e3, -1e3, 1e-30, largest, -largest, inf, -inf, nan]
    with np.errstate(over="ignore"):
        parts = np.array([*usual, *constants], part)
    return parts if dtype == part else np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


def _samples(dtypes: Sequence[DType], code: Code) -> list[np.ndarray]:
    """Every combination of values, or else as many as there is time for."""
    constants = list(dict.fromkeys(_constants(code)))[:_MOST_CONSTANTS]
    values = [_values(dtype, constants) for dtype in dtypes]
    if prod(map(len, values)) <= _MOST_SAMPLES:
        return [grid.ravel() for grid in np.meshgrid(*values)]
    generator = np.random.default_rng(0)
    return [generator.choice(choices, _MOST_SAMPLES) for choices in values]


class Trial:
    """It starts from a translation that watches for everything, and assumes every speculation."""

    def __init__(self, overload: Overload, cautious: Translation) -> None:
        self._overload, self._cautious = overload, cautious
        samples = _samples(overload.inputs, cautious.values)
        emulator = _emulator(samples)
        is_safe = ~(emulator.run(cautious.undefined)[0] | emulator.unfinished)
        self._samples = [x[is_safe] for x in samples]
        layouts = _LAYOUTS if overload.is_ufunc else _LAYOUTS[:1]
        rows = list(zip(*self._samples, strict=True))
        self._outcomes = [[self._outcome(row, *layout) for layout in layouts] for row in rows]

    def _outcomes_of(self, *, is_strided: bool) -> list[list[_Outcome]]:
        """Each sample's, in the strided loop alone or else in all."""
        return [found[-1:] if is_strided else found for found in self._outcomes]

    def _outcome(self, row: Sequence[np.generic], length: int, step: int) -> _Outcome:
        arrays = [np.full(length, x)[::step] for x in row]
        try:
            with faults.logged() as log:
                return _Outcome(self._overload.run(*arrays), None, bool(log))
        except BaseException as error:
            if type(error) not in (kind for kind, _ in self._cautious.exceptions):
                raise
            return _Outcome([], type(error), False)

    def harmless(self, *, is_strided: bool = False) -> frozenset[int]:
        """The suspects that would have raised a flag where Numba's code raised none."""
        outcomes = self._outcomes_of(is_strided=is_strided)
        is_quiet = np.array(
            [not any(x.has_faults or x.error for x in row) for row in outcomes], bool
        )
        found = _emulator(self._samples).run(self._cautious.suspects)
        return frozenset(k for k, x in enumerate(found) if (x & is_quiet).any())

    def foresees_warnings(self, doubt: Code, *, is_strided: bool = False) -> bool:
        (doubts,) = _emulator(self._samples).run(doubt)
        pairs = zip(doubts, self._outcomes_of(is_strided=is_strided), strict=True)
        return all(doubt or not any(x.has_faults for x in found) for doubt, found in pairs)

    def confirm(self, translation: Translation) -> None:
        emulator = _emulator(self._samples)
        values = emulator.run(translation.values)
        (numbers,) = emulator.run(translation.exception)
        errors = [None, *(kind for kind, _ in translation.exceptions)]
        for k, outcomes in enumerate(self._outcomes):
            for outcome in outcomes:
                pairs = zip(values, parts_of(outcome.values), strict=False)
                if outcome.error is not errors[numbers[k]] or not all(
                    _is_same(ours[k], theirs[0]) for ours, theirs in pairs
                ):
                    raise Unlinkable(_DIFFERS)
        if not self.foresees_warnings(translation.doubt):
            raise Unlinkable("a trial met a warning that a kernel could not foresee")


def _emulator(samples: Sequence[np.ndarray]) -> CodeEmulator:
    return CodeEmulator([np.ones(len(samples[0]), bool), *parts_of(samples)], _MOST_TURNS)


def _is_same(a: np.generic, b: np.generic) -> bool:
    return bool(a == b or (a != a and b != b))
