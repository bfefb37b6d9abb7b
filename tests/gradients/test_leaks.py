"""Wherever a dependence could be lost, the gradient is right or there is an error on that line."""

import cmath
import decimal
import json
import logging
import pickle
import statistics
import threading

import numpy as np
import pytest

import lazyjit
from tests.gradients.differences import assert_slope, defined

pytest.importorskip("scipy")


def objective(source):
    """The statements start on line 5. `foreign` has no source, so it is given real arrays."""
    body = "".join(f"    {line}\n" for line in source.split("; "))
    head = "def f(floats):\n    x = floats['x'] * 1.5\n    work[:] = 1\n    data[:] = 2\n"
    work = np.ones(6)
    names = {
        "work": work, "alias": work[1:], "data": np.ones(6), "box": {}, "cmath": cmath,
        "decimal": decimal, "pickle": pickle, "statistics": statistics, "logging": logging,
        "threading": threading, "json": json, "rng": np.random.default_rng,
    }  # fmt: skip
    names["foreign"] = eval("lambda f, *args: f(*args)")
    names["peek"] = eval("lambda: work.sum()", names)
    names["spoil"] = eval("lambda: data.fill(7)", names)
    names["reread"] = eval("lambda: box['kept'] * 2", names)
    return defined(head + body, **names)["f"]


POINT = {"x": np.array([0.5, -1.5, 2.1, 3.1, 0.25, 1.0])}


@pytest.mark.parametrize(
    ("line", "source"),
    [
        (5, "return foreign(np.sum, x)"),
        (5, "y = foreign(np.sin, x); return (x * y).sum()"),
        (5, "return np.unique(x).sum()"),
        (5, "return np.linalg.eigvals(np.diag(x)).real.sum() + x.sum()"),
        (5, "return np.vectorize(cmath.phase)(x).sum()"),
        (5, "return cmath.exp(x[0]).real + x[1]"),
        (5, "return complex(x[0]).real * x[1]"),
        (5, "return x.item(2) * x[1]"),
        (5, "return statistics.fmean(x)"),
        (5, "return float(decimal.Decimal(x[0]))"),
        (5, "return np.frombuffer(x.tobytes()).sum()"),
        (5, "return pickle.loads(pickle.dumps(x)).sum()"),
        (5, "return x.astype(object).sum()"),
        (5, "return x.view('i8').view('f8').sum() + (x.view('i8') + 0).view('f8').sum()"),
        (5, "return np.ma.array(x).sum()"),
        (5, "return np.linspace(0, 1, 5) @ np.arange(x[0], x[0] + 4.5)"),
        (5, "return np.quantile(data * np.arange(6), x[4])"),
        (5, "return rng(0).normal(x).sum()"),
        (5, "return float(str(x[0])) * x[1]"),
        (5, "return float(f'{x[0]}')"),
        (5, "return np.array(str(x[0].item()), float) * 2"),
        (5, "return json.loads(('[%s]' % x[0]).strip())[0]"),
        (6, "work[:] = x; return peek()"),
        (7, "work[:] = x; y = 2 if x[0] > 0 else 3; return peek() * y"),
        (6, "work[:] = x; return alias.sum()"),
        (7, "work[:] = x; y = 2 if x[0] > 0 else 3; return alias.sum() * y"),
        (6, "alias.sum(); work[:] = x; return alias.sum()"),
        (6, "box['kept'] = x; return reread().sum()"),
        (6, "box['kept'] = x; foreign(int); return box['kept'].sum()"),
        (6, "y = x * 2; foreign(y.fill, 0); return y[0]"),
    ],
)
def test_a_lost_dependence_is_an_error_on_its_line(line, source):
    slope = lazyjit.grad(objective(source))
    for _ in range(2):
        with pytest.raises(NotImplementedError, match=rf"objective_\w+.py:{line}\b.*; write"):
            slope(POINT)


@pytest.mark.parametrize(
    "source",
    [
        "y = (x**2).sum(); foreign(np.sum, x); return y",
        "y = (x**2).sum(); foreign(float, y); return float(y)",
        "y = x * foreign(np.sin, data); foreign(int); return (y * x).sum()",
        "y = x * data; spoil(); return (y * x * data).sum()",
        "y = x * data; z = 2 if y[0] > 0 else 3; spoil(); return (y * x * z).sum()",
        "y = x * data; data[:] = 5; z = 2 if y[0] > 0 else 3; return (y * x * data * z).sum()",
        "t = np.cumsum(data); y = x * t; z = int(y[0]); t += 1; z += int(t[0]); return y @ x * z",
        "work[1:] = x[1:] ** 2; z = int(x[2]); work[2:] *= x[:4]; return work[2] * int(x[3])",
        "work[:] = x; z = int(x[2]); return work[3] * z",
        "work[:] = x; z = int(work[2]); work[:] = 3; z += int(work[2]); return work @ x * z",
        "box['kept'] = x * x; return box['kept'].sum()",
        "print(x, f'{x[0]:.2f}', '%s' % (x[1],), repr(x), [x[0]]); return x @ x",
        "box['kept'] = x; print(f'{x[0]:.2f}', x); return box['kept'] @ x",
        "foreign(int); box['kept'] = x; s = f'{x[0]}'; print(s.upper()); return box['kept'] @ x",
        "logging.getLogger('a').warning('%s', x); return x @ x",
        "assert np.allclose(x, x) and np.linalg.matrix_rank(np.diag(x)) == 6; return x @ x",
        "y = np.unique(data); return (x * y * x).sum()",
        "return min(x) * max(x[0], x[1]) + sum(x * x)",
    ],
)
def test_what_cannot_reach_the_result_is_no_leak(source):
    assert_slope(objective(source), POINT)


def test_another_thread_cannot_read_a_value_unseen():
    source = (
        "t = threading.Thread(target=lambda: box.update(y=x.sum())); t.start(); t.join(); "
        "return box['y']"
    )
    with pytest.raises(NotImplementedError, match="leaves the graph"):
        lazyjit.grad(objective(source))(POINT)
