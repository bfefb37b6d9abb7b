"""Reducing an angle by the nearest multiple of a fraction of pi."""

from __future__ import annotations

from math import pi

from lazyjit.ir.maths import coefficients
from lazyjit.ir.maths.floats import fma, integer_shift, muladd
from lazyjit.ir.maths.series import row
from lazyjit.ir.scalar import Scalar
from lazyjit.structs import struct

# Beyond these, three parts of pi / 2 leave too few bits of r.
LARGEST_ANGLE = {"float32": 2.0**17, "float64": 2.0**40}


@struct(eq=False)
class Angle:
    """n steps, plus r - excess. The low bits of the float `count` are those of n."""

    count: Scalar
    r: Scalar
    excess: Scalar


def reduce_angle(x: Scalar, steps: int = 1) -> Angle:
    """There are `steps`, a power of two, in a right angle."""
    count = muladd(x, 2 * steps / pi, integer_shift(x))
    n = count - integer_shift(x)
    first, second, third = (part / steps for part in row(coefficients.HALF_PI_PARTS, x))
    exact = fma(n, -first, x)
    r = exact - n * second  # rounding the product makes `r - exact` exact
    return Angle(count, r, muladd(n, third, fma(n, second, r - exact)))
