"""What replays, what makes a call trace again, and that no answer is ever stale."""

import dataclasses
import enum
import functools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lazyjit
from lazyjit import events
from lazyjit.tracing import dispatch
from lazyjit.tracing.dispatch import MOST_REPLAYS
from tests.tracing.helpers import N, assert_same, attempt, data, like_plain, repeat, untraceable

GAIN = 1.0
TABLE = np.ones(8)


# With no direct entry, the reference would count a graph for `np.sin(t)` too.
@like_plain(backends=["cpu"], Trace=1, Replay=9, CachedCompile=9, Sync=10)
def test_new_scalars_replay_through_python_maths(jit):
    @jit
    def f(x, t, step):
        rate = 0.1 / (1 - 0.9**step) * math.exp(-t) + np.sin(t) * abs(t) + step // 2
        return (x * rate if t > -1 and step != 0 else x), rate, int(t) + step

    return [f(data(40), 0.37 * step, step) for step in range(1, 11)]


@like_plain(Trace=3, Replay=9)
def test_numpy_scalars_replay_and_keep_their_types(jit):
    @jit
    def f(x, t):
        return x * (t + 1), np.float32(t), np.array([t, 2 * t]), np.clip(x, 0, t), -t

    x = data(40, dtype=np.float32)
    return [f(x, kind(t)) for kind in (np.float64, np.float32, np.int16) for t in (1, 2, 3, 4)]


@like_plain(Trace=2, Replay=4)
def test_a_comparison_guards_its_outcome(jit):
    @jit
    def f(x, t):
        return x * t if t > 0 else x - t

    return [f(data(), t) for t in (1.0, 2.0, -1.0, -2.0, 3.0, 0.0)]


@like_plain
def test_scalar_errors_and_changes_of_type_are_not_replayed_over(jit):
    @jit
    def f(x, a, b):
        x += 1
        unused = 1 / (b - 3), math.sqrt(b + 5)  # noqa: F841
        return x * a**b, max(a, b)

    x = data(40)
    pairs = [(2, 2), (3, 1), (2, -1), (2, 3), (2, -6), (2.0, 0.5), (-2.0, 0.5), (1.5, 2), (2.5, 2)]
    return [attempt(f, x, a, b) for a, b in pairs * 2], x


@like_plain
def test_exponents_and_narrow_integers_are_guarded(jit):
    @jit
    def power(x, p):
        return x**p

    @jit
    def put(x, k):
        x[0] = k
        return x + k, x < k

    floats = [power(data(40) / 7, p) for p in (1.7, 1.9, 2.0, 0.5, 2.2, 0.0)]
    ints = [attempt(power, data(40, dtype=int), p) for p in (5, 6, -1, 2)]
    narrow = [
        attempt(put, data(4, dtype=np.uint8), k) for k in (1, 2, 256, -1, 3.7, 300.5, math.nan)
    ]
    return floats, ints, narrow


@like_plain(Trace=1, Replay=5, Sync=6)
def test_a_method_that_updates_its_object_replays(jit):
    class Base:
        decay = 0.5

        def blend(self, old, new):
            return self.decay * old + new

    class Optimiser(Base):
        def __init__(self):
            self.__moment, self.step, self.history = np.zeros(40), 0, []
            self.weights = {"w": data(40)}

        @property
        def rate(self):
            return 1 / (1 + self.step)

        def blend(self, old, new):
            return super().blend(old, new) + self.offset()

        @staticmethod
        def offset():
            return 1.0

        @jit
        def update(self, grad):
            self.step += 1
            self.__moment = self.blend(self.__moment, grad)
            self.weights["w"] -= self.rate * self.__moment
            self.history.append(float(grad.sum()))

    optimisers = Optimiser(), Optimiser()
    for seed in range(6):
        optimisers[seed % 2].update(data(40, seed))
    return [vars(optimiser) for optimiser in optimisers]


@like_plain
def test_objects_that_come_to_be_the_same_are_noticed(jit):
    @jit
    def f(x, a, b, first, second):
        a.k = a.k + 1
        first[0] = x * 2
        return x * b.k + second[0], a is b, first is second

    a, b, p, q = SimpleNamespace(k=1), SimpleNamespace(k=5), [data(8)], [data(8, 1)]
    calls = [(a, b, p, q), (a, b, p, q), (a, a, p, q), (a, b, q, q), (b, a, q, p), (a, a, p, p)]
    return [f(data(8, seed), *call) for seed, call in enumerate(calls * 2)]


@like_plain
def test_a_container_is_read_correctly_after_it_has_grown(jit):
    @jit
    def f(x, log, table):
        log.append(x * 2)
        table[len(log) % 3] = log[-1] + 1
        return len(table), list(table), sum(log), 0 in table

    log, table = [], {}
    return [f(data(seed=seed), log, table) for seed in range(6)], table


