"""One function, with and without the decorator: the same result, the speed-up and the counters."""

import timeit

import numpy as np

import lazyjit


def haversine(lat1, lon1, lat2, lon2, radius):
    """Great-circle distances."""
    a = np.sin((lat2 - lat1) / 2) ** 2
    a += np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * radius * np.arcsin(np.sqrt(a))


def best_time(fn, *args):
    return min(timeit.repeat(lambda: fn(*args), number=1, repeat=10))


traced = lazyjit.trace(haversine)
trips = np.random.default_rng(0).uniform(-1, 1, (4, 1_000_000))

for radius in (6371.0, 3389.5):  # a new scalar compiles nothing
    np.testing.assert_allclose(traced(*trips, radius), haversine(*trips, radius), rtol=1e-12)
print("haversine over 1,000,000 trips matches NumPy")

plain, fast = (best_time(fn, *trips, 6371.0) for fn in (haversine, traced))
print(f"NumPy {plain * 1e3:.1f} ms, lazyjit {fast * 1e3:.1f} ms: {plain / fast:.1f} times faster\n")
for name in lazyjit.metrics.counter_names():
    print(f"{name:22}{lazyjit.metrics.counter_value(name)}")
