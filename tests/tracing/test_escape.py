"""Nothing lazy is left anywhere, and foreign code sees only real, current arrays."""

import collections
import copy
import dataclasses
import functools
import gc
import pickle
import queue
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import lazyjit
from tests.tracing.helpers import N, assert_same, attempt, data, like_plain, repeat

Pair = collections.namedtuple("Pair", "low high", defaults=[0.0])


@like_plain
def test_outside_containers_of_every_kind_get_real_values(jit):
    @jit
    def f(x, k, box):
        y = x * k
        box.items.append((y, [y + 1], {"k": k}))
        box.items[0] = y.sum()
        box.table.setdefault("nested", []).append(y - 1)
        box.table.update(last=k * 2)
        box.recent.append(y)
        box.seen.add(y[0])
        box.groups[y[1]].append(y)
        box.objects[0] = y
        box.mail.put([y])

    box = SimpleNamespace(
        items=[None],
        table={},
        recent=collections.deque(maxlen=2),
        seen=set(),
        groups=collections.defaultdict(list),
        objects=np.empty(1, object),
        mail=queue.Queue(),
    )
    for k in (1.0, 2.0, 3.0):
        f(data(), k, box)
    return (
        box.items,
        box.table,
        box.recent,
        box.seen,
        dict(box.groups),
        box.objects[0],
        box.mail.get(),
    )


@like_plain
def test_a_container_that_has_escaped_stays_real(jit):
    kept = collections.deque()

    @jit
    def f(x):
        mine = [x * 2]
        kept.append(mine)
        mine.append(mine[0] + 1)
        mine[0] = {"late": x * 3}
        mine[0]["later"] = x * 4

    repeat(f, data())
    return kept


@like_plain
def test_a_list_that_holds_itself_can_be_returned(jit):
    @jit
    def f(x):
        ring = [x * 2]
        ring.append((ring, x + 1))
        return ring

    return [(ring[0], ring[1][1], ring[1][0] is ring) for ring in repeat(f, data())]


@like_plain
def test_closures_defaults_and_bound_methods_escape_real(jit):
    @jit
    def f(x, k):
        y, log = x * k, [x + 1]

        def later(shift=y + 1, *, scale=k * 2):
            return y, shift, scale

        later.note = y - 1
        y = y * 2
        return later, functools.partial(np.add, y), y.sum, log.pop

    out = repeat(f, data(), 2.0)
    return [(g(), g.note, add.args, total(), pop()) for g, add, total, pop in out]


@like_plain
def test_iterators_that_escape_give_real_values(jit):
    @jit
    def f(x):
        parts = [x * 2, x + 1]
        y = x * 3
        return (
            (p + y for p in parts),
            zip(parts, parts, strict=True),
            iter(y[:3]),
            {"a": y}.values(),
        )

    return [[list(items) for items in made] for made in repeat(f, data())]


@like_plain
def test_callbacks_from_foreign_code_share_variables_with_the_body(jit):
    @jit
    def f(m):
        total, scale = m[0] * 0, m.max()

        def visit(row):
            nonlocal total
            total = total + row * scale
            return type(scale) is np.float64

        seen = np.apply_along_axis(visit, 1, m + 1)
        total += 1
        doubled = np.frompyfunc(lambda v: v + total[0], 1, 1)(m[0, :3]).astype(float)
        return seen, total, doubled, np.vectorize(lambda v: v * scale)(total[:3])

    return repeat(f, data((3, N)))


@like_plain
def test_foreign_code_reads_and_writes_between_lazy_operations(jit):
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __rmul__(self, other):
            self.array += 1
            return other * self.array

        def __getitem__(self, key):
            return self.array[key].copy()

        def __getattr__(self, name):
            return self.array.sum()

        def __iter__(self):
            for _ in range(2):
                self.array *= 2
                yield self.array.copy()

        def __bool__(self):
            return bool(self.array[0] % 2)

        __array_ufunc__ = None

    @jit
    def f(x, other):
        seen = [x * 1]
        x += 1
        seen += [x * other, x * 1]
        x += 1
        seen.append(other[:3])
        x += 1
        seen.append(other.anything)
        for item in other:
            seen += [item, x * 1]
            x -= 1
        return seen, 1 if other else 0

    x = data()
    return repeat(f, x, Foreign(x)), x


@like_plain
def test_exceptions_carry_real_arrays(jit):
    @jit
    def f(x, state):
        state.partial = x * 3
        error = ValueError(x * 2, [x.sum()])
        error.extra = x + 1
        raise error

    state = SimpleNamespace()
    with pytest.raises(ValueError) as caught:
        f(data(), state)
    return caught.value.args, caught.value.extra, state.partial


