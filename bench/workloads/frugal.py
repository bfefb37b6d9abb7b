"""Loops that NumPy runs in little memory, because each turn frees what the last one made."""

import numpy as np
from scipy import ndimage


def diffuse(u):
    return u + 0.1 * (np.roll(u, 1) + np.roll(u, -1) - 2 * u)


def random_walk(u, turns):
    rng = np.random.default_rng(0)
    for _ in range(turns):
        u = 0.9 * u + np.tanh(rng.standard_normal(u.size))
    return u


def draws_scaled_in_place(u, turns):
    rng, total = np.random.default_rng(0), np.zeros_like(u)
    for _ in range(turns):
        noise = rng.random(u.size)
        noise *= u
        total += noise
    return total


def moments(u, turns):
    total, squares = np.zeros_like(u), np.zeros_like(u)
    for _ in range(turns):
        u = diffuse(u)
        total += u
        squares += u * u
    return squares / turns - (total / turns) ** 2


def peak_hold(u, turns):
    u, highest = u.copy(), np.zeros_like(u)
    for _ in range(turns):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        highest = np.maximum(highest, u)
    return highest


def probes(u, turns):
    centre, profiles, bands = [], [], []
    for _ in range(turns):
        u = diffuse(u)
        centre.append(u[u.size // 2])
        profiles.append(u[::1000].copy())
        bands.append(u.reshape(-1, 1000).mean(axis=1))
    return np.array(centre), np.stack(profiles), np.stack(bands)


def probes_in_place(u, turns):
    u, centre = u.copy(), []
    for _ in range(turns):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        centre.append(u[u.size // 2])
    return np.array(centre)


def probes_beside_a_test(u, turns):
    gaps = []
    for _ in range(turns):
        u = diffuse(u)
        if u.max() > 2:
            break
        gaps.append(u[1] - u[0])
    return np.array(gaps)


def rare_events(u, turns):
    events = []
    for _ in range(turns):
        u = np.abs(1 - 1.99 * u)
        events.append(2 * u[u > 0.999])
    return np.concatenate(events)


def foreign_filter(u, turns):
    total = np.zeros_like(u)
    for _ in range(turns):
        u = ndimage.uniform_filter1d(u, 3) * 0.999
        total += u
    return total


def products_in_chunks(u, turns):
    points = u[: 40 * 64 * turns].reshape(-1, 64)
    edges = [len(points) * k * (k + turns) // (2 * turns**2) for k in range(turns + 1)]
    nearest = np.zeros(len(points))
    for scale in (0.1, 0.2):
        for k in range(turns):
            start, stop = edges[k : k + 2]
            nearest[start:stop] += np.exp(scale * points[start:stop] @ points.T).max(axis=1)
    return nearest


def sorted_totals(u, turns):
    return sum(np.sort(u * k % 1) for k in range(1, turns))


def shrinking(u, turns):
    step = u.size // (2 * turns)
    while u.size > step * turns and u.max() < 2:
        u = np.sin(u[step:]) + np.cos(u[:-step]) * 0.1
    return u


def sparse_table(u, turns):
    table = np.zeros((turns, u.size))
    table[0] = u
    table[np.arange(1, 4), np.arange(1, 4)] = 1
    return table[:4]


def scratch_buffer(u, turns):
    buffer = np.empty(turns * u.size)
    buffer[: u.size] = np.cumsum(u)
    return ndimage.uniform_filter1d(buffer[: u.size], 3)


def zeros_and_a_python_loop(u, turns):
    counts = np.zeros(turns * u.size)
    for k in range(30_000):
        if k % 3000 == 0:
            counts[k] += 1
    return counts[:30_000]


# Each takes a vector of numbers below 1, whose length is a multiple of 1000, and a count.
PROGRAMS = [
    random_walk, draws_scaled_in_place, moments, peak_hold, probes, probes_in_place,
    probes_beside_a_test, rare_events, foreign_filter, products_in_chunks, sorted_totals,
    shrinking, sparse_table, scratch_buffer, zeros_and_a_python_loop,
]  # fmt: skip
