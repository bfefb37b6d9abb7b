"""Random expressions that compute a new array, each with one result allowed by the contract."""

import numpy as np

from lazyjit.frontend.elementwise import RULES
from tests.fuzz.forms import EXACT, EXACT_BUT_FOR_ZEROS, INEXACT
from tests.fuzz.inputs import COUNTER
from tests.fuzz.operands import LONGEST_SQUARED, Operands
from tests.fuzz.preconditions import require

ALL_RULES = [rule for rules in RULES.values() for rule in rules]
OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//",
    "remainder": "%", "power": "**", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
    "left_shift": "<<", "right_shift": ">>", "less": "<", "greater_equal": ">=", "equal": "==",
}  # fmt: skip
COMMON = ["add", "subtract", "multiply"] * 3 + ["divide", "maximum", "minimum", "absolute", "less"]
TIES_AT_ZERO = ("maximum", "minimum", "fmax", "fmin")
READS_SIGN_OF_NAN = ("signbit", "copysign")
MOST_RANK = 5


class Expressions(Operands):
    def expression(self, depth):
        """A new array or scalar, from up to `depth` nested operations."""
        forms, weights = zip(*self._FORMS, strict=True)
        result = self.random.choices(forms, weights)[0](self, self.operand(depth - 1), depth - 1)
        require(result.ndim <= MOST_RANK and isinstance(result.value, np.ndarray | np.generic))
        return result

    def operand(self, depth):
        x = self.expression(depth) if depth > 0 and self.chance(0.6) else self.variable()
        return self.viewed(x) if self.chance(0.25 + self.restlessness / 2) else x

    def partner(self, x, depth):
        """An array that broadcasts to `x`."""
        if self.chance(0.07):
            return self.created(x.shape)
        return self.fitted(self.operand(depth), x.shape)

    def other(self, x, depth):
        return self.scalar(x.dtype.kind) if self.chance(0.35) else self.partner(x, depth)

    def mask(self, x):
        """Booleans of the shape of `x`."""
        if x.dtype.kind == "b" and self.chance(0.5):
            return self.term(f"(~{x})")
        return self.term(f"({x} {self.choose('>', '<=', '!=')} {self.other(x, 0)})")

    def indices(self, extent, shape=None):
        """Integers from data, valid on an axis of this extent."""
        x = self.variable() if shape is None else self.fitted(self.variable(), shape)
        if shape is None and x.ndim > 1:
            x = self.fitted(x, x.shape[-1:])
        row_bytes = self.most_bytes // max(extent, 1)  # at most, of what each index picks
        require(shape is not None or np.size(x.value) * row_bytes <= 8 * LONGEST_SQUARED**2)
        whole = f"castable({x} * 3, np.int64).astype(np.{self.choose('int64', 'int32')})"
        if x.dtype.kind in "iu":
            whole = f"{x}.astype(np.intp)"
        return self.term(f"({whole} % {extent}{self.choose('', '', f' - {extent}')})")

    def unsigned_zero(self, text):
        """Adding zero drops a sign that a tie, or the order of a sum, may choose."""
        x = self.term(text)
        # `False` keeps any dtype, and a later call may bring floats where these are integers.
        return self.term(f"({x} + {0.0 if x.dtype.kind in 'fc' else False})")

    def rounded(self, text, summed="0.0", power=1):
        """An inexact value made exact. The odd factor keeps round values away from ties."""
        return self.term(f"(np.rint(steady({text} * 7.31, {summed}, {power})) + 0.0)")

    def wide_float(self, x):
        if x.dtype in (np.float32, np.float64, np.complex64, np.complex128):
            return x
        return self.term(f"{x}.astype(np.{self.choose('float32', 'float64')})")

    def _ufunc(self, x, depth):
        if self.chance(0.6):
            name = self.random.choice(COMMON)
        else:
            name = self.random.choice([r.name for r in ALL_RULES if x.dtype in r.dtypes])
        first = RULES[name][0]
        if all(rule.ulps for rule in RULES[name]):
            x = self.wide_float(x)
        operands = [x, *(self.other(x, depth) for _ in range(first.ufunc.nin - 1))]
        if self.chance(0.25):
            operands.reverse()
        texts = [operand.text for operand in operands]
        if name in READS_SIGN_OF_NAN:
            texts[-1] = f"not_nan({texts[-1]})"

        def applied(texts):
            if name in OPERATORS and self.chance(0.9):
                return f"({f' {OPERATORS[name]} '.join(texts)})"
            module = "np" if first.module == "numpy" else "special"
            which = f"[{self.choose(0, 1)}]" if first.ufunc.nout > 1 else ""
            return f"{module}.{name}({', '.join(texts)}){which}"

        result = self.term(applied(texts))
        promoted = np.result_type(*(operand.value for operand in operands), result.dtype)
        loop = [rule for rule in RULES[name] if promoted in rule.dtypes]
        if loop and not loop[0].ulps:
            if name == "power":
                return self.term(f"integral({result})")
            return self.unsigned_zero(result.text) if name in TIES_AT_ZERO else result
        if name == "multiply":
            return self.unsigned_zero(applied([f"contractible({', '.join(texts)})", texts[1]]))
        if name in ("power", "float_power"):
            texts[0] = f"finite({texts[0]})"
        elif promoted.kind == "c":
            texts = [f"finite({text})" for text in texts]
        return self.rounded(applied(texts))

    def _where(self, x, depth):
        return self.term(f"np.where({self.mask(x)}, {self.other(x, depth)}, {self.other(x, 0)})")

    def _cast(self, x, depth):
        dtype = self.dtype()
        return self.term(f"castable({x}, {dtype}).astype({dtype})")

    def _composite(self, x, depth):
        require(x.dtype.kind != "c")
        forms = [
            f"np.clip({x}, {self.other(x, 0)}, {self.other(x, 0)})",
            f"{x}.clip(1, 4)",
            f"np.nan_to_num({x})",
            f"np.round({x}, {self.choose(0, 1, -1)})",
            f"({x} ** 2)",
            f"np.polyval([2, s, 1], {x})",
            f"np.select([{self.mask(x)}, {self.mask(x)}], [{x}, 2 * {x}])",
            f"{x}.copy()",
            f"np.zeros_like({x})",
            # These give finite results, which hide the fault of a division by zero.
            f"(s / (s / {x}))",
            f"np.clip(s / {x}, -4, 4)",
        ]
        return self.unsigned_zero(self.random.choice(forms))

    def _axes(self, x, several=True):
        if x.ndim == 0 or self.chance(0.2):
            return "axis=None"
        if several and x.ndim > 1 and self.chance(0.2):
            return f"axis={tuple(self.random.sample(range(x.ndim), 2))}"
        return f"axis={self.axis(x)}"

    def _reduction(self, x, depth, keep=None):
        name = self.choose(
            *"sum sum sum nansum prod max max min nanmax ptp any all count_nonzero argmin argmax"
            " mean var std nanmean linalg.norm bitwise_xor.reduce".split()
        )
        keep = self.chance(0.3) if keep is None else keep
        keywords = self._axes(x, several=name[:3] not in ("arg", "lin")) + ", keepdims=True" * keep
        if name in ("sum", "max", "min") and self.chance(0.15):
            keywords += f", initial=1, where={self.mask(x)}"
        if name in ("mean", "var", "std", "nanmean", "linalg.norm"):
            require(x.dtype != np.float16)
            operand = f"finite({x})" if x.dtype.kind == "c" else x.text
            return self.rounded(f"np.{name}({operand}, {keywords})", x.text, 1 + (name == "var"))
        condition = {"sum": "summable", "nansum": "summable", "prod": "multipliable"}.get(name, "")
        if hasattr(np.ndarray, name) and self.chance(0.7):
            return self.unsigned_zero(f"{condition}({x}).{name}({keywords})")
        return self.unsigned_zero(f"np.{name}({condition}({x}), {keywords})")

    def _normalised(self, x, depth):
        """Reduce, then broadcast back, as softmax does."""
        return self.term(f"({x} - {self._reduction(x, depth, keep=True)})")

    def _scan(self, x, depth):
        name = self.choose(
            "cumsum", "cumsum", "cumprod", "maximum.accumulate", "minimum.accumulate"
        )
        require(name == "cumsum" or x.dtype.kind != "c")
        operands = {"cumsum": f"in_turn({x})", "cumprod": f"in_turn({x}, multipliable)"}
        text = f"np.{name}({operands.get(name, x)}, {self._axes(x, several=False)})"
        return self.unsigned_zero(text) if "accumulate" in name else self.term(text)

    def _joined(self, x, depth):
        y = self.shaped(self.partner(x, depth), x.shape)
        forms = [f"np.array([{x}, {y}])", f"np.stack([{x}, {y}, {x}], {self.choose(0, -1)})"]
        if x.ndim:
            forms += [f"np.concatenate([{x}, {y}], {self.axis(x)})", f"np.hstack([{y}, {x}[::-1]])"]
        return self.term(self.random.choice(forms))

    def _rearranged(self, x, depth):
        axis, shift = self.axis(x), self.choose(1, -1, 2, -5, 19, *self.integers)
        shift = f"{shift} + {COUNTER}" if self.chance(self.restlessness) else shift
        mode = self.choose("constant", "edge", "wrap", "reflect", "symmetric")
        forms = [
            f"np.roll({x}, {shift}, {axis})",
            f"np.roll({x}, {shift}, {self.choose(axis, None)})",
            f"np.pad({x}, {self.choose(1, (2, 0), (1, 3))}, {mode!r})",
            f"np.tile({x}, {self.choose(2, (2, 1))})",
            f"np.repeat({x}, {self.choose(2, 3)}, {axis})",
            f"np.diff({x}, {self.choose(1, 1, 2)}, {axis})",
            f"{x}.flatten()",
        ]
        if x.dtype.kind in "iuf":
            forms += [f"(np.sort({x}, {axis}) + 0)", f"np.gradient({x}, axis={axis})"]
        if x.ndim > 1:
            forms.append(f"np.{self.choose('tril', 'triu')}({x}, {self.choose(0, 1, -2)})")
        return self.term(self.random.choice(forms))

    def _gathered(self, x, depth):
        axis = self.random.randrange(x.ndim)
        before, extent = ":, " * axis, x.shape[axis]
        match self.random.randrange(6):
            case 0:
                return self.term(f"np.take({x}, {self.indices(extent)}, {axis})")
            case 1:
                chosen = f"np.argmax({x}, {axis}, keepdims=True)"
                return self.term(f"np.take_along_axis({x}, {chosen}, {axis})")
            case 2 if x.ndim > 1:
                rows = self.indices(x.shape[0])
                return self.term(f"{x}[{rows}, {self.indices(x.shape[1], rows.shape)}]")
            case 3:
                return self.unsigned_zero(f"summable({x}[{self.mask(x)}]).sum()")
            case 4:
                return self.term(f"np.bincount({self.indices(extent)} % 9, minlength=9)")
        index = self.choose(self.indices(extent).text, f"[0, -1, {extent // 2}]")
        return self.term(f"{x}[{before}{index}]")

    def _selected(self, x, depth):
        """Through a selection, whose length depends on data."""
        rows = self.mask(self.term(f"{x}[:{', 0' * (x.ndim - 1)}]"))
        mask = self.mask(x)
        forms = [
            f"summable({x}[{rows}]).sum(axis=0)",
            f"summable({x}[{mask}] - 1).sum()",
            f"np.max({x}[{rows}][..., ::-1], initial=1)",
            f"np.int64(len({x}[{mask}]))",
            f"np.nonzero({mask})[-1].sum()",
            f"np.concatenate([{x}[{mask}], {x}.ravel()])[:{x.shape[0]}]",
        ]
        return self.unsigned_zero(self.random.choice(forms))

    def _looked_up(self, x, depth):
        require(x.dtype.kind in "iuf")
        line = self.fitted(self.operand(0), (self.choose(3, 8, 40),))
        table, side = f"np.sort({line})", self.choose("left", "right")
        forms = [
            f"np.searchsorted({table}, {x}, {side!r})",
            f"np.digitize({x}, finite({table}))",
            f"np.histogram({x}, np.arange(-3, 4))[0]",
            f"np.median({x}, {self.axis(x)})",
            f"np.choose({self.indices(2, x.shape)}, [{x}, {self.other(x, 0)}])",
            f"np.convolve(contractible({x}.ravel(), {line}), {line}, 'same')",
            f"not_nan({x}).copy().view(np.uint{8 * x.dtype.itemsize})",
        ]
        return self.unsigned_zero(self.random.choice(forms))

    def _product(self, x, depth):
        inner = x.shape[-1]
        shape = self.choose((inner,), (inner, self.choose(2, 3, 16, 20, min(inner, 1200))))
        y = self.fitted(self.operand(depth), shape)
        if y.shape != shape:
            y = self.term(f"({y} + np.zeros({shape}, np.{y.dtype}))")
        left = f"contractible({x}, {y})"
        subscripts = "...i,i->..." if y.ndim == 1 else "...i,ij->j..."
        forms = [f"({left} @ {y})"] * 2 + [f"np.dot({left}, {y})", f"np.tensordot({left}, {y}, 1)"]
        return self.unsigned_zero(self.choose(*forms, f"np.einsum({subscripts!r}, {left}, {y})"))

    def _all_pairs(self, x, depth):
        y = self.fitted(self.operand(0), (self.choose(3, 7, 20, 33),))
        return self.term(self.choose(f"({x}[..., None] - {y})", f"np.add.outer({y}, {x})"))

    def from_form(self, form, x):
        if form in INEXACT:
            x = self.wide_float(x)
            power = INEXACT[form]
            return self.rounded(self.filled(form, x), *((x.text, power) if power else ()))
        text = self.filled(form, x)
        return self.unsigned_zero(text) if form in EXACT_BUT_FOR_ZEROS else self.term(text)

    def _from_any_form(self, x, depth):
        return self.from_form(self.choose(*EXACT, *EXACT_BUT_FOR_ZEROS, *INEXACT), x)

    _FORMS = (
        (_from_any_form, 45),
        (_ufunc, 40),
        (_where, 5),
        (_cast, 5),
        (_composite, 4),
        (_reduction, 16),
        (_normalised, 6),
        (_scan, 4),
        (_joined, 4),
        (_rearranged, 8),
        (_gathered, 7),
        (_selected, 4),
        (_looked_up, 4),
        (_product, 7),
        (_all_pairs, 3),
    )