@like_plain
def test_a_deferred_error_comes_before_later_stores_and_after_earlier_ones(jit):
    last = None

    @jit
    def f(x, index, state):
        nonlocal last
        state.before = x + index[0]
        picked = x[index]
        last = state.after = picked * 2

    state, x = SimpleNamespace(), data()
    indices = [np.array([i]) for i in (1, 2, 3, N, 4, N + 1)]
    return [(attempt(f, x, index, state), dict(vars(state)), last) for index in indices]


@like_plain(Trace=1, Replay=3, Sync=4)
def test_records_made_inside_fuse_and_replay(jit):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        value: np.ndarray
        note: str = "none"

    @dataclasses.dataclass
    class Checked:
        value: np.ndarray

        def __post_init__(self):
            self.twice = self.value * 2

    class Plain:
        __slots__ = ("pair",)

        def __init__(self, y, k):
            self.pair = Pair(y, high=k)

        def total(self):
            return self.pair.low + self.pair[1]

    @jit
    def f(x, k):
        plain = Plain(Checked(x + 1).twice, k * 2)
        return Frozen(plain.total()), Checked(x), plain, Pair(x - 1)

    out = [f(data(), k) for k in (1.0, 2.0, 3.0, 4.0)]
    return [(a.value, a.note, vars(b), c.pair, d) for a, b, c, d in out]


@like_plain
def test_dataclass_factories_and_setters_run(jit):
    @dataclasses.dataclass
    class Log:
        first: np.ndarray
        rest: list = dataclasses.field(default_factory=list)

    class Watched:
        @property
        def value(self):
            return self.seen

        @value.setter
        def value(self, value):
            self.seen = (type(value), value)

    @jit
    def f(x, watched):
        log = Log(x * 2)
        log.rest.append(x * 3)
        watched.value = x + 1
        return dataclasses.replace(log, first=x - 1), watched.value

    return [(vars(log), seen) for log, seen in repeat(f, data(), Watched())]


@like_plain
def test_copying_and_pickling_inside(jit):
    @jit
    def f(x):
        y = {"a": x * 2}
        shallow, deep = copy.copy(y["a"]), copy.deepcopy(y)
        y["a"] += 1
        return shallow, deep, pickle.loads(pickle.dumps(y)), bytes(memoryview(y["a"][:2]))

    return repeat(f, data())


@like_plain
def test_array_internals_are_those_of_the_real_array(jit):
    @jit
    def f(x):
        y = x * 2
        y.flat[0] = 7
        y.shape = (1, -1)
        interface = y.__array_interface__["shape"]
        y.flags.writeable = False
        return y, y.flags.writeable, interface, x[1:].base is x, id(y) == id(y), y.tolist()[0][:2]

    return repeat(f, data())


@like_plain
def test_another_thread_started_inside_sees_real_values(jit):
    @jit
    def f(x, state):
        state.y, seen = x * 2, []
        x += 1
        worker = threading.Thread(target=lambda: seen.extend([state.y, x.copy()]))
        worker.start()
        worker.join()
        return seen

    return repeat(f, data(), SimpleNamespace())


@like_plain
def test_random_draws_happen_once_and_do_not_break_the_graph(jit):
    rng = np.random.default_rng(1)

    @jit
    def f(x, sigma):
        y = x * 2 + rng.normal(0, sigma, x.shape)
        rng.shuffle(x)
        return y + x

    return repeat(f, data(), 0.5), rng.random()


@pytest.mark.parametrize("replays", [True, False])
def test_arrays_are_freed_without_the_cycle_collector(replays):
    @lazyjit.trace(backend="numpy")
    def f(x, state):
        state.y = x * state.w
        return state.y + (1 if replays else np.random.rand())

    gc.disable()
    try:
        for _ in range(3):
            x, state = data(), SimpleNamespace(w=data())
            watched = [weakref.ref(a) for a in (f(x, state), x, state.w, state.y)]
            del x, state
            assert [reference() for reference in watched] == [None] * 4
    finally:
        gc.enable()


def test_a_loop_over_a_loader_keeps_few_batches_alive():
    alive, most = weakref.WeakValueDictionary(), []

    def loader():
        for index in range(100):
            alive[index] = batch = data(50_000)
            most.append(len(alive))
            yield {"x": [batch]}

    @lazyjit.trace(backend="numpy")
    def total(batches):
        result = 0
        for batch in batches:
            result = result + batch["x"][0].sum()
        return result

    assert_same(total(loader()), data(50_000).sum() * 100)
    assert max(most) <= 6
