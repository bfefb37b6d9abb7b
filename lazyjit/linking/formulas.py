"""The formulas of a compiled signature of the user's.

A *masked* formula has a bool as its first operand. Where that is false it gives any value, and
neither loops, raises nor warns. An idle lane of a kernel is treated in the same way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from lazyjit.backends.diskcache import code_digest
from lazyjit.ir.complex import Complex
from lazyjit.ir.faults import Detector, Fault, Sign
from lazyjit.ir.formula import Element, Formula, part_types
from lazyjit.ir.interning import interning
from lazyjit.ir.routine import Code
from lazyjit.ir.scalar import BOOL, DType, Scalar
from lazyjit.linking.emulator import CodeEmulator
from lazyjit.linking.expressions import TRUE, inlined
from lazyjit.linking.llvm_text import Unlinkable
from lazyjit.linking.overloads import KEPT_SIGNATURES, Overload
from lazyjit.linking.translation import LoweredFunction, Translation, Watching, translate
from lazyjit.linking.trial import Trial, parts_of

_NUMBER: DType = np.dtype(np.int64)


@dataclass(frozen=True)
class Linked:
    """A signature that is known to be pure, and its code."""

    overload: Overload
    translation: Translation = field(compare=False)
    # Slower tests that let a NaN pass, by whether Numba is sure to take its strided loop.
    finer_doubts: dict[bool, Code] = field(compare=False)
    # Whether it may run for ever, on operands that the program would not have given it.
    loops: bool = field(compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return link, (self.overload,)

    @property
    def exceptions(self) -> tuple[tuple[Any, ...], ...]:
        """The class and the arguments of each that it may raise. Numbers for them count from 1."""
        return self.translation.exceptions


def link(overload: Overload) -> Linked:
    """Raises `Unlinkable`, with the reason, unless the signature can be part of a kernel."""
    if isinstance(found := _linked(overload), str):
        raise Unlinkable(found)
    return found


@lru_cache(KEPT_SIGNATURES)
def _linked(overload: Overload) -> Linked | str:
    try:
        source = LoweredFunction(
            overload.module(), overload.symbol, overload.inputs, overload.outputs
        )
        if not source.inputs:
            raise Unlinkable("it takes no argument")
        cautious = translate(source, Watching(overload.is_ufunc, for_trial=True))
        if overload.uses_svml and "extern" in _operations(cautious.values):
            raise Unlinkable("with SVML, an element's last bit depends on its position")
        trial = Trial(overload, cautious)
        translation = translate(source, Watching(overload.is_ufunc, trial.harmless()))
        trial.confirm(translation)
        finer = {}
        for is_strided in (False, True) if overload.is_ufunc else ():
            watching = Watching(True, trial.harmless(is_strided=is_strided), excuses_nans=True)
            doubt = translate(source, watching).doubt
            if trial.foresees_warnings(doubt, is_strided=is_strided):  # a C function may flag a NaN
                finer[is_strided] = doubt
    except Unlinkable as error:
        return str(error)
    except Exception as error:  # another release of LLVM may write what the parser has never met
        return f"Numba's code for it could not be read ({type(error).__name__}: {error})"
    codes = translation.values, translation.exception, translation.doubt
    loops = any("loop" in _operations(code) for code in codes)
    return Linked(overload, translation, finer, loops)


def _operations(code: Code) -> set[str]:
    bodies = (x.detail for x in code.instructions if isinstance(x.detail, Code))
    return {x.op for x in code.instructions}.union(*map(_operations, bodies))


def _name(linked: Linked, code: Code, role: str, masked: bool) -> str:
    """Kernels are cached by their routines' names, so this one follows every instruction."""
    own = re.sub(r"\W", "_", linked.overload.function.__name__, flags=re.ASCII)
    return f"numba.{own}{role}{'.masked' * masked}.{code_digest([code])[:20]}"


def _inputs(linked: Linked, masked: bool) -> tuple[DType, ...]:
    return (BOOL,) * masked + linked.overload.inputs


