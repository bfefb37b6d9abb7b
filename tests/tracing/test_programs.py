"""Ordinary programs about types, shapes, aliases, errors, other libraries, scale and threads."""

import decimal
import fractions
import itertools
import math
import operator
import statistics
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.tracing.helpers import N, attempt, data, like_plain, repeat

SCALARS = [3, -2, 0, 2.5, -0.0, math.nan, True, 2j, 2**70, np.int8(100), np.uint8(3), np.float32(2)]
CALLS = [
    *(operator.add, operator.truediv, operator.floordiv, operator.mod, operator.lt, operator.and_),
    *(divmod, max, complex, math.copysign, math.hypot, np.add, np.maximum, np.isclose),
    lambda a, b: (int(a), float(b), bool(a), round(b), abs(a), -b, not a, a or b),
    lambda a, b: (np.array([a, b]), np.float32(a), np.asarray(b), np.full(2, a), np.ndim(a)),
    lambda a, b: (np.arange(3, dtype=np.int8) * a + b, np.arange(3, dtype=np.float32) / a),
    lambda a, b: (np.arange(3) ** a if abs(a) < 9 else 0, np.clip(np.arange(3), a, b)),
    lambda a, b: (isinstance(a, int), type(a + b), a.real, np.result_type(a, b), np.isscalar(b)),
    lambda a, b: ([a] * 2, a in (b, 3), sum([a, b]), sorted([a, b]), {a: b}, (a, 1) == (b, 1)),
]


@pytest.mark.parametrize("call", CALLS, ids=range(len(CALLS)))
def test_scalars_of_every_type_behave_as_themselves(call):
    @like_plain
    def check(jit):
        f = jit(lambda x, a, b: (call(a, b), x + 1))
        pairs = [*itertools.pairwise(SCALARS), *((a, a) for a in SCALARS)]
        return [attempt(f, np.ones(2), a, b) for a, b in pairs]

    check()


@like_plain
def test_lazy_scalars_behave_as_numpys_in_python(jit):
    uses = [
        lambda s: [1, 2] * s,
        lambda s: "ab" * s,
        lambda s: [*range(s)],
        lambda s: [5, 6, 7, 8][s],
        lambda s: {2: "two"}.get(s),  # noqa: PLW0108
        lambda s: (math.floor(s), math.isnan(s), round(s, 1), s.item(), divmod(7, s), 2**s),
        lambda s: (f"{s:>5}", repr(s), str([s]), "%d" % s),  # noqa: UP031
        lambda s: (s * fractions.Fraction(1, 2), s == None, s is None),  # noqa: E711
        lambda s: (np.zeros(s), np.arange(9)[s : s + 2], np.arange(6).reshape(s, -1)),
        lambda s: (float(s) * np.ones(2, np.float32), type(float(s)), s.item() + 1, -float(s)),
        lambda s: (s.is_integer(), s.real, s.dtype, s.astype(int), s[...], hash(s)),
        lambda s: (sum([s, s], 0.5), max(s, 1), min(s, 2), s in {2}, isinstance(s, int | float)),
        len,
        list,
    ]
    f = jit(lambda x, use: use((x + 1).max()))
    return [attempt(f, np.ones(3, kind), use) for use in uses for kind in (int, np.float32, float)]


@like_plain
def test_a_method_of_an_array_is_a_builtin(jit):
    return repeat(jit(lambda x: (x + 1, isinstance(x.sum, tuple), x.sum.__name__)), data())


@like_plain
def test_a_value_does_not_have_the_attributes_of_its_class(jit):
    @jit
    def f(x, k):
        values = x * 2, x.sum(), k, [k], "text"
        return values, [hasattr(v, name) for v in values for name in ("__call__", "__name__")]

    return repeat(f, data(), 2.0)


@like_plain
def test_numbers_of_other_kinds(jit):
    f = jit(lambda x, k: (x[:3] * k, x + 1))
    others = [
        fractions.Fraction(1, 2),
        decimal.Decimal(2),
        np.longdouble(2),
        np.timedelta64(1, "s"),
    ]
    return [str(attempt(f, data(dtype=int), k)) for k in others * 2]


@like_plain
def test_shapes_come_from_arguments(jit):
    @jit
    def f(x, shape, axis, shift, order):
        y = np.roll(x.reshape(shape), shift, axis).transpose(order)
        return y.sum(axis=axis), np.zeros(shape), y[..., None][(0,) * (y.ndim - 1)], y.strides

    calls = [
        ((2, 6), 0, 1, (0, 1)),
        ((2, 6), 1, 1, (0, 1)),
        ((2, 6), 1, 2, (1, 0)),
        ([3, 4], 1, 2, [1, 0]),
        (np.array([4, 3]), np.int64(0), np.array(1), None),
        (np.array([6, 2]), np.int64(1), np.array(2), None),
        ((2, 3, 2), (0, 2), 1, None),
        ((5, 2), 0, 1, None),
    ]
    return [attempt(f, data(12), *call) for call in calls for _ in range(2)]


