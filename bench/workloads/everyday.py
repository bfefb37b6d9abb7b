"""Twenty everyday NumPy functions, with inputs.

At scale 1 NumPy needs tens of milliseconds; the `small` kind ignores the scale. Sizes are
deliberately not multiples of a SIMD width. Those that write to their arguments stay bounded
when called over and over.
"""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr

from bench.workloads.spec import Args, Array, Rng, count, side, workload

# ---------------------------------------------------------------- elementwise


def black_scholes(
    spot: Array, strike: Array, expiry: Array, vol: Array, rate: float
) -> dict[str, Array]:
    """European option prices and two sensitivities."""
    total_vol = vol * np.sqrt(expiry)
    d1 = (np.log(spot / strike) + (rate + 0.5 * vol**2) * expiry) / total_vol
    d2 = d1 - total_vol
    pv_strike = strike * np.exp(-rate * expiry)
    delta = ndtr(d1)
    call = spot * delta - pv_strike * ndtr(d2)
    density = np.exp(-0.5 * d1**2) / np.sqrt(2 * np.pi)
    return {
        "call": call,
        "put": call - spot + pv_strike,
        "delta": delta,
        "vega": spot * density * np.sqrt(expiry),
    }


def _black_scholes_args(rng: Rng, scale: float) -> Args:
    n = count(1_000_003, scale)
    return (
        rng.uniform(60, 140, n),
        rng.uniform(60, 140, n),
        rng.uniform(0.1, 3.0, n),
        rng.uniform(0.1, 0.6, n),
        0.035,
    )


GELU_SLOPE = math.sqrt(2 / math.pi)


def bias_gelu(x: Array, bias: Array) -> Array:
    """Bias add followed by the tanh form of GELU."""
    h = x + bias
    return 0.5 * h * (1 + np.tanh(GELU_SLOPE * (h + 0.044715 * h**3)))


def _bias_gelu_args(rng: Rng, scale: float) -> Args:
    x = rng.standard_normal((count(601, scale), 1536), dtype=np.float32)
    return x, 0.1 * rng.standard_normal(1536, dtype=np.float32)


EARTH_RADIUS_KM = 6371.0088


def haversine(trips: Array) -> Array:
    """Great-circle length of each (lat1, lon1, lat2, lon2) row, in km."""
    lat1, lon1, lat2, lon2 = np.radians(trips).T
    a = np.sin((lat2 - lat1) / 2) ** 2
    a += np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(a))


def _haversine_args(rng: Rng, scale: float) -> Args:
    n = count(1_000_003, scale)
    return (rng.uniform([-60, -70, -60, -70], [60, 70, 60, 70], (n, 4)),)


def adam_step(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    step: int,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    weight_decay: float = 0.1,
) -> None:
    """AdamW in place. In training, ``step`` and ``lr`` change on every call."""
    beta1, beta2 = betas
    m *= beta1
    m += (1 - beta1) * grad
    v *= beta2
    v += (1 - beta2) * np.square(grad)
    m_hat = m / (1 - beta1**step)
    v_hat = v / (1 - beta2**step)
    if weight_decay > 0:
        param *= 1 - lr * weight_decay
    param -= lr * m_hat / (np.sqrt(v_hat) + 1e-8)


def _adam_step_args(rng: Rng, scale: float) -> Args:
    n = count(6_000_011, scale)
    param, grad, m = (0.1 * rng.standard_normal(n, dtype=np.float32) for _ in range(3))
    v = rng.uniform(0.005, 0.02, n).astype(np.float32)
    return param, grad, m, v, 500, 0.02


# ------------------------------------------------------------------ reduction


def causal_softmax(scores: Array, temperature: float) -> Array:
    """Attention weights in which no position looks at a later one."""
    t = scores.shape[-1]
    visible = np.tril(np.ones((t, t), dtype=bool))
    z = np.where(visible, scores / temperature, -np.inf)
    z -= z.max(axis=-1, keepdims=True)
    np.exp(z, out=z)
    return z / z.sum(axis=-1, keepdims=True)


def _causal_softmax_args(rng: Rng, scale: float) -> Args:
    shape = (count(201, scale), 197, 197)
    return 8 * rng.standard_normal(shape, dtype=np.float32), 8.0


def residual_layer_norm(
    x: Array, skip: Array, gain: Array, shift: Array, eps: float = 1e-5
) -> Array:
    h = x + skip
    mu = h.mean(axis=-1, keepdims=True)
    var = h.var(axis=-1, keepdims=True)
    return (h - mu) / np.sqrt(var + eps) * gain + shift