def _expanded(code: Code, masked: bool, operands: Sequence[Element]) -> list[Scalar]:
    pairs = ((x.real, x.imag) if isinstance(x, Complex) else (x,) for x in operands)
    return inlined(code, [TRUE] * (not masked) + [part for parts in pairs for part in parts])


def _on_chosen(compute: Callable[..., np.ndarray], mask: Any, *operands: Any) -> np.ndarray:
    mask, *arrays = np.broadcast_arrays(mask, *operands)
    # A scalar stays one beside an array, for Numba's loop for that may raise other flags.
    has_array = any(map(np.ndim, operands))
    pairs = zip(operands, arrays, strict=True)
    chosen = compute(*(x if has_array and not np.ndim(x) else whole[mask] for x, whole in pairs))
    result = np.zeros(mask.shape, chosen.dtype)
    result[mask] = chosen
    return result


@interning
def result_formula(linked: Linked, which: int = 0, *, masked: bool = False) -> Formula:
    """A result of the function. Where that raises, this gives any value."""
    overload, code = linked.overload, linked.translation.values
    start = sum(len(part_types(dtype)) for dtype in overload.outputs[:which])
    dtype = overload.outputs[which]

    def body(*operands: Element) -> Element:
        parts = _expanded(code, masked, operands)[start:]
        return Complex(*parts[:2]) if dtype.kind == "c" else parts[0]

    def run(*operands: np.ndarray) -> np.ndarray:
        return overload.run(*operands)[which]

    def reference(*operands: np.ndarray) -> np.ndarray:
        with suppress(*(kind for kind, _ in linked.exceptions)):
            return run(*operands)
        return _on_chosen(run, _raised(linked, *operands) == 0, *operands)

    name = _name(linked, code, f".{which}" * overload.returns_tuple, masked)
    on_arrays = partial(_on_chosen, reference) if masked else reference
    return Formula(name, _inputs(linked, masked), dtype, body, on_arrays)


def _raised(linked: Linked, *operands: np.ndarray) -> np.ndarray:
    arrays = np.broadcast_arrays(True, *operands)
    (numbers,) = CodeEmulator(parts_of([x.ravel() for x in arrays])).run(
        linked.translation.exception
    )
    return numbers.reshape(arrays[0].shape)


@interning
def exception_formula(linked: Linked, *, masked: bool = False) -> Formula:
    """The number of the exception that the function raises, or else 0."""
    code = linked.translation.exception

    def body(*operands: Element) -> Element:
        return _expanded(code, masked, operands)[0]

    def reference(*operands: np.ndarray) -> np.ndarray:
        with suppress(*(kind for kind, _ in linked.exceptions)), np.errstate(all="ignore"):
            return np.zeros(np.shape(linked.overload.run(*operands)[0]), _NUMBER)
        return _raised(linked, *operands)

    on_arrays = partial(_on_chosen, reference) if masked else reference
    name = _name(linked, code, ".raises", masked)
    return Formula(name, _inputs(linked, masked), _NUMBER, body, on_arrays)


@interning
def doubt_detector(
    linked: Linked, *, masked: bool = False, is_strided: bool = False
) -> Detector | None:
    """The test of whether a ufunc's own loop has to be asked for its warnings, if it can warn."""
    code = linked.translation.doubt
    if code.instructions[code.results[0]].op == "const":
        return None

    def detector(code: Code, finer: Detector | None = None) -> Detector:
        def body(*values: Element) -> tuple[Scalar, ...]:
            return tuple(_expanded(code, masked, values[:-1]))

        name, dtypes = _name(linked, code, "", masked), _inputs(linked, masked)
        outputs = linked.overload.outputs
        return Detector(name, dtypes + outputs, (Fault.DOUBT,), Sign.NONE, body, finer=finer)

    finer = linked.finer_doubts.get(is_strided)
    return detector(code, finer and detector(finer))
