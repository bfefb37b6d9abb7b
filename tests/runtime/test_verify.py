from dataclasses import replace

import numpy as np
import pytest

import lazyjit
from lazyjit import metrics
from lazyjit.backends.numpy import BACKEND as REFERENCE
from lazyjit.ir.nodes import Map, Reduce
from tests.runtime.graphs import replace_backend


def with_fault(monkeypatch, name, wrong, when=lambda graph: True):
    """Make the CPU backend compute the named formula, or reducer, as `wrong` does."""

    def planted(entry):
        if entry.kind is Map and entry.op.formula.name == name:
            return entry._replace(op=Map(replace(entry.op.formula, reference=wrong)))
        if entry.kind is Reduce and f"reduce_{entry.op.reducer.name}" == name:
            reducer = replace(entry.op.reducer, reference=wrong)
            return entry._replace(op=entry.op._replace(reducer=reducer))
        return entry

    def prepare(graph, schedule):
        if when(graph):
            graph = graph._replace(entries=tuple(map(planted, graph.entries)))
        return REFERENCE.prepare(graph, schedule)

    replace_backend(monkeypatch, "cpu", prepare)


def signal(x):
    y = x + 1
    y = np.exp(y)
    y = np.sqrt(y) * 2
    return y - y.sum()


def at(operation, offset):
    return f"{operation} at test_verify.py:{signal.__code__.co_firstlineno + offset} differs"


X = np.linspace(0, 1, 50)


def test_the_first_wrong_operation_is_named_with_its_line_index_and_values(monkeypatch):
    with_fault(monkeypatch, "exp", lambda y: np.where(y == 2, 0.0, np.exp(y)))
    with pytest.raises(AssertionError, match=at("exp", 2)) as caught:
        lazyjit.trace(verify=True)(signal)(X)
    assert "1 of 50 float64 elements; at (49,) it gives 0.0, not 7.389" in str(caught.value)


@pytest.mark.parametrize("wrong", [lambda y: np.exp(y) * (1 + 1e-9), lambda y: y * np.nan])
def test_small_errors_and_nan_are_caught(monkeypatch, wrong):
    with_fault(monkeypatch, "exp", wrong)
    with pytest.raises(AssertionError, match=at("exp", 2)):
        lazyjit.trace(verify=True)(signal)(X)


def test_a_sum_that_drops_its_tail_is_caught(monkeypatch):
    with_fault(monkeypatch, "reduce_add", lambda xs, axes: (xs[0][:-1].sum(keepdims=True),))
    with pytest.raises(AssertionError, match=at("sum", 4)):
        lazyjit.trace(verify=True)(signal)(X)


def test_an_operation_that_is_wrong_only_when_fused_is_found(monkeypatch):
    with_fault(monkeypatch, "sqrt", np.cbrt, when=lambda graph: len(graph.entries) > 3)
    with pytest.raises(AssertionError, match=at("sqrt", 3) + " from NumPy, when fused"):
        lazyjit.trace(verify=True)(signal)(X)


def test_a_large_integer_that_is_off_by_one_is_caught(monkeypatch):
    with_fault(monkeypatch, "negative", lambda n: 1 - n)
    with pytest.raises(AssertionError, match="negative at"):
        lazyjit.trace(lambda n: -n, verify=True)(np.full(5, 2**62))


def test_a_replayed_call_is_verified_too(monkeypatch):
    with_fault(monkeypatch, "exp", lambda y: np.exp(np.minimum(y, 3)))
    traced = lazyjit.trace(verify=True)(signal)
    traced(X), traced(X)
    assert (metrics.counter_value("Verified"), metrics.counter_value("Replay")) == (2, 1)
    with pytest.raises(AssertionError, match=at("exp", 2)):
        traced(X + 5)


def test_rounding_that_cancellation_magnifies_is_no_fault(monkeypatch):
    with_fault(monkeypatch, "exp", lambda y: np.nextafter(np.exp(y), np.inf))
    x = X * 1e-12
    result = lazyjit.trace(lambda x: (np.exp(x) - 1, np.exp(x) > 1), verify=True)(x)
    assert result[0][0] > 0
    assert result[1][0]


def test_a_sum_whose_order_depends_on_fusion_is_no_fault(monkeypatch):
    def in_order(xs, axes):
        return (xs[0].cumsum()[-1:],)

    def residual(x):
        return (x - x.mean()).sum()

    with_fault(monkeypatch, "reduce_add", in_order, when=lambda graph: len(graph.entries) > 2)
    x = np.random.default_rng(0).normal(1e6, 1, 1000)
    assert lazyjit.trace(verify=True)(residual)(x) != pytest.approx(residual(x), rel=1e-3)


def test_numpys_own_inaccuracy_is_no_fault():
    z = (1 + 1j) * np.geomspace(1e-12, 1e3, 200)
    lazyjit.trace(lambda z: (np.log1p(z), z ** z[::-1]), verify=True)(z)
    assert metrics.counter_value("Verified") == 1


def test_a_write_happens_once_and_results_keep_their_layout():
    def step(a, b):
        a += np.tanh(b)
        return a * 2, (b + 1e30).astype(np.int32)

    a, b = np.ones((6, 40))[::-2, ::2], np.zeros((20, 3)).T
    lazyjit.trace(verify=True)(step)(a, b)
    np.testing.assert_array_equal(a, 1)
    b = np.asfortranarray(np.arange(24.0).reshape(2, 3, 4))
    np.testing.assert_array_equal(lazyjit.trace(np.negative, verify=True)(b), -b)
    assert metrics.counter_value("Verified") == 2
