"""What the random programs do not reach: long rows, other objects, and rarer syntax."""

import numpy as np
import pytest

from lazyjit import metrics
from tests.loops.comparing import always_hot, defined, difference

PRELUDE = """\
import collections, dataclasses, heapq, itertools, math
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
def rescaling(box):
    for i in range(40):
        box.total = float(i // 9)
        yield i

class Box:
    total = 0.0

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

rows outgrow their rooms
    y = np.tile(x, 2000)
    for i in np.array([8000, 8200, 9000, 40_000, 131_072, 131_073, 270_000, 9]):
        z = y[:i] * 2
        out.append((z.sum(), y[:i:2].sum(), (z + 1).max(), y[: i // 9 * 9].reshape(-1, 9).sum()))

a long strided store
    y = np.ones(3_000_000, bool)
    for p in range(2, 9):
        y[p * p :: p] = False
    return y.sum()

sums along an axis
    y = np.tile(m, (3, 500))
    for i in np.array([1, 2, 7, 9, 60]):
        z = y[:i, : i * 150] * 0.3
        out.append((z.sum(axis=0), z.sum(axis=1), y[:i].mean(axis=1), y[:, :i].sum(axis=0)))

small matrices
    p = np.eye(3)
    for i in range(20):
        p = np.linalg.inv(m[:3, i : i + 3] @ p @ m[:3, i : i + 3].T * (i < 9) + p * (i < 15))
        out.append(np.linalg.solve(p, x[i : i + 3]))

an array shrinks to nothing
    order = np.argsort(x)
    while order.size:
        best, rest = order[0], order[1:]
        out.append(best)
        order = rest[np.abs(x[rest] - x[best]) + m[rest % 20, 1] > 0.2]
    return order

a result changes its type
    table = {i: i if i < 50 else (i, "a") if i < 90 else np.ones(2) for i in range(150)}
    for i in range(len(x)):
        x[i] += 1
        out.append(table[i])

a container raises on its line
    heap, counts = [], collections.Counter()
    for i in range(len(x)):
        counts[int(x[i])] += 1
        heapq.heappush(heap, (x[i] > 0, i if i < 99 else None))
        heapq.heappush(heap, (x[i] > 0, 0))

a dict changes size as it is read
    table = dict.fromkeys(range(50), 0.5)
    for k, v in table.items():
        x[k] += v
        if k == 30:
            table[99] = 1

a dict's factory reads a variable: plain
    table = collections.defaultdict(lambda: i)
    for i in range(len(x)):
        x[i] += table[i]

a list is dropped by the dict that held it
    table = {i: [float(i)] * 3 for i in range(60)}
    for i in range(60):
        row = table[i]
        del table[i]
        table[-i - 1] = [0.5, 0.5, 0.5]
        x[i] += row[1]

NumPy warns from a delegated step
    for i in range(9, -1, -1):
        x[i] += np.var(x[:i], ddof=1) + np.median(x[:i])

a letter is compared with a literal
    for letter in "the quick brown fox jumps":
        for v in x:
            if letter == "o":
                out.append(v)

an iterator changes what the loop reads
    box = Box()
    for i in rescaling(box):
        x[i] *= box.total

an iterator reads what the loop assigns: plain
    total = 0.0
    for v in (total + k for k in range(50)):
        total = v / 2
    return total

pairs from an iterator
    for i, j in itertools.combinations(range(20), 2):
        m[i, j] += m[j, i] * i

a generator ends early or is empty
    for i in range(20, -1, -1):
        out.append((any(v > 1 for v in x[:i]), all(v > -1 for v in x[:i]), max(-v for v in x[:i])))

a generator reads a variable with no value
    if x[0] > 9:
        late = 1
    for i in range(9):
        x[i] = i > 5 and any(v > late for v in x)

an array of a comprehension
    wholes = np.array([i if v > 0 else np.int64(2) for i, v in enumerate(x)])
    return wholes, np.array([v if v > 0 else 1 for v in x]), np.array([m[i] * 2 for i in range(20)])

a hoisted check fails in the last turn
    for i in range(20):
        for j in range(i):
            m[i, j + 2] += x[7 * j + i]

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
    for dtype in (np.float64, np.float32)[
        : 1 + (("sum" in body and "tile" not in body) or "np.exp" in body)
    ]:

        def make_args(dtype=dtype):
            rng = np.random.default_rng(0)
            return rng.normal(size=150).astype(dtype), rng.normal(size=(20, 20)).astype(dtype), []

        with always_hot():
            assert difference(function, make_args) is None
    assert metrics.counter_value("LoopRun") or name.endswith(": plain")
