"""Random programs of loops, with overflow, bad indices, aliasing and variables that change type."""

import os
import random
from types import SimpleNamespace

import numpy as np

import lazyjit
from tests.loops.comparing import always_hot, bailing_out, defined, difference

_REALS = ["f8", "f8", "f8", "f8", "f4", "f4", "f2", "c16", "i8", "i4", "u1"]
_WHOLES = ["i8", "i8", "i8", "i4", "i2", "u1", "i1", "u8"]
_INTEGERS, _FLOATS, _ROWS = ["p", "q"], ["s", "t", "u"], ["r", "w"]
_PRELUDE = """\
import math
import numpy as np

GAIN, COUNT, STEPS = 1.5, 0, [(0, 1), (1, -1), (2, 0)]

def blend(x, y=0.25):
    if x > y:
        return x - y
    z = x * y
    return z

def bump(array, at):
    array[at] += 1
    for k in range(2):
        if array[k] > 2:
            return k
    return at

class Model:
    def __init__(self, level):
        self.level, self.seen = level, 0

    def feed(self, value):
        self.seen += 1
        self.level = 0.5 * self.level + value
        return self.level

"""


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.indices = rng, [], []
        self.features = {
            name for name in ("rows", "lists", "draws", "state", "helpers") if rng.random() < 0.4
        }
        self.features |= {"risk"} if rng.random() < 0.5 else set()

    def pick(self, *choices):
        """One of some templates, each of which may need a feature: `rows: ...`."""
        able = [x for x in choices if ": " not in x[:9] or x.partition(": ")[0] in self.features]
        template = self.rng.choice(able)
        return template.partition(": ")[2] if ": " in template[:9] else template

    def fill(self, template, depth):
        parts = template.split("$")
        for position in range(1, len(parts)):
            writer = getattr(self, f"_{parts[position][0]}")
            parts[position] = writer(depth - 1) + parts[position][1:]
        return "".join(parts)

    def _x(self, depth):
        """An index, which is usually in bounds."""
        if self.rng.random() < 0.04 and "risk" in self.features:
            return self._i(depth)
        index = self.rng.choice([*self.indices, *self.indices, "0", "-1", "2"])
        return self.fill(
            self.pick(*[index] * 4, f"{index} - 1", "$i % 6", "int(k[$x]) % 5")
            if depth > 0
            else index,
            depth,
        )

    def _i(self, depth):
        if depth <= 0:
            return self.rng.choice([*_INTEGERS, *self.indices, "n", "1", "3", "-2", "k[1]"])
        template = self.pick(
            *(
                "$i",
                "k[$x]",
                "($i + $i)",
                "($i - $i)",
                "($i * $i % 1000003)",
                "($i // 3)",
                "($i & $i)",
            ),
            *(
                "min($i, $i)",
                "max($i, $i, 2)",
                "abs($i)",
                "($i if $c else $i)",
                "len(a)",
                "m.shape[1]",
            ),
            *("($i ^ $i >> 2)", "int($c)", "(1, 4, 2)[$x % 3]", "sum($i for _ in range(2))"),
            *(
                "risk: ($i // $i)",
                "risk: ($i % $i)",
                "risk: int($f)",
                "risk: round($f)",
                "((n + int($i)) * 4611686018427387905 >> 61)",
            ),
            *(
                "risk: ($i * 4611686018427387 % 2**70)",
                "risk: ($i << 31 << 31 >> 60)",
                "risk: math.floor($f)",
            ),
            *("rows: $r.argmax()", "rows: ($r > 0).sum()", "rows: k[$s].sum()", "rows: len(a[$s])"),
            *(
                "lists: len(stack)",
                "lists: stack[-1]",
                "lists: graph[$x % 3][0]",
                "lists: STEPS[$x % 3][1]",
            ),
            *(
                "draws: rng.integers(5)",
                "draws: rng.integers(-3, 2**40)",
                "draws: old.randint(1, 9)",
            ),
            *(
                "draws: rng.poisson(2.5)",
                "state: model.seen",
                "state: COUNT",
                "helpers: bump(k, $x)",
            ),
        )
        return self.fill(template, depth)

    def _f(self, depth):
        if depth <= 0:
            return self.rng.choice([*_FLOATS, *_FLOATS, "0.5", "-1.25", "2", "a[0]", "x"])
        inexact = (
            "np.sin($f)",
            "np.exp(-abs($f))",
            "risk: np.log($f)",
            "risk: $f ** 2",
            "risk: abs($f) ** 0.7",
        )
        inexact += (
            "rows: $r.sum()",
            "rows: np.dot($r, $r)",
            "rows: ($r @ $r)",
            "rows: np.mean($r)",
        )
        inexact += (
            "rows: np.linalg.norm($r)",
            "rows: (a[$s] * 2).sum()",
            "rows: (a[:$x] @ b[:$x])",
        )
        template = self.pick(
            *(
                "$f",
                "a[$x]",
                "b[$x]",
                "m[$x, $x]",
                "m[$x][$x]",
                "($f + $f)",
                "($f - $f)",
                "($f * $f)",
                "($f * $i)",
            ),
            *(
                "($f / 4)",
                "min($f, $f)",
                "max($f, $f)",
                "abs($f)",
                "(-$f)",
                "($f if $c else $f)",
                "float($i)",
            ),
            *(
                "($f or $f)",
                "math.sqrt(abs($f))",
                "math.cos($i)",
                "np.float32($i)",
                "np.maximum($f, $f)",
                "($i / 2)",
            ),
            *(
                "risk: ($f / $f)",
                "risk: ($f % $f)",
                "risk: ($f * 1e30)",
                "(a[$x] * 9e307 * 0 + $f)",
                "(1 / (b[$x] * 0 * $f))",
                "risk: math.log($f)",
                "risk: math.exp($f)",
            ),
            *("risk: np.sqrt($f)", "risk: late", "risk: float($f)"),
            *("rows: $r[$x]", "rows: $r.max()", "rows: a[$s].min()", "rows: sum(b[$s])"),
            *(
                "lists: values[$x]",
                "draws: rng.random()",
                "draws: rng.normal($f, 2)",
                "draws: old.randn()",
            ),
            *("draws: rng.uniform(-1, $f)", "draws: old.normal(1, 3)", "draws: old.exponential(2)"),
            *("draws: rng.exponential()", "draws: old.rand()", "draws: rng.gamma(2, 0.5)"),
            *("state: model.level", "state: twin.level", "state: box.array[$x]", "state: GAIN"),
            *(
                "helpers: blend($f)",
                "helpers: blend($f, y=$f)",
                "helpers: model.feed($f)",
                "helpers: inner($f)",
            ),
            *inexact,
        )
        return self.fill(template, depth)

    def _s(self, depth):
        return self.fill(
            self.pick("$x:", ":$x", "$x:$x", "::-1", "$x::2", "$i:$i", "$x:$x:-2", ":"), depth
        )

    def _r(self, depth):
        """A row of six."""
        if depth <= 0:
            return self.rng.choice([*_ROWS, "a", "b", "m[1]"])
        inexact = (
            "np.exp(-abs($r))",
            "np.sin($r)",
            "(m @ $r)",
            "($r @ m)",
            "(m.T @ m)[$x]",
            "risk: (abs($r) ** 1.5)",
        )
        template = self.pick(
            *(
                "$r",
                "m[$x]",
                "m[:, $x]",
                "m.T[$x]",
                "$r[::-1]",
                "($r + $r)",
                "($r * $f)",
                "($f - $r)",
                "$r.copy()",
            ),
            *(
                "np.minimum($r, $f)",
                "abs($r)",
                "($r ** 2)",
                "a[k % 6]",
                "np.where($r > 0, $r, $f)",
                "np.zeros(6)",
            ),
            *(
                "np.array([$f, $f, 1, 2, $i, 3])",
                "(m + $r).max(axis=0)",
                "(m * $r[:, None]).argmin(axis=1)",
            ),
            *(
                "np.outer($r, $r)[$x]",
                "np.ones_like(a)",
                "np.eye(6)[$x]",
                "risk: ($r / $r)",
                "risk: np.sqrt($r)",
                "risk: a[k]",
            ),
            *(
                "risk: (k // k[::-1])",
                "risk: a[$s]",
                "draws: rng.standard_normal(6)",
                "draws: old.rand(6)",
            ),
            *inexact,
        )
        return self.fill(template, depth)

    def _c(self, depth):
        template = self.pick(
            *(
                "$f < $f",
                "$f >= 0",
                "$i == $i",
                "$i > 2",
                "$x % 2",
                "0 <= $i < 5",
                "$i in (1, 2)",
                "flag",
            ),
            *(("not $c", "($c and $c)", "($c or $c)") if depth > 0 else ()),
            *(
                "mode == 'on'",
                "nothing is None",
                "math.isnan(abs($f))",
                "rows: ($r > 0).any()",
                "lists: stack",
            ),
        )
        return (
            f"bool({self.fill(template, depth)})"
            if template in ("stack", "$x % 2")
            else f"({self.fill(template, depth)})"
        )

    def line(self, level, text):
        self.lines.append("    " * level + text)

    def simple(self, level):
        integer, real, row = (self.rng.choice(names) for names in (_INTEGERS, _FLOATS, _ROWS))
        template = self.pick(
            *(
                f"{integer} = $i",
                f"{integer} += $i",
                f"{real} = $f",
                f"{real} += $f",
                f"{real} *= 0.5",
            ),
            *("a[$x] = $f", "b[$x] += $f", "m[$x, $x] = $f", "k[$x] = $i % 100", "m[$x][$x] -= $f"),
            *(
                "s, t = t, $f",
                "a[$x], b[$x] = b[$x], $f",
                "p, q = divmod($i, 5)",
                "a, b = b, a",
                "late = $f",
            ),
            *(
                "risk: k[$x] += $i",
                "risk: k[$x] = $f",
                f"risk: {real} = $i",
                "risk: assert $c or $c, 'no'",
            ),
            *(
                f"rows: {row} = $r",
                f"rows: {row} = {row} * 0.5 + $r",
                "rows: r, w = w, $r",
                "rows: m[$x] = $r",
                f"rows: out.append({row})",
                "rows: out.append($r)",
            ),
            *(
                "rows: a[$s] = $f",
                "rows: m[:, $x] += $r",
                "rows: a[1:] = b[:-1]",
                "rows: b[:$x] *= $f",
            ),
            *(f"rows: {row}[$x] = $f", f"rows: {row} -= $r", "rows: m[1:, 1:] = m[:-1, :-1] * 0.5"),
            *(
                "rows: m[$x, :2] = $f, $f",
                "rows: a[::2] = b[:3]",
                "rows: s, t = $r[:2]",
                "rows: m[:2] = $r",
            ),
            *(
                "lists: stack.append($i)",
                "lists: stack = [$i, 2]",
                "lists: values = [$f * z for z in range(6)]",
                "lists: values[$x] = $f",
                "lists: out.append(($i, $f))",
            ),
            *(
                f"lists: {integer} = stack.pop() if len(stack) > 1 else 0",
                "lists: graph[$x % 3].append($i)",
            ),
            *(
                "state: model.level = $f",
                "state: twin.seen += 1",
                "state: COUNT += 1",
                "state: box.array[$x] = $f",
            ),
            *("state: box.array, a = a, box.array", "helpers: bump(b, $x)", "helpers: inner($f)"),
        )
        self.line(level, self.fill(template, self.rng.randint(2, 4)))

    def statement(self, level, nesting):
        roll = self.rng.random()
        if roll < 0.16 and nesting < 3:
            self.loop(level, nesting + 1)
        elif roll < 0.34 and level < 6:
            self.line(level, self.fill("if $c:", 3))
            self.block(level + 1, nesting, 2)
            if self.rng.random() < 0.3:
                self.line(
                    level + 1,
                    self.fill(self.pick("break", "continue", "continue", "return s, $i"), 2),
                )
            if self.rng.random() < 0.4:
                self.line(level, "else:")
                self.block(level + 1, nesting, 2)
        elif roll < 0.40:
            self.line(level, self.fill("if $x % 3 == 1:", 1))
            rare = (
                "out.append(f'{s} {p}')",
                "a[0] = report(t, model.seen)",
                "t = report(s, a)",
                "out.append(r)",
            )
            self.line(
                level + 1,
                self.pick(*rare, "out.append([p + z for z in range(2)])", "risk: del late"),
            )
        else:
            self.simple(level)

    def block(self, level, nesting, most):
        for _ in range(self.rng.randint(1, most)):
            self.statement(level, nesting)

    def loop(self, level, nesting):
        index, outer = "ijh"[nesting - 1], list(self.indices)
        header = self.pick(
            *["for @ in range(n):"] * 3,
            *("for @ in range(1, 5):", "for @ in range($x, -1, -1):", "for @, x in enumerate(a):"),
            *(
                "for @, (x, u) in enumerate(zip(b, m[0]), start=-1):",
                "for @ in reversed(range(n)):",
            ),
            *(
                "for @, q in ((0, 1), (2, -1), (1, 5)):",
                "while",
                "while",
                "rows: for @, w in enumerate(m):",
            ),
            *(
                "lists: for @, p in STEPS:",
                "lists: for @, x in zip(range(5), values):",
                "risk: for @ in k:",
            ),
        )
        if header == "while":
            self.line(level, f"{index} = -1")
            self.line(
                level, self.fill(f"while {index} < n - 1{self.pick('', ' and ($c or $c)')}:", 2)
            )
            self.line(level + 1, f"{index} += 1")
        else:
            self.line(level, self.fill(header.replace("@", index), 2))
        self.indices.append(index)
        self.block(level + 1, nesting, 5 - nesting)
        self.indices = outer
        if self.rng.random() < 0.15:
            self.line(level, "else:")
            self.simple(level + 1)

    def program(self):
        rng = self.rng
        self.line(
            0,
            "def f(a, b, k, m, n, model, twin, box, rng, old, stack, values, graph, out, s, flag):",
        )
        self.line(1, "global COUNT")
        self.line(1, "COUNT, mode, nothing, report = 0, 'on' if flag else 'off', None, box.report")
        self.line(
            1,
            f"p, q, t, u, x, r, w = 0, 1, {rng.choice(['0', '0.0', 'a[1]'])}, 1.5, 0.25, a * 1, b",
        )
        self.line(1, "report(0, 0)")  # with this, a trace has had an effect and cannot start again
        self.line(1, "if flag: late = 1.0")
        if "helpers" in self.features:
            for line in (
                "def inner(z):",
                "    nonlocal u",
                "    u = u * 0.5 + t",
                "    return z + b[1]",
            ):
                self.line(1, line)
        kept = ", ".join(name for name in "a b p q s t u x r w COUNT".split() if rng.random() < 0.7)
        is_guarded = rng.random() < 0.4
        if is_guarded:
            self.line(1, "try:")
        self.loop(1 + is_guarded, 1)
        if is_guarded:
            self.line(1, "except (ArithmeticError, LookupError, ValueError) as error:")
            self.line(2, "out.append(type(error).__name__)")
        if rng.random() < 0.25:
            self.indices = ["h"]
            self.line(1, self.fill("out += [($f, $i) for h in range(n) if $c for x in (1, t)]", 2))
        self.line(1, f"return [{kept}{', i' * bool(kept and rng.random() < 0.5)}]")
        return _PRELUDE + "\n".join(self.lines) + "\n"


