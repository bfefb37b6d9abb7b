"""Programs that each grow in one direction. `CASES` gives their arguments for a size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lazyjit


def time_loop(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def long_chain(x, links):
    for _ in range(links):
        x = x * 0.5 + 1
    return x


def shared_values(x, depth):
    """As a tree, this graph would have 2**depth leaves."""
    for _ in range(depth):
        x = (x + x[::-1]) * 0.5
    return x


def nested_views(x, depth):
    for _ in range(depth):
        x = x.reshape(64, -1)[::-1].T
    return x + 1


def many_axes(x):
    return (x + x.T).sum(axis=tuple(range(0, x.ndim, 2)))


def many_operands(*arrays):
    return sum(arrays)


def many_parts(*arrays):
    return np.concatenate(arrays) * 2


def many_results(x, count):
    return [x + k for k in range(count)]


def many_scalars(x, coefficients):
    total = x
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def deep_helpers(x, depth):
    return deep_helpers(x + 1, depth - 1) if depth else x


def _vector(length=4096):
    return np.arange(length) % 7 / 8


def _arrays(count):
    return [_vector(64) + k for k in range(count)]


def _of_rank(rank):
    long = min(rank // 2, 7)
    return (_vector(4**long).reshape((2,) * long + (1,) * (rank - 2 * long) + (2,) * long),)


class Case(NamedTuple):
    function: Callable
    usual: int
    unit: str
    arguments: Callable

    def check(self, size):
        """Two calls under `strict`, which allows no help from NumPy, give NumPy's bits."""
        traced, expected = lazyjit.trace(self.function, strict=True), self.arguments(size)
        expected = self.function(*expected)
        for _ in range(2):
            np.testing.assert_array_equal(traced(*self.arguments(size)), expected, strict=True)


CASES = {
    case.function.__name__: case
    for case in [
        Case(time_loop, 1000, "steps", lambda n: (_vector(), n)),
        Case(long_chain, 300, "links", lambda n: (_vector(), n)),
        Case(shared_values, 30, "levels", lambda n: (_vector(), n)),
        Case(nested_views, 20, "levels", lambda n: (_vector(), n)),
        Case(many_axes, 3, "axes", _of_rank),
        Case(many_operands, 100, "arrays", _arrays),
        Case(many_parts, 100, "arrays", _arrays),
        Case(many_results, 100, "arrays", lambda n: (_vector(), n)),
        Case(many_scalars, 100, "scalars", lambda n: (_vector(), _vector(n).tolist())),
        Case(deep_helpers, 30, "calls", lambda n: (_vector(), n)),
    ]
}