def _residual_layer_norm_args(rng: Rng, scale: float) -> Args:
    shape = (count(203, scale), 49, 768)
    return (
        rng.standard_normal(shape, dtype=np.float32),
        rng.standard_normal(shape, dtype=np.float32) + 0.5,
        rng.uniform(0.5, 1.5, 768).astype(np.float32),
        rng.uniform(-0.2, 0.2, 768).astype(np.float32),
    )


LOG_2PI = np.log(2 * np.pi)


def _logsumexp(a: Array, axis: int) -> Array:
    peak = np.max(a, axis=axis, keepdims=True)
    return np.log(np.sum(np.exp(a - peak), axis=axis)) + np.squeeze(peak, axis)


def mixture_loglik(x: Array, weights: Array, means: Array, sigmas: Array) -> float:
    """Log-likelihood of a one-dimensional Gaussian mixture, for an optimiser."""
    z = (x[:, None] - means) / sigmas
    log_joint = np.log(weights) - np.log(sigmas) - 0.5 * (z**2 + LOG_2PI)
    return float(_logsumexp(log_joint, axis=1).sum())


def _mixture_loglik_args(rng: Rng, scale: float) -> Args:
    return (
        rng.normal(0, 3, count(400_009, scale)),
        rng.dirichlet(np.full(5, 4.0)),
        np.linspace(-4, 4, 5),
        rng.uniform(0.7, 1.6, 5),
    )


TRADING_DAYS = 252


def return_stats(prices: Array) -> dict[str, Array]:
    """Per-asset statistics of a (days, assets) price table with gaps."""
    returns = np.diff(np.log(prices), axis=0)
    mean = np.nanmean(returns, axis=0)
    std = np.nanstd(returns, axis=0, ddof=1)
    wealth = np.cumsum(np.nan_to_num(returns), axis=0)
    drawdown = np.maximum.accumulate(wealth, axis=0) - wealth
    return {
        "observations": (~np.isnan(returns)).sum(axis=0),
        "sharpe": np.sqrt(TRADING_DAYS) * mean / std,
        "worst_day": np.nanmin(returns, axis=0),
        "max_drawdown": drawdown.max(axis=0),
    }


def _return_stats_args(rng: Rng, scale: float) -> Args:
    shape = (1261, count(1503, scale))
    prices = 50 * np.exp(np.cumsum(rng.normal(4e-4, 0.015, shape), axis=0))
    prices[rng.random(shape) < 0.03] = np.nan
    return (prices,)


# ------------------------------------------------------------------ broadcast


def pairwise_distances(a: Array, b: Array) -> Array:
    return np.linalg.norm(a[:, None, :] - b[None, :, :], axis=-1)


def _pairwise_distances_args(rng: Rng, scale: float) -> Args:
    return (
        rng.standard_normal((side(1101, scale), 16), dtype=np.float32),
        rng.standard_normal((side(903, scale), 16), dtype=np.float32),
    )


def nbody_forces(pos: Array, mass: Array, softening: float) -> tuple[Array, Any]:
    """Gravitational force on every body, and the total potential energy."""
    sep = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    inv_r = ((sep**2).sum(axis=2) + softening**2) ** -0.5
    np.fill_diagonal(inv_r, 0.0)
    coupling = np.outer(mass, mass) * inv_r
    force = np.einsum("ij,ijk->ik", coupling * inv_r**2, sep)
    return force, -0.5 * coupling.sum()


def _nbody_forces_args(rng: Rng, scale: float) -> Args:
    n = side(1103, scale)
    return rng.standard_normal((n, 3)), rng.uniform(0.5, 2.0, n), 0.05


def kmeans_assign(points: Array, centres: Array) -> tuple[Array, Array, Any]:
    """Nearest centre of every point, the cluster sizes and the inertia."""
    d2 = np.sum((points[:, None] - centres) ** 2, axis=2)
    labels = np.argmin(d2, axis=1)
    sizes = np.bincount(labels, minlength=len(centres))
    return labels, sizes, d2.min(axis=1).sum()


def _kmeans_assign_args(rng: Rng, scale: float) -> Args:
    n = count(100_003, scale)
    centres = rng.normal(0, 2, (12, 6))
    return centres[rng.integers(0, 12, n)] + rng.standard_normal((n, 6)), centres


# -------------------------------------------------------------------- stencil


def heat_plate(u: Array, source: Array, alpha: float, steps: int) -> Array:
    """Explicit heat equation in place; top and bottom fixed, sides insulated."""
    for _ in range(steps):
        lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += alpha * lap + source[1:-1, 1:-1]
        u[:, 0] = u[:, 1]
        u[:, -1] = u[:, -2]
        u[0, :] = 100.0
        u[-1, :] = 20.0
    return u