@like_plain(Trace=2, Replay=6)
def test_overlapping_arguments_replay_while_they_overlap_alike(jit):
    @jit
    def f(position, velocity):
        position += velocity
        velocity *= 2
        return position + velocity

    out = []
    for seed in range(4):
        state = data((50, 4), seed)
        out += [f(state[:, :2], state[:, 2:]), f(state[:, :2], state[:, 1:3]), state]
    return out


@like_plain(Trace=1, Replay=3)
def test_results_are_new_on_every_replay(jit):
    @jit
    def f(x):
        shared = [np.array([1.0, 2.0])]
        return shared, shared, np.zeros(2), {"flags": (x.sum() > 0, x.max() > 25)}, x[1:]

    out = []
    for x in (np.full(3, 30.0), np.ones(3), -np.ones(3), np.full(3, 30.0)):
        first, second, zeros, table, tail = f(x)
        out.append((first[0].copy(), first is second, zeros.copy(), table, tail.base is x))
        first[0] += 1
        zeros += 1
        first.clear()
    return out


@like_plain(Trace=1, Replay=4)
def test_a_replay_raises_a_data_dependent_error(jit):
    @jit
    def f(x, index):
        x[0] = 1
        x[1:3] = x[index]

    x = data()
    return [(attempt(f, x, np.array([5, i])), x.copy()) for i in (6, 7, N, 8, -N - 1)]


@like_plain(Trace=1, Replay=3)
def test_fresh_callables_and_settings_replay(jit):
    class Mode(enum.Enum):
        FAST = 2

    @dataclasses.dataclass
    class Layer:
        weight: np.ndarray

        def __call__(self, x):
            return x * self.weight

    @jit
    def f(x, layers, mode, dtype, part):
        for layer in layers:
            x = layer(x)
        eps = np.finfo(dtype).eps
        return x[part].astype(dtype) * mode.value + eps if mode is Mode.FAST else None

    def call(k):
        layers = [Layer(data(8, k)), lambda y: y + k, functools.partial(np.maximum, k * 1.0)]
        return f(data(8), layers, Mode.FAST, np.float32, slice(1, None))

    return [call(k) for k in range(4)]


@like_plain(Replay=0, Trace=4, CachedCompile=3)
def test_reading_data_traces_again_and_hits_the_graph_cache(jit):
    @jit
    def f(x):
        return f"{(x * 1.25).sum():.3}"

    return repeat(f, data(150_021))


def shift(x, by=1.0, *, again=0.0):
    return x + by + again


def other_shift(x, by=1.0, *, again=0.0):
    return x - by - again


def make_world(jit):
    """A function that reads everything, and a way to change each thing that it reads."""

    class Model:
        bias = 1.0

        def apply(self, x):
            return x * self.scale + self.bias

    model = Model()
    model.scale, model.inner = 2.0, SimpleNamespace(mask=np.arange(8) % 2 == 0, on=True)
    namespace = dict(globals(), GAIN=1.0, TABLE=np.ones(8))
    helper = type(shift)(shift.__code__, namespace, None, (1.0,))
    helper.__kwdefaults__ = {"again": 0.0}
    offset, coefficients, table = 1.0, [1.0, 2.0], {"a": 1.0}
    given = {"x": np.arange(8.0), "out": np.zeros(8), "k": 1.0}

    def body(x, out, k=2):
        y = model.apply(x) * GAIN + TABLE + offset + table.get("b", 0) + len(x)
        for c in coefficients:
            y = helper(y) * c
        for key, value in table.items():
            y = y + value * len(key)
        if model.inner.on:
            y = np.where(model.inner.mask, y, -y)
        out += np.copysign(y, k) * getattr(model, "extra", 1)
        return y + x, k

    function = jit(type(body)(body.__code__, namespace, None, (2,), body.__closure__))

    def close_over(value):
        nonlocal offset
        offset = value

    changes = {
        "global": lambda v: namespace.update(GAIN=v),
        "global array": lambda v: namespace.update(TABLE=np.full(8, v)),
        "global array's contents": lambda v: namespace["TABLE"].fill(abs(v) > 1),
        "builtin": lambda v: namespace.update(len=lambda _: v),
        "closure": close_over,
        "attribute": lambda v: setattr(model, "scale", v),
        "class attribute": lambda v: setattr(Model, "bias", v),
        "shadowed class attribute": lambda v: setattr(model, "bias", v),
        "new attribute": lambda v: setattr(model, "extra", v),
        "nested flag": lambda v: setattr(model.inner, "on", v),
        "nested array": lambda v: setattr(model.inner, "mask", np.arange(8) > v),
        "method": lambda v: setattr(Model, "apply", lambda self, x: x - v),
        "shadowed method": lambda v: setattr(model, "apply", lambda x: x * v),
        "helper's code": lambda v: setattr(helper, "__code__", other_shift.__code__),
        "helper's default": lambda v: setattr(helper, "__defaults__", (v,)),
        "helper's keyword default": lambda v: helper.__kwdefaults__.update(again=v),
        "list item": lambda v: coefficients.__setitem__(0, v),
        "list length": coefficients.append,
        "dict value": lambda v: table.update(a=v),
        "dict key": lambda v: table.update(b=v),
        "scalar": lambda v: given.update(k=v),
        "default": lambda v: given.pop("k", None),
        "dtype": lambda v: given.update(x=np.arange(8).astype(type(v))),
        "shape": lambda v: given.update(x=np.full(1, v)),
        "strides": lambda v: given.update(x=np.arange(16.0)[::-2]),
        "same array": lambda v: given.update(x=given["out"]),
        "overlap": lambda v: given.update(x=given["out"][::-1]),
        "global is argument": lambda v: namespace.update(TABLE=given["out"]),
        "read-only": lambda v: given["out"].setflags(write=bool(v)),
    }
    return (lambda: (attempt(function, **given), given["out"].copy())), changes


