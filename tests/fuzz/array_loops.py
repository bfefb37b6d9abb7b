"""Random loops over whole arrays, run plainly and with their turns repeated.

The arithmetic is exact, so the two must agree in every bit, type, error and line of output.
"""

import io
import random
from contextlib import ExitStack, contextmanager, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import lazyjit
from lazyjit.loops import sites
from lazyjit.tracing.repeating import pieces, repeater
from lazyjit.tracing.rewrite import repeats
from lazyjit.tracing.state import costs, loop_choice
from lazyjit.tracing.state.loop_choice import Choice, LoopMeter, Way
from tests.loops.comparing import defined, observed

WIDTH, ROWS = 6, 40
WAYS = ("kernels", "exact", "python")

PRELUDE = """
import numpy as np
TOTAL = 0

class Tally:
    def __init__(self):
        self.count = 0
    def __enter__(self):
        return self
    def __exit__(self, kind, *_):
        return kind is IndexError

def smooth(x, weight=0.5):
    return weight * (x + np.roll(x, 1))

def counted(n, log):
    for k in range(n):
        log.append(("item", k))
        yield k

def foreign(log, value):
    log.insert(len(log), repr(np.asarray(value).tolist()))
"""
HEADERS = (
    *["for t in range(n):"] * 3,
    "for t in range(n - 1, 0, -2):",
    "for t, row in enumerate(table[:n]):",
    "for t, row in zip(range(n), table):",
    "for t in counted(n, log):",
    "for t in iter(range(n)):",
    "for t in [3, 1, 2] * (n // 3):",
    "while (t := t + 1) < n:",
    "while (t := t + 1) < n and u.max() < 1e6:",
)
ARRAYS = ("u", "v", "w", "state.field", "row", "table[t % 40]", "out[t % 40]")
NUMBERS = ("s", "t", "0.5", "2", "state.rate", "u[0]", "v.max()", "float(w.min())", "rates[t % 3]")
TESTS = (
    *("t % 7 == 3", "t % 2", "t == 11", "t > 25", "s > 3", "state.is_on"),
    *("u[1] > v[2]", "(w < 0).any()", "u.max() > 40", "len(frames) < 5"),
)
STATEMENTS = (
    *["{x} = {a}"] * 5,
    *["{x} += {a}", "{x}[1:] = ({a})[:-1]", "{x}[t % 6] = {n}", "out[t % 40] = {a}"] * 2,
    *("u, v = v, u", "u, v, w = v, w, {a}", "w = u", "row[:] = {a}", "{x}[{x} > 3] = {n}"),
    *("spare = {a}\n{x} = spare - v", "late = {a}", "late = t", "{x} = smooth({a})"),
    *("{x} = inner({a})", "scale = {n}", "s = s * 0.5 + {n}", "s += 1", "s = u.min()"),
    *("state.field = {a}", "state.field += {a}", "state.steps += 1", "TOTAL += t"),
    *("state.is_on = not state.is_on", "frames.append({a})", "frames.append(u.copy())"),
    *("{x} = frames[-1] * 0.5", "seen[t % 4] = {n}", "{x} = {x} + rng.integers(0, 3, 6)"),
    *("{x} = u[order]", "{x} = {x}.astype(np.float32)", "s = s + len(u[: t % 5])"),
    *("for k in range(2):\n    {x} = {x} * 0.5 + k", "{x} = sum([v * k for k in (1, 2)])"),
    *("for k in range(9 + t % 2):\n    {x} = {x} * 0.5 + v\n    if k > t: break",),
    "try:\n    {x} = {x} + table[t + 20]\nexcept IndexError:\n    s = -1",
    "with np.errstate(all='ignore'):\n    {x} = np.minimum(u / (v * 0), 9)",
)
RARE = (
    *("print(t, u[0])", "foreign(log, {a})", "name = f'at {{t}}'\nlog.append(name)"),
    *("break", "continue", "return 'left', u, t", "raise ValueError(t)", "del late"),
    *("{x} = u[order + t]", "s = 1 / (t - 11)", "{x} = {x} + late", "u = u[:5]", "late = {a}"),
)
ITEMS = ("{a}", "inner({a}).max()", "({a}, t)", "foreign(log, {a})", "u[order + t // 20]")
SURROUNDINGS = (
    *[("", "")] * 4,
    ("try:", "except (ValueError, IndexError, ZeroDivisionError):\n    log.append((u, v, s))"),
    ("try:", "finally:\n    log.append((u, w, t))"),
    ("with Tally():", ""),
    ("for again in (0, 1):", ""),
    ("if n:", ""),
)


def _indented(text):
    return "".join(f"    {line}\n" for line in text.splitlines())


