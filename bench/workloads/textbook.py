"""Twenty loops as textbooks give them: factorisations, dynamic programmes, solvers and searches."""

import math
from typing import Any

import numpy as np

from bench.workloads.spec import Args, Array, Rng, count, side, workload


def cholesky(a: Array) -> Array:
    n = len(a)
    lower = np.zeros_like(a)
    for i in range(n):
        for j in range(i + 1):
            total = 0.0
            for k in range(j):
                total += lower[i, k] * lower[j, k]
            if i == j:
                lower[i, j] = math.sqrt(a[i, i] - total)
            else:
                lower[i, j] = (a[i, j] - total) / lower[j, j]
    return lower


def gaussian_elimination(a: Array, b: Array) -> Array:
    a, b, n = a.copy(), b.copy(), len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            row = a[k].copy()
            a[k] = a[pivot]
            a[pivot] = row
            b[k], b[pivot] = b[pivot], b[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]
    return x


def gram_schmidt(a: Array) -> tuple[Array, Array]:
    q, n = a.copy(), a.shape[1]
    r = np.zeros((n, n))
    for j in range(n):
        r[j, j] = np.linalg.norm(q[:, j])
        q[:, j] /= r[j, j]
        for k in range(j + 1, n):
            r[j, k] = (q[:, j] * q[:, k]).sum()
            q[:, k] -= r[j, k] * q[:, j]
    return q, r


def thomas(below: Array, diagonal: Array, above: Array, rhs: Array) -> Array:
    n = len(rhs)
    d, x = diagonal.copy(), rhs.copy()
    for i in range(1, n):
        w = below[i] / d[i - 1]
        d[i] -= w * above[i - 1]
        x[i] -= w * x[i - 1]
    x[-1] /= d[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - above[i] * x[i + 1]) / d[i]
    return x


def knapsack(weights: Array, values: Array, capacity: int) -> Any:
    best = np.zeros(capacity + 1, dtype=np.int64)
    for weight, value in zip(weights, values):  # noqa: B905 - Numba takes no `strict`
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


def common_subsequence(a: Array, b: Array) -> int:
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                table[i][j] = table[i - 1][j - 1] + 1
            else:
                table[i][j] = max(table[i - 1][j], table[i][j - 1])
    return table[-1][-1]


def matrix_chain(sizes: Array) -> Any:
    n = len(sizes) - 1
    cost = np.zeros((n, n))
    for length in range(2, n + 1):
        for i in range(n - length + 1):
            j = i + length - 1
            cost[i, j] = np.inf
            for k in range(i, j):
                candidate = cost[i, k] + cost[k + 1, j] + sizes[i] * sizes[k + 1] * sizes[j + 1]
                if candidate < cost[i, j]:
                    cost[i, j] = candidate
    return cost[0, n - 1]


def floyd_warshall(weights: Array) -> Array:
    distance, n = weights.copy(), len(weights)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if distance[i, k] + distance[k, j] < distance[i, j]:
                    distance[i, j] = distance[i, k] + distance[k, j]
    return distance


def lorenz(dt: float, steps: int) -> Array:
    def slope(x: float, y: float, z: float) -> tuple[float, float, float]:
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    path = np.empty((steps, 3))
    x, y, z = 1.0, 1.0, 1.0
    for step in range(steps):
        dx, dy, dz = slope(x, y, z)
        dx, dy, dz = slope(x + dt / 2 * dx, y + dt / 2 * dy, z + dt / 2 * dz)
        x, y, z = x + dt * dx, y + dt * dy, z + dt * dz
        path[step] = x, y, z
    return path


def runge_kutta(start: Array, dt: float, steps: int) -> Array:
    def slope(y: Array) -> Array:
        return np.array([y[1], 2 * (1 - y[0] * y[0]) * y[1] - y[0]])

    path = np.empty((steps + 1, 2))
    path[0] = start
    for i in range(steps):
        k1 = slope(path[i])
        k2 = slope(path[i] + dt / 2 * k1)
        k3 = slope(path[i] + dt / 2 * k2)
        k4 = slope(path[i] + dt * k3)
        path[i + 1] = path[i] + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


def gauss_seidel(source: Array, tolerance: float) -> tuple[Array, int]:
    u, sweeps, change = np.zeros_like(source), 0, 1.0
    while change > tolerance and sweeps < 40:
        change = 0.0
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j])
                change = max(change, abs(new - u[i, j]))
                u[i, j] = new
        sweeps += 1
    return u, sweeps


def upwind(start: Array, courant: float, steps: int) -> Array:
    u = start.copy()
    for _ in range(steps):
        before = u.copy()
        for i in range(1, len(u)):
            u[i] = before[i] - courant * (before[i] - before[i - 1])
    return u


def pair_forces(positions: Array, masses: Array) -> Array:
    forces = np.zeros_like(positions)
    for i in range(len(masses)):
        for j in range(i + 1, len(masses)):
            gap = positions[j] - positions[i]
            distance = np.sqrt(np.sum(gap**2))
            pull = masses[i] * masses[j] * gap / distance**3
            forces[i] += pull
            forces[j] -= pull
    return forces


def random_walk_metropolis(seed: int, draws: int) -> Array:
    np.random.seed(seed)
    chain, x = np.empty(draws), 0.0
    for i in range(draws):
        proposal = x + np.random.normal(0, 0.8)
        if np.random.rand() < math.exp(min(0.0, 0.5 * (x * x - proposal * proposal))):
            x = proposal
        chain[i] = x
    return chain


