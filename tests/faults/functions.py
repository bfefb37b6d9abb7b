"""Functions to trace. pytest rewrites a test module's code, which then runs without hooks."""

from types import SimpleNamespace

import numpy as np


def affine(x):
    return x * 3 + 1


def bump(x, log):
    log.append("once")
    x += 1
    return x * 2


def three_writes(x, y, state):
    x += 1
    y[1:] = y[:-1] + x[1:]
    state.total = state.total + y
    return x * y


def three_arguments():
    return np.arange(40.0), np.arange(40.0) * 7, SimpleNamespace(total=np.ones(40))


def write_then_exhaust(x, huge):
    x += 1
    return huge + x[0]


def many_steps(x, steps):
    for _ in range(steps):
        x[...] = np.maximum.accumulate(x[::-1]) + 1


def ends(x, places):
    found = x.sum(), x[places], x[2**31 :].argmax() + 2**31
    x[-3:] += 1
    return found
