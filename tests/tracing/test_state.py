"""Ordinary programs that keep state under several names, and whose answers must never be stale."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import io
import itertools
import logging
import operator
import sys
import types
import weakref
from types import SimpleNamespace

import numpy as np

from tests.tracing.helpers import N, attempt, data, like_plain, repeat

LAST = None
SETTINGS = {"gain": 1.0}


@like_plain
def test_a_slice_of_numpy_integers_is_read_afresh(jit):
    @jit
    def f(x, part):
        return x[part] * 2, part.start

    starts = [*np.arange(3), 1, True, np.array(2), np.array(3), None]
    return [f(data(), slice(start, 9)) for start in starts]


@like_plain
def test_attributes_and_the_instance_dict_agree(jit):
    class Model:
        @jit
        def step(self, x):
            own = vars(self)
            self.a = x + 1
            own["b"] = own["a"] * 2
            self.__dict__.update(a=self.b + 1)
            setattr(self, f"new{len(own)}", x)
            return self.a, self.b, list(own)

    model = Model()
    return [model.step(data(seed=seed)) for seed in range(3)], vars(model)


@like_plain
def test_objects_that_share_a_dict_agree(jit):
    @jit
    def f(a, b, x):
        a.value = x * 2
        return b.value + 1

    class Borg:
        pass

    a, b, c = Borg(), Borg(), Borg()
    b.__dict__, c.value = a.__dict__, 0.0
    return [f(a, other, data(seed=seed)) for seed, other in enumerate([b, b, c, c, b])]


@like_plain
def test_globals_are_the_same_by_name_dict_and_module(jit):
    @jit
    def f(x):
        global LAST  # noqa: PLW0603
        globals()["MADE_INSIDE"] = x * 2
        LAST = MADE_INSIDE + 1  # noqa: F821
        module = sys.modules[__name__]
        module.LAST = module.LAST * 2
        del globals()["MADE_INSIDE"]
        return LAST + globals()["LAST"]

    return repeat(f, data()), LAST


@like_plain
def test_a_cached_property_is_recomputed_at_its_own_line(jit):
    class Grid:
        @functools.cached_property
        def total(self):
            return self.x.sum()

        @jit
        def step(self):
            self.x += 1
            return self.x / self.total

    grid = Grid()
    grid.x = data()
    out = repeat(grid.step)
    del grid.total
    return out, repeat(grid.step), grid.total


@like_plain
def test_comprehension_variables_are_real_in_callbacks(jit):
    kept = []

    def foreign(callback):
        kept.append(callback)
        return callback()

    call = functools.lru_cache(0)(foreign)

    @jit
    def f(x, a, b):
        late = [call(lambda: (v * 2, type(v).__name__)) for v in [a, b, x + 1, x + 2]]  # noqa: B023
        return late, [list(i * v for i in range(2)) for v in (a, b, x * 2)]  # noqa: C400

    return repeat(f, data(), 1.0, 2.0), [callback() for callback in kept]


@like_plain
def test_a_local_that_plain_python_used_can_turn_lazy_again(jit):
    @jit
    def f(x, a, b):
        out = []
        for scale in (a, b):
            items = [scale, x * scale]
            names = (type(item).__name__ for item in items)  # it is kept, so it runs no hooks
            out.append(" ".join(names))
        for i in range(2000):
            items = [a, x[i]]
            out.append(items[0] * items[1])
        return out

    return repeat(f, data(), 1.0, 2.0)


@like_plain
def test_changes_to_an_arrays_shape_and_flags_are_followed(jit):
    freeze = operator.methodcaller("setflags", write=False)

    @jit
    def f(x):
        y, z, w = x * 2, x + 1, x - 1
        y.shape = (3, -1)
        freeze(z)
        w.flags.writeable = False
        refused = attempt(operator.iadd, z, 1), attempt(np.copyto, w, 0)
        try:
            z += 1
        except ValueError:
            y += 1
        return y.shape, y.sum(axis=0), refused, z, w.flags.writeable, type(x.flags), x.flags

    return [(*r[:-1], type(r[-1])) for r in repeat(f, data(30_000))]


@like_plain
def test_a_list_plus_an_array_is_an_array(jit):
    @jit
    def f(x):
        first, second = [1.0, 2.0], [x]
        first += x[:2]
        second += (x * 2,)
        second += (v + 1 for v in second[:1])
        return first, second

    return repeat(f, data())


@like_plain
def test_super_reaches_foreign_code_with_real_attributes(jit):
    class Base:
        names = property(operator.attrgetter("x.__class__.__name__", "k.real"))
        kinds = property(functools.cache(lambda self: (type(self.x), type(self.k))))

    class Child(Base):
        def __init__(self, x, k):
            self.x, self.k = x, k
            self.seen = super().kinds, super().names

    return [child.seen for child in repeat(jit(lambda x, k: Child(x * 2, k)), data(), 2.0)]


@like_plain(Trace=1, Replay=3, Sync=4)
def test_arrays_in_any_memory_order_replay(jit):
    f = jit(lambda x, w: (x * x + w).sum(axis=1))
    return [f(np.asfortranarray(data((9, 7), seed)), data((7, 9), seed).T) for seed in range(4)]


@like_plain(Trace=2, Replay=6)
def test_unaligned_arrays_replay_whether_or_not_they_are_writeable(jit):
    f, raw = jit(lambda x: x * 2), b"." + data(8).tobytes()
    return [repeat(f, np.frombuffer(buffer, offset=1)) for buffer in (raw, bytearray(raw))]


@like_plain(Trace=2, Replay=4, Sync=6)
def test_methods_of_ufuncs_fuse_and_replay(jit):
    @jit
    def f(x, combine):
        return np.maximum.accumulate(x * 2) + np.multiply.outer(x, x[:2])[:, 0] + combine(x)

    return [f(data(seed=s), u.reduce) for u in (np.add, np.minimum) for s in range(3)]


@like_plain
def test_methods_of_a_python_ufunc_see_waiting_stores(jit):
    state = SimpleNamespace()
    add = np.frompyfunc(lambda a, b: a + b * state.k, 2, 1)

    @jit
    def f(x, k):
        state.k = k
        return add.reduce(x[:5] * 2)

    return [f(data(), k) for k in (1.0, 2.0, 3.0)]


@like_plain
def test_standard_containers_of_state(jit):
    @jit
    def f(x, recent, totals, ordered, seen, counts):
        recent.append(x * 2)
        totals["x"] += x
        ordered[len(ordered)] = sum(recent)
        seen.add(int(x[0]))
        counts.update([x.dtype.name])
        return ordered.popitem(last=False), totals["x"] + len(seen), recent[0] - recent[-1]

    state = (
        collections.deque(maxlen=2),
        collections.defaultdict(float),
        collections.OrderedDict(a=0),
        set(),
        collections.Counter(),
    )
    return [f(data(seed=seed), *state) for seed in range(4)], state


@like_plain
def test_every_method_that_changes_an_outside_list_or_dict(jit):
    @jit
    def f(x, items, table):
        items[0], items[1] = items[1] + x, items[0]
        items.insert(0, x * 3)
        items[-1:] = [x - 1, x - 2]
        items.reverse()
        del items[2]
        items += [items.pop(0) * 2]
        table.setdefault("a", x * 5)
        table["b"] = table.pop("b", 0) + table["a"]
        table |= {"c": table["b"] + 1}
        return [*items], {**table}, items.pop()

    items, table = [1.0, 2.0], {}
    return [f(data(seed=seed), items, table) for seed in range(4)], items, table


@like_plain
def test_swapped_buffers_keep_their_identities(jit):
    class Solver:
        __slots__ = ("new", "old", "t")

        @jit
        def step(self, dt):
            self.new[1:] = self.old[:-1] + dt
            self.old, self.new = self.new, self.old
            self.t += dt

    solver = Solver()
    first = solver.old = data()
    solver.new, solver.t = np.zeros_like(first), 0
    return [
        (solver.step(k / 2), solver.old is first, solver.old.copy(), solver.t) for k in range(6)
    ]


@like_plain
def test_state_on_classes_functions_and_defaults(jit):
    class Counter:
        made = 0

        def __init__(self, x):
            type(self).made += 1
            self.x = x * Counter.made

    def remember(x, memory=[]):  # noqa: B006
        memory.append(x)
        remember.calls += 1
        return memory[0] * remember.calls

    remember.calls = 0

    @jit
    def f(x):
        f.calls += 1
        return Counter(x).x + f.calls

    f.calls = 0
    g = jit(lambda x: remember(x * 2) + 1)
    return repeat(f, data()), repeat(g, data()), remember.__defaults__, f.calls


@like_plain
def test_lazy_initialisation_and_resets(jit):
    class Filter:
        state = None

        @jit
        def __call__(self, x):
            if self.state is None:
                self.state = np.zeros_like(x)
            if not hasattr(self, "count"):
                self.count = 0
            self.count += 1
            self.state += x
            if self.count % 3 == 0:
                self.state = None
            return self.state

    one = Filter()
    out = [copy.copy(one(data(seed=seed))) for seed in range(8)]
    del one.count
    return out, repeat(one, data()), vars(one)


@like_plain
def test_a_class_that_changes_between_calls(jit):
    class Base:
        def scale(self):
            return 2

    class Child(Base):
        pass

    class Other:
        scale = staticmethod(lambda: 7)

    f = jit(lambda x, o: x * o.scale() * (2 if o else 3))
    child, out = Child(), []
    changes = [
        lambda: None,
        lambda: setattr(Child, "scale", lambda self: 3),
        lambda: setattr(Child, "scale", classmethod(lambda cls: 4)),
        lambda: setattr(Child, "scale", property(lambda self: lambda: 5)),
        lambda: delattr(Child, "scale"),
        lambda: setattr(Child, "__len__", lambda self: 0),
        lambda: setattr(child, "__class__", Other),
    ]
    for change in changes:
        change()
        out += repeat(f, data(), child)
    return out


@like_plain
def test_equal_values_that_are_not_interchangeable(jit):
    @jit
    def f(x, key, table):
        return x * table[key], f"{key}", [k for k in table]  # noqa: C416

    keys = [1, 1.0, True, (1, 2), (1.0, 2), range(0), range(2, 2), 0.0, -0.0]
    return [f(data(4), key, {key: 2.0}) for key in keys for _ in range(2)]


@like_plain
def test_enums_with_behaviour(jit):
    class Unit(enum.Enum):
        METRE = 1.0
        FOOT = 0.3048

        def __str__(self):
            return f"{self.name}{SETTINGS['gain']}"

        @property
        def factor(self):
            return self.value * SETTINGS["gain"]

    f = jit(lambda x, unit: (x * unit.factor, f"{unit}", str(unit)))
    out = []
    for gain, unit in itertools.product((1.0, 2.0), (Unit.METRE, Unit.METRE, Unit.FOOT)):
        SETTINGS["gain"] = gain
        out.append(f(data(), unit))
    return out


@like_plain
def test_immutable_records_are_replaced(jit):
    Point = collections.namedtuple("Point", "x t")

    @dataclasses.dataclass(frozen=True, slots=True)
    class Body:
        x: np.ndarray
        t: float = 0.0

    @jit
    def f(point, body, dt):
        moved = dataclasses.replace(Body(body.x + dt, body.t), t=body.t + dt)
        return point._replace(x=point.x * dt, t=point.t + dt), moved

    point, body = Point(data(), 0.0), Body(data())
    for dt in (1.0, 2.0, 3.0):
        point, body = f(point, body, dt)
    return tuple(point), body.x, body.t


@like_plain
def test_classes_with_operators_and_hooks_of_their_own(jit):
    class Dual:
        def __init__(self, value, slope):
            self.value, self.slope = value, slope

        def __mul__(self, other):
            return Dual(
                self.value * other.value, self.value * other.slope + self.slope * other.value
            )

        def __getitem__(self, key):
            return Dual(self.value[key], self.slope[key])

        def __iter__(self):
            yield from (self.value, self.slope)

    class Logged:
        def __setattr__(self, name, value):
            super().__setattr__(name, (type(value).__name__, value))

        def __getattr__(self, name):
            return name

    @jit
    def f(x, k, logged):
        dual = Dual(x * k, np.ones_like(x))
        value, logged.slope = (dual * dual)[1:]
        logged.k = k
        return value + 1, logged.slope, logged.k, logged.absent

    return [f(data(), k, Logged()) for k in (1.0, 2.0, 3.0)]


@like_plain
def test_a_descriptor_that_only_validates(jit):
    class Positive:
        def __set__(self, owner, value):
            vars(owner)["mass"] = np.abs(value)

    class Body:
        mass = Positive()

    @jit
    def f(x, body):
        body.mass = -x
        return body.mass * 2

    return repeat(f, data(), Body())


@like_plain
def test_a_view_of_a_dict_stays_one_whatever_it_is_given_to(jit):
    def product(values):
        return len(values), [*values], [*values]

    @jit
    def f(x):
        table = {"a": x * 2, "b": x + 1}
        return list(reversed(table.items())), list(product(table.values()))

    return repeat(f, data())


@like_plain(Trace=1, Replay=3)
def test_several_slices_are_returned_apart(jit):
    return repeat(jit(lambda x: (x * 2, slice(0, 3), slice(4, 7))), data())


@like_plain
def test_methods_of_a_tuple_made_inside_get_real_items(jit):
    Pair = collections.namedtuple("Pair", "a b")

    @jit
    def f(x, t):
        return tuple(Pair(x * 2, t)._replace(b=3)), Pair(x + 1, t)._asdict(), (x * 3, t).__getitem__

    return [(pair, table, get(0), get(1)) for pair, table, get in repeat(f, data(), 2.0)]


@like_plain
def test_a_dict_that_comes_to_be_an_objects_own(jit):
    @jit
    def f(x, state, table):
        state.y = x * 2
        return table["y"] + 1

    state = SimpleNamespace(y=0.0)
    return [f(data(seed=s), state, t) for s, t in enumerate([{"y": 1.0}] * 2 + [vars(state)] * 2)]


@like_plain
def test_memory_reached_without_an_array(jit):
    @jit
    def f(x, raw):
        view, cells = memoryview(x), x.flat
        shared = np.frombuffer(raw, np.uint8)
        before = shared * 2
        x += 1
        raw[0] += 1
        shared += 1
        view[1] = view[0] * 2
        x *= 2
        cells[2] = cells[1] + raw[1]
        return before, shared + 0, x + 0, bytes(raw)

    x, raw = data(), bytearray(4)
    return repeat(f, x, raw), x


@like_plain
def test_arrays_inside_arrays_and_records(jit):
    @jit
    def f(x, boxes, table):
        boxes[0] = x
        x += 1
        boxes[0][0] = -1
        boxes[1] = x * 2
        before = table["a"] * 2
        table["a"] += x[:3]
        table[0] = (9, 9)
        return before, table["a"] + 1, boxes[1] + boxes[0], type(boxes[1]).__name__

    table = np.zeros(3, [("a", float), ("b", float)])
    return repeat(f, data(), np.empty(2, object), table), table["a"]


@like_plain
def test_weak_references_finalisers_and_identities(jit):
    log = []

    @jit
    def f(x, known):
        y = x * 2
        reference = weakref.ref(y)
        log.append((reference() is y, id(x) in known, id(y) == id(y), {id(x): 1}[id(x)]))
        return y

    x = data()
    return repeat(f, x, {id(x)}), log


@like_plain
def test_logging_and_files_see_each_value_at_its_line(jit):
    stream = io.StringIO()
    logger = logging.Logger("steps")
    logger.addHandler(handler := logging.StreamHandler(stream))
    handler.setFormatter(logging.Formatter("%(funcName)s %(lineno)d %(message)s"))

    @jit
    def f(x, k):
        x += k
        logger.warning("%s %r %.1f", x[:2], k, x.max())
        x *= 2
        np.savetxt(stream, x[:2])
        stream.write("%s %d {} {k:.2f}".format(x[0], k=k) % (x[:2], k))  # noqa: UP032
        with np.printoptions(precision=1), contextlib.redirect_stdout(stream):
            print(str(x[:2] / 7), np.array2string(x[:2] / 7))

    x = data()
    return [f(x, k) for k in (1.0, 2.0, 3.0)], stream.getvalue()


@like_plain
def test_modules_that_are_patched_between_calls(jit):
    module = types.ModuleType("activations")
    f = jit(lambda x: module.apply(x * module.scale))
    out = []
    for module.apply, module.scale in [(np.sqrt, 1), (np.abs, -1), (lambda v: v + 1, -1), (abs, 2)]:
        out += repeat(f, data())
    return out


@like_plain
def test_iterators_that_are_arguments_advance_once(jit):
    def rows(x):
        while True:
            x += 1
            yield x

    @jit
    def f(x, counter, source):
        before = x * next(counter)
        pairs = [a + b for a, b in zip((np.add(x, k, out=x) for k in (1, 2)), source, strict=False)]
        return before, pairs, x + 0

    x = data()
    return repeat(f, x, itertools.count(), rows(x))


@like_plain
def test_dispatch_and_caches_from_functools(jit):
    @functools.singledispatch
    def kind(value):
        return "other"

    kind.register(np.ndarray, lambda _: "array")
    kind.register(float, lambda _: "float")

    @functools.cache
    def table(n):
        return np.arange(n) * 2.0

    @jit
    def f(x, k):
        weights = table(len(x))
        weights += k
        return kind(x * 2), kind(k), kind(x.sum()), x * weights

    return [f(data(), k) for k in (1.0, 2.0, 3)]


@like_plain
def test_a_shape_that_an_earlier_call_stored_is_not_taken_for_an_input(jit):
    state = SimpleNamespace(shape=None)

    @jit
    def f(x):
        _, state.shape = state.shape, x.shape
        return x / x.shape[0]

    return [(f(data(n)), state.shape) for n in (N, N, N + 5, N, N)]


@like_plain
def test_a_literal_tuple_that_comes_back_is_not_taken_for_an_input(jit):
    @jit
    def f(x, state):
        gain = 1.0 if state is None else state[0] * state[1][0]
        return x * gain, (1.0, (-2.0, None))

    _, first = f(data(), None)
    return [f(data(), state) for state in (first, first, (5.0, (6.0, None)), first)]


@like_plain
def test_a_class_changes_what_sort_of_attribute_it_has(jit):
    def scale(*args):
        return args[-1] * len(args)

    class Base:
        apply = scale

    class Model(Base):
        pass

    @jit
    def f(model, x):
        model.out = model.apply(x)
        return model.out + 1

    model, seen = Model(), []
    constant = property(lambda _: 5, lambda *_: None)
    for name, value in (("apply", staticmethod(scale)), ("apply", scale), ("out", constant)):
        seen += repeat(f, model, data())
        setattr(Base, name, value)
    return seen + repeat(f, model, data())


@like_plain
def test_a_class_is_registered_with_an_abstract_one(jit):
    class Plain:
        pass

    abstract = abc.ABCMeta("Abstract", (), {})
    of_object = jit(lambda x, thing: x * isinstance(thing, (int, abstract)))
    of_class = jit(lambda x, thing: x * issubclass(type(thing), abstract))
    seen = [repeat(f, data(), Plain()) for f in (of_object, of_class)]
    abstract.register(Plain)
    return seen + [repeat(f, data(), Plain()) for f in (of_object, of_class)]


@like_plain
def test_a_format_field_reads_an_attribute_of_a_class(jit):
    class Config:
        rate = 1

    template = "{0.rate}"
    f = jit(lambda x: (x * 2, template.format(Config)))
    seen = repeat(f, data())
    Config.rate = 2
    return seen + repeat(f, data())


@like_plain
def test_an_initialiser_that_returns_a_value_is_an_error(jit):
    class Model:
        def __init__(self, x):
            x += 1
            return x  # noqa: PLE0101

    x, f = data(), jit(lambda x: Model(x) and x)
    return [attempt(f, x) for _ in range(3)], x


@like_plain
def test_a_new_scalar_overflows_a_narrow_array_under_errstate(jit):
    @jit
    def f(x, value):
        x[:3] = value
        return x

    seen = [f(data(dtype="f4"), 1.0)]
    with np.errstate(over="raise"):
        return seen + [attempt(f, data(dtype="f4"), value) for value in (1.0, 2.0, 1e300, 3.0)]


@like_plain
def test_a_bad_index_comes_before_an_assignment_that_a_callback_can_see(jit):
    callbacks = collections.deque()

    @jit
    def f(x, index):
        progress = None
        callbacks.append(lambda: progress)
        picked = x[index]
        progress = x * 2
        return picked

    return [(attempt(f, data(), data(dtype=int) * k), callbacks[-1]()) for k in (1, N, 1, N)]


@like_plain
def test_a_scalar_sum_overflows_under_errstate(jit):
    f = jit(lambda x: np.uint8(255) + x[0])
    seen = repeat(f, data(dtype="u1"))
    with np.errstate(over="raise"):
        return seen, attempt(f, data(dtype="u1"))


@like_plain
def test_a_bad_index_comes_before_the_next_value_of_a_loop_variable_that_is_outside(jit):
    row = None

    @jit
    def f(table, before, inside):
        nonlocal row
        total = table[0][before]
        for row in range(len(table)):
            total += table[row][inside]
        return total

    good, bad = data(dtype=int), data(dtype=int) * N
    cases = [(bad, good), (good, bad), (good, good)]
    return [(attempt(f, data((3, N)), *indices), row) for indices in cases]


@like_plain
def test_the_shape_of_a_dtype_is_not_taken_for_an_input(jit):
    pairs = np.dtype((float, (2,)))
    f = jit(lambda x, shape: x * shape[0] + pairs.shape[0])
    return [f(data(), shape) for shape in (pairs.shape, pairs.shape, (5,))]


@like_plain
def test_a_property_that_comes_to_hide_an_attribute_runs_once_for_each_read(jit):
    class Model:
        def __init__(self):
            self.gain = 2

    model, reads = Model(), itertools.count()
    f = jit(lambda x: x * model.gain + model.gain)
    seen = repeat(f, data())
    Model.gain = property(lambda _: next(reads))
    return seen + repeat(f, data()), next(reads)
