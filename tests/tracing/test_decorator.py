"""The decorator composes with the rest of Python, and works wherever a function is defined."""

import asyncio
import functools
import inspect
import pickle
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest

import lazyjit
from tests.tracing.helpers import assert_same, data, like_plain, load, repeat


@lazyjit.trace(backend="numpy")
def named(x: np.ndarray, k: float = 2.0) -> np.ndarray:
    """Scale."""
    return x * k


def unnamed(x):
    return x + 1


class Scaler:
    k = 3.0

    @lazyjit.trace(backend="numpy")
    def apply(self, x):
        """Apply."""
        return x * self.k


def test_name_signature_and_docstring_are_kept():
    assert (named.__name__, named.__doc__, named.__module__) == ("named", "Scale.", __name__)
    assert inspect.signature(named) == inspect.signature(named.__wrapped__)
    method = Scaler().apply
    assert (method.__name__, method.__doc__) == ("apply", "Apply.")
    assert list(inspect.signature(method).parameters) == ["x"]
    assert method == method.__self__.apply != Scaler().apply


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: lazyjit.trace(3), TypeError, "needs a function, not 3"),
        (lambda: lazyjit.trace("cuda"), TypeError, "not 'cuda'"),
        (lambda: lazyjit.trace(bakend="cpu"), ValueError, "unknown option 'bakend'"),
    ],
)
def test_bad_input_is_named(make, error, text):
    with pytest.raises(error, match=text):
        make()


def test_pickling_is_by_name_where_there_is_one_and_keeps_options():
    assert pickle.loads(pickle.dumps(named)) is named
    off = lazyjit.trace(unnamed, enabled=False)
    closure = lazyjit.trace(lambda x: unnamed(x), enabled=False)  # noqa: PLW0108
    for module, function in [(pickle, off), (cloudpickle, closure)]:
        with lazyjit.metrics.scope() as counted:
            assert_same(pickle.loads(module.dumps(function))(data()), data() + 1)
        assert counted["EagerCall"] == 1
    assert_same(pickle.loads(pickle.dumps(Scaler().apply))(data()), data() * 3)


@like_plain(Trace=9, Replay=27)
def test_it_composes_with_descriptors_and_other_callables(jit):
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * 2

        return wrapper

    class Thing:
        k = 2.0

        def __init__(self):
            self.x = data()

        @property
        @jit
        def total(self):
            return self.x.sum()

        @classmethod
        @jit
        def inner(cls, x):
            return x * cls.k

        @jit
        @classmethod
        def outer(cls, x):
            return x + cls.k

        @jit
        @staticmethod
        def static(x):
            return -x

        def __call__(self, x):
            return x * self.x

    thing, x = Thing(), data(seed=1)
    others = [
        thing,
        thing.__call__,
        functools.partial(np.add, 2),
        doubled(lambda x: x + 1),
        np.sqrt,
    ]
    callables = [thing.inner, Thing.outer, thing.static, *map(jit, others)]
    return repeat(lambda: thing.total), [repeat(function, x) for function in callables]


@like_plain(Trace=1, Replay=3, Sync=4)
def test_nested_and_recursive_traced_functions_join_one_graph(jit):
    class Layer:
        @jit
        def forward(self, x):
            return x + 1

    @jit
    def fold(x, depth, layer):
        return layer.forward(x) if depth == 0 else fold(x * 2, depth - 1, layer) - x

    return repeat(fold, data(), 5, Layer())


@like_plain
def test_deep_recursion_needs_little_more_stack(jit):
    def down(x, depth):
        return x if depth == 0 else down(x + 1, depth - 1)

    return jit(down)(data(), 700)


@like_plain(EagerCall=2, Trace=0)
def test_generators_and_coroutines_run_eagerly(jit):
    @jit
    def steps(x):
        yield x * 2

    @jit
    async def later(x):
        return x * 3

    return list(steps(data())), asyncio.run(later(data()))


@like_plain
def test_wrong_arguments_give_pythons_own_message(jit):
    @jit
    def f(x, *, k=1):
        return x * k

    messages = []
    for args, kwargs in [((), {}), ((1, 2), {}), ((1,), {"j": 2})]:
        with pytest.raises(TypeError) as caught:
            f(*args, **kwargs)
        messages.append(str(caught.value))
    return messages, f(data())


@like_plain
def test_tracebacks_and_warnings_name_the_users_line(jit):
    @jit
    def f(x, y):
        warnings.warn("careful", stacklevel=1)
        return np.add(
            x,
            1,
        ) * (x + y)

    with pytest.warns(UserWarning) as warned:
        f(data(), 1)
        with pytest.raises(ValueError) as caught:
            f(data(), data(3))
    frames = traceback.extract_tb(caught.tb)
    return warned[0].lineno, [frame.lineno for frame in frames if frame.name == "f"]