class _Writer(random.Random):
    def array(self, depth=2):
        if not depth or self.random() < 0.2:
            return self.choice(ARRAYS)
        a, b, n = self.array(depth - 1), self.array(depth - 1), self.choice(NUMBERS)
        forms = f"(({a} - {b}) * 0.5)", f"({a} * 0.25 + {n})", f"np.maximum({a}, {b})"
        return self.choice((*forms, f"{a}[::-1]", f"np.where({a} > 2, {n}, {b})"))

    def filled(self, forms):
        parts = {"x": self.choice("uvw"), "a": self.array(), "n": self.choice(NUMBERS)}
        return self.choice(forms).format(**parts) + "\n"

    def block(self, depth):
        text = ""
        for _ in range(self.randint(1, 2 + depth)):
            if depth and self.random() < 0.25:
                first = self.block(depth - 1) * (self.random() < 0.6)
                text += f"if {self.choice(TESTS)}:\n" + _indented(first + self.filled(RARE))
                text += f"else:\n{_indented(self.block(0))}" * (self.random() < 0.25)
            else:
                text += self.filled(RARE[:3] if self.random() < 0.06 else STATEMENTS)
        return text

    def program(self):
        loop = f"{self.choice(HEADERS)}\n{_indented(self.block(2))}"
        loop += f"else:\n{_indented(self.block(0))}" * (self.random() < 0.2)
        if self.random() < 0.1:
            items = self.choice(("t in range(n)", "t, row in enumerate(table[:n])", "row in table"))
            test = f" if {self.choice(TESTS)}" * (self.random() < 0.4)
            loop = f"frames += [{self.filled(ITEMS).strip()} for {items}{test}]\n"
        before, after = self.choice(SURROUNDINGS)
        loop = f"{before}\n{_indented(loop)}{after}\n" if before else loop
        kept = self.sample(
            ["u", "v", "w", "s", "t", "frames", "[*seen.items()]", "row", "TOTAL"], 5
        )
        kept += ["late"] * (self.random() < 0.1)
        body = (
            "global TOTAL\nTOTAL, s, t, scale, frames, seen = 0, 1, 0, 2, [v], {}\n"
            "w, row, out = u * 2, table[0], np.zeros((40, 6))\n"
            "def inner(x):\n    return x * 0.5 - scale\n"
            f"if n < 0:\n    late = 0\n{loop}return out, {', '.join(kept)}\n"
        )
        body = "foreign(log, n)\n" * (self.random() < 0.3) + body
        head = "def f(u, v, table, order, rates, state, rng, log, n):\n"
        outer = "def g(*args):\n    result = f(*args)\n    return result, args[0] + 1\n"
        return PRELUDE + head + _indented(body) + outer


def _arguments(seed, turns):
    rng = np.random.default_rng(seed)
    u, v, field, *table = rng.integers(0, 5, (3 + ROWS, WIDTH)).astype(float)
    state = SimpleNamespace(field=field.copy(), rate=0.25, steps=0, is_on=False)
    order, u = rng.permutation(WIDTH), u.copy()
    v = u if seed % 7 == 0 else v.copy()
    return u, v, np.array(table), order, [0.5, 1.0, -1.0], state, rng, [], turns


@contextmanager
def repeating(way, after=2, is_small=False):
    """Have every loop go on in one of the `WAYS` after a few turns, and make blocks at once."""

    def choice(meter, situation):
        chosen = Way.REPEATED if way == "kernels" else Way.PYTHON
        return Choice(chosen if meter.turns >= after else Way.UNROLLED, "the test says so")

    settings = [
        (LoopMeter, "choice", choice),
        (pieces, "BLOCK_PRICE_NS", 0),
        (pieces, "MOST_TURNS", 4),
        (sites, "HOT_TURNS", 10**9),
        (repeats, "HOT_NS", 0 if way == "exact" else 10**18),
        (repeats, "SHORTEST_TURN_NS", 0),
        (repeats, "FEWEST_TURNS", 4),
        (repeater, "LOST_LAPS", 10**9),
        (repeater, "UNFIT_BACKENDS", ()),
        (loop_choice, "HEAVY_ELEMENTS", 0 if way == "python" else 10**18),
        (costs, "OPERATION", costs.OPERATION * (is_small or way == "exact")),
        (loop_choice, "SURELY_LONG", 4),
        (loop_choice, "is_promising", lambda turn, *_: turn.operations % 2),
    ]
    with ExitStack() as stack:
        for setting in settings:
            stack.enter_context(patch.object(*setting))
        yield


def _seen(function, args):
    with redirect_stdout(io.StringIO()) as output:
        found = observed(function, args, {"all": "ignore"})
    error = found["result"]
    if isinstance(error[0], str) and error[0].endswith("Error"):  # its line may be a later one's
        found["result"] = error[0]
    return found | {"output": output.getvalue()}


def difference(seed, backend):
    """How one random program differs when its loop is repeated, with its text; or None."""
    writer = _Writer(seed)
    text, way, name = writer.program(), writer.choice(WAYS[:2] * 3 + WAYS[2:]), writer.choice("ffg")
    function = defined(text)[name]
    traced = lazyjit.trace(function, backend=backend)
    with repeating(way, writer.randint(1, 3), writer.random() < 0.4):
        for turns in (30, 30, writer.choice((3, 17, 39))):
            want, got = (_seen(f, _arguments(seed, turns)) for f in (function, traced))
            for aspect, value in want.items():
                if got[aspect] != value:
                    shown = text.removeprefix(PRELUDE)
                    return f"{way} {name} {turns} {aspect}:\n{value}\n{got[aspect]}\n{shown}"
    return None
