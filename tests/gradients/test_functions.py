"""What `grad` and `value_and_grad` take and give, and how they combine with the rest."""

import math
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import lazyjit
from lazyjit import grad, value_and_grad

X = np.array([0.5, -1.5, 2.0, 3.0])


def cubes(x):
    return (x**3).sum()


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_repeated_calls_replay_however_small(backend):
    both = value_and_grad(lazyjit.trace(cubes, backend=backend))
    with lazyjit.metrics.scope() as counters:
        for scale in range(1, 5):
            value, slope = both(scale * X)
            close(value, cubes(scale * X))
            close(slope, 3 * (scale * X) ** 2)
    assert (type(value), type(slope), slope.flags.owndata) == (np.float64, np.ndarray, True)
    assert both.cache_info()[:2] == (3, 1)
    assert counters["EagerCall"] == 0


def test_gradient_functions_that_are_made_afresh_share_their_replays():
    with lazyjit.metrics.scope() as counters:
        for turn in range(30):
            scale = X + turn
            close(grad(lambda x: cubes(x * scale))(X), 3 * scale**3 * X**2)  # noqa: B023
    assert counters["Trace"] < 10


@pytest.mark.parametrize("length", [4, 100_000])
def test_a_gradient_works_in_a_call_that_cannot_be_replayed(length):
    @lazyjit.trace
    def descend(x):
        for _ in range(3):
            x = eval("lambda y: y")(np.exp(x) - 1)
            x = x - grad(lambda y: np.exp(y).sum())(x) + 1
        return x

    want = start = np.full(length, 0.5)
    for _ in range(3):
        want = np.exp(want) - np.exp(np.exp(want) - 1)
    for _ in range(2):
        np.testing.assert_allclose(descend(start), want, rtol=1e-9)


def test_writes_before_an_error_stay():
    def loss(x):
        x[0] = 7
        raise KeyError

    with pytest.raises(KeyError):
        grad(loss)(x := X.copy())
    assert x[0] == 7


def test_a_gradient_is_the_step_of_a_unit():
    slope = grad(lambda weights, batch: ((weights - batch) ** 2).sum())
    unit = lazyjit.units.AutoUnit(lambda state, batch: state - slope(state, batch) / 4, np.zeros(4))
    close(unit.fit([X] * 5), X * (1 - 0.5**5))


class Layer(NamedTuple):
    weights: np.ndarray
    bias: float


def test_a_gradient_has_the_structure_and_dtypes_of_its_argument():
    def loss(model):
        first, second = model["layers"]
        return (first.weights**2).sum() * first.bias + second[0].sum() + model["scale"] ** 2

    weights = np.asfortranarray(np.arange(6, dtype="f4").reshape(2, 3))
    model = {"layers": [Layer(weights, 2.0), (X, np.zeros(0), np.array(1.0))], "scale": np.half(3)}
    slope = grad(loss)(model)
    first, (ones, empty, unused) = slope["layers"]
    assert (type(slope["layers"]), type(first)) == (list, Layer)
    assert (first.weights.dtype, first.weights.flags.f_contiguous) == ("f4", True)
    close(first.weights, 4 * weights)
    assert isinstance(first.bias, float) and first.bias == 55
    assert (ones.tolist(), empty.shape, type(unused), unused) == ([1] * 4, (0,), np.ndarray, 0)
    assert (type(slope["scale"]), slope["scale"]) == (np.half, 6)


def test_argnums_picks_positions_and_keywords_pass_through():
    def loss(a, b, c, *, power):
        return a * b**power * c

    assert grad(loss, 1)(2.0, 3.0, 5, power=2) == 60
    assert grad(loss, argnums=(-1, 0))(2.0, 3.0, 5.0, power=2) == (18, 45)
    assert value_and_grad(loss, [0])(2.0, 3.0, 5, power=1) == (30, (15,))