def test_strict_raises_for_what_the_hooks_leave_to_numpy():
    f = lazyjit.trace(lambda x: x * 2, strict=True)
    with pytest.raises(lazyjit.FallbackError, match=r"multiply at .*test_decorator.py:\d+"):
        f(np.ma.masked_less(data(), 5))


@like_plain(**{"numpy::multiply": 1, "numpy::sqrt": 1, "numpy::sum": 1})
def test_operations_on_subclasses_are_counted(jit):
    return jit(lambda x: np.sqrt(x * 2).sum())(np.ma.masked_less(data(), 5)).item()


def test_threads_trace_and_replay_independently():
    @lazyjit.trace(backend="numpy")
    def f(x, k, state):
        state.y = x * k
        return state.y.sum()

    def work(k):
        state = SimpleNamespace()
        return [(f(data(), k + step, state), state.y) for step in range(50)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    for k, result in enumerate(results):
        assert_same(result, [((data() * (k + s)).sum(), data() * (k + s)) for s in range(50)])


def test_explicitly_lazy_arguments_stay_lazy():
    with lazyjit.options(backend="numpy"), lazyjit.metrics.scope() as counted:
        result = named(lazyjit.lazy(data())) + 1
        assert counted["Sync"] == 0
        assert_same(np.asarray(result), data() * 2 + 1)


def test_breakpoint_sees_real_arrays(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(dict(sys._getframe(1).f_locals)))

    @lazyjit.trace
    def f(x):
        y = x * 2
        breakpoint()
        return y

    f(data())
    assert_same(seen, [{"x": data(), "y": data() * 2}])


def test_a_line_tracer_sees_every_line():
    @lazyjit.trace(backend="numpy")
    def f(x):
        for _ in range(2):
            x = x + 1
        return x

    code, lines, outer = f.__wrapped__.__code__, set(), sys.gettrace()

    def tracer(frame, event, _):
        if event == "line" and frame.f_code.co_qualname == code.co_qualname:
            lines.add(frame.f_lineno - code.co_firstlineno)
        return tracer

    sys.settrace(tracer)
    try:
        f(data())
    finally:
        sys.settrace(outer)
    assert lines == {2, 3, 4}


@like_plain(Trace=2, Replay=3, Sync=4)
def test_a_function_that_pytest_rewrote_fuses_and_replays(jit):
    @jit
    def f(x, k):
        assert k > 0
        x += k
        return {"y": x * 2}

    x = data()
    with pytest.raises(AssertionError) as caught:
        f(x, -1)
    return repeat(f, x, 2), x, str(caught.value)


def test_an_expression_too_deep_for_hooks_runs_in_numpy(tmp_path):
    path = tmp_path / "long.py"
    path.write_text(f"def f(x):\n    return {' + '.join(['x'] * 900)}\n")
    assert_same(lazyjit.trace(load(path).f, backend="numpy")(data()), data() * 900)


@like_plain(Trace=2, Replay=6)
def test_lambdas_on_one_line_are_told_apart(jit):
    return [repeat(f, data()) for f in (jit(lambda x: x + 1), jit(lambda x: x + 2))]


@like_plain(Trace=1, Replay=3, Sync=4)
def test_traced_members_of_every_kind_join_the_callers_graph(jit):
    class Layer:
        weight = data()

        @jit
        def __call__(self, x):
            return self.twice(self.twice(x)) * self.scaled + self.shifted(x)

        @property
        @jit
        def scaled(self):
            return self.weight * 3

        @classmethod
        @jit
        def twice(cls, x):
            return x * 2

        @staticmethod
        @jit
        def shifted(x):
            return x + 1

    layer = Layer()
    return repeat(jit(lambda x: layer(layer(x)) - 1), data())


def test_coverage_sees_the_branches_that_ran(tmp_path):
    coverage = pytest.importorskip("coverage")
    path = tmp_path / "covered.py"
    path.write_text("def f(x, k):\n    if k > 0:\n        return x * k\n    return x\n")
    f = lazyjit.trace(load(path).f, backend="numpy")
    measurement = coverage.Coverage(data_file=None, include=[str(path)], config_file=False)
    with measurement.collect():
        repeat(f, data(), 2)
    assert sorted(measurement.get_data().lines(str(path))) == [2, 3]
    assert f.cache_info().hits == 3


def test_inspect_knows_what_kind_of_function_it_is():
    async def later(x, k=1):
        return x * k

    assert inspect.iscoroutinefunction(lazyjit.trace(later))
    assert inspect.isgeneratorfunction(lazyjit.trace(lambda: (yield)))
    assert inspect.getfullargspec(named).args == ["x", "k"]
