"""Every kind of statement and expression means what it does without hooks."""

import contextlib
import enum
import functools
import itertools
import math
import operator

import numpy as np

from tests.tracing.helpers import attempt, data, like_plain, repeat

LAST = None
COUNT = 0


@like_plain(Trace=1, Replay=3, Sync=4)
def test_comprehensions_fuse_and_replay(jit):
    @jit
    def f(x, weights, names):
        terms = [x * w for w in weights if w is not None]
        table = {name: term + 1 for name, term in zip(names, terms, strict=True)}
        nested = [[x + i * j for j in range(2)] for i in range(2)]
        return table, nested, {len(name) for name in names}, sum(t for t in table.values())

    return repeat(f, data(), [1.0, None, 2.5], ("a", "bc"))


@like_plain(Trace=1, Replay=3)
def test_unpacking_in_every_position(jit):
    @jit
    def f(m, pairs):
        (a, b), *rest, (c, *d) = m
        whole = e, g = pairs[0]
        a, b = b, a
        for i, (p, (q, r)) in enumerate(zip(pairs[0], pairs, strict=True)):
            a = a + i * p + q * r
        return a, b, rest, c, d, e, g, whole is pairs[0], [*pairs[1], *m[0]]

    return repeat(f, data((4, 2, 50)), [(data(50), 2.0), (3, data(50, 1))])


@like_plain
def test_unpacking_the_wrong_number_raises(jit):
    @jit
    def f(x, pair):
        (a, b), c = pair
        return x * a + b + c

    x = data()
    pairs = [((1, 2), 3), ((1, 2, 3), 4), ((1,), 2), (1, 2), ((1, 2),), (x[:2], x), (x[0], 1)]
    return [attempt(f, x, pair) for pair in pairs]


@like_plain(Trace=2)
def test_star_arguments_and_keywords(jit):
    def helper(a, b=2.0, *rest, scale=1.0, **named):
        return (a * b + sum(rest) + sum(named.values())) * scale

    @jit
    def f(x, args, named):
        return helper(x, *args, **named), helper(*[x], **{**named, "self": x})

    x = data()
    return repeat(f, x, (x, 1.0, x), {"scale": 3, "z": x}), repeat(f, x, (), {})


@like_plain
def test_boolean_operators_and_chains_short_circuit(jit):
    log = []

    def noted(value):
        log.append("called")
        return value

    @jit
    def f(x, a, b):
        s = x.sum()
        return a and b, a or noted(x), 0 < a <= noted(b) < 9, 0 < s < noted(1), not a, b and s

    return [f(data(), a, b) for a, b in [(0, 1), (1, 0), (1, 2), (3, 2), (0.0, 5.0)] * 2], log


@like_plain
def test_walrus_binds_locals_cells_and_globals(jit):
    @jit
    def f(x):
        global LAST
        terms = [(last := x * k) + 1 for k in range(3)]
        return (LAST := last + terms[0]) * 2, lambda: last

    return [(y, get(), LAST) for y, get in repeat(f, data())]


@like_plain
def test_match_sees_real_values(jit):
    class Mode(enum.Enum):
        UP = 1
        DOWN = 2

    @jit
    def f(x, subject):
        match subject if subject != "self" else [x * 2, x.sum()]:
            case Mode.UP:
                return x + 1
            case [np.ndarray() as y, float(s)] if s > 0:
                return y + s
            case {"kept": kept, **rest}:
                kept.append(x * 3)
                return rest
            case 1 | "one":
                return -x
        return None

    kept = []
    subjects = [Mode.UP, Mode.DOWN, "self", {"kept": kept, "a": 1}, 1, "one", 2.5]
    return [f(data(), subject) for subject in subjects * 2], kept


@like_plain(Trace=2, Replay=6)
def test_match_on_literals_replays(jit):
    @jit
    def f(x, kind):
        match kind, x.ndim:
            case "double", 1:
                return x * 2
            case _, n:
                return x + n

    return repeat(f, data(), "double"), repeat(f, data(), "other")


@like_plain
def test_try_runs_each_clause_in_order(jit):
    log = []

    @jit
    def f(x, index):
        try:
            y = x[index]
        except (KeyError, IndexError) as error:
            log.append(type(error).__name__)
            y = x[:2] * 0
        else:
            x += 1
        finally:
            log.append(x[0] * 1)
        return y

    x = data()
    return [f(x, np.array([0, last])) for last in (1, 2, 3, 10**6, 4, -(10**6))], log, x


@like_plain
def test_with_gives_managers_real_arrays_and_errors(jit):
    log = []

    @contextlib.contextmanager
    def watching(array):
        log.append(array.copy())
        try:
            yield array, log
        finally:
            log.append(array.copy())

    @jit
    def f(x, index):
        y = x * 2
        with watching(y) as (same, notes), contextlib.suppress(IndexError):
            y += 1
            notes.append(y * 5)
            y += x[index][0]
            y += 1
        return y, same is y

    return [f(data(), np.array([i])) for i in (0, 1, 10**6, 2)], log


@like_plain(Trace=1, Replay=3)
def test_a_quiet_errstate_block_replays(jit):
    @jit
    def f(x):
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(x > 5, 1 / (x - 5), 0)

    return repeat(f, data())


