"""Programs whose time is in Python's loops or in BLAS, where a tracer could only lose.

Kind `scalar` works element by element, `rows` a row at a time, `time` on small whole arrays.
The scale is ignored.
"""

import numpy as np

from bench.workloads.spec import Args, Array, Rng, workload


def scalar_cholesky(a: Array) -> Array:
    n = len(a)
    lower = np.zeros_like(a)
    for i in range(n):
        for j in range(i + 1):
            total = a[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(total) if i == j else total / lower[j, j]
    return lower


def _positive_definite(rng: Rng, n: int) -> Array:
    a = rng.standard_normal((n, n))
    return a @ a.T + n * np.eye(n)


def gauss_seidel(u: Array, sweeps: int) -> None:
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def crc16(data: Array) -> int:
    crc = 0xFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xA001 if crc & 1 else crc >> 1
    return crc


def row_recurrence(x: Array, decay: float) -> Array:
    """An exponential moving average down the rows."""
    y = np.empty_like(x)
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = decay * y[i - 1] + (1 - decay) * x[i]
    return y


def gaussian_elimination(a: Array) -> Array:
    """LU factors in one matrix. Every step has a shape of its own."""
    lu = a.copy()
    for k in range(len(lu) - 1):
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return lu


def jacobi_1d(a: Array, b: Array, steps: int) -> None:
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3


def wave_2d(u: Array, previous: Array, courant: float, steps: int) -> Array:
    for _ in range(steps):
        following = np.zeros_like(u)
        inner = u[1:-1, 1:-1]
        lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        following[1:-1, 1:-1] = 2 * inner - previous[1:-1, 1:-1] + courant**2 * lap
        previous, u = u, following
    return u


def _wave_2d_args(rng: Rng, scale: float) -> Args:
    u = rng.standard_normal((41, 45))
    return u, u.copy(), 0.5, 300


def forward_substitution(lower: Array, b: Array) -> Array:
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def _forward_substitution_args(rng: Rng, scale: float) -> Args:
    return np.linalg.cholesky(_positive_definite(rng, 1000)), rng.random(1000)


def forced_diffusion(u: Array, dt: float, end: float) -> Array:
    """On a ring, with a loop that counts time and not steps."""
    t = 0.0
    while t < end:
        u = u + dt * (np.roll(u, 1) - 2 * u + np.roll(u, -1) + np.sin(t))
        t += dt
    return u


def matrix_polynomial(a: Array, b: Array) -> Array:
    return a @ b @ a + 0.5 * (b @ b)


WORKLOADS = [
    workload("scalar", scalar_cholesky, lambda rng, _: (_positive_definite(rng, 70),)),
    workload("scalar", gauss_seidel, lambda rng, _: (rng.random((60, 60)), 8)),
    workload("scalar", crc16, lambda rng, _: (rng.integers(0, 256, 20_000, dtype=np.uint8),)),
    workload("rows", row_recurrence, lambda rng, _: (rng.random((3000, 200)), 0.9)),
    workload("rows", gaussian_elimination, lambda rng, _: (_positive_definite(rng, 250),)),
    workload("rows", forward_substitution, _forward_substitution_args),
    workload("time", jacobi_1d, lambda rng, _: (rng.random(2000), rng.random(2000), 1000)),
    workload("time", wave_2d, _wave_2d_args),
    workload("time", forced_diffusion, lambda rng, _: (rng.random(200), 0.002, 1.001)),
    workload("blas", matrix_polynomial, lambda rng, _: tuple(rng.random((2, 700, 700)))),
]
