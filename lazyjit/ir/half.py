"""Conversions between the bits of a float16 and wider floats, with or without hardware support."""

from __future__ import annotations

from dataclasses import field
from math import inf, nan

import numpy as np

from lazyjit.ir.maths import floats
from lazyjit.ir.scalar import Scalar, const, either, where
from lazyjit.structs import struct

_MANTISSA = 10
_BIAS = 15
_SIGN = 0x8000
_INFINITY = 0x7C00
_NAN = 0x7E00
_SMALLEST_NORMAL = 2.0**-14
_SMALLEST = 2.0**-24
_OVERFLOW = 2.0**16


@struct(slots=True, eq=False, repr=False)
class Half(Scalar):
    """A float32 that remembers the float16 `bits` it came from, so that copies are free."""

    bits: Scalar = field(kw_only=True)


def unpack(bits: Scalar) -> Half:
    """The float32 that equals the float16 with these uint16 bits."""
    wide = bits.cast(np.int32)
    magnitude = wide & (_SIGN - 1)
    moved = magnitude << 13
    normal = where(magnitude >= _INFINITY, moved | (255 << 23), moved + ((127 - _BIAS) << 23))
    subnormal = floats.signed(magnitude.cast(np.float32) * _SMALLEST)
    single = where(magnitude < 1 << _MANTISSA, subnormal, normal) | ((wide & _SIGN) << 16)
    value = either(single.bitcast(np.float32), Scalar("from_half", np.dtype(np.float32), (bits,)))
    return Half(value.op, value.dtype, value.operands, bits=bits)


def pack(x: Scalar) -> Scalar:
    """The uint16 bits of the float16 nearest to a float32 or a float64, rounded once."""
    if isinstance(x, Half):
        return x.bits
    nmant = floats.limits(x).nmant
    dropped = nmant - _MANTISSA
    magnitude = floats.at_most(abs(x), _OVERFLOW)
    bits = floats.unsigned(magnitude) - ((floats.bias(x) - _BIAS) << nmant)
    normal = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped
    # The last place of this sum is worth the smallest float16, so the addition does the rounding.
    subnormal = floats.unsigned(magnitude + _SMALLEST * 2.0**nmant)
    packed = where(floats.isnan(x), _NAN, where(magnitude < _SMALLEST_NORMAL, subnormal, normal))
    half = (packed | (floats.sign_of(x) >> floats.width(x) - 16)).cast(np.uint16)
    return either(half, Scalar("to_half", half.dtype, (x,))) if floats.is_single(x) else half


def nextafter(a: Half, b: Half) -> Scalar:
    moved = floats.next_bits(a, b, a.bits, b.bits)
    # Between two zeros NumPy 2.5 gives the second, as C does, and earlier releases the first.
    tie = b if np.signbit(np.nextafter(np.float16(0.0), np.float16(-0.0))) else a
    return unpack(where(floats.isnan(a) | floats.isnan(b), _NAN, where(a == b, tie.bits, moved)))


def spacing(x: Half) -> Scalar:
    """NumPy measures a float16's spacing upward, and that of other floats away from zero."""
    above = nextafter(x, unpack(const(_INFINITY, np.uint16)))
    return where(abs(x) == inf, nan, above - x)
