"""Array maths around SciPy's routines and sparse matrices, and on records and datetimes."""

from typing import Any

import numpy as np
from scipy import fft, linalg, ndimage, sparse, special

from bench.workloads.spec import Args, Array, Rng, count, side, workload


def page_rank(links: Any, damping: float) -> Array:
    rank = np.full(links.shape[0], 1 / links.shape[0])
    for _ in range(30):
        rank = damping * (links @ rank) + (1 - damping) / len(rank)
        rank /= rank.sum()
    return rank


def _links(rng: Rng, scale: float) -> Args:
    n = count(100_000, scale) + 20
    return sparse.random_array((n, n), density=8 / n, rng=rng, format="csr"), 0.85


def graph_layer(adjacency: Any, features: Array, weights: Array) -> Array:
    return np.tanh(adjacency @ np.maximum(adjacency @ features @ weights, 0))


def _graph(rng: Rng, scale: float) -> Args:
    adjacency, _ = _links(rng, scale / 4)
    return adjacency, rng.normal(size=(adjacency.shape[0], 16)), rng.normal(size=(16, 16))


def cepstra(frames: Array) -> Array:
    spectra = fft.rfft(frames * np.hamming(frames.shape[1]))
    return fft.dct(np.log(np.abs(spectra[:, :256]) ** 2 + 1e-9), norm="ortho")[:, :13].copy()


def corner_strength(image: Array, sigma: float) -> Array:
    down, across = ndimage.sobel(image, 0), ndimage.sobel(image, 1)
    a, b, c = (ndimage.gaussian_filter(x, sigma) for x in (down**2, down * across, across**2))
    return a * c - b * b - 0.05 * (a + c) ** 2


def despeckle(image: Array, threshold: float) -> Array:
    middle = ndimage.median_filter(image, 3)
    return np.where(abs(image - middle) > threshold, middle, image)


def _image(rng: Rng, scale: float) -> Array:
    return rng.random((side(1000, scale),) * 2)


def kriging(sites: Array, heights: Array, places: Array, reach: float) -> Array:
    def covariance(a: Array, b: Array) -> Array:
        return np.exp(-((a[:, None] - b) ** 2).sum(-1) / reach)

    factor = linalg.cho_factor(covariance(sites, sites) + 0.1 * np.eye(len(sites)))
    return covariance(places, sites) @ linalg.cho_solve(factor, heights)


def _survey(rng: Rng, scale: float) -> Args:
    return rng.random((300, 2)), rng.normal(size=300), rng.random((count(5000, scale), 2)), 0.02


def dirichlet_scores(counts: Array, p: Array) -> tuple[Array, Array]:
    expected = special.psi(counts) - special.psi(counts.sum(1, keepdims=True))
    return special.softmax(expected, 1), special.ndtri(p)


def _counts(rng: Rng, scale: float) -> Args:
    shape = count(20_000, scale), 50
    return rng.gamma(2, 3, shape), rng.random(shape)


def ring_modes(radius: Array, angle: Array, order: float) -> Array:
    return special.iv(order, radius) * np.cos(order * angle) * np.exp(-radius)


def _polar(rng: Rng, scale: float) -> Args:
    n = count(200_000, scale)
    return rng.uniform(0, 9, n), rng.uniform(0, 6, n), 2.5


def drift(particles: Array, step: float) -> Any:
    for position, speed in (("x", "u"), ("y", "v")):
        particles[speed] -= step * particles[position] / (1 + particles[position] ** 2)
        particles[position] += step * particles[speed]
    return (particles["u"] ** 2 + particles["v"] ** 2).sum()


def _particles(rng: Rng, scale: float) -> Args:
    fields = np.dtype([(name, float) for name in "xyuv"])
    return rng.normal(size=4 * count(500_000, scale)).view(fields), 0.01


def summer_hours(starts: Array, ends: Array) -> Any:
    month = starts.astype("M8[M]").astype(int) % 12
    hours = (ends - starts) / np.timedelta64(1, "h")
    return np.where((month >= 5) & (month < 8) & ~np.isnat(ends), hours, 0).sum()


def _visits(rng: Rng, scale: float) -> Args:
    n = count(1_000_000, scale)
    starts = rng.integers(0, 2 * 10**9, n).astype("M8[s]")
    return starts, starts + rng.integers(0, 10**5, n).astype("m8[s]")


WORKLOADS = [
    workload("sparse", page_rank, _links),
    workload("sparse", graph_layer, _graph),
    workload("fft", cepstra, lambda rng, scale: (rng.normal(size=(count(4000, scale), 512)),)),
    workload("ndimage", corner_strength, lambda rng, scale: (_image(rng, scale), 1.5)),
    workload("ndimage", despeckle, lambda rng, scale: (_image(rng, scale), 0.3)),
    workload("linalg", kriging, _survey),
    workload("special", dirichlet_scores, _counts),
    workload("special", ring_modes, _polar),
    workload("records", drift, _particles),
    workload("times", summer_hours, _visits),
]
