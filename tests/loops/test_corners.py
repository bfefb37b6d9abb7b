"""What the random programs do not reach: long rows, other objects, and rarer syntax."""

import numpy as np
import pytest

from lazyjit import metrics
from tests.loops.comparing import always_hot, defined, difference

PRELUDE = """\
import collections, dataclasses, math
import numpy as np

Point = collections.namedtuple("Point", "x y")

@dataclasses.dataclass(slots=True)
class Slotted:
    total: float = 0.0

class Watched:
    def __init__(self):
        self.log = []
    def __setattr__(self, name, value):
        vars(self).setdefault("log", []).append(name)
        vars(self)[name] = value
    @property
    def next(self):
        self.log.append("read")
        return len(self.log)

def halved(x): return x / 2
def doubled(x): return x * 2
def stop(): raise StopIteration

def f(x, m, out):
"""

# Under each name, a body. Those that are marked `plain` need not run machine code.
CASES = """
sums of every length
    for i in range(len(x)):
        out.append((x[:i].sum(), x[i::-2].sum(), (x[i:] * x[i:]).mean()))

products of every length
    for i in range(len(x)):
        out.append((np.dot(x[:i], x[:i]), x[i::3] @ x[i::3], np.linalg.norm(x[:i:2])))

matrix products
    for i in range(1, 20):
        out.append(
            (
                (m[:i, :i] @ x[:i]).sum(),
                (m[:i].T @ m[:i, 1::2])[1, 2],
                (x[:20] @ m[:, :i])[0],
            )
        )

functions of rows
    for i in range(1, len(x)):
        out.append((np.exp(x[:i]).max(), np.tanh(x[::i] * 2)[0], np.sin(x[i::-1])[0]))

a row that is too long
    y = np.tile(x, 60)
    for i in range(8000, 8400, 50):
        out.append((y[:i] * 2).sum())

views outlive the loop
    for i in range(15):
        row, new = m[i, ::2], m[i] + 1
        part = new[1:]
    row[:] = part[:] = 0
    return row.base is m, part.base is new, new

a list shares arrays with variables
    y = x[:4]
    for i in range(300):
        y = y * 0.5 + 1
        part, same = y[1:], y
        out.append(y)
        out.append(m[:3, :2] * i)
        out.append(same if i % 2 else x)
        part[0] = i
    return y, part.base is y

a fault early in a chain of arithmetic
    x[40], x[90] = 1e30, 0
    for i in range(len(x)):
        out.append(x[i] * x[i] * 1e250 * 0 - i if i < 60 else 1 / (2 / x[i] + 1))

slices are clipped at both ends
    y = x[20:26]
    for i in range(-9, 10):
        for j in range(-9, 10):
            out.append((len(y[i:j]), y[i:j:2].max() if len(y[i:j]) else 0, len(y[i:j:-2])))

a variable keeps an earlier turn's row
    old = new = x[:4]
    for i in range(50):
        older, old, new = old, new, new[::-1] * 0.5 + old
    return older, old, new

slots and named tuples
    s, p = Slotted(), Point(2, 0.5)
    for v in x:
        s.total += v * p.x + p.y
    return s.total

properties and setters: plain
    w = Watched()
    for v in x:
        w.value = w.next
    return w.log

a helper is replaced: plain
    g = halved
    for i in range(len(x)):
        x[i] = g(x[i])
        if i == 70:
            g = doubled

a list grows as it is read
    out.append(1)
    for v in out:
        if v < 90:
            out.append(v + 1.5)

a list holds other things
    for v in [1, 2.5, 2**80, True, np.float32(1), 3]:
        out.append(v * 2)
    ys = list(out)
    for v in ys:
        out.append(v + 1)

an iterator is shared: plain
    it = iter(x)
    for v in it:
        if v > 1:
            break
    return next(it)

an inner iterator is shared: plain
    it = iter(x)
    for i in range(9):
        for v in it:
            if v > 0:
                break
    return next(it)

a builtin is shadowed: plain
    enumerate = lambda y: [(0, 1)]
    for i, v in enumerate(x):
        out.append(i + v)

a rare turn has a block
    for i in range(len(x)):
        if i == 7:
            with np.errstate(all="raise"):
                try:
                    x[i] / 0
                except FloatingPointError as e:
                    out.append(str(e))
        x[i] += 1

a rare turn captures a variable
    for i in range(len(x)):
        if i == 7:
            g = lambda: i
        x[i] += 1
    return g()

a rare turn stops
    for i in range(len(x)):
        if i == 7:
            stop()
        x[i] += 1

an else breaks the outer loop
    for i in range(20):
        for j in range(i):
            if m[i, j] > 0:
                break
        else:
            if i > 0:
                break
    return i

a comprehension hides a variable
    v = 3
    return [v * 2 for v in x if v > 0], v

the module's generator
    np.random.seed(5)
    for i in range(99):
        x[i] = np.random.randn() + np.random.randint(7) * np.random.rand()
    return np.random.randn()
"""
BODIES = dict(case.split("\n", 1) for case in CASES.strip().split("\n\n"))


@pytest.mark.parametrize("name", BODIES)
def test_a_loop_behaves_as_in_python(name):
    body = BODIES[name]
    function = defined(f"{PRELUDE}{body}\n")["f"]
    for dtype in (np.float64, np.float32)[: 1 + ("sum" in body or "np.exp" in body)]:

        def make_args(dtype=dtype):
            rng = np.random.default_rng(0)
            return rng.normal(size=150).astype(dtype), rng.normal(size=(20, 20)).astype(dtype), []

        with always_hot():
            assert difference(function, make_args) is None
    assert metrics.counter_value("LoopRun") or name.endswith(": plain")
