"""Python's data model under hooks: each program is replayed, and behaves as it does untraced."""

import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import itertools
import operator
import sys
import types
import warnings

import numpy as np

import lazyjit
from tests.tracing.helpers import attempt, data, like_plain, repeat

replays = like_plain(backends=("numpy",), Trace=1, Replay=3)
same = like_plain(backends=("numpy",))


class Vector:
    def __init__(self, values):
        self.values = values

    def __add__(self, other):
        return Vector(self.values + other.values) if isinstance(other, Vector) else NotImplemented

    def __rmul__(self, factor):
        return Vector(factor * self.values)

    def __neg__(self):
        return -1 * self

    def __eq__(self, other):
        return isinstance(other, Vector) and len(self) == len(other)

    __hash__ = __array_ufunc__ = None

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return self.values[index]

    def __setitem__(self, index, value):
        self.values[index] = value

    def __iter__(self):
        yield self.values[::2]
        yield self.values[1::2]

    def __contains__(self, name):
        return name == "values"


class Record(dict):
    __setattr__ = dict.__setitem__

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(name) from error


@replays
def test_special_methods_are_entered(jit):
    @jit
    def f(x):
        v = -(2 * Vector(x) + x * Vector(x))
        v += Vector(x)
        v[0] = 5
        even, odd = v
        return v[1:], even, odd, len(v), "values" in v, bool(v), v == Vector(x), v != 3

    return repeat(f, data())


@same
def test_operators_that_nobody_answers_raise_as_pythons_do(jit):
    def message(function):
        try:
            return jit(function)(data())
        except TypeError as error:
            return str(error), jit(np.negative)(data())

    return [message(lambda x: Vector(x * 2) + 1), message(lambda x: Vector(x) < Vector(x * 2))]


@replays
def test_a_subclass_of_dict_holds_lazy_values_and_is_returned(jit):
    @jit
    def f(x):
        record = Record(first=x + 1)
        record.second = record.first * 2
        record.update(third=getattr(record, "lacking", 3))
        return record, hasattr(record, "second"), {**record}, sorted(record.keys() - {"first"})

    return repeat(f, data())


@replays
def test_the_collections_hold_lazy_values(jit):
    @jit
    def f(x):
        groups, order = collections.defaultdict(list), collections.OrderedDict(a=x, b=x + 1)
        groups["odd"].append(x * 3)
        order.move_to_end("a")
        window = collections.deque([x, x * 2], maxlen=2)
        window.append(x * 4)
        return groups, order, window, vars(types.SimpleNamespace(y=x - 1)), list(order.values())

    return repeat(f, data())


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, abs(value))


class Model:
    weight = Positive()

    def __new__(cls, *args):
        return super().__new__(cls)

    def __init__(self, x):
        super().__init__()
        self.weight, self.bias = -x, x

    @property
    def bias(self):
        return self._bias

    @bias.setter
    def bias(self, value):
        self._bias = value + 1

    @functools.cached_property
    def total(self):
        return self.weight + self.bias


@replays
def test_descriptors_run_under_hooks(jit):
    @jit
    def f(x):
        model = Model(x)
        model.spare = 1
        del model.spare
        return model.total * model.total, vars(model), type(model).__module__

    return repeat(f, data())


@dataclasses.dataclass(slots=True, kw_only=True)
class Options:
    scale: float = 2.0
    steps: list = dataclasses.field(default_factory=list)
    count: int = dataclasses.field(default=0, init=False)


class Mode(enum.IntEnum):
    FAST, EXACT = 1, 2

    def __str__(self):
        return self.name


@replays
def test_dataclasses_enums_and_generated_constructors(jit):
    namespace = {}
    exec("def parse(a, b=1): return (a,), {'b': b}", namespace)
    parse, point = namespace["parse"], collections.namedtuple("point", "x y", defaults=[7])

    @jit
    def f(x, mode):
        options = dataclasses.replace(Options(), scale=3.0)
        options.steps.append(x * options.scale)
        return options.steps, options.count, mode != Mode(2), parse(x + 1), point(x)._asdict()

    return repeat(f, data(), Mode.FAST)


@like_plain(backends=("numpy",), Replay=0)
def test_a_generated_function_that_computes_is_foreign(jit):
    namespace = {}
    exec("def double(a): return a * 2 if a is not None else 0", namespace)
    return repeat(jit(lambda x: namespace["double"](x + 1)), data())


def running_sums(arrays):
    total = 0
    for array in arrays:
        total = total + array
        scale = yield total
        total = total * (scale or 1)
    return total


def both(x):
    last = yield from running_sums([x, x * 2])
    yield last + 1


@replays
def test_generators_and_kept_iterators(jit):
    @jit
    def f(x):
        sums, pairs = both(x), zip(map(np.negative, [x, x + 1]), itertools.count(), strict=False)
        first = next(sums), sums.send(2), next(pairs)
        return first, list(sums), next(sums, "end"), dict(enumerate(pairs))

    return repeat(f, data())


