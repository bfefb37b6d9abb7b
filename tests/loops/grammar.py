"""The templates of the random loops, by what they make and the feature that they need.

In a template, `$` and a letter stands for an expression of that letter's table, and `@` for the
loop's index. `P`, `S` and `R` stand for one of the variables for integers, floats and rows.
"""

PRELUDE = """\
import bisect, collections, heapq, itertools, math
import numpy as np

GAIN, COUNT, STEPS, WORD = 1.5, 0, [(0, 1), (1, -1), (2, 0)], "banana"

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

def ticks(n, model, a):
    global GAIN
    for k in range(n):
        if k == 3:
            GAIN, model.level, a[2] = float(n), model.level + 1, 1
        with np.errstate(all="ignore" if k == 4 else None):
            yield k

class Model:
    def __init__(self, level):
        self.level, self.seen = level, 0

    def feed(self, value):
        self.seen += 1
        self.level = 0.5 * self.level + value
        return self.level

"""

# Each line is a feature and some templates. Every program has the feature `core`.
_TABLES = {
    # An integer
    "i": """
core: k[$x] ; ($i + $i) ; ($i - $i) ; ($i * $i % 1000003) ; ($i // 3) ; ($i & $i) ; min($i, $i)
core: max($i, $i, 2) ; abs($i) ; ($i if $c else $i) ; len(a) ; m.shape[1] ; ($i ^ $i >> 2) ; int($c)
core: (1, 4, 2)[$x % 3] ; sum($i for _ in range(2)) ; (-$i % 7)
overflow: ($i * 4611686018427387 % 2**70) ; ($i << 31 << 31 >> 60) ; (@ + big - big) ; (-big - @)
overflow: ((n + int($i)) * 4611686018427387905 >> 61) ; (@ * big // 2**61) ; (k[$x] * 100 + 90)
overflow: ((2**62 + @ * 2**60) % 11) ; (abs(-big - 3) % 9) ; (3 ** (@ + 38) % 7) ; (k[$x] - k[1])
faults: ($i // $i) ; ($i % $i) ; int($f) ; round($f) ; math.floor($f)
rows: $r.argmax() ; ($r > 0).sum() ; k[$s].sum() ; len(a[$s]) ; np.count_nonzero($r > $f)
rows: k.prod() ; np.argmin($r) ; (k * 3)[$s].max()
matrices: $m.argmax() ; ($m > 0).sum(axis=1)[$x] ; len($m)
picks: len($p) ; len(a[$b])
lists: len(stack) ; stack[-1] ; graph[$x % 3][0] ; STEPS[$x % 3][1] ; stack[$x % len(stack)]
lists: max(z * $i for z in stack) ; min(z for z in range($x) if z != $i)
objects: table.get($x, -1) ; len(table) ; table[$x % 3] ; tally[$i] ; len(queue) ; ord(WORD[$x])
objects: bisect.bisect([1, 3, $i], 2) ; queue[0] ; sorted(seen)[0] ; math.comb(9, $x % 5)
draws: rng.integers(5) ; rng.integers(-3, 2**40) ; old.randint(1, 9) ; rng.poisson(2.5)
draws: rng.integers(3, size=6)[$x] ; rng.binomial(9, 0.5) ; rng.choice(k) ; rng.integers($i, 5)
state: model.seen ; COUNT
helpers: bump(k, $x)
""",
    # A float, usually
    "f": """
core: a[$x] ; b[$x] ; m[$x, $x] ; m[$x][$x] ; ($f + $f) ; ($f - $f) ; ($f * $f) ; ($f * $i)
core: ($f / 4) ; min($f, $f) ; max($f, $f) ; abs($f) ; (-$f) ; ($f if $c else $f) ; float($i)
core: ($f or $f) ; math.sqrt(abs($f)) ; math.cos($i) ; np.float32($i) ; np.maximum($f, $f)
core: ($i / 2) ; np.sin($f) ; np.exp(-abs($f)) ; a[$x] ; m[$x, $x]
faults: ($f / $f) ; ($f % $f) ; ($f * 1e30) ; (a[$x] * 9e307 * 0 + $f) ; (1 / (b[$x] * 0 * $f))
faults: math.log($f) ; math.exp($f) ; np.sqrt($f) ; np.log($f) ; $f ** 2 ; abs($f) ** 0.7
faults: (a[$x] * math.inf - b[$x] * math.inf) ; (2 / (a[$x] * 9e307 * 9)) ; np.float16($f * 3e4)
types: late ; float($f) ; $i ; ($f if $c else $i) ; complex($f).real ; max($f, $i) ; $c
rows: $r.sum() ; np.dot($r, $r) ; ($r @ $r) ; np.mean($r) ; np.linalg.norm($r) ; $r[$x] ; $r.max()
rows: (a[$s] * 2).sum() ; (a[:$x] @ b[:$x]) ; a[$s].min() ; sum(b[$s]) ; np.abs($r).max()
rows: $l.sum() ; $l[-$x] ; $l.min() ; $l[$s].sum()
matrices: $m.sum() ; $m[$x, $x] ; $m.max() ; $m.mean() ; np.trace($m) ; np.linalg.norm($m)
picks: $p.sum() ; a[$b].sum() ; $p.mean()
numpy: np.median($r) ; $r.std() ; np.clip($f, -1, 1) ; round($f, 2) ; np.interp($f, [0, 1], [2, 3])
numpy: a[$s].var() ; np.cumsum(a[$s]).sum() ; math.gamma($f) ; np.where(a > $f)[0].size
lists: values[$x] ; max(values) ; min(abs(z - $f) for z in values) ; kept[-1][$x]
objects: heap[0][0] ; max(table.values()) ; table.setdefault($x, $f)
draws: rng.random() ; rng.normal($f, 2) ; old.randn() ; rng.uniform(-1, $f) ; old.normal(1, 3)
draws: old.exponential(2) ; rng.exponential() ; old.rand() ; rng.gamma(2, 0.5) ; rng.beta(2, 3)
draws: rng.laplace(0, $f) ; rng.lognormal() ; old.gamma(2) ; rng.standard_cauchy()
state: model.level ; twin.level ; box.array[$x] ; GAIN
iterators: model.level ; GAIN ; (1 / (a[$x] * 0))
helpers: blend($f) ; blend($f, y=$f) ; model.feed($f) ; inner($f)
""",
    # A slice
    "s": """
core: $x: ; :$x ; $x:$x ; ::-1 ; $x::2 ; $i:$i ; $x:$x:-2 ; : ; -$x: ; :$x + 3
""",
    # A row of six
    "r": """
core: m[$x] ; m[:, $x] ; m.T[$x] ; $r[::-1] ; ($r + $r) ; ($r * $f) ; ($f - $r) ; $r.copy()
core: abs($r) ; ($r ** 2) ; np.minimum($r, $f)
rows: np.where($r > 0, $r, $f) ; np.zeros(6) ; np.array([$f, $f, 1, 2, $i, 3]) ; np.ones_like(a)
rows: np.exp(-abs($r)) ; np.sin($r) ; np.roll($r, $i) ; np.full(6, $f) ; np.arange($x, $x + 6)[:6]
rows: $r.astype(np.float32) ; np.diff($l)[:6] ; $l[$x % 5 : $x % 5 + 6] ; (abs($r) ** 0.5)
faults: ($r / $r) ; np.sqrt($r) ; (abs($r) ** 1.5) ; (k // k[::-1]) ; ($r * 9e307 * 0 + 1)
faults: (1 / ($r * 9e307)) ; (-($r * 1e38) * $r) ; $r.astype(np.int32) ; np.maximum($r * 0, -0.0)
indices: a[k] ; a[$s]
matrices: ($m @ $r) ; ($r @ $m) ; $m[$x] ; $m.max(axis=0) ; $m.argmin(axis=1) ; $m.argmax(axis=0)
matrices: $m.sum(axis=0) ; $m.sum(axis=-1) ; $m.mean(axis=0) ; np.min($m, axis=1) ; np.dot($m, $r)
matrices: np.linalg.solve($m + 9 * np.eye(6), $r) ; $m[:, $x] ; np.linalg.solve($m, $r)
picks: a[k % 6] ; $r[k % 6 - 3] ; m[k % 6, $x] ; m[$x, k % 5] ; m[k % 6, k % 3]
numpy: np.sort($r) ; np.cumsum($r) ; np.clip($r, -1, $f) ; $r.reshape(2, 3).T.ravel()
numpy: np.concatenate(($r[:2], $r[2:])) ; np.flip($r) ; np.add.accumulate($r) ; ($r ** $x)
numpy: np.asarray($r)
lists: np.array(values) ; kept[$x % len(kept)]
draws: rng.standard_normal(6) ; old.rand(6) ; rng.normal($r, 1) ; rng.permutation($r)
draws: rng.uniform(-1, 1, size=6) ; old.normal(0, 2, 6)
""",
    # A row of 37, which has whole vectors and a remainder
    "l": """
core: long ; long[::-1] ; ($l * $f) ; ($l + $l) ; abs($l) ; np.roll($l, $x) ; ($l > 0) ; ($l ** 2)
faults: ($f / $l) ; ($l * 9e307 - $l) ; np.log($l)
""",
    # A matrix of six by six
    "m": """
core: m ; m.T ; ($m + $r) ; ($m * $r[:, None]) ; ($m @ $m) ; np.outer($r, $r) ; ($f * np.eye(6))
core: ($m - $m) ; np.linalg.inv($m + 9 * np.eye(6)) ; np.roll($m, $x, axis=0) ; np.tanh($m)
core: np.roll($m, -1, 1) ; $m.copy() ; np.zeros_like($m) ; ($m @ m.T) ; np.linalg.solve(m, $m)
faults: np.linalg.inv($m) ; ($m / $m.sum(axis=1, keepdims=True))
picks: m[k % 6] ; m[:, k % 6]
""",
    # A mask of six, and a row of any length
    "b": """
core: $r > $f ; k % 2 == 0 ; (a > 0) & ($r < 2) ; ~($r < 0)
""",
    "p": """
core: $r[$b] ; v ; v[1:] ; m[$b, $x] ; m[$b][:, 1] ; a[k[$b] % 6] ; v[v > $f] ; ($p * 2)
indices: a[k[$b]] ; a[v > 0]
""",
    # A condition
    "c": """
core: ($f < $f) ; ($f >= 0) ; ($i == $i) ; ($i > 2) ; bool($x % 2) ; (0 <= $i < 5) ; ($i in (1, 2))
core: flag ; (not $c) ; ($c and $c) ; ($c or $c) ; (mode == 'on') ; (nothing is None)
core: math.isnan(abs($f)) ; any(a[z] > $f for z in range(3)) ; all(z != $i for z in k)
rows: ($r > 0).any() ; np.all($l < $f)
lists: bool(stack) ; ($i in stack)
objects: ($i in seen) ; ($x not in table) ; bool(queue) ; (WORD[$x] == WORD[2]) ; (($x, 1) in seen)
""",
    # A statement
    "S": """
core: P = $i ; P += $i ; S = $f ; S += $f ; S *= 0.5 ; a[$x] = $f ; b[$x] += $f ; m[$x, $x] = $f
core: k[$x] = $i % 100 ; m[$x][$x] -= $f ; s, t = t, $f ; a[$x], b[$x] = b[$x], $f
core: p, q = divmod($i, 5) ; a[$x] += b[$x] * $f
overflow: k[$x] += $i ; P = $i ; P = P * 3 + $i ; out.append($i) ; k[$x] = $i
overflow: out.append(big + @) ; out.append(@ * big) ; out.append(-big - 2 * @)
faults: out.append(a[@] * math.inf - b[@] * math.inf) ; R = 2 / (a * 9e307 * 9) ; R = $r
faults: k[$x] = $f ; assert $c or $c, 'no' ; S = $f ; a[$x] = $f
types: x = float(a[@]) if @ % 2 else a[@] * np.float64(1) ;; S = 1 / (x - x)
types: S = $i ; late = $f ; P = k[$x] ; a, b = b, a ; S = a[$x] if $c else 0 ; S = min(S, $f)
indices: out.append(a[k + @]) ; S += a[$x] ; b[$x] = 1 ; m[$x, $x] += 1
rows: R = $r ; R = R * 0.5 + $r ; r, w = w, $r ; m[$x] = $r ; out.append(R) ; out.append($r)
rows: a[$s] = $f ; m[:, $x] += $r ; a[1:] = b[:-1] ; b[:$x] *= $f ; R[$x] = $f ; R -= $r
rows: m[$x, :2] = $f, $f ; a[::2] = b[:3] ; s, t = $r[:2] ; long[:] = $l ; long[$s] = $f
rows: r, w = w, (r * 0.5 + $r)[::-1] ; R = $r * 2 ;; out.append(R) ;; R[$x] = $f
rows: R = R[::-1] ; long[1:] += long[:-1] ; out.append($l)
matrices: m[1:, 1:] = m[:-1, :-1] * 0.5 ; m[:2] = $r ; m = $m ; m[:] = $m ; out.append($m) ; R = $r
picks: v = $p ; a[$b] = $f ; a[k % 6] = $r ; b[k % 3] += $f ; m[m > $f] = 0 ; out.append($p)
picks: m[k % 6, $x] = $r ; m[$b] = $f ; m[k % 4] = $r ; a[$b] *= 2 ; v = v[1:][v[1:] < $f]
numpy: R.sort() ; R = $r ; np.add(a, $f, out=b) ; np.add.at(a, k % 6, 1) ; R.fill($f) ; S = $f
numpy: R = R.reshape(3, 2).ravel() ; out.append(R[:4].reshape(2, 2))
lists: stack.append($i) ; stack = [$i, 2] ; values = [$f * z for z in range(6)] ; values[$x] = $f
lists: out.append(($i, $f)) ; P = stack.pop() if len(stack) > 1 else 0 ; graph[$x % 3].append($i)
lists: kept.append($r) ; graph.append([$i]) ; stack.sort() ; graph[$x % 3] = stack
lists: S = values.pop(0) ;; values.append($f) ; out.append([[$i], [$f, None]])
objects: table[$x] = $f ; tally[$i % 4] += 1 ; seen.add($i) ; seen.discard($x) ; queue.append($i)
objects: P = queue.popleft() if len(queue) > 1 else 0 ; heapq.heappush(heap, ($f, $i))
objects: del table[$x]
objects: s, q = heapq.heappushpop(heap, ($f, 0)) ; seen = {$i, 1} ; table = {0: $f, 1: 1, 2: $i}
objects: groups[$x].append($f) ; out.append(WORD[:$x]) ; table[$x] = R
draws: out.append(old.randn()) ; rng.shuffle(R) ; S = $f ; P = $i
state: model.level = $f ; twin.seen += 1 ; COUNT += 1 ; box.array[$x] = $f
state: model.seen += 1 ;; out.append(twin.seen)
state: box.array, a = a, box.array ; box.array = $r
iterators: out.append((GAIN, model.level))
helpers: bump(b, $x) ; inner($f)
""",
    # A statement of a loop whose turns may be independent
    "T": """
core: m[i, $x] = $g ; m[i] = a * $g ; long[i] = $g ; m[$x, i] += $g ; t = $g ;; long[i + 1] = t
core: r = m[i] ;; r[$x] = $g ; long[i] = long[i - 1] + $g ; m[i] -= m[$x] ; b[i] = $g
core: w = a + $g ;; m[i, 1:] = w[1:] ; m[i, $x] = m[$x, i] ; long[5 - i] += k[i] * 100
core: m[i - 1, 2] = $g ; k[i] = 7 // i
core: long[i * (i - 3)] = $g ; b[i] = report(i, 1) if i == 3 else 1 ; m.T[i][$x] = long[i - 2] = $g
""",
    # A float that no turn changes
    "g": """
core: a[$x] ; ($g + $g) ; ($g * i) ; (1 / $g) ; a[i:].sum() ; math.sqrt($g + 4) ; max($g, k[i])
""",
    # A statement that only Python can run
    "R": """
core: out.append(f'{s} {p}') ; a[0] = report(t, model.seen) ; t = report(s, a) ; report(r, out)
core: out.append({z: p for z in range(2)})
types: del late
""",
    # The header of a loop
    "L": """
core: for @ in range(n): ; for @ in range(n): ; for @ in range(1, 5): ; for @ in range($x, -1, -1):
core: for @, x in enumerate(a): ; for @, (x, u) in enumerate(zip(b, m[0]), start=-1): ; while
core: for @ in reversed(range(n)): ; for @, q in zip(range(1, 6, 2), (1, -1, 5)): ; while
objects: for @, p in enumerate(queue): ; for @, p in zip(range(n), tally.values()):
indices: for @ in k: ; for @ in range(-1, n): ; for @ in range(n + 1):
rows: for @, w in enumerate(m):
iterators: for @ in ticks(n, model, a): ; for @, p in enumerate(iter(k)):
lists: for @, p in STEPS: ; for @, x in zip(range(5), values):
objects: for @, x in table.items(): ; for @, p in itertools.product(range(2), (1, 3)):
objects: for @, letter in enumerate(WORD): ; for @, p in enumerate(sorted(tally)[:5]):
""",
}
# The usual index is one of these, and with the feature `indices` it may be any integer.
INDICES = [*["@"] * 6, "0", "-1", "2", "@ - 1", "$i % 6", "int(k[$x]) % 5", "5 - @"]
LEAVES = {
    "i": ["p", "q", "@", "n", "1", "3", "-2", "k[1]"],
    "f": ["s", "t", "u", "s", "t", "0.5", "-1.25", "2", "a[@]", "b[@]", "x"],
    "r": ["r", "w", "a", "b", "m[1]"],
    "g": ["a[i]", "x", "1.5", "i"],
    "l": ["long"],
    "m": ["m"],
    "b": ["a > 0"],
    "p": ["v"],
    "c": ["flag", "(a[@] > 0)", "(@ > 1)"],
    "s": ["@:", ":@", "1:4"],
}


def _parsed(text):
    found = {}
    for line in text.strip().splitlines():
        feature, _, templates = line.partition(": ")
        found.setdefault(feature, []).extend(x.replace(" ;;", ";") for x in templates.split(" ; "))
    return found


TEMPLATES = {letter: _parsed(text) for letter, text in _TABLES.items()}
FEATURES = sorted({feature for table in TEMPLATES.values() for feature in table} - {"core"})
