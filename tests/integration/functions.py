"""Functions that other processes can import."""

import os

import numpy as np

import lazyjit
from lazyjit.backends import threads


def smooth(x):
    return (np.roll(x, 1, 0) + 2 * x + np.roll(x, -1, 0)) / 4


def standardise(x):
    return (x - x.mean(axis=-1, keepdims=True)) / x.std(axis=-1, keepdims=True)


def ramp(x, slope=2.0):
    return np.maximum(slope * x - 1, 0)


traced_ramp = lazyjit.trace(ramp)


@lazyjit.trace(strict=True)
def decorated(x):
    return x * x + 1


class Model:
    def __init__(self, weight):
        self.weight = weight

    @lazyjit.trace
    def predict(self, x):
        return self.weight * x + 1


def counters():
    return {name: lazyjit.metrics.counter_value(name) for name in lazyjit.metrics.counter_names()}


def call_and_count(fn, x):
    with lazyjit.metrics.scope() as counted:
        result = fn(x)
    return result, counted["KernelLaunch"], os.getpid()


def thread_count():
    return threads.count()
