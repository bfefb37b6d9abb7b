"""What the tests on a device share."""

import copy

import numpy as np

import lazyjit
from bench.agreement import differences, leaves
from lazyjit.backends.cuda import arrays, callers


def run_both(function, *arguments):
    """The result and the arguments afterwards: on CUDA with no fallback, and under NumPy."""
    outcomes = []
    for form in (lazyjit.trace(function, strict=True), function):
        own = copy.deepcopy(arguments)
        with np.errstate(all="ignore"):
            outcomes.append((form(*own), own))
    return outcomes


def assert_close(function, *arguments):
    assert list(differences(*run_both(function, *arguments))) == []


def assert_exact(function, *arguments):
    got, want = run_both(function, *arguments)
    for number, (ours, theirs) in enumerate(zip(leaves(got), leaves(want), strict=True)):
        np.testing.assert_array_equal(ours, theirs, f"array {number}", strict=True)
        if theirs.dtype.kind == "f":
            known = ~np.isnan(theirs)
            assert np.array_equal(np.signbit(ours)[known], np.signbit(theirs)[known]), number


def integers(shape, dtype=np.int64, low=-9, high=10, seed=0):
    """Whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


class Exporter:
    """A device array of a library that lazyjit does not know."""

    def __init__(self, host, **changes):
        self.memory = arrays.from_host(host, callers.OTHER)
        self.__cuda_array_interface__ = self.memory.__cuda_array_interface__ | changes


def transferred(direction):
    """The bytes that have gone "Outbound" to the device, or come "Inbound"."""
    data = lazyjit.metrics.metric_data(f"{direction}Data")
    return data[1] if data else 0
