"""The operands of random expressions: variables, views of them, scalars and new arrays."""

import math
from typing import Any, NamedTuple

import numpy as np

from tests.fuzz import forms
from tests.fuzz.inputs import COUNTER, COUNTS, DTYPES, FLOATS, INTEGER
from tests.fuzz.preconditions import require

MOST_ELEMENTS = 700_000
# A term's size is known only once it is computed, so what may square a length needs a short one.
LONGEST_SQUARED = 5000
# NumPy 2.0 can crash when it compares a strided array with an integer that its dtype cannot hold.
_CRASHES_OUT_OF_RANGE = np.lib.NumpyVersion(np.__version__) < "2.1.0"


class Term(NamedTuple):
    """An expression, and its value in the first call."""

    text: str
    value: Any

    def __format__(self, spec):
        return self.text

    @property
    def shape(self):
        return np.shape(self.value)

    @property
    def ndim(self):
        return np.ndim(self.value)

    @property
    def dtype(self):
        return np.asarray(self.value).dtype.newbyteorder("=")


class Operands:
    """Draws terms over the variables of a scope. A draw that NumPy refuses raises."""

    def __init__(self, random, scope, names):
        self.random, self.scope = random, scope
        self.names = list(names)
        self.unread = []  # variables that nothing has used yet
        self.most_bytes = 0  # of any term
        self.integers = [INTEGER, f"({INTEGER} - 1)"]
        self.restlessness = 0  # the share of its indices that move from call to call

    def term(self, text):
        value = eval(text, self.scope)
        require(np.size(value) <= MOST_ELEMENTS)
        self.most_bytes = max(self.most_bytes, np.asarray(value).nbytes)
        return Term(text, value)

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, *choices):
        return self.random.choice(choices)

    def axis(self, x):
        return self.random.randrange(-x.ndim, x.ndim)

    def dtype(self):
        return f"np.{self.random.choice(DTYPES)}"

    def variable(self):
        pool = self.unread if self.unread and self.chance(0.5) else self.names
        x = self.term(self.random.choice(pool))
        # Reductions would soon leave nothing but scalars.
        return self.variable() if np.size(x.value) <= 1 and self.chance(0.6) else x

    def scalar(self, kind):
        floats = [*FLOATS, "(2 * s - 1)", "0.5", "3.0", "(-1.25)", "0.1", "np.float32(s)"]
        integers = [*self.integers, "1", "2", "3", "7", "(-2)", "True", "np.int16(3)"]
        rare = ["np.inf", "np.nan", "0", "(-0.0)", "2j", "255", "(2**40)", "1e-30"]
        if kind in "iu" and _CRASHES_OUT_OF_RANGE:
            integers.remove("(-2)")
            rare = rare[:-3]
        if self.chance(0.07):
            return self.term(self.random.choice(rare))
        return self.term(
            self.random.choice(floats if kind in "fc" or self.chance(0.2) else integers)
        )

    def created(self, shape):
        n, dtype = shape[-1] if shape else 1, self.dtype()
        choices = [f"np.full({shape}, {self.choose(2, INTEGER)}, {dtype})", f"np.ones({shape})"]
        if shape:
            choices += [f"np.arange({n})", f"np.linspace(0, s, {n})", f"np.arange(3, {n + 3}.0)"]
        if len(shape) > 1:
            choices += [f"np.eye({shape[-2]}, {n}, 1)", f"np.arange({shape[-2]})[:, None]"]
        return self.term(self.random.choice(choices))

    def _slice(self, extent, length):
        """`length` of `extent` places."""
        if length == 0:
            return ":0"
        step = self.choose(1, 1, 1, 1, -1, 2, -2, 3)
        if (length - 1) * abs(step) >= extent:
            step = 1
        spare = extent - (length - 1) * abs(step) - 1
        if spare >= len(COUNTS) and self.chance(self.restlessness):
            return self._moving_slice(extent, extent - spare, step)
        before = self.choose(0, spare, self.random.randint(0, spare))
        after = spare - before
        if step > 0:
            return f"{before or ''}:{-after or ''}:{step}"
        return f"{-after - 1}:{before - 1 if before else ''}:{step}"

    def _moving_slice(self, extent, width, step):
        """Its ends may count from either end of the axis."""
        low = self.random.randint(0, extent - width - len(COUNTS)) + (step < 0)
        ends = (low, low + width) if step > 0 else (low + width - 1, low - 1)
        start, stop = (f"{COUNTER} + {end - extent * self.chance(0.3)}" for end in ends)
        return f"{start}:{stop}:{step}"

    def _place(self, extent):
        if extent > 1 and self.chance(self.restlessness):
            return f"({COUNTER} + {self.random.randrange(extent)}) % {extent}" + self.choose(
                "", "", f" - {extent}"
            )
        if extent > 3 and self.chance(0.3):
            return self.random.choice(self.integers)
        return str(self.random.randrange(-extent, extent))

    def fitted(self, x, shape):
        """A view of `x` that broadcasts to `shape`."""
        if x.ndim > 1 and self.chance(0.15):
            x = self.term(f"{x}.T")
        while x.ndim > len(shape):
            axis = self.random.randrange(x.ndim)
            x = self.term(f"{x}[{':, ' * axis}{self._place(x.shape[axis])}]")
        if 0 < x.ndim < len(shape) and (x.shape[-1] == shape[-2] or self.chance(0.2)):
            x = self.term(f"{x}[..., None]")
        pairs = list(zip(x.shape, shape[len(shape) - x.ndim :], strict=True))
        if all(have in (want, 1) for have, want in pairs) and (not pairs or self.chance(0.85)):
            return x
        index = (self._slice(have, want if want <= have else 1) for have, want in pairs)
        return self.term(f"{x}[{', '.join(index)}]")

    def shaped(self, x, shape):
        """A view of `x` with that very shape."""
        x = self.fitted(x, shape)
        return x if x.shape == shape else self.term(f"np.broadcast_to({x}, {shape})")

    def filled(self, form, x):
        require(max(x.shape, default=0) <= LONGEST_SQUARED)
        return form.format_map(forms.Blanks(self, x))

    def sliced(self, x):
        index = []
        for extent in x.shape[: self.random.randint(1, x.ndim)]:
            length = self.choose(extent, extent - 1, extent - 2, self.random.randint(1, extent))
            if self.chance(self.restlessness / 2):
                length = extent - len(COUNTS)
            is_place = self.chance(0.2 + self.restlessness / 5)
            index.append(self._place(extent) if is_place else self._slice(extent, max(1, length)))
        if self.chance(0.1):
            index.insert(self.random.randint(0, len(index)), "None")
        return self.term(f"{x}[{', '.join(index)}]")

    def reshaped(self, x):
        size = math.prod(x.shape)
        divisors = [d for d in range(2, min(size, 80)) if size % d == 0] or [1]
        d = self.random.choice(divisors)
        calls = ["ravel()", f"reshape(-1, {d})", f"reshape({d}, -1)", f"reshape({x.shape[::-1]})"]
        return self.term(f"{x}.{self.random.choice(calls)}")

    def scrambled(self, x):
        """A view with its axes in any order, perhaps a broadcast one among them."""
        if self.chance(0.4):
            x = self.term(f"np.broadcast_to({x}, (3, *{x}.shape))")
        return self.term(f"{x}.transpose({self.random.sample(range(x.ndim), x.ndim)})")

    def viewed(self, x):
        """A view of `x`, or a copy where its memory order makes NumPy take one."""
        if x.ndim == 0:
            return self.term(f"{x}[{self.choose('...', 'None')}]")
        if self.chance(0.55 + self.restlessness / 4):
            return self.sliced(x)
        if self.chance(0.3):
            return self.reshaped(x)
        if self.chance(0.35):
            return self.term(self.filled(self.random.choice(forms.VIEWS), x))
        i, j = self.axis(x), self.axis(x)
        views = [
            f"{x}.T",
            self.scrambled(x).text,
            f"np.moveaxis({x}, {i}, {j})",
            f"np.flip({x}, {i})",
            f"np.expand_dims({x}, {i})",
            f"{x}.squeeze()",
            f"{x}.diagonal({self.choose(0, 1, -1)})",
            f"np.broadcast_to({x}, (2, *{x}.shape))",
            f"np.lib.stride_tricks.sliding_window_view({x}, {self.choose(2, 3, 5)}, {i})",
            f"np.array_split({x}, 2, {i})[{self.choose(0, 1)}]",
            f"{x}.{self.choose('real', 'imag')}",
        ]
        return self.term(self.random.choice(views))
