"""Every operation on a pair of number types, at the edges of their ranges."""

import math
import random

import numpy as np

from lazyjit.loops.kinds import NUMBERS
from tests.loops.comparing import defined, difference

TYPES = list(NUMBERS)
BINARY = [
    *(f"a {sign} b" for sign in "+ - * / // % << >> & | ^ < <= > >= == != and or".split()),
    *(f"{name}(a, b)" for name in "min max divmod complex math.copysign math.atan2".split()),
    *(f"{name}(a, b)" for name in "math.pow math.log math.gcd math.hypot".split()),
    *(f"np.{name}(a, b)" for name in "maximum fmin add floor_divide hypot arctan2 fmod".split()),
    "a ** b if small else 0",
    "np.power(a, b)",
    "a in (b, 1)",
    "stored(cell, a)",
    "type_of_b(a)",
]
UNARY = [
    *("-a", "+a", "~a", "not a", "a.real", "a.imag", "a.item()", "a.conjugate()"),
    *(f"a {x}" for x in ("** 2", "** 3", "** -1", "** 0.5", "** 2.0", "// 7", "% 8", "/ 300")),
    *(f"{name}(a)" for name in "abs int float bool complex round cmath.exp".split()),
    *(f"math.{name}(a)" for name in "sqrt exp log sin tan floor ceil trunc isnan fabs".split()),
    *(f"math.{name}(a)" for name in "isqrt radians degrees erf log1p log2 tanh asin".split()),
    *(f"np.{name}(a)" for name in "sqrt exp log sin cos tanh abs sign floor isnan rint".split()),
]
_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 255.9, -128.5, 65520.0, 2.0**31, 2.0**53 + 2]
_FLOATS += [2.0**63, -(2.0**63), 1e-310, 1e-40, 3e38, 1e39, 1e200, -1.7e308, math.inf, -math.inf]


def values_of(kind, rng):
    dtype = NUMBERS[kind].dtype
    if dtype.kind == "b":
        return [kind(False), kind(True)]
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [0, 1, -1, 2, -3, 7, 8, 63, 64, 127, 128, -129, 256, 2**24 + 1, 2**53 + 1, 2**32]
        edges += [low, low + 1, high, high - 1, rng.randint(low, high), rng.randint(0, 100)]
        return [kind(x) for x in edges if low <= x <= high] + [2**63, -(2**70)] * (kind is int)
    reals = [*_FLOATS, math.nan, *(rng.gauss(0, 3) for _ in range(12))]
    with np.errstate(all="ignore"):
        if dtype.kind == "f":
            return list(map(kind, reals))
        return [kind(complex(rng.choice(reals), rng.choice(reals))) for _ in range(40)] + [kind(0)]


def source(expressions):
    lines = [
        "import cmath, math",
        "import numpy as np",
        "def stored(cell, value):",
        "    cell[0] = value",
        "    return cell[0]",
        "def f(a, b, which, small, cell, type_of_b, out):",
        "    for k in range(which, which + 1):",
    ]
    for number, expression in enumerate(expressions):
        lines += [f"        if k == {number}:", f"            out.append({expression})"]
    return "\n".join(lines) + "\n"


def first_difference(left, right, seed=0, pairs=60):
    """With no `right`, of the unary operations."""
    rng, expressions = random.Random(seed), BINARY if right else UNARY
    function, right = defined(source(expressions))["f"], right or int
    xs, ys = values_of(left, rng), values_of(right, rng)
    for which, expression in enumerate(expressions):
        for _ in range(pairs):
            a, b = rng.choice(xs), rng.choice(ys)
            is_small = type(b) is not int or abs(b) < 300
            if "<<" in expression and type(a) in (int, bool) and not is_small:
                continue  # Python would fill the memory

            def make_args(a=a, b=b, which=which, is_small=is_small):
                return a, b, which, is_small, np.zeros(1, NUMBERS[right].dtype), right, []

            modes = rng.choice([None, None, {"all": "ignore"}])
            if found := difference(function, make_args, modes):
                return f"{expression} for a={a!r}, b={b!r} under {modes}: {found}"
    return None