CHANGES = sorted(make_world(lambda f: f)[1])
VALUES = [3.0, 0.0, -0.0, 1, True, -2, np.float32(1.5), math.inf]


def run_world(jit, steps):
    call, changes = make_world(jit)
    seen = [call(), call()]
    for name, value in steps:
        attempt(changes[name], value)
        seen += [call(), call()]
    return seen


def check_world(steps, backend="numpy"):
    with np.errstate(all="ignore"), lazyjit.options(backend=backend):
        with lazyjit.metrics.scope() as counted:
            got = run_world(lazyjit.trace, steps)
        assert_same(got, run_world(lambda f: f, steps))
    assert counted["Replay"] >= 1


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_between_replays_is_seen(name):
    check_world([(name, 3.0), (name, 0)])


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_is_seen_by_the_express_entry(name, monkeypatch):
    monkeypatch.setattr(dispatch, "CALLS_BEFORE_ENTRY", 1)
    check_world([(name, 3.0)], "cpu")


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(CHANGES), st.sampled_from(VALUES)), max_size=6))
def test_no_sequence_of_changes_gives_a_stale_result(steps):
    check_world(steps)


def heard(kind, function, *args):
    found = []
    with events.listening(found.append):
        function(*args)
    return [event for event in found if isinstance(event, kind)]


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ((np.ones(9), 2), "x.shape was (8,), now (9,)"),
        ((np.ones(8, np.float32), 2), "x.dtype was float64, now float32"),
        ((np.ones(8), 2.0), "type(n) was int, now float"),
        ((np.ones(8), 3), "n was 2, now 3, and the function depends on its value"),
        ((np.ones(8), 9), "(n < 5) was True, now False"),
    ],
)
def test_a_failed_guard_says_what_changed(args, reason):
    @lazyjit.trace(backend="numpy")
    def f(x, n):
        return x[: n if type(n) is int else 1] * 2 if n < 5 else x

    f(np.ones(8), 2)
    assert [event.reason for event in heard(events.Retraced, f, *args)] == [reason]


def test_the_reason_for_no_replay_names_the_line():
    @lazyjit.trace(backend="numpy")
    def f(x):
        y = x * 2
        untraceable()
        return y

    (event,) = heard(events.Unreplayable, f, data())
    assert event.reason == "getpid() cannot be traced"
    assert event.site[1:] == (__file__, f.__wrapped__.__code__.co_firstlineno + 3)


def test_options_and_errstate_are_guarded():
    f = lazyjit.trace(lambda x: 1 / x)
    with lazyjit.options(backend="numpy"):
        repeat(f, np.ones(8))
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            f(np.zeros(8))
        with lazyjit.options(enabled=False), lazyjit.metrics.scope() as counted:
            f(np.ones(8))
    assert (counted["EagerCall"], counted["Sync"]) == (1, 0)


def test_replays_are_bounded_and_a_used_one_stays():
    f = lazyjit.trace(lambda x: x + 1, backend="numpy", strict=True)  # or it would give up
    x = data()
    repeat(f, x)
    for length in range(3 * MOST_REPLAYS):
        assert_same(f(x[length + 1 :]), x[length + 1 :] + 1)
    assert f.cache_info().currsize == MOST_REPLAYS
    with lazyjit.metrics.scope() as counted:
        f(x)
    assert counted["Replay"] == 1


def test_cache_clear_forgets_replays_and_graphs():
    f = lazyjit.trace(lambda x: x * 3 - 7, backend="numpy")
    repeat(f, data(17))
    assert f.cache_info() == (3, 1, MOST_REPLAYS, 1)
    f.cache_clear()
    assert f.cache_info() == (0, 0, MOST_REPLAYS, 0)
    with lazyjit.metrics.scope() as counted:
        f(data(17))
    assert (counted["Trace"], counted["UncachedCompile"]) == (1, 1)
