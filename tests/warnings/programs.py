"""Functions of a table `x`, which holds one zero, one huge value and one infinity, each in turn."""

import numpy as np

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def tables(shape=(61, 203)):
    """A clean table, tables with one sort of trouble, and the clean one again."""
    clean = np.random.default_rng(0).random(shape) + 0.5
    yield clean.copy()
    for trouble in (0, 1.5e308, np.inf, np.nan):
        for corner in ((0, 0), (-1, -1)):
            table = clean.copy()
            table[corner] = trouble
            yield table
    yield clean.copy()


@program
def hidden_by_later_steps(x):
    inverse = 1 / x
    grown = x * 4
    return np.exp(-inverse) + (grown > 2) + np.minimum(grown, 1) + 1 / grown


@program
def unselected_branch(x):
    return np.where(x > 0, np.log(x), 0)


@program
def same_expression_on_two_lines(x):
    first = 1 / x
    second = 1 / x
    return first - second


@program
def softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@program
def sums(x):
    pair = np.stack([x, x])
    rows = pair.sum(axis=(0, 2))
    columns = pair.sum(axis=(0, 1))
    whole = pair.sum()
    return rows, columns, whole, np.stack([x, -x]).sum(axis=1).sum(axis=0)


@program
def scans(x):
    along = np.cumsum(np.hstack([x, x]), axis=1)
    return along, np.cumsum(np.vstack([x, x]), axis=0)


@program
def products_in_turn(x):
    both = np.hstack([x, x, x * 0])
    along = both.prod(axis=1)
    return along, both.T.copy().prod(axis=0)


@program
def matrix_products(x):
    wide = x @ np.full((x.shape[1], 40), 2.0)
    return wide, np.dot(x, np.full(x.shape[1], 2.0))


@program
def scattered(x):
    totals = np.zeros(5)
    np.add.at(totals, np.arange(2 * x.size) % x.size % 5, np.tile(x.ravel(), 2))
    return totals


@program
def in_place(x):
    x *= 4
    x -= x.mean(axis=0)
    np.sqrt(x * x, out=x)


@program
def time_steps_in_place(x):
    for _ in range(3):
        x[1:-1] = 0.5 * (x[2:] + x[:-2])
        x[-1] += x[-1]


@program
def masks_avoid_trouble(x):
    usable = (x > 0) & (x < 10)
    out = np.zeros_like(x)
    np.divide(1, x, out=out, where=usable)
    out[usable] += np.log(x[usable]) * 4
    rows = x[usable.all(axis=1)]
    return out, x[usable].astype(np.int32).sum(), x[usable].std(), rows.var(axis=1).sum()


@program
def empty_selections(x):
    mean = x[x == 0].mean()
    return mean, np.nanmax(np.where(x == 0, x, np.nan))


@program
def casts_and_integers(x):
    whole = (x + x).astype(np.int32)
    narrow = x.astype(np.float32)
    return 7 // np.clip(whole, 0, 9), narrow + 1e300


@program
def reshaped_after_the_fault(x):
    return (1 / x).reshape(-1)[::-1] + 1


@program
def library_calls(x):
    return np.percentile(x, 100, axis=1), np.linalg.det(x[:9, :9] * 1e40)


@program
def some_kinds_ignored(x):
    with np.errstate(divide="ignore"):
        inverse = 1 / x
        grown = x * 4
    return inverse - inverse, grown
