"""Random draws, by NumPy's own C functions on the user's own bit generator."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from lazyjit.ir.maths import floats
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import Scalar, const, libm
from lazyjit.loops.context import CALL_COST, Context
from lazyjit.loops.emitter import word
from lazyjit.loops.flow import Refused
from lazyjit.loops.kinds import FLOAT, INT, NONE, NumberKind
from lazyjit.loops.rules import rooms
from lazyjit.loops.rules.boxes import C_INT
from lazyjit.loops.rules.conversions import DOUBLE, as_double, as_index, numpy_scalar
from lazyjit.loops.rules.foreign import distribution
from lazyjit.loops.rules.row_makers import lengths_of
from lazyjit.loops.values import NOTHING, StepRule, TypedValue, literal, record

_ZERO, _ONE = literal(0.0), literal(1.0)


class Drawer(NamedTuple):
    """The addresses of a `Generator` or a `RandomState`, and of its bit generator's C struct."""

    owner: Scalar
    bits: Scalar


def _drawn(
    context: Context, kind: NumberKind, size: TypedValue, draw: Callable[[], Scalar]
) -> TypedValue:
    if size.kind == NONE:
        context.effect()
        return TypedValue(kind, (draw(),))
    array = rooms.new_array(context, kind.dtype, lengths_of(context, size))
    context.effect()
    with rooms.each_index(context, array.shape) as indices:
        context.code.write(array.address, array.offset(indices), draw())
    return array.value


def _continuous(
    name: str,
    signs: str,
    context: Context,
    drawer: Drawer,
    values: Sequence[TypedValue],
    size: TypedValue,
) -> TypedValue:
    """Each parameter has a sign: + if it must be positive, and . if it need only be finite."""
    given = context.code.fix(*(as_double(context, value) for value in values))
    tests = [
        floats.isfinite(x) & (x > 0 if sign == "+" else x == x)
        for x, sign in zip(given, signs, strict=True)
    ]
    if tests:
        context.leave_if(~reduce(and_, tests))
    function = distribution(f"random_{name}")
    return _drawn(
        context, FLOAT, size, partial(context.call, DOUBLE, function, drawer.bits, *given)
    )


def _standard(
    name: str, context: Context, drawer: Drawer, size: TypedValue = NOTHING
) -> TypedValue:
    return _continuous(name, "", context, drawer, [], size)


def _located(
    name: str,
    context: Context,
    drawer: Drawer,
    loc: TypedValue = _ZERO,
    scale: TypedValue = _ONE,
    size: TypedValue = NOTHING,
) -> TypedValue:
    return _continuous(name, ".+", context, drawer, [loc, scale], size)


def _scaled(
    name: str,
    context: Context,
    drawer: Drawer,
    scale: TypedValue = _ONE,
    size: TypedValue = NOTHING,
) -> TypedValue:
    return _continuous(name, "+", context, drawer, [scale], size)


def _gamma(
    context: Context,
    drawer: Drawer,
    shape: TypedValue,
    scale: TypedValue = _ONE,
    size: TypedValue = NOTHING,
) -> TypedValue:
    return _continuous("gamma", "++", context, drawer, [shape, scale], size)


def _beta(
    context: Context, drawer: Drawer, a: TypedValue, b: TypedValue, size: TypedValue = NOTHING
) -> TypedValue:
    return _continuous("beta", "++", context, drawer, [a, b], size)


def _uniform(
    context: Context,
    drawer: Drawer,
    low: TypedValue = _ZERO,
    high: TypedValue = _ONE,
    size: TypedValue = NOTHING,
) -> TypedValue:
    width = TypedValue(FLOAT, (as_double(context, high) - as_double(context, low),))
    return _continuous("uniform", ".+", context, drawer, [low, width], size)


def _poisson(
    context: Context, drawer: Drawer, lam: TypedValue = _ONE, size: TypedValue = NOTHING
) -> TypedValue:
    mean = as_double(context, lam)
    context.leave_if(~((mean >= 0) & (mean < 2.0**62)))
    draw = partial(context.call, WORD, distribution("random_poisson"), drawer.bits, mean)
    return _drawn(context, INT, size, draw)


def _integers(
    is_legacy: bool,
    context: Context,
    drawer: Drawer,
    low: TypedValue,
    high: TypedValue = NOTHING,
    size: TypedValue = NOTHING,
) -> TypedValue:
    if is_legacy and np.dtype("l") != WORD:
        raise Refused("it calls randint(), whose integers have 32 bits here")
    least, end = (
        (word(0), as_index(context, low))
        if high.kind == NONE
        else (as_index(context, low), as_index(context, high))
    )
    context.leave_if(least >= end)
    place, function = context.space(8), distribution("random_bounded_uint64_fill")

    def draw() -> Scalar:
        masked = const(is_legacy, C_INT)
        context.run(function, drawer.bits, least, end - least - 1, 1, masked, place)
        return context.code.read(WORD, place)

    result = _drawn(context, INT, size, draw)
    return result if is_legacy or size.kind != NONE else numpy_scalar(WORD, result.parts)


