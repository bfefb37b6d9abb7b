"""Run translated code on NumPy arrays, one instruction at a time."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from lazyjit.ir.routine import Code
from lazyjit.ir.scalar import DType
from lazyjit.linking.llvm_text import Unlinkable

_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "rem": np.fmod, "neg": np.negative,
    "abs": np.absolute, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc,
    "rint": np.rint, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "not": np.invert, "shl": np.left_shift, "shr": np.right_shift, "popcount": np.bitwise_count,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "select": np.where,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "cast": np.asarray,
}  # fmt: skip
_FEWER_WHEN_NESTED = 4


class CodeEmulator:
    """Holds the inputs, which are flat arrays of one length.

    Given `most_turns`, it leaves loops that take more, and notes those elements as `unfinished`.
    """

    def __init__(self, inputs: Sequence[np.ndarray], most_turns: int | None = None) -> None:
        self._inputs, self._most_turns = inputs, most_turns
        self.unfinished = np.zeros(len(inputs[0]), bool)

    def run(self, code: Code) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return self._run(code, self._inputs, self._most_turns)

    def _run(self, code: Code, inputs: Sequence[np.ndarray], turns: int | None) -> list[np.ndarray]:
        values: list[Any] = []
        for op, dtype, positions, detail in code.instructions:
            operands = [values[position] for position in positions]
            match op, detail:
                case "input", int():
                    value: Any = inputs[detail]
                case "const", bytes():
                    value = np.frombuffer(detail, dtype)
                case "lookup", bytes():
                    value = np.frombuffer(detail, dtype)[operands[0]]
                case "bitcast", _:
                    value = operands[0].view(dtype)
                case "extern", str():
                    value = _call(detail, dtype, *map(self._spread, operands))
                case "loop", Code():
                    value = self._loop(detail, list(map(self._spread, operands)), turns)
                case "final", int():
                    value = operands[0][detail]
                case _:
                    value = _UFUNCS[op](*operands).astype(dtype, copy=False)
            values.append(value)
        return [self._spread(values[position]) for position in code.results]

    def _spread(self, value: np.ndarray) -> np.ndarray:
        shape = self.unfinished.shape
        return value if value.shape == shape else np.broadcast_to(value, shape)

    def _loop(self, body: Code, state: list[np.ndarray], turns: int | None) -> list[np.ndarray]:
        inner = turns and max(turns // _FEWER_WHEN_NESTED, 1)
        while state[0].any() and turns != 0:
            following = zip(self._run(body, state, inner), state, strict=False)
            state[: len(body.results)] = [np.where(state[0], new, old) for new, old in following]
            turns = turns and turns - 1
        self.unfinished |= state[0]
        return state


def _call(name: str, dtype: DType, wanted: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    """Call the function that Numba's code was linked to."""
    if not (address := llvm.address_of_symbol(name)):
        raise Unlinkable(f"it calls {name}, which could not be found")
    types = map(np.ctypeslib.as_ctypes_type, (dtype, *(x.dtype for x in operands)))
    function = ctypes.PYFUNCTYPE(*types)(address)
    result = np.zeros(len(wanted), dtype)
    result[wanted] = list(map(function, *(x[wanted].tolist() for x in operands)))
    return result