@like_plain
def test_formatting_shows_real_values(jit):
    @jit
    def f(x, k):
        s = x.sum()
        percent = "%.1f %s" % (s, k)  # noqa: UP031
        return f"{s!r} {k:>{k}} {x[:2] * 2} {[s, k]}", percent, "{}".format(s), str(k), repr([k])  # noqa: UP032

    return [f(data(), k) for k in (3, 3, 4, 5)]


@like_plain(Trace=1, Replay=3)
def test_global_and_nonlocal_assignments_replay(jit):
    global COUNT
    COUNT, total = 0, np.zeros(50)

    @jit
    def f(x):
        global COUNT, LAST  # noqa: PLW0603
        nonlocal total
        COUNT += 1
        total = total + x * COUNT
        for LAST in (x * 2, total * 3):  # noqa: B007
            pass
        return total.sum()

    return [(f(data(50, seed)), COUNT, LAST, total) for seed in range(4)]


@like_plain
def test_imports_inside_are_read_afresh(jit):
    global COUNT

    @jit
    def f(x):
        import os.path

        import numpy.linalg as la

        from tests.tracing.test_syntax import COUNT as count

        return la.norm(x) * count + len(os.path.sep)

    out = []
    for COUNT in (1, 1, 2, 2.5):  # noqa: B007
        out.append(f(np.array([3.0, 4.0])))
    return out


@like_plain
def test_a_class_defined_inside_sees_real_values(jit):
    @jit
    def f(x):
        y = x * 2

        class Holder:
            value = y + 1

            def get(self):
                return y

        y = y + 5
        return Holder.value, Holder().get(), Holder

    return [(a, b, kind.value, kind().get()) for a, b, kind in repeat(f, data())]


@like_plain(Trace=1, Replay=3, Sync=4)
def test_inner_functions_and_lambdas_fuse(jit):
    @jit
    def f(x, k):
        calls = 0

        def scaled(y, by=k * 2):
            nonlocal calls
            calls += 1
            return y * by + x

        square = lambda y: y * y  # noqa: E731
        parts = list(map(scaled, [x, square(x)]))
        return functools.reduce(operator.add, parts), calls

    return [f(data(), k) for k in (1.0, 2.0, 3.0, 4.0)]


@like_plain(Trace=1, Replay=3, Sync=4)
def test_builtins_on_lazy_values_do_not_break_the_graph(jit):
    @jit
    def f(x, k):
        y = abs(-x) + pow(x, 2) + divmod(x, 3)[1] + max(k, 0.5) + min([k, 9.0]) + round(k)
        for i, j in itertools.product(range(2), reversed(range(len(y.shape) + 1))):
            y = y + i * j
        facts = type(y) is np.ndarray, isinstance(k, float), hasattr(y, "shape"), np.isscalar(k)
        return y * math.prod(x.shape), facts, type(y.sum()), getattr(y, "nothing", None)

    return [f(data(), k) for k in (1.25, 2.0, 0.25, 12.0)]


@like_plain
def test_builtins_that_read_data(jit):
    @jit
    def f(x):
        a, b = x[0] * 2, x[1] + 0.5
        order = sorted([b, a, 3.0]), sorted([x[:2] + 1, x[:2]], key=lambda v: v[0])
        found = a in [1.0, a], a in x, any(v > 40 for v in x[:9]), all(v > 0 for v in x[:3])
        return max(a, b), min(x[:5]), int(b), round(b), math.sqrt(a), order, found, {a: b}, {a}

    return [f(data(seed=seed)) for seed in range(4)]


@like_plain
def test_any_stops_early_on_an_endless_generator(jit):
    @jit
    def f(x):
        return any(x[0] * k > 50_000 for k in itertools.count())

    return repeat(f, data())


@like_plain
def test_augmented_assignment_evaluates_its_target_once(jit):
    log = []

    def key():
        log.append("key")
        return 0

    @jit
    def f(x, rows, table):
        rows[key()] += x
        table["sum"] = table["sum"] + x.sum()
        local = alias = [x]
        local += (x * 2,)
        rows += [x * 3]
        del rows[1], local[0]
        return alias

    rows, table = [data()], {"sum": 0}
    return repeat(f, data(seed=1), rows, table), rows, table, log


@like_plain
def test_loops_keep_break_continue_and_else(jit):
    @jit
    def f(x, n):
        for i in range(n):
            if i == 1:
                continue
            if i == 3:
                break
            x = x + i
        else:
            x = -x
        while (n := n - 1) > 0:
            x = x * 2
        else:  # noqa: PLW0120
            x = x + n
        return x

    return [f(data(), n) for n in (0, 2, 5, 5, 2)]


@like_plain
def test_unbound_and_missing_names_raise(jit):
    @jit
    def f(x, case):
        if case == 0:
            y = x
        for _ in range(2):
            x = x + (y if case < 2 else missing)  # noqa: F821
        return x

    return [attempt(f, data(), case) for case in (0, 1, 2, 0)]


@like_plain(EagerCall=4, Trace=0)
def test_a_function_that_reads_its_frame_runs_as_it_is(jit):
    @jit
    def f(x):
        y = x * 2
        return locals(), eval("y + 1")

    return repeat(f, data())


@like_plain
def test_pandas_finds_real_variables_in_the_frame(jit):
    import pandas as pd

    @jit
    def f(frame, x, limit):
        cut = x.mean() + limit  # noqa: F841
        return frame.query("a > @cut and a > @limit")["a"].to_numpy()

    return repeat(f, pd.DataFrame({"a": data()}), data(), 3.0)
