"""Random programs of loops, with overflow, bad indices, aliasing and variables that change type."""

import collections
import gc
import os
import random
import re
from types import SimpleNamespace

import numpy as np

import lazyjit
from lazyjit.loops.lessons import Surprise
from tests.loops.comparing import always_hot, bailing_out, defined, difference
from tests.loops.grammar import FEATURES, INDICES, LEAVES, PRELUDE, TEMPLATES

_REALS = ["f8", "f8", "f8", "f8", "f8", "f8", "f4", "f4", "f2", "c16", "i8", "i4", "u1"]
_WHOLES = ["i8", "i8", "i8", "i8", "i4", "i2", "u1", "i1", "u8"]
_VARIABLES = {"P": "pq", "S": "stu", "R": "rw"}
_PARAMETERS = (
    "a, b, k, m, long, n, big, model, twin, box, rng, old, stack, values, graph, kept, "
    "table, tally, seen, queue, heap, groups, out, s, flag"
)
_COMPREHENSIONS = [
    "out += [($f, $i) for h in range(n) if $c for x in (1, t)]",
    "out.append(np.array([$f for h in range(n) if $c]))",
    "out.append(np.array([$i if h != 4 else $f for h in range(n)]))",
    "out.append(np.array([$i if h % 2 else k[h] for h in range(n) for z in range(h)]))",
]
_CALLS = 8


