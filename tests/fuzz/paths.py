"""Random programs that branch on data between their effects, called along many paths.

The data are whole numbers and halves, so every sum is exact and both engines take the same path.
"""

import contextlib
import io
import random
import warnings
from types import SimpleNamespace
from unittest import mock

import numpy as np

import lazyjit
from lazyjit.tracing import dispatch
from lazyjit.tracing.state import budget
from tests.tracing.helpers import assert_same, attempt, load

CALLS, LENGTH = 14, 12
_ARRAYS = [
    "{a} + {b}", "{a} - {n}", "{a} * 2 - {b}", "np.maximum({a}, {b})", "{a}[::-1]", "np.sort({a})",
    "np.cumsum({a}) % 7", "np.where({a} > 0, {b}, 1.0)", "{a}.copy()", "np.roll({a}, 1)",
    "np.sign(1 / ({a} + 0.5 * 0 * {b}))", "{a}[places]", "{a} + rng.integers(-2, 3, len({a}))",
    "rng.permutation({a})", "np.resize(np.trim_zeros({a} + 0), 12)", "np.resize({a}[{a} > 0], 12)",
    "np.pad({a}[1:], (0, 1), mode='median').round()", "state.u", "{a} + state.count % 5",
]  # fmt: skip
_NUMBERS = [
    "float({a}.max())", "int({a}[{k}])", "{a}[{k}].item()", "math.floor({a}.sum() / 4)", "{n} + 1",
    "rng.integers(-3, 4)", "len({a}[{a} < 0])", "max({a}[0], {b}[1])", "4 // int({a}[{k}])",
    "{a}[int({b}[{k}])]", "min({n}, 2)", "step % 3",
]  # fmt: skip
_CONDITIONS = [
    "{a}.sum() > 0", "{a}[{k}] < {b}[0]", "np.any({a} > 4)", "{n} > 0", "rng.random() < 0.5",
    "{a}[{k}]", "{a}.min() < -3 or {b}.max() > 5", "not np.array_equal({a}[:2], {b}[:2])",
    "step % 2",
]  # fmt: skip
_EFFECTS = [
    "{a} += {b}", "{a}[{k}] = {n}", "{a}[::2] -= 1", "{a} %= 9", "{a}[{a} > 3] = 0",
    "np.add.at({a}, places, 1)", "state.count += 1", "state.u = {a} + 1", "state.seen.append({n})",
    "print({n}, {a}[:2])", "rng.shuffle({a})", "warnings.warn('said')", "del c; c = {a} - 1",
]  # fmt: skip


def _statements(dice, depth, count):
    def filled(text):
        a, b = dice.choices("xycd" if "del c" not in text else "xyd", k=2)
        return text.format(a=a, b=b, n=dice.choice("mn"), k=dice.randrange(LENGTH))

    def block():
        return [f"    {line}" for line in _statements(dice, depth + 1, dice.randint(1, 3))]

    for _ in range(count):
        kind = dice.random() * (1 if depth < 2 else 0.68)
        if kind < 0.25:
            yield f"{dice.choice('cd')} = {filled(dice.choice(_ARRAYS))}"
        elif kind < 0.37:
            yield f"{dice.choice('mn')} = {filled(dice.choice(_NUMBERS))}"
        elif kind < 0.68:
            yield filled(dice.choice(_EFFECTS))
        elif kind < 0.86:
            yield from (f"if {filled(dice.choice(_CONDITIONS))}:", *block())
            yield from ("else:", *block()) if dice.random() < 0.5 else ()
        elif kind < 0.91:
            leave = dice.choice(["raise ValueError", filled("return {a}, {n}")])
            yield from (f"if {filled(dice.choice(_CONDITIONS))}:", f"    {leave}")
        elif kind < 0.96:
            yield from ("try:", *block(), "except (IndexError, ZeroDivisionError):", *block())
        else:
            yield from (
                dice.choice(["for _ in range(2):", "with np.errstate(all='ignore'):"]),
                *block(),
            )


def source_of(seed):
    dice = random.Random(seed)
    body = ["c, d, m, n = x + 1, y - x, 1, 2", *_statements(dice, 0, dice.randint(4, 10))]
    lines = [
        "import math, warnings",
        "import numpy as np",
        "def f(x, y, places, state, rng, step):",
    ]
    return "\n".join([*lines, *(f"    {line}" for line in (*body, "return c, d * 2, m, n"))]) + "\n"


def _observed(function, seed):
    """All that a run of calls does. Inputs come back, so that each path is also replayed."""
    rng, seen = np.random.default_rng(seed), []
    state = SimpleNamespace(u=np.zeros(LENGTH), count=0, seen=[])
    for step in range(CALLS):
        inputs = np.random.default_rng([seed, step % 5])
        x, y = inputs.integers(-5, 6, (2, LENGTH)).astype(float).tolist()
        x, y, places = np.array(x), np.array(y), inputs.integers(0, LENGTH + step % 4 // 3, LENGTH)
        state.seen = []
        with (
            contextlib.redirect_stdout(io.StringIO()) as text,
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always")
            result = attempt(function, x, y, places, state, rng, step)
        said = [(str(w.message), w.lineno) for w in caught]
        copies = [np.copy(part) for part in result] if type(result) is tuple else result
        kinds = [type(part).__name__ for part in result] if type(result) is tuple else None
        parts = copies, kinds, x, y, state.u.copy(), state.count, state.seen, text.getvalue()
        seen.append(((*parts, rng.bit_generator.state["state"]["state"]), said))
    return seen


def check(seed, folder, backend):
    """Compare one program with NumPy, and give its counters. Odd seeds pass for large calls."""
    path = folder / f"paths_{seed}.py"
    path.write_text(source_of(seed))
    function = load(path).f
    want = _observed(function, seed)
    large = mock.patch.object(budget, "large_operation", return_value=0)
    with (
        large if seed % 2 else contextlib.nullcontext(),
        mock.patch.object(dispatch, "CALLS_BEFORE_ENTRY", 1 + seed // 2 % 4),
        lazyjit.metrics.scope() as counted,
    ):
        got = _observed(lazyjit.trace(function, backend=backend), seed)
    for step, ((parts, said), (expected, heard)) in enumerate(zip(got, want, strict=True)):
        assert_same(parts, expected, f"seed {seed}, call {step}")
        # A value that nothing uses gives no warning.
        remaining = iter(heard)
        assert all(warning in remaining for warning in said), (seed, step, said, heard)
        assert [w for w in said if w[0] == "said"] == [w for w in heard if w[0] == "said"]
    return counted
