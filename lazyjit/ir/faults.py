"""Floating-point faults: what NumPy warns of, and the detectors that find it in a kernel.

A detector looks only at an operation's operands and its result, so it does not matter how the
result was computed, nor whether the processor has flags.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from enum import Enum, IntFlag, auto
from functools import cache, cached_property, reduce
from math import inf
from operator import and_, or_
from typing import Any, Self

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from lazyjit.events import Site
from lazyjit.ir.complex import Complex
from lazyjit.ir.formula import Arrays, Element, Formula, Reducer, routine_of
from lazyjit.ir.interning import Interned, interning
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL, DType, Scalar, where
from lazyjit.structs import TupleStruct, struct

# Private to NumPy. It holds a new object whenever `np.errstate` or `np.seterr` changes anything.
ERROR_STATE: ContextVar[object] = _extobj_contextvar


class Fault(IntFlag):
    """The first three have the values of NumPy's own flags."""

    DIVIDE = 1
    OVERFLOW = 2
    INVALID = 8
    NOTICE = 16  # NumPy's Python code warns, whatever the error state: "Mean of empty slice"
    DOUBT = 32  # a ufunc of the user's may have any of the first three: only running it will tell
    INCIDENT = 64  # another library's routine warns or raises


WORDS = {Fault.DIVIDE: "divide by zero", Fault.OVERFLOW: "overflow", Fault.INVALID: "invalid value"}


class Sign(Enum):
    """A condition that holds whenever an operation faults, and is much cheaper to test for."""

    RESULT = auto()  # the result is not finite
    ANY = auto()  # the result or an operand is not finite
    NONE = auto()


@struct(eq=False)
class Detector(Interned):
    """A test for each of some `kinds` of fault.

    `body` takes an operation's operands and then its result, whose `dtypes` these are.
    """

    name: str
    dtypes: tuple[DType, ...]
    kinds: tuple[Fault, ...]
    sign: Sign
    body: Callable[..., tuple[Scalar, ...]]
    # The faults of NumPy arrays, if they are not those that computing the result in NumPy raises.
    reference: Callable[..., int] | None = None
    finer: Detector | None = None  # of a doubt: a slower test, with fewer false alarms

    @cached_property
    def routine(self) -> Routine:
        return routine_of(
            f"faults of {self.name}", self.dtypes, (BOOL,) * len(self.kinds), self.body
        )


class Watch(TupleStruct):
    """A node's request to report its faults, with the error state on its line."""

    name: str  # in the message: the ufunc's name, or all the words of a notice
    detector: Detector | None  # a library call that has none reports its own faults
    heard: int  # the kinds that the error state does not ignore
    raised: int  # those of them that it turns into FloatingPointError


class Incident(TupleStruct):
    """A warning or an exception of a library call, which is held back until its graph has run."""

    what: Exception
    site: Site | None = None  # the library's own line, if a warning names that
    is_raised: bool = False


class Found(TupleStruct):
    """A fault of the entry at a position of a graph."""

    position: int
    kind: Fault
    name: str | Incident | None = None  # of the ufunc within a library call, or what else it met


class logged(list[tuple[Fault, Any]]):
    """A block that collects each fault that NumPy meets, with the name in its warning."""

    def __enter__(self) -> Self:
        self._tokens = ERROR_STATE.set(_logging_state()), LOG.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        state, log = self._tokens
        ERROR_STATE.reset(state)
        LOG.reset(log)


LOG: ContextVar[logged] = ContextVar("lazyjit faults")  # the innermost


class _LogWriter:
    def write(self, line: str) -> None:
        words, _, name = line.strip().removeprefix("Warning: ").partition(" encountered in ")
        LOG.get().extend((kind, name) for kind, own in WORDS.items() if own == words)


@cache
def _logging_state() -> object:
    """One for all blocks, since making it takes longer than many a library call."""

    def made() -> object:
        np.seterr(all="log", under="ignore")
        np.seterrcall(_LogWriter())
        return ERROR_STATE.get()

    return Context().run(made)


def raised_by(function: Callable[..., object], *operands: np.ndarray | np.generic) -> int:
    with logged() as log:
        function(*operands)
    return reduce(or_, (kind for kind, _ in log), Fault(0))


def float_parts(values: Sequence[Element]) -> list[Scalar]:
    pairs = ((x.real, x.imag) if isinstance(x, Complex) else (x,) for x in values)
    return [part for parts in pairs for part in parts if part.dtype.kind == "f"]


def not_finite(x: Scalar) -> Scalar:
    return ~(abs(x) < inf)


def new_infinity(operands: Sequence[Scalar], result: Scalar) -> Scalar:
    """Whether finite operands gave an infinity."""
    return reduce(and_, (abs(x) < inf for x in operands), abs(result) == inf)


def new_nan(operands: Sequence[Scalar], result: Scalar) -> Scalar:
    """Whether operands that are all numbers gave a NaN."""
    return reduce(and_, (x == x for x in operands), result != result)


@cache
def not_finite_part(dtype: DType) -> Routine:
    """The routine that tests whether a machine value is not finite. A uint16 holds a float16."""

    def expand(inputs: Sequence[Scalar]) -> list[Scalar]:
        (x,) = inputs
        return [not_finite(x) if dtype.kind == "f" else x & 0x7C00 == 0x7C00]

    return Routine(f"not_finite[{dtype.str[1:]}]", (dtype,), (BOOL,), expand)


def _worse(a: Element, b: Element) -> Element:
    if isinstance(a, Complex) and isinstance(b, Complex):
        return Complex(*float_parts([_worse(a.real, b.real), _worse(a.imag, b.imag)]))
    x, y = map(abs, float_parts([a, b]))
    return where(y != y, y, where(x < y, y, x))


@interning
def worst(dtype: DType) -> Reducer:
    """The reducer that gives, for each part, a NaN if there is one or else the top magnitude."""

    def reference(arrays: Arrays, axes: tuple[int, ...]) -> Arrays:
        raise NotImplementedError("only a plan holds this reducer")

    return Reducer("worst", (dtype,), (dtype.type(0),), _worse, reference)


@interning
def of_accumulation(dtype: DType, sources: int, others: int = 1, *, by_parts: bool) -> Detector:
    """The detector for a sum or a product of many terms.

    It is given the `worst` of each source of them, then other values, of which the total is last.
    """

    def body(*values: Element) -> tuple[Scalar, Scalar]:
        terms, totals = float_parts(values[:sources]), float_parts(values[-1:])
        groups = [terms[k :: len(totals)] if by_parts else terms for k in range(len(totals))]
        pairs = list(zip(groups, totals, strict=True))
        # A NaN from finite terms came by way of an overflow.
        overflows = [reduce(and_, (abs(x) < inf for x in g), not_finite(t)) for g, t in pairs]
        return reduce(or_, overflows), reduce(or_, (new_nan(*pair) for pair in pairs))

    name, kinds = "sums" if by_parts else "terms", (Fault.OVERFLOW, Fault.INVALID)
    return Detector(name, (dtype,) * (sources + others), kinds, Sign.RESULT, body)


@interning
def passing(*dtypes: DType) -> Formula:
    """The formula that returns its last operand. The others are there for a detector to see."""
    slopes = (0,) * (len(dtypes) - 1) + (1,)
    return Formula(
        "passing", dtypes, dtypes[-1], lambda *x: x[-1], lambda *x: x[-1],
        derivative=lambda *_: slopes,
    )  # fmt: skip