@like_plain
def test_aliases_come_and_go_among_attributes_and_items(jit):
    @jit
    def f(state, parts):
        state.u += 1
        return parts[0] + parts[1]

    base, out = data(24), []
    apart = [base[:8], base[8:16], base[16:]]
    for u, *parts in [apart, apart, apart[:1] * 3, apart, [base[4:12], *apart[:2]], apart]:
        out.append(f(SimpleNamespace(u=u), parts))
    frozen = base[:8].view()
    frozen.flags.writeable = False
    return out, attempt(f, SimpleNamespace(u=frozen), apart[1:]), base


@like_plain
def test_arguments_that_come_back_are_the_same_objects(jit):
    @jit
    def f(x, dtype):
        same = np.asarray(x, dtype), np.ascontiguousarray(x), x.astype(dtype, copy=False)
        return (*same, np.atleast_1d(x), x.real, x.squeeze(), x.ravel(), max([x], key=len), x * 1)

    out = []
    for x, dtype in [(data(), float), (data(), float), (data()[::2], float), (data(), int)] * 2:
        out.append([(r is x, np.shares_memory(r, x)) for r in f(x, dtype)])
    return out


@like_plain
def test_views_from_other_code_write_through(jit):
    @jit
    def f(x):
        y = x * 2
        first, second = np.array_split(y, 2)
        windows = np.lib.stride_tricks.sliding_window_view(y, 3)
        before = windows.sum(axis=1)
        first += 1
        for row in second[:6].reshape(3, 2):
            row *= 2
        y.view(np.int64)[0] = 0
        np.random.default_rng(0).shuffle(y[:50])
        y[50:99].sort()
        return before, windows.sum(axis=1), y

    return repeat(f, data())


@like_plain
def test_effects_before_an_error_stay_and_later_ones_never_happen(jit):
    @jit
    def f(state, matrix, index, k):
        state.calls += 1
        state.x += 1
        solved = np.linalg.inv(matrix)
        state.log.append(solved)
        state.y = state.x[index]
        state.x *= 2
        state.z = 1 / k

    state = SimpleNamespace(calls=0, x=data(), log=[])
    good, out = (np.eye(2), np.array([0]), 1), []
    for position, bad in enumerate([np.zeros((2, 2)), np.array([N]), 0]):
        out += repeat(f, state, *good)
        out += [attempt(f, state, *good[:position], bad, *good[position + 1 :]), state.x.copy()]
    return out, vars(state)


@like_plain
def test_what_was_stored_is_not_changed_after_the_line_that_fails(jit):
    @jit
    def f(x, index, state):
        state.out, state.log = out, log = x * 0, []
        picked = x[index]
        out += 1
        log.append(1)
        return picked

    state = SimpleNamespace()
    return [(attempt(f, data(), np.array([i]), state), dict(vars(state))) for i in (0, 1, N)]


@like_plain
def test_counts_of_itertools_and_sums_of_floats(jit):
    @jit
    def f(x, count):
        parts = [x[0] * 1e100, x[1] + 0, x[0] * -1e100]
        pairs = [a - b for a, b in itertools.combinations(parts, count)]
        return pairs, list(itertools.permutations(parts, None)), sum([float(p) for p in parts])

    return repeat(f, data(), np.int64(2))


@like_plain
def test_a_helpers_error_reaches_the_callers_handler(jit):
    def pick(x, index):
        return x[index] * 2

    @jit
    def f(x, indices):
        out = []
        for index in indices:
            try:
                x += 1
                out.append(pick(x, index))
            except IndexError as error:
                out.append(str(error))
        return out

    x = data()
    return [f(x, [np.array([0]), np.array([last])] * 70) for last in (1, 1, N, 1)]


@like_plain
def test_errors_that_decide_control_flow_are_not_replayed_over(jit):
    @jit
    def f(x, table, k):
        try:
            gain = table["gain"] / k
        except (KeyError, ZeroDivisionError):
            gain = -1
        assert k < 5, "too large"
        return x * gain

    calls = [({"gain": 2}, 1), ({"gain": 2}, 2), ({}, 2), ({"gain": 2}, 0), ({"gain": 2}, 7)]
    return [attempt(f, data(), *call) for call in calls * 2]


@like_plain
def test_warnings_of_numpy_and_of_the_user_are_given_on_every_call(jit):
    @jit
    def cast(x):
        return (x * 1j).astype(float)

    @jit
    def scalar(x, z):
        return x * np.float64(z)

    with warnings.catch_warnings(record=True, action="always") as caught:
        out = repeat(cast, data()), [attempt(scalar, data(), np.complex128(k)) for k in range(3)]
    return out, [warning.category for warning in caught]