class _Writer:
    """A program has few features, so that it is short and still uses each of them often."""

    def __init__(self, rng):
        self.rng, self.lines, self.indices = rng, [], []
        self.features = rng.sample(FEATURES, rng.choice([1, 2, 2, 3]))
        self.is_independent = rng.random() < 0.14
        self.statements = rng.randint(2, 4)  # that are yet to be written

    def template(self, letter):
        table = TEMPLATES[letter]
        special = [table[feature] for feature in self.features if feature in table]
        is_special = special and self.rng.random() < (0.8 if letter == "S" else 0.5)
        return self.rng.choice(self.rng.choice(special) if is_special else table["core"])

    def index(self, depth):
        if "indices" in self.features and self.rng.random() < 0.25:
            return self.rng.choice(
                ["@ + 1", "@ + 1", "@ - 7", "2 * @", "n", "$i", "k[@]", "-@ - 2"]
            )
        return self.rng.choice(INDICES[: None if depth > 0 else 9])

    def expression(self, letter, depth):
        if letter == "x":
            index = self.index(depth)
            return self.filled(f"({index})" if " " in index else index, depth)
        is_leaf = depth <= 0 or self.rng.random() < 0.15
        return self.filled(
            self.rng.choice(LEAVES[letter]) if is_leaf else self.template(letter), depth
        )

    def filled(self, template, depth):
        template = re.sub(
            r"(?<! )@|@(?! [$bm])", lambda _: self.rng.choice(self.indices or "0"), template
        )
        return re.sub(r"\$(\w)", lambda found: self.expression(found[1], depth - 1), template)

    def line(self, level, text):
        self.lines.append("    " * level + text)

    def simple(self, level):
        self.statements -= 1
        names = {letter: self.rng.choice(names) for letter, names in _VARIABLES.items()}
        template = re.sub(r"\b[PSR]\b", lambda found: names[found[0]], self.template("S"))
        self.line(level, self.filled(template, self.rng.randint(2, 3)))

    def statement(self, level, nesting):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.16 and nesting < 3:
            self.loop(level, nesting + 1)
        elif roll < 0.32 and level < 6:
            self.line(level, self.filled("if $c:", 3))
            self.statement(level + 1, nesting)
            if rng.random() < 0.3:
                ending = rng.choice(["break", "continue", "continue", "return s, $i"])
                self.line(level + 1, self.filled(ending, 1))
            if rng.random() < 0.3:
                self.line(level, "else:")
                self.simple(level + 1)
        elif roll < 0.38:
            self.line(level, self.filled("if @ % 3 == 1:", 1))
            self.line(level + 1, self.template("R"))
        else:
            self.simple(level)

    def loop(self, level, nesting):
        index, header = "ijh"[nesting - 1], self.template("L")
        if header == "while":
            test = self.rng.choice(["", "", " and ($c or $c)"])
            self.line(level, f"{index} = -1")
            self.line(level, self.filled(f"while {index} < n - 1{test}:", 2))
            self.line(level + 1, f"{index} += 1")
        else:
            self.line(level, self.filled(header.replace("@", index), 2))
        self.indices.append(index)
        self.statement(level + 1, nesting)
        while self.statements > 0 and (nesting == 1 or self.rng.random() < 0.5):
            self.statement(level + 1, nesting)
        self.indices.pop()
        if self.rng.random() < 0.1:
            self.line(level, "else:")
            self.simple(level + 1)

    def independent_loop(self, level):
        """One that threads may share, or that falls just short of that."""
        rng, self.indices = self.rng, ["i"]
        headers = ["range(n)", "range(n)", "range(5, -1, -1)", "range(-2, 4)", "range(1, 6, 2)"]
        self.line(
            level, rng.choice([f"for i in {x}:" for x in headers] + ["for i, u in enumerate(a):"])
        )
        for _ in range(rng.choice([1, 1, 2])):
            opening = rng.choice([None, None, None, "for j in range(i):", "if a[i] > 0:"])
            if opening:
                self.line(level + 1, opening)
            self.line(level + 1 + bool(opening), self.filled(self.template("T"), 2))
        if rng.random() < 0.2:
            self.line(level + 1, "if a[i] > 2: break")

    def program(self):
        rng = self.rng
        first = rng.choice(["0", "0.0", "a[1]"])
        for line in (
            "global COUNT, GAIN",
            "GAIN = 1.5",
            "COUNT, mode, nothing, report = 0, 'on' if flag else 'off', None, box.report",
            f"p, q, t, u, x, r, w, v = 0, 1, {first}, 1.5, 0.25, a * 1, b, long[:9]",
            "report(0, 0)",  # with this, a trace has had an effect and cannot start again
            "if flag: late = 1.0",
        ):
            self.line(1, line)
        if "helpers" in self.features:
            self.line(1, "def inner(z):")
            for line in ("nonlocal u", "u = u * 0.5 + t", "return z + b[1]"):
                self.line(2, line)
        names = "a b m p q s t u x r w v stack values table seen COUNT".split()
        kept = ", ".join(name for name in names if rng.random() < 0.8)
        if is_guarded := rng.random() < 0.5:
            self.line(1, "try:")
        if self.is_independent:
            self.independent_loop(1 + is_guarded)
        else:
            self.loop(1 + is_guarded, 1)
        if is_guarded:
            self.line(1, "except (ArithmeticError, LookupError, ValueError, TypeError) as error:")
            self.line(2, "out.append(error)")
        if rng.random() < 0.1:
            self.indices = ["h"]
            self.line(1, self.filled(rng.choice(_COMPREHENSIONS), 2))
        self.line(1, f"return [{kept}{', i' * bool(kept and rng.random() < 0.5)}]")
        return f"{PRELUDE}def f({_PARAMETERS}):\n" + "\n".join(self.lines) + "\n"


def _report(first, second):
    os.getpid()
    return 0.5 if type(first) is float else 2