def test_an_array_that_is_given_twice_is_two_arguments():
    close(grad(lambda a, b: (a * b * X).sum())(X, X), X * X)
    first, second = grad(lambda a, b: (a + b).sum(), (0, 1))(X, X)
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(cubes)(np.arange(3)), "argument 0, which is an array of dtype int64.*float"),
        (lambda: grad(cubes)(2), "argument 0, which is of type int; convert it to float"),
        (lambda: grad(cubes)({"a": [X, "b"]}), r"argument 0\['a'\]\[1\], which is of type str"),
        (lambda: grad(cubes)(X * 1j), "dtype complex128"),
        (lambda: grad(cubes)(np.ma.array(X)), "MaskedArray"),
        (lambda: grad(np.sin)(X), r"real scalar.*shape \(4,\)"),
        (lambda: grad(lambda x: x.sum() * 1j)(X), "real scalar.*complex128"),
        (lambda: grad(lambda x: (x > 0).sum())(X), "real scalar.*int64"),
        (lambda: grad(lambda x: None)(X), "real scalar.*None"),
        (lambda: grad(cubes, 1)(X), "argnums=1 needs more positional arguments than the 1 given"),
        (lambda: grad(cubes, "x"), "argnums must be an integer"),
        (lambda: grad(X), "needs a function"),
    ],
)
def test_bad_input_gets_a_clear_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_result_that_does_not_depend_on_the_argument_has_no_slope():
    for function in (lambda x: 2.5, lambda x: 0, lambda x: X.sum(), lambda x: np.floor(x).sum()):
        assert grad(function)(X).tolist() == [0] * 4


class Model:
    def __init__(self):
        self.calls, self.history, self.work = 0, [], np.zeros(4)

    @value_and_grad
    def unbound(x):
        return cubes(x)

    def loss(self, x, rng):
        self.calls += 1
        x -= 1
        self.work[1:] = x[1:] * rng.normal(size=3)
        self.history.append(total := float((self.work**2).sum()))
        print(f"loss {total:.3f}", x)
        return 0.5 * total


def test_effects_happen_once(capsys):
    plain, ours = Model(), Model()
    both, rngs = value_and_grad(ours.loss), [np.random.default_rng(0) for _ in range(2)]
    for _ in range(3):
        x, y = X.copy(), X.copy()
        want, said = plain.loss(x, rngs[0]), capsys.readouterr()
        value, slope = both(y, rngs[1])
        assert capsys.readouterr() == said
        close([value, ours.calls, *ours.history], [want, plain.calls, *plain.history])
        close([y, ours.work, slope], [x, plain.work, plain.work**2 / x])


def test_changes_to_a_differentiated_container_reach_the_caller():
    def loss(model):
        model["twice"] = 2 * model.pop("once")
        return model["twice"].sum()

    model = {"once": X, "kept": X}
    assert grad(loss)(model)["once"].tolist() == [2] * 4
    assert list(model) == ["kept", "twice"] and model["kept"] is X
    close(model["twice"], 2 * X)


def test_errors_and_warnings_are_the_functions_own():
    with pytest.raises(IndexError):
        grad(lambda x, i: x[i].sum())(X, np.array([7]))

    def loss(x):
        total = np.log(x)[2:].sum()
        return total * total if total > 0 else total

    both = value_and_grad(loss)
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as heard:
            close(both(X)[1], [0, 0, np.log(6), np.log(6) / 1.5])
        assert [str(x.message) for x in heard] == ["invalid value encountered in log"]


def test_branches_on_data_replay():
    def loss(x):
        y = np.exp(x)
        if y.sum() > 100:
            y = y * x
        while float(y.max()) > 1:
            y = y / 50
        return max(y[0], y[1]) + y.sum()

    slope = grad(loss)
    for _ in range(3):
        close(slope(X), np.exp(X) * [2, 1, 1, 1] / 50)
        close(slope(2 * X), np.exp(2 * X) * (1 + 2 * X) * [2, 1, 1, 1] / 2500)
    assert slope.cache_info().misses == 2