@like_plain
def test_scalar_arithmetic_obeys_the_error_state(jit):
    @jit
    def f(x, t):
        with np.errstate(all="raise"):
            scale = 1 / t
        return x * scale

    return [attempt(f, data(), np.float64(t)) for t in (1, 2, 0, 3)]


@like_plain
def test_scipy_calls_back_into_closures(jit):
    optimize, sparse = (pytest.importorskip(f"scipy.{name}") for name in ("optimize", "sparse"))

    @jit
    def f(x, k, matrix):
        y, calls = x[:5] * k, []

        def residual(t):
            calls.append(y * t)
            return calls[-1].sum() - k

        root = optimize.brentq(residual, -1, 1)
        values = matrix.data
        values *= 2
        return matrix @ (y * root) + values.sum(), calls

    matrix = sparse.csr_matrix(np.eye(5))
    return [f(data(), k, matrix) for k in (1.0, 2.0, 3.0)]


@like_plain
def test_a_query_in_a_variable_finds_real_values(jit):
    pandas = pytest.importorskip("pandas")

    @jit
    def f(x, limit, query):
        y = x * 2  # noqa: F841
        return pandas.DataFrame({"a": x + 1}).query(query)["a"].to_numpy()

    return [f(data(), limit, "a > @limit and a < @y") for limit in (10.0, 20.0, 30.0)]


@like_plain
def test_subclasses_and_duck_arrays_keep_their_ways(jit):
    class Tagged(np.ndarray):
        def __array_finalize__(self, source):
            self.tag = getattr(source, "tag", "new")

    class Duck:
        __array_ufunc__ = None

        def __rmul__(self, other):
            return type(other).__name__

    @jit
    def f(x, tagged):
        plain = np.asarray(tagged)
        plain += 1
        tagged *= x + 1
        masked = np.ma.masked_greater(x * 2, 50)
        x += masked.mean() // 1
        made = (x * 2).view(Tagged)
        return (made + 1).tag, tagged.tag, plain * 1, (x + 1) * Duck(), masked.count()

    return repeat(f, data(), data().view(Tagged))


@like_plain
def test_memory_maps_are_written_and_stay_memory_maps(jit):

    @jit
    def f(mapped):
        mapped += 1
        mapped.flush()
        return type(mapped), isinstance(mapped, np.memmap), type(mapped[1:]), mapped * 2, mapped[1:]

    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, float, "w+", shape=N)
        return [(*r[:3], type(r[3]), type(r[4]), r[3].sum()) for r in repeat(f, mapped)]


@like_plain(Trace=2, Replay=0, Sync=4)
def test_builtins_take_long_runs_of_numbers_whole(jit):
    @jit
    def f(x, numbers):
        y = x * 2
        totals = sum(y), max(y), min(numbers), math.fsum(y), sorted(y)[0], all(y), sum(numbers)
        return totals, statistics.median(y), len(list(y))

    return [f(data(50_000, seed), data(5000).tolist()) for seed in range(2)]


@like_plain
def test_twenty_thousand_operations_and_three_hundred_inputs(jit):
    @jit
    def chain(x):
        for _ in range(10_000):
            x = x * 0.9999 + 0.0001
        return x

    total = jit(lambda *arrays: sum(a * (k + 1) for k, a in enumerate(arrays)))
    return chain(data(4099)), repeat(total, *(data(4099, seed) for seed in range(300)))


@like_plain
def test_deeply_nested_results_and_long_chains_of_objects(jit):
    class Link:
        def __init__(self, value, rest):
            self.value, self.rest = value, rest

    @jit
    def f(x):
        pairs = links = None
        for k in range(1500):
            pairs, links = (k, pairs), Link(k, links)
        return x * 2, (x + 1, pairs), links

    return [
        (y, pairs[0], pairs[1][1][0], links.rest.value)
        for y, pairs, links in repeat(f, data(10**6))
    ]


@like_plain
def test_work_handed_to_a_pool_and_shared_under_a_lock(jit):
    lock, shared = threading.Lock(), SimpleNamespace(total=np.zeros(N), calls=0)

    @jit
    def accumulate(part):
        square = part * part
        with lock:
            shared.total += square
            shared.calls += 1

    @jit
    def f(x, pool):
        parts = [x + k for k in range(8)]
        list(pool.map(accumulate, parts))
        return shared.total + shared.calls

    with ThreadPoolExecutor(4) as pool:
        return repeat(f, data(), pool)


@like_plain
def test_a_loop_that_waits_for_another_thread_waits_every_time(jit):
    @jit
    def f(x, job):
        while job.result is None:
            pass
        return x * job.result

    out = []
    for k in (2.0, 3.0, 4.0):
        job = SimpleNamespace(result=None)
        threading.Timer(0.002, setattr, (job, "result", k)).start()
        out.append(f(data(10**6), job)[:3])
    return out
