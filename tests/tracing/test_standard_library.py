"""The standard library's helpers in a traced call, and the guards that keep their answers fresh."""

import collections
import contextlib
import contextvars
import copy
import functools
import inspect
import numbers
import operator
import os
import random
import re
import threading
import types
import typing
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import lazyjit
from tests.tracing.helpers import assert_same, attempt, data, like_plain, repeat

replays = like_plain(backends=("numpy",), Trace=1, Replay=3)


@typing.runtime_checkable
class Shaped(typing.Protocol):
    shape: tuple


@replays
def test_questions_about_types(jit):
    @jit
    def f(x, k):
        y = typing.cast(list[int], x * k)
        kinds = Shaped, typing.Iterable, numbers.Real, int | float, (str, (np.ndarray,))
        answers = [isinstance(value, kind) for value in (y, k, "s") for kind in kinds]
        xp = y.__array_namespace__()
        facts = np.iterable(y), np.iterable(k), hasattr(xp, "nothing"), inspect.isclass(Shaped)
        return xp.array(y, copy=np._CopyMode.IF_NEEDED), answers, facts, np.ma.isMaskedArray(y)

    return [f(data(), k) for k in (1.0, 2.0, 3.0, 4.0)]


@replays
def test_a_decorator_that_binds_a_signature(jit):
    def checked(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            assert re.match(r"[a-z]+", bound.arguments["mode"]).group() == "fast"
            return function(*bound.args, **bound.kwargs), inspect.getfullargspec(function).args

        return wrapper

    @checked
    @np.errstate(divide="ignore")
    def scale(x, k=2.0, *, mode="fast"):
        return copy.deepcopy(x) * k

    f = jit(lambda x, k: (scale(x + 1, k=k), operator.itemgetter(1, 0)([x, k])))
    return [f(data(), k) for k in (1.0, 2.0, 3.0, 4.0)]


@replays
def test_a_cached_function_runs_once_for_each_key(jit):
    runs = []

    @functools.cache
    def table(k, *, size):
        runs.append(k)
        return np.full(size, k)

    f = jit(lambda x, k: x * table(k, size=len(x)))
    return [f(data(), k) for k in (1.0, 2.0, 1.0, 3.0)], runs


@like_plain(backends=("numpy",))
def test_a_cached_function_sees_what_the_call_has_written(jit):
    state = data()
    first = functools.lru_cache(lambda key: float(state[0]))

    @jit
    def f(x, key):
        state[:] += x
        return x * first(key)

    return [f(data(), key) for key in range(4)]


LEVEL = contextvars.ContextVar("level", default=1.0)


@replays
def test_a_context_variable_is_set_and_reset(jit):
    @jit
    def f(x, k):
        token = LEVEL.set(k)
        try:
            y = x * LEVEL.get()
        finally:
            LEVEL.reset(token)
        LEVEL.set(LEVEL.get() + 1)
        return y * LEVEL.get()

    def calls():
        LEVEL.set(1.0)
        return [f(data(), k) for k in (1.0, 2.0, 3.0, 4.0)], LEVEL.get()

    return contextvars.copy_context().run(calls)


@like_plain(backends=("numpy",))
def test_foreign_code_sees_a_context_variable_that_is_later_reset(jit):
    peek = operator.methodcaller("get")

    @jit
    def f(x):
        outer, inner = LEVEL.set(5.0), LEVEL.set(x * 2)
        seen = [peek(LEVEL)]
        LEVEL.reset(inner)
        seen.append(LEVEL.get())
        LEVEL.reset(outer)
        return seen

    return repeat(f, data()), LEVEL.get()


@like_plain(backends=("numpy",), Trace=2)
def test_each_thread_has_its_own_settings(jit):
    local = threading.local()

    @jit
    def f(x):
        if not hasattr(local, "scale"):
            local.scale = 1.0
        local.scale += 1
        return x * local.scale

    with ThreadPoolExecutor(1) as pool:
        return repeat(f, data()), pool.submit(
            contextvars.copy_context().run, repeat, f, data()
        ).result()


def heard(function, *args):
    with warnings.catch_warnings(record=True, action="always") as said:
        repeat(function, *args)
    return [(str(warning.message), warning.lineno) for warning in said]


@replays
def test_a_calls_own_filters_silence_only_what_is_inside_them(jit):
    @jit
    def f(x):
        before = 1 / x
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "invalid value")
            warnings.simplefilter("ignore", UserWarning)
            warnings.warn("unheard", stacklevel=1)
            inside = np.sqrt(x - 1) + np.log(x)
            with warnings.catch_warnings(action="ignore"):
                deeper = bool((2 / x).max() > 0)
        return before, inside, deeper, np.sqrt(x - 2)

    return heard(f, data() - 1)


@like_plain(backends=("numpy",), Replay=0)
def test_a_filter_that_makes_errors_holds_inside_its_block(jit):
    @jit
    def f(x):
        before = 1 / x
        with contextlib.suppress(RuntimeWarning), warnings.catch_warnings(action="error"):
            return np.log(x)
        return before

    return heard(f, data() - 1)


@replays
def test_error_modes_that_are_set_and_put_back(jit):
    @jit
    def f(x):
        before = np.seterr(divide="ignore")
        quiet = 1 / x
        np.seterr(**before)
        return quiet, np.log(x)

    return heard(f, data() - 1), np.geterr()


@like_plain(backends=("numpy",))
def test_error_modes_that_are_left_set(jit):
    f, found = jit(lambda x: (np.seterr(over="ignore")["over"], x * 2)), []
    for x in (data(5), data(5), data(5), data(), data(), data()):
        with np.errstate(over="warn"):
            found += f(x), np.geterr()
    return found