# `RandomState` keeps older algorithms, which NumPy does not export.


@cache
def _spare_offset() -> int:
    """Where a `RandomState` keeps the second normal of a pair, just after the flag for it."""
    state, mark = np.random.RandomState(0), 1.2345678987654321
    state.set_state({**state.get_state(legacy=False), "has_gauss": 1, "gauss": mark})
    memory = ctypes.string_at(id(state), type(state).__basicsize__)
    offset = memory.find(np.float64(mark).tobytes())
    is_found = offset >= 8 and memory[offset - 8 : offset - 4] == np.int32(1).tobytes()
    # Compilers for other processors fuse the products and sums of NumPy's C code.
    if not is_found or platform.machine().lower() not in ("x86_64", "amd64"):
        raise Refused(
            "it draws normals from a RandomState, which this platform computes its own way"
        )
    return offset


def _legacy_gauss(context: Context, drawer: Drawer) -> Scalar:
    """Marsaglia's polar method."""
    code, spare = context.code, _spare_offset()
    result, again, end = (
        code.variable(code.read(DOUBLE, drawer.owner, spare)),
        code.label(),
        code.label(),
    )
    had_spare = code.read(C_INT, drawer.owner, spare - 8) != 0
    code.write(drawer.owner, spare - 8, (~had_spare).cast(C_INT))
    code.write(drawer.owner, spare, const(0, DOUBLE))
    code.fork(had_spare, end)
    code.start(again)
    uniform = distribution("random_standard_uniform")
    x, y = (2 * context.call(DOUBLE, uniform, drawer.bits) - 1 for _ in range(2))
    (radius,) = code.fix(x * x + y * y)
    code.fork((radius >= 1) | (radius == 0), again)
    context.spend(CALL_COST)
    (factor,) = code.fix(floats.sqrt(-2 * libm("log", radius) / radius))
    code.write(drawer.owner, spare, factor * x)
    code.assign([result], [factor * y])
    code.start(end)
    return result


def _legacy_normal(
    context: Context,
    drawer: Drawer,
    loc: TypedValue = _ZERO,
    scale: TypedValue = _ONE,
    size: TypedValue = NOTHING,
) -> TypedValue:
    mean, spread = as_double(context, loc), as_double(context, scale)
    context.leave_if(~(spread > 0))
    return _drawn(context, FLOAT, size, lambda: mean + spread * _legacy_gauss(context, drawer))


def _legacy_standard_normal(
    context: Context, drawer: Drawer, size: TypedValue = NOTHING
) -> TypedValue:
    return _drawn(context, FLOAT, size, partial(_legacy_gauss, context, drawer))


def _legacy_exponential(
    context: Context, drawer: Drawer, scale: TypedValue = _ONE, size: TypedValue = NOTHING
) -> TypedValue:
    mean, uniform = as_double(context, scale), distribution("random_standard_uniform")
    context.leave_if(~(mean > 0))

    def draw() -> Scalar:
        return mean * -libm("log", 1 - context.call(DOUBLE, uniform, drawer.bits))

    return _drawn(context, FLOAT, size, draw)


def _by_lengths(
    rule: StepRule, context: Context, drawer: Drawer, *lengths: TypedValue
) -> TypedValue:
    return rule(context, drawer, record(tuple, lengths) if lengths else NOTHING)


_random = partial(_standard, "standard_uniform")
_GENERATOR: dict[str, StepRule] = {
    "random": _random,
    "uniform": _uniform,
    "integers": partial(_integers, False),
    "gamma": _gamma,
    "beta": _beta,
    "poisson": _poisson,
    **{
        x: partial(_standard, x)
        for x in ("standard_normal", "standard_exponential", "standard_cauchy")
    },
    **{x: partial(_located, x) for x in ("normal", "laplace", "logistic", "gumbel")},
    **{x: partial(_scaled, x) for x in ("exponential", "rayleigh")},
}
_RANDOM_STATE: dict[str, StepRule] = {
    "random": _random,
    "random_sample": _random,
    "rand": partial(_by_lengths, _random),
    "uniform": _uniform,
    "randint": partial(_integers, True),
    "normal": _legacy_normal,
    "standard_normal": _legacy_standard_normal,
    "randn": partial(_by_lengths, _legacy_standard_normal),
    "exponential": _legacy_exponential,
}
METHODS: dict[tuple[type, str], StepRule] = {
    **{(np.random.Generator, name): rule for name, rule in _GENERATOR.items()},
    **{(np.random.RandomState, name): rule for name, rule in _RANDOM_STATE.items()},
}