def _report(first, second):
    os.getpid()
    return 0.5 if type(first) is float else 2


def _arguments(model_class, types_seed, seed):
    """The types and the aliasing follow the first seed, and the values the second."""
    choose, rng = random.Random(types_seed), np.random.default_rng(seed)

    def array(shape, dtype):
        values = rng.normal(size=shape) * 3
        if dtype[0] in "fc" and rng.random() < 0.25:
            values.flat[rng.integers(6)] = rng.choice([0.0, -0.0, np.inf, np.nan, 1e300, 3e38, 6e4])
        with np.errstate(all="ignore"):
            made = (abs(values) if dtype[0] == "u" else values).astype(dtype)
        return made + 1j * rng.normal(size=shape) if dtype[0] == "c" else made

    real = choose.choice(_REALS)
    m = array((6, 6), choose.choice([real, real, "f8"]))
    m = choose.choice([m, m, m.T, m[::-1]])
    whole = array(13, real)
    a = choose.choice([whole[:6].copy(), whole[:6], whole[:12:2], m[1]])
    b = choose.choice([array(6, real), array(6, choose.choice(_REALS)), a, whole[1:7], m[:, 2]])
    k = array(6, choose.choice(_WHOLES))
    if rng.random() < 0.15:
        k[rng.integers(6)] = np.iinfo(k.dtype).max
    if choose.random() < 0.03:
        b.flags.writeable = False
    model = model_class(choose.choice([0, 0.5, np.float32(1)]))
    twin = model if rng.random() < 0.3 else model_class(1.0)
    box = SimpleNamespace(array=array(6, real), report=_report)
    generators = np.random.default_rng(seed), np.random.RandomState(seed)
    lists = [1, 2], array(6, "f8").tolist(), [[1], [2, 3], [0]], []
    n, first = int(rng.choice([0, 1, 5, 6, 6, 6, 6, 7])), choose.choice([0, 1.0, np.float64(2)])
    return a, b, k, m, n, model, twin, box, *generators, *lists, first, bool(rng.random() < 0.8)


def source_of(seed):
    return _Writer(random.Random(seed)).program()


def first_difference(seed, calls=6):
    """How a program's compiled loops differ from its plain ones, or None."""
    rng, text = random.Random(seed), source_of(seed)
    namespace = defined(text)
    for call in range(calls):
        types_seed = seed + (call == calls - 1)
        modes = rng.choice(
            [None, None, None, {"all": "ignore"}, {"all": "raise", "under": "ignore"}]
        )
        pause, cost = rng.choice([(1 << 20, 0), (1 << 20, 0), (3000, 0), (1 << 20, 20_000)])

        def make_args(types_seed=types_seed, call=call):
            return _arguments(namespace["Model"], types_seed, seed * calls + call)

        traced = lazyjit.trace(namespace["f"]) if call == 1 and seed % 3 == 0 else None
        with always_hot(pause, cost), bailing_out(after=rng.choice([2, 2, 3, 5])):
            if found := difference(namespace["f"], make_args, modes, traced):
                return f"call {call} under {modes}: {found}\n{_numbered(text)}"
    return None


def _numbered(text):
    lines = list(enumerate(text.splitlines(), 1))[_PRELUDE.count("\n") :]
    return "\n".join(f"{number:3} {line}" for number, line in lines)