def _heat_plate_args(rng: Rng, scale: float) -> Args:
    shape = (side(603, scale), side(701, scale))
    return rng.uniform(20, 100, shape), rng.normal(0, 0.01, shape), 0.2, 30


def _periodic_laplacian(f: Array) -> Array:
    return (
        np.roll(f, 1, axis=0)
        + np.roll(f, -1, axis=0)
        + np.roll(f, 1, axis=1)
        + np.roll(f, -1, axis=1)
        - 4 * f
    )


def ginzburg_landau(field: Array, b: float, c: float, dt: float, steps: int) -> tuple[Array, Any]:
    """Euler steps of the complex Ginzburg-Landau equation on a torus."""
    for _ in range(steps):
        cubic = (1 + 1j * c) * np.abs(field) ** 2 * field
        field = field + dt * (field + (1 + 1j * b) * _periodic_laplacian(field) - cubic)
    return field, np.mean((field * field.conj()).real)


def _ginzburg_landau_args(rng: Rng, scale: float) -> Args:
    shape = (side(601, scale), side(653, scale))
    field = rng.normal(0, 0.4, shape) + 1j * rng.normal(0, 0.4, shape)
    return field, 0.5, -1.2, 0.04, 10


def sobel_edges(rgb: Array, threshold: int) -> tuple[Array, Array]:
    """Edge strength (uint8) and edge mask of an (h, w, 3) uint8 photograph."""
    wide = rgb.astype(np.uint16)
    grey = (77 * wide[..., 0] + 150 * wide[..., 1] + 29 * wide[..., 2]) >> 8
    p = np.pad(grey.astype(np.int32), 1, mode="edge")
    down = p[:-2] + 2 * p[1:-1] + p[2:]
    across = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    gx = down[:, 2:] - down[:, :-2]
    gy = across[2:] - across[:-2]
    strength = np.clip((np.abs(gx) + np.abs(gy)) // 2, 0, 255).astype(np.uint8)
    return strength, strength > threshold


def _sobel_edges_args(rng: Rng, scale: float) -> Args:
    shape = (side(1801, scale), side(2403, scale), 3)
    return rng.integers(0, 256, shape, dtype=np.uint8), 128


# --------------------------------------------------------------------- linalg


def _relu(x: Array) -> Array:
    return np.maximum(x, 0)


def mlp_forward(layers: list[dict[str, Array]], x: Array) -> Array:
    """Class log-probabilities from a list of {"w": (out, in), "b": (out,)}."""
    for layer in layers[:-1]:
        x = _relu(x @ layer["w"].T + layer["b"])
    logits = x @ layers[-1]["w"].T + layers[-1]["b"]
    return logits - _logsumexp(logits, axis=1)[:, None]


def _mlp_forward_args(rng: Rng, scale: float) -> Args:
    layers = [
        {
            "w": rng.normal(0, math.sqrt(2 / n_in), (n_out, n_in)).astype(np.float32),
            "b": rng.normal(0, 0.1, n_out).astype(np.float32),
        }
        for n_in, n_out in [(60, 256), (256, 128), (128, 10)]
    ]
    return layers, rng.standard_normal((count(30_011, scale), 60), dtype=np.float32)


def logistic_loss_grad(w: Array, x: Array, y: Array, l2: float) -> tuple[Any, Array]:
    """Penalised logistic loss and its gradient; ``w[0]`` is the intercept."""
    z = x.dot(w[1:]) + w[0]
    loss = np.mean(np.logaddexp(0, z) - y * z) + 0.5 * l2 * np.dot(w[1:], w[1:])
    error = 1 / (1 + np.exp(-z)) - y
    grad = np.empty_like(w)
    grad[0] = error.mean()
    grad[1:] = x.T @ error / len(y) + l2 * w[1:]
    return loss, grad


def _logistic_loss_grad_args(rng: Rng, scale: float) -> Args:
    n = count(800_011, scale)
    x = rng.standard_normal((n, 14))
    y = (x[:, 0] + rng.standard_normal(n) > 0).astype(np.int64)
    return rng.normal(0, 0.4, 15), x, y, 0.01


# ------------------------------------------------------------------- indexing


def bilinear_sample(image: Array, rows: Array, cols: Array, fill: float) -> Array:
    """Sample a uint8 image at fractional positions; ``fill`` outside of it."""
    h, w = image.shape
    r0 = np.floor(rows).astype(int).clip(0, h - 2)
    c0 = np.floor(cols).astype(int).clip(0, w - 2)
    fr, fc = rows - r0, cols - c0
    top = image[r0, c0] * (1 - fc) + image[r0, c0 + 1] * fc
    bottom = image[r0 + 1, c0] * (1 - fc) + image[r0 + 1, c0 + 1] * fc
    out = top * (1 - fr) + bottom * fr
    outside = (rows < 0) | (rows > h - 1) | (cols < 0) | (cols > w - 1)
    out[outside] = fill
    bright = out > 200
    out[bright] = 200 + 0.25 * (out[bright] - 200)
    return out


def _bilinear_sample_args(rng: Rng, scale: float) -> Args:
    h, w = side(961, scale), side(1283, scale)
    y, x = np.meshgrid(np.arange(h) - h / 2, np.arange(w) - w / 2, indexing="ij")
    cos, sin = math.cos(0.3), math.sin(0.3)
    image = rng.integers(0, 256, (h, w), dtype=np.uint8)
    return image, h / 2 + cos * y - sin * x, w / 2 + sin * y + cos * x, 0.0


# -------------------------------------------------------------------- dynamic


def solve_kepler(mean_anomaly: Array, ecc: Array, tol: float) -> tuple[Array, int]:
    """True anomaly of many orbits by Newton's method, and the steps it took."""
    if np.any(ecc >= 1):
        raise ValueError("only elliptic orbits are supported")
    anomaly = mean_anomaly.copy()
    change = np.inf
    steps = 0
    while change > tol and steps < 50:
        residual = anomaly - ecc * np.sin(anomaly) - mean_anomaly
        update = residual / (1 - ecc * np.cos(anomaly))
        anomaly -= update
        change = np.abs(update).max()
        steps += 1
    half = anomaly / 2
    true_anomaly = 2 * np.arctan2(np.sqrt(1 + ecc) * np.sin(half), np.sqrt(1 - ecc) * np.cos(half))
    return true_anomaly, steps


def _solve_kepler_args(rng: Rng, scale: float) -> Args:
    n = count(300_007, scale)
    return rng.uniform(0.01, 6.27, n), rng.uniform(0, 0.7, n), 1e-9


# ---------------------------------------------------------------------- small


def lorenz96_rhs(t: float, x: Array, forcing: float) -> Array:
    """ODE right-hand side on 40 values. A solver passes a new ``t`` each call."""
    drive = forcing * (1 + 0.1 * np.sin(t))
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + drive


def _lorenz96_rhs_args(rng: Rng, scale: float) -> Args:
    return 0.37, rng.normal(2, 3, 40), 8.0


def quaternion_product(p: Array, q: Array) -> Array:
    """Hamilton product of two (w, x, y, z) quaternions, renormalised."""
    pw, px, py, pz = p
    qw, qx, qy, qz = q
    r = np.array(
        [
            pw * qw - px * qx - py * qy - pz * qz,
            pw * qx + px * qw + py * qz - pz * qy,
            pw * qy - px * qz + py * qw + pz * qx,
            pw * qz + px * qy - py * qx + pz * qw,
        ]
    )
    return r / np.linalg.norm(r)


def _quaternion_product_args(rng: Rng, scale: float) -> Args:
    p, q = rng.standard_normal(4), rng.standard_normal(4)
    return p / np.linalg.norm(p), q / np.linalg.norm(q)


WORKLOADS = [
    workload("elementwise", black_scholes, _black_scholes_args),
    workload("elementwise", bias_gelu, _bias_gelu_args),
    workload("elementwise", haversine, _haversine_args),
    workload("elementwise", adam_step, _adam_step_args),
    workload("reduction", causal_softmax, _causal_softmax_args),
    workload("reduction", residual_layer_norm, _residual_layer_norm_args),
    workload("reduction", mixture_loglik, _mixture_loglik_args),
    workload("reduction", return_stats, _return_stats_args),
    workload("broadcast", pairwise_distances, _pairwise_distances_args),
    workload("broadcast", nbody_forces, _nbody_forces_args),
    workload("broadcast", kmeans_assign, _kmeans_assign_args),
    workload("stencil", heat_plate, _heat_plate_args),
    workload("stencil", ginzburg_landau, _ginzburg_landau_args),
    workload("stencil", sobel_edges, _sobel_edges_args),
    workload("linalg", mlp_forward, _mlp_forward_args),
    workload("linalg", logistic_loss_grad, _logistic_loss_grad_args),
    workload("indexing", bilinear_sample, _bilinear_sample_args),
    workload("dynamic", solve_kepler, _solve_kepler_args),
    workload("small", lorenz96_rhs, _lorenz96_rhs_args),
    workload("small", quaternion_product, _quaternion_product_args),
]