@same
def test_an_iterator_that_leaves_the_call_gives_real_values_as_of_their_time(jit):
    @jit
    def f(x, taken):
        sums, rows = running_sums([x + 1, x * 2, x]), iter([x * 5, x * 6])
        for _ in range(taken):
            next(sums), next(rows)
        return sums, rows

    found = []
    for taken in (0, 1, 1):
        sums, rows = f(x := data(), taken)
        x[:] = 0
        found += [next(sums), list(rows), list(sums)]
    return found


@same
def test_hooked_and_foreign_code_share_a_generator(jit):
    take = operator.methodcaller("__next__")

    @jit
    def f(x):
        sums = running_sums([x + 1, x * 2, x * 3])
        return next(sums), take(sums), next(sums), attempt(take, sums)

    return repeat(f, data())


SETTINGS = {"scale": 1.0}


@contextlib.contextmanager
def scaled(factor):
    old, SETTINGS["scale"] = SETTINGS["scale"], factor
    try:
        with np.errstate(divide="ignore"):
            yield old
    finally:
        SETTINGS["scale"] = old


@replays
def test_context_managers_of_contextlib_are_entered(jit):
    @jit
    def f(x):
        with scaled(3.0) as old, contextlib.nullcontext(2) as two:
            y = x * SETTINGS["scale"] + old + two
        with contextlib.suppress(KeyError):
            y = y * SETTINGS["lacking"]
        return y * SETTINGS["scale"]

    return repeat(f, data()), dict(SETTINGS)


@same
def test_an_error_is_thrown_into_a_context_manager(jit):
    @contextlib.contextmanager
    def noting(log):
        try:
            yield
        except IndexError:
            log.append("caught")

    @jit
    def f(x, index, log):
        with scaled(2.0), noting(log):
            return x[index] * 2
        return x + SETTINGS["scale"]

    log = []
    return [f(data(), np.array([at]), log) for at in (0, 10**6, 1, 10**6)], log, dict(SETTINGS)


def test_an_abandoned_trace_leaves_no_block_open_and_runs_no_cleanup():
    log, before = [], (np.geterr(), list(warnings.filters))

    def held():
        try:
            with np.errstate(all="raise"), warnings.catch_warnings(action="ignore"):
                yield
        finally:
            log.append("cleaned")

    @lazyjit.trace(backend="numpy")
    def f(x):
        with np.errstate(over="ignore"):
            generator = held()
            next(generator)
            y = np.exp(x)
            sys.getrecursionlimit()  # an obstacle, at which a small call starts again
            generator.close()
        return y

    f(np.ones(3))
    gc.collect()
    assert log == ["cleaned"]
    assert (np.geterr(), warnings.filters) == before


@replays
def test_errors_that_the_guards_decide_are_caught_in_a_replay(jit):
    def checked(name):
        if name not in ("a", "b"):
            raise ValueError(f"{name!r} is unknown")

    @jit
    def f(x, name, items):
        caught = []
        tries = (
            lambda: checked(name),
            lambda: items[2],
            lambda: sys.modules["no such module"],
            lambda: x.values,
            lambda: setattr(x * 2, "name", name),
            lambda: int(name),
            lambda: iter(3),
            lambda: len(x.sum()),
        )
        for step in tries:
            try:
                step()
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                caught.append(type(error).__name__)
        return x + 1, caught

    return repeat(f, data(), "c", [1])


@replays
def test_sets_sorting_and_text(jit):
    known = frozenset({"a", "b", "c"})

    @jit
    def f(x, table):
        names = set(table) & known | {"z"}
        names.discard("z")
        longest = max(table, key=lambda name: len(table[name]), default=None)
        ordered = [value for _, value in sorted((table | {"x": x * 2}).items())]
        return ordered, ", ".join(sorted(names, reverse=True)), longest, names.issubset(known)

    return repeat(f, data(), {"b": data(5), "a": data(7)})


@replays
def test_a_partial_and_a_wrapper_that_are_made_in_the_call(jit):
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return wrapper

    @jit
    def f(x):
        add = functools.partial(functools.partial(doubled(data_plus), x + 1), b=x * 3)
        return add(), add.func.__name__, functools.partial(np.add, x * 2)

    return [(y, name, add(1)) for y, name, add in repeat(f, data())]


def data_plus(a, b):
    return a + b


def test_a_constructor_that_looks_at_frames_sees_its_caller():
    class Nosy:
        def __init__(self):
            self.caller = sys._getframe(1).f_code.co_name

    def whose():
        return sys._getframe(2).f_code.co_name

    class Asking:
        def __init__(self):
            self.caller = whose()

    @lazyjit.trace(backend="numpy")
    def outer(x):
        return x + 1, Asking().caller, Nosy().caller

    assert outer(data())[1:] == ("outer", "outer")