def test_pythons_floats_and_math_keep_their_derivatives():
    def loss(x):
        a, b, c, _ = x.tolist()
        return float(math.exp(a) * x[1].item() ** 2 + math.atan2(b, 2) + c * int(c) + round(a))

    close(grad(loss)(X), [np.exp(0.5) * 2.25, np.exp(0.5) * -3 + 2 / 6.25, 2, 0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_what_was_not_selected_puts_no_nan_into_the_gradient(backend):
    def loss(x):
        written = np.sqrt(x)
        written[x < 0] = 0
        chosen = np.where(x > 0, np.sqrt(x), 0).sum() + np.sqrt(x[x > 0]).sum() + written.sum()
        return chosen + np.sqrt(x)[[0, 2, 3]].sum() + np.nansum(np.sqrt(x))

    with lazyjit.options(backend=backend):
        close(grad(loss)(X), np.where(X > 0, 2.5 / np.sqrt(X), 0))
    second = grad(lambda x: grad(loss)(x).sum())(X)
    close(second, np.where(X > 0, -1.25 * X**-1.5, 0))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rows_of_missing_data_that_a_mask_drops_leave_a_product_finite():
    data, weights = np.random.default_rng(0).random((2, 40, 40))
    data[3] = np.nan
    is_whole = ~np.isnan(data).any(1)
    slope = grad(lambda w: ((data @ w)[is_whole] ** 2).sum())(weights)
    close(slope, 2 * data[is_whole].T @ data[is_whole] @ weights)
    assert grad(lambda x: np.maximum(np.log(x), -9).sum())(np.array([0, 2.0])).tolist() == [0, 0.5]


def test_ties_share_the_gradient_and_a_true_infinity_stays():
    ones = np.ones(4)
    close(grad(np.max)(ones), ones / 4)
    close(grad(lambda x: np.maximum(x, 1).sum())(ones), ones / 2)
    close(grad(lambda x: np.clip(x, 1, 2).sum())(ones), ones)
    close(grad(lambda x: np.interp(x, [0, 1, 2], [0, 1, 4]).sum())(np.ones(2000)), 3)
    assert grad(np.sqrt)(0.0) == np.inf
    assert np.isnan(grad(lambda x: np.cbrt(x) ** 3)(0.0))


def test_gradients_nest():
    close(grad(grad(grad(np.sin)))(0.3), -np.cos(0.3))
    close(grad(lambda x: x * grad(lambda y: x + y)(x))(3.0), 1)  # each has its own variable

    @lazyjit.trace
    def hessian_times(x, v):
        return grad(lambda y: grad(cubes)(y) @ v)(x)

    for _ in range(3):
        close(hessian_times(X, X[::-1]), 6 * X * X[::-1])
    assert hessian_times.cache_info().misses == 1


def test_a_gradient_is_inlined_in_a_traced_function():
    slope = grad(lambda w, data, i: ((data[i : i + 2] @ w - w[i]) ** 2).sum())

    def step(w, data, i):
        w -= 0.1 * slope(w, data, i)

    traced, data = lazyjit.trace(step), np.random.default_rng(0).random((6, 4))
    ours, plain = X.copy(), X.copy()
    for i in [0, 1, 2, 3] * 2:
        traced(ours, data, i)
        errors = data[i : i + 2] @ plain - plain[i]
        plain -= 0.2 * (errors @ data[i : i + 2] - errors.sum() * (np.arange(4) == i))
    close(ours, plain)
    assert traced.cache_info().misses <= 2
    assert slope.cache_info().misses == 0


def test_a_gradient_of_a_constant_is_not_folded_away():
    @lazyjit.trace
    def at_ones():
        return grad(lambda x: x.sum() * (2 if x.sum() > 0 else 1) * float(x[0]))(np.ones(2))

    assert at_ones().tolist() == [6, 2]


def test_a_gradient_function_explains_itself_and_pickles():
    report = str(value_and_grad(lazyjit.trace(cubes, backend="cpu")).explain(X))
    assert "grad of power" in report or "x**3" in report
    close(pickle.loads(pickle.dumps(grad(grad(np.tanh))))(0.0), 0)
    assert pickle.loads(pickle.dumps(Model.unbound)) is Model.unbound


def test_a_function_with_no_source_is_differentiated_without_hooks():
    function = eval("lambda x, y: (np.sin(x) * y).sum() * (2 if x[0] > 0 else 1)")
    with pytest.warns(UserWarning, match="source"):
        value, slope = value_and_grad(function)(X, X)
    assert (type(value), type(slope)) == (np.float64, np.ndarray)
    close(slope, 2 * np.cos(X) * X)
    with lazyjit.options(enabled=False):
        close(grad(cubes)(X), 3 * X**2)