@replays
def test_attributes_that_are_set_and_deleted_and_things_that_are_counted(jit):
    holder = World().plain

    @jit
    def f(x, k):
        holder.spare = k
        y = x * holder.spare
        same = holder.spare is k
        del holder.spare
        counts = collections.Counter(["a", "b", "a"])
        return y, same, counts["a"], counts["c"], x.flags["C"], np.require(x, requirements="C")

    return [f(data(), k) for k in (1.0, 2.0, 3.0, 4.0)], vars(holder)


@replays
def test_the_number_in_an_array_of_no_axes_may_change(jit):
    @jit
    def f(x):
        total = np.asarray((x * x + x * 2).sum())
        return float(total), int(total), total[None].item(), np.resize(total, ())

    return [f(data(seed=seed)) for seed in range(4)]


class World:
    """State of every kind that hooks guard, with reads of it and changes to it."""

    def __init__(self):
        class Base:
            pass

        class Thing(Base):
            def __getattr__(self, name):
                return self.extras.get(name, 0.5)

        self.base, self.thing, self.plain = Base, Thing(), Base()
        self.thing.extras = {}
        self.table, self.ordered, self.names = {}, collections.OrderedDict(), set()
        self.proxy, self.items = types.MappingProxyType(self.table), []
        self.module, self.local = types.ModuleType("module"), threading.local()
        self.variable = contextvars.ContextVar("variable")
        self.function = lambda a=1.0: a
        self.cached = functools.cache(lambda: self.table.get("k", 0.0))
        self.generic = functools.singledispatch(lambda value: 1.0)
        self.abstract = type("Abstract", (collections.abc.Sized,), {})
        self.rows = type("Rows", (list,), {})()


def caught(read, errors):
    try:
        return read()
    except errors:
        return -1.0


def toggle(holder, name, value):
    (delattr(holder, name) if name in vars(holder) else setattr(holder, name, value))


def toggle_key(table, value):
    table.pop("k") if "k" in table and value > 0.5 else table.update(k=value)


READS = {
    "missing key": lambda w: caught(lambda: w.table["k"], KeyError),
    "missing item": lambda w: caught(lambda: w.items[1], IndexError),
    "missing attribute": lambda w: caught(lambda: w.plain.k, AttributeError),
    "fallback": lambda w: w.thing.k,
    "default": lambda w: getattr(w.module, "k", 2.0) + getattr(w.base, "k", 3.0),
    "static": lambda w: inspect.getattr_static(w.plain, "k", None) is None,
    "own object": lambda w: hasattr(w.base(), "k") + bool(w.base()),
    "vars": lambda w: len(vars(w.plain)) + ("k" in vars(w.base)),
    "proxy": lambda w: w.proxy.get("k", 4.0) + sum(w.proxy.values()),
    "ordered": lambda w: sum(value for _, value in w.ordered.items()) + len(w.ordered),
    "set": lambda w: len(w.names & {"k"}) + sum(len(name) for name in w.names),
    "subclass": lambda w: sum(row for row in w.rows),
    "thread": lambda w: getattr(w.local, "k", 5.0),
    "context": lambda w: w.variable.get(6.0),
    "signature": lambda w: inspect.signature(w.function).parameters["a"].default,
    "cache": lambda w: w.cached(),
    "dispatch": lambda w: w.generic(w.plain),
    "protocol": lambda w: isinstance(w.plain, Shaped) + isinstance(w.plain, w.abstract),
    "dir": lambda w: len(dir(w.plain)),
    "equality": lambda w: w.plain == 1,
    "environment": lambda w: len(os.environ.get("LAZYJIT_TEST_TEXT", "")),
}
CHANGES = [
    lambda w, v: toggle_key(w.table, v),
    lambda w, v: toggle_key(w.ordered, v),
    lambda w, v: toggle_key(w.thing.extras, v),
    lambda w, v: w.items.append(v) if len(w.items) < 2 else w.items.clear(),
    lambda w, v: w.rows.append(v) if len(w.rows) < 2 else w.rows.clear(),
    lambda w, v: w.names.symmetric_difference_update({"k" if v > 0.5 else "other"}),
    lambda w, v: toggle(w.plain, "k" if v > 0.3 else "shape", v),
    lambda w, v: toggle(w.thing, "k", v),
    lambda w, v: toggle(w.base, "k", v),
    lambda w, v: toggle(w.base, "__bool__", lambda self: False),
    lambda w, v: toggle(w.base, "__eq__", lambda self, other: True),
    lambda w, v: toggle(w.module, "k", v),
    lambda w, v: toggle(w.local, "k", v),
    lambda w, v: w.variable.set(v),
    lambda w, v: setattr(w.function, "__defaults__", (v,)),
    lambda w, v: w.cached.cache_clear(),
    lambda w, v: w.generic.register(w.base, lambda value: v),
    lambda w, v: w.abstract.register(w.base),
    lambda w, v: os.environ.update(LAZYJIT_TEST_TEXT="x" * int(v * 5)),
]


@pytest.mark.parametrize("name", READS)
def test_no_change_leaves_a_replay_with_a_stale_read(name):
    read, world, chance, x = READS[name], World(), random.Random(name), data(5)

    def f(x, world):
        return x * float(read(world))

    traced = lazyjit.trace(f, backend="numpy")
    with mock.patch.dict(os.environ), lazyjit.metrics.scope() as counted:
        for change in chance.sample(CHANGES * 3, 3 * len(CHANGES)):
            assert_same(attempt(traced, x, world), attempt(f, x, world))
            change(world, chance.random())
    assert counted["Replay"] >= 5