def gibbs(seed: int, draws: int) -> Array:
    np.random.seed(seed)
    samples, x, y = np.empty((draws, 2)), 0.0, 0.0
    for i in range(draws):
        x = np.random.normal(0.8 * y, 0.6)
        y = np.random.normal(0.8 * x, 0.6)
        samples[i, 0], samples[i, 1] = x, y
    return samples


def gillespie(seed: int, people: int) -> tuple[float, int]:
    np.random.seed(seed)
    susceptible, infected, time, peak = people - 50, 50, 0.0, 0
    while infected > 0:
        infection, recovery = 0.3 * susceptible * infected / people, 0.1 * infected
        time += np.random.exponential(1 / (infection + recovery))
        if np.random.random() * (infection + recovery) < infection:
            susceptible, infected = susceptible - 1, infected + 1
        else:
            infected -= 1
        peak = max(peak, infected)
    return time, peak


def breadth_first(starts: Array, neighbours: Array) -> Array:
    depth = np.full(len(starts) - 1, -1)
    depth[0], queue, head = 0, [0], 0
    while head < len(queue):
        node = queue[head]
        head += 1
        for other in neighbours[starts[node] : starts[node + 1]]:
            if depth[other] < 0:
                depth[other] = depth[node] + 1
                queue.append(other)
    return depth


def dijkstra(weights: Array) -> Array:
    n = len(weights)
    distance, is_done = np.full(n, np.inf), np.zeros(n, dtype=np.bool_)
    distance[0] = 0
    for _ in range(n):
        nearest = -1
        for node in range(n):
            if not is_done[node] and (nearest < 0 or distance[node] < distance[nearest]):
                nearest = node
        is_done[nearest] = True
        for node in range(n):
            distance[node] = min(distance[node], distance[nearest] + weights[nearest, node])
    return distance


def label_regions(image: Array) -> Array:
    labels, found = np.zeros(image.shape, dtype=np.int32), 0
    height, width = image.shape
    for row in range(height):
        for column in range(width):
            if not image[row, column] or labels[row, column]:
                continue
            found += 1
            stack = [(row, column)]
            while stack:
                y, x = stack.pop()
                if 0 <= y < height and 0 <= x < width and image[y, x] and not labels[y, x]:
                    labels[y, x] = found
                    for dy, dx in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                        stack.append((y + dy, x + dx))
    return labels


def insertion_sort(values: Array) -> Array:
    a = values.copy()
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return a


def _cubic(full: int, scale: float) -> int:
    return max(4, round(full * scale ** (1 / 3)))


def _definite(rng: Rng, n: int) -> Array:
    a = rng.normal(size=(n, n))
    return np.asarray(a @ a.T + n * np.eye(n))


def _roads(rng: Rng, n: int) -> Array:
    return np.where(rng.random((n, n)) < 0.3, rng.random((n, n)), np.inf)


def _graph(rng: Rng, scale: float) -> Args:
    nodes = count(40_000, scale)
    starts = np.concatenate([[0], np.cumsum(rng.integers(2, 8, nodes))])
    return starts, rng.integers(0, nodes, starts[-1])


def _tridiagonal(rng: Rng, scale: float) -> Args:
    below, diagonal, above, rhs = rng.random((4, count(60_000, scale)))
    return below, diagonal + 3, above, rhs


WORKLOADS = [
    workload("element", cholesky, lambda r, s: (_definite(r, _cubic(110, s)),)),
    workload(
        "row", gaussian_elimination, lambda r, s: (r.random((n := side(220, s), n)), r.random(n))
    ),
    workload("row", gram_schmidt, lambda r, s: (r.random((n := side(170, s), n - 4)),)),
    workload("element", thomas, _tridiagonal),
    workload("element", knapsack, lambda r, s: (*r.integers(1, 60, (2, count(100, s))), 1500)),
    workload("list", common_subsequence, lambda r, s: tuple(r.integers(0, 4, (2, side(450, s))))),
    workload("element", matrix_chain, lambda r, s: (r.integers(2, 50, _cubic(85, s)),)),
    workload("element", floyd_warshall, lambda r, s: (_roads(r, _cubic(60, s)),)),
    workload("element", lorenz, lambda r, s: (0.002, count(60_000, s))),
    workload("row", runge_kutta, lambda r, s: (r.random(2), 0.01, count(6000, s))),
    workload("element", gauss_seidel, lambda r, s: (r.random((n := side(45, s), n)), 1e-6)),
    workload("element", upwind, lambda r, s: (r.random(400), 0.5, count(400, s))),
    workload("row", pair_forces, lambda r, s: (r.random((n := side(130, s), 3)), r.random(n))),
    workload("random", random_walk_metropolis, lambda r, s: (1, count(50_000, s))),
    workload("random", gibbs, lambda r, s: (2, count(40_000, s))),
    workload("random", gillespie, lambda r, s: (3, 60 + count(25_000, s))),
    workload("list", breadth_first, _graph),
    workload("element", dijkstra, lambda r, s: (_roads(r, side(350, s)),)),
    workload("list", label_regions, lambda r, s: (r.random((n := side(220, s), n)) < 0.6,)),
    workload("element", insertion_sort, lambda r, s: (r.random(side(1000, s)),)),
]