def _arguments(model_class, types_seed, seed):
    """Types and layouts follow the first seed, and values and aliasing the second."""
    choose, rng = random.Random(types_seed), np.random.default_rng(seed)
    is_odd = rng.random() < 0.4

    def array(shape, dtype):
        values = rng.normal(size=shape) * 3
        if dtype[0] in "fc" and is_odd and rng.random() < 0.5:
            odd = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1e300, 3e38, 6e4])
            values.flat[rng.integers(values.size)] = odd
        with np.errstate(all="ignore"):
            made = (abs(values) if dtype[0] == "u" else values).astype(dtype)
        return made + 1j * rng.normal(size=shape).astype("f4") if dtype[0] == "c" else made

    real = choose.choice(_REALS)
    m = array((6, 6), choose.choice([real, real, "f8"]))
    m = choose.choice([m, m, m, m.T, m[::-1]])
    whole = array(13, real)
    a = choose.choice([whole[:6].copy(), whole[:6], whole[:12:2], m[1]])
    apart = array(6, real)
    overlapping = [
        apart,
        whole[1:7],
        whole[:6],
        a if a.dtype == real and a.flags.c_contiguous else apart,
    ]
    b = choose.choice(
        [*[overlapping[rng.integers(4)]] * 4, array(6, choose.choice(_REALS)), m[:, 2]]
    )
    k = array(6, choose.choice(_WHOLES))
    if is_odd and rng.random() < 0.4:
        k[rng.integers(6)] = np.iinfo(k.dtype).max
    if choose.random() < 0.02:
        b.flags.writeable = False
    model = model_class(choose.choice([0, 0.5, np.float32(1)]))
    twin = (
        model
        if (rng if choose.random() < 0.3 else choose).random() < 0.4
        else model_class(model.level)
    )
    box = SimpleNamespace(array=array(6, real), report=_report)
    generators = (
        np.random.Generator(np.random.SFC64(seed)),
        np.random.RandomState(np.random.SFC64(seed)),
    )
    lists = [1, 2**40], array(6, "f8").tolist(), [[1], [2, 3], [0]], [array(6, real)]
    counts = collections.Counter([1, 1, 3]), {1, 4}, collections.deque([2, 0])
    objects = {0: 1, 1: 2, 2: 4}, *counts, [(0.5, 1)], collections.defaultdict(list)
    sizes = (
        int(rng.choice([0, 1, 5, 6, 6, 6, 6, 6, 6, 7])),
        2**63 - int(rng.choice([1, 3, 9, 2**62])),
    )
    first, flag = (
        choose.choice([0, 1.0, np.float64(2)]),
        bool((rng if choose.random() < 0.2 else choose).random() < 0.85),
    )
    return (
        a,
        b,
        k,
        m,
        array(37, real),
        *sizes,
        model,
        twin,
        box,
        *generators,
        *lists,
        *objects,
        [],
        first,
        flag,
    )


def source_of(seed):
    return _Writer(random.Random(seed)).program()


def _habits(rng):
    """How the compiler behaves. Most programs get one version, which never learns better."""
    surprises = (Surprise.WRAPS, Surprise.FAULTS, Surprise.RESUMES)
    expected = frozenset(each for each in surprises if rng.random() < 0.3)
    learns = rng.random() < 0.25
    return {
        "FIRST_EXPECTED": expected,
        "MOST_REVISIONS": 3 * learns,
        "MOST_DETOURS": 0 if learns else 1 << 30,
        "FIRST_CAPACITY": rng.choice([1 << 16] * 9 + [64]),
    }


def first_difference(seed):
    """How a program's compiled loops differ from its plain ones, or None."""
    rng, text = random.Random(f"calls {seed}"), source_of(seed)
    namespace, habits = defined(text), _habits(rng)
    changes_types, is_traced = rng.random() < 0.1, rng.random() < 0.1
    can_pause = Surprise.RESUMES in habits["FIRST_EXPECTED"] or not habits["MOST_DETOURS"]
    for call in range(_CALLS):
        types_seed = seed + (changes_types and call == _CALLS - 1)
        modes = rng.choice(
            [None, None, None, {"all": "ignore"}, {"all": "raise", "under": "ignore"}]
        )
        pause = rng.choice([1 << 20, 1 << 20, 600 if can_pause else 1 << 20])

        def make_args(types_seed=types_seed, call=call):
            return _arguments(namespace["Model"], types_seed, seed * _CALLS + call)

        traced = lazyjit.trace(namespace["f"]) if is_traced and call == 1 else None
        with (
            always_hot(pause, rng.choice([0, 0, 0, 0, 20_000]), **habits),
            bailing_out(after=rng.choice([2, 2, 3, 5])),
        ):
            if found := difference(namespace["f"], make_args, modes, traced):
                return f"call {call} under {modes}: {found}\n{_numbered(text)}"
        if "ticks" in _numbered(text):
            # A generator that is collected later would restore this call's modes in another's.
            with np.errstate():
                gc.collect()
    return None


def _numbered(text):
    lines = list(enumerate(text.splitlines(), 1))[PRELUDE.count("\n") + 7 :]
    return "\n".join(f"{number:3} {line}" for number, line in lines)
