"""Ten programs from ten more fields, written as their practitioners write NumPy."""

from typing import Any

import numpy as np

from bench.workloads.spec import Args, Array, Rng, count, side, workload

# ------------------------------------------------------------- fluid dynamics

LATTICE = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
CX, CY = np.array(LATTICE, dtype=float).T
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])


def lattice_boltzmann(f: Array, solid: Array, tau: float, steps: int) -> tuple[Array, Array]:
    """D2Q9 flow past an obstacle: the populations and the vorticity."""
    cx, cy, w = CX[:, None, None], CY[:, None, None], WEIGHTS[:, None, None]
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = (f * cx).sum(axis=0) / rho
        uy = (f * cy).sum(axis=0) / rho
        cu = 3 * (cx * ux + cy * uy)
        equilibrium = w * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        f = np.where(solid, f[OPPOSITE], f - (f - equilibrium) / tau)
        for i, (dx, dy) in enumerate(LATTICE):
            f[i] = np.roll(f[i], (dy, dx), axis=(0, 1))
    return f, np.gradient(uy, axis=1) - np.gradient(ux, axis=0)


def _lattice_boltzmann_args(rng: Rng, scale: float) -> Args:
    ny, nx = side(201, scale), side(503, scale)
    f = WEIGHTS[:, None, None] * rng.normal(1, 0.01, (9, ny, nx))
    f[1] += 0.05
    y, x = np.ogrid[:ny, :nx]
    return f, np.hypot(x - nx / 4, y - ny / 2) < ny / 6, 0.6, 3


# --------------------------------------------------------------- neuroscience


def _relax(gate: Array, opening: Array, closing: Array, dt: float) -> Array:
    rate = opening + closing
    steady = opening / rate
    return steady + (gate - steady) * np.exp(-dt * rate)


def hodgkin_huxley(state: Array, current: Array, dt: float, steps: int) -> tuple[Array, Array]:
    """Advance a population of (v, m, h, n) neurons, and count each one's spikes."""
    v, m, h, n = state
    spikes = np.zeros(v.shape, dtype=np.int32)
    for _ in range(steps):
        m = _relax(m, -0.1 * (v + 40) / np.expm1(-(v + 40) / 10), 4 * np.exp(-(v + 65) / 18), dt)
        h = _relax(h, 0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10)), dt)
        n = _relax(n, -0.01 * (v + 55) / np.expm1(-(v + 55) / 10), np.exp(-(v + 65) / 80) / 8, dt)
        ionic = 120 * m**3 * h * (v - 50) + 36 * n**4 * (v + 77) + 0.3 * (v + 54.387)
        below = v < 0
        v = v + dt * (current - ionic)
        spikes += below & (v >= 0)
    return np.stack([v, m, h, n]), spikes


def _hodgkin_huxley_args(rng: Rng, scale: float) -> Args:
    n = count(100_003, scale)
    state = rng.uniform([-75, 0.05, 0.2, 0.3], [5, 0.8, 0.6, 0.6], (n, 4)).T.copy()
    return state, rng.uniform(0, 15, n), 0.01, 6


# ------------------------------------------------------------------- graphics


def _normalise(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def render_spheres(
    centres: Array, radii: Array, colours: Array, light: Array, height: int, width: int
) -> Array:
    """Ray-cast spheres from the origin, with Blinn-Phong shading."""
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(0.75, -0.75, height))
    rays = _normalise(np.stack([x, y, np.ones_like(x)], axis=-1))
    along = rays @ centres.T
    discriminant = along**2 - (np.sum(centres**2, axis=1) - radii**2)
    distance = np.where(discriminant > 0, along - np.sqrt(np.maximum(discriminant, 0)), np.inf)
    nearest = distance.argmin(axis=-1)
    depth = distance.min(axis=-1)
    hit = np.isfinite(depth)
    points = rays * np.where(hit, depth, 0)[..., None]
    normals = (points - centres[nearest]) / radii[nearest][..., None]
    to_light = _normalise(light - points)
    diffuse = np.clip(np.sum(normals * to_light, axis=-1), 0, 1)
    specular = np.clip(np.sum(normals * _normalise(to_light - rays), axis=-1), 0, 1) ** 50
    image = colours[nearest] * (0.1 + 0.9 * diffuse[..., None]) + specular[..., None]
    return np.clip(np.where(hit[..., None], image, 0.05), 0, 1) ** (1 / 2.2)


def _render_spheres_args(rng: Rng, scale: float) -> Args:
    centres = rng.uniform([-3, -2, 4], [3, 2, 7], (7, 3))
    scene = centres, rng.uniform(0.5, 1.2, 7), rng.uniform(0.2, 1, (7, 3)), np.array([5.0, 5, -2])
    return *scene, side(363, scale), side(483, scale)


# ---------------------------------------------------------------- meteorology

GRAVITY = 9.80665
DRY_AIR = 287.05


def sounding_indices(temperature: Array, humidity: Array, pressure: Array) -> dict[str, Array]:
    """Column diagnostics of (level, lat, lon) fields, in K and as a fraction, on hPa levels."""
    p = pressure[:, None, None]
    celsius = temperature - 273.15
    vapour = humidity * 6.112 * np.exp(17.67 * celsius / (celsius + 243.5))
    mixing = 0.622 * vapour / (p - vapour)
    theta_e = temperature * (1000 / p) ** 0.2854 * np.exp(2490 * mixing / temperature)
    virtual = temperature * (1 + 0.61 * mixing)
    thickness = DRY_AIR / GRAVITY * 0.5 * (virtual[1:] + virtual[:-1]) * np.log(p[:-1] / p[1:])
    height = np.cumsum(thickness, axis=0)
    freezing_level = np.argmax(celsius[1:] < 0, axis=0)
    return {
        "precipitable_water": -np.trapezoid(mixing, 100 * pressure, axis=0) / GRAVITY,
        "instability": theta_e[0] - theta_e.min(axis=0),
        "freezing_height": np.take_along_axis(height, freezing_level[None], axis=0)[0],
    }


def _sounding_indices_args(rng: Rng, scale: float) -> Args:
    shape = (37, side(241, scale), side(481, scale))
    pressure = np.linspace(1000, 100, 37)
    temperature = 295 * (pressure[:, None, None] / 1000) ** 0.17 + rng.normal(0, 3, shape)
    return tuple(a.astype(np.float32) for a in (temperature, rng.uniform(0.1, 1, shape), pressure))


# ------------------------------------------------------------------- genetics


def association_scan(genotypes: Array, trait: Array) -> dict[str, Array]:
    """Regress a trait on each row of a (variant, sample) table of 0, 1, 2, or -1 if missing."""
    called = genotypes >= 0
    n = called.sum(axis=1)
    frequency = np.where(called, genotypes, 0).sum(axis=1) / (2 * n)
    centred = np.where(called, genotypes - 2 * frequency[:, None], 0)
    y = trait - trait.mean()
    spread = (centred**2).sum(axis=1)
    beta = centred @ y / spread
    residual = (y @ y - beta**2 * spread) / (n - 2)
    expected = 2 * frequency * (1 - frequency) * n
    return {
        "minor_frequency": np.minimum(frequency, 1 - frequency),
        "inbreeding": 1 - np.count_nonzero(genotypes == 1, axis=1) / expected,
        "t": beta / np.sqrt(residual / spread),
    }


def _association_scan_args(rng: Rng, scale: float) -> Args:
    shape = (count(2003, scale), 2504)
    genotypes = rng.binomial(2, rng.uniform(0.05, 0.95, (shape[0], 1)), shape).astype(np.int8)
    genotypes[rng.random(shape) < 0.02] = -1
    return genotypes, rng.normal(170, 9, shape[1])


# --------------------------------------------------------- telecommunications


def demap_qam(
    received: Array, channel: Array, points: Array, noise: float, offset: float
) -> tuple[Array, Any]:
    """Max-log bit likelihoods of 16-QAM symbols, and the error vector magnitude in dB."""
    time = np.arange(len(received), dtype=np.float32)
    symbols = received * np.exp(-2j * np.pi * offset * time) / channel
    distance = np.abs(symbols[:, None] - points) ** 2
    labels = np.arange(len(points))
    ratios = []
    for bit in range(4):
        is_one = (labels >> bit) & 1 == 1
        nearest_one = np.where(is_one, distance, np.inf).min(axis=1)
        nearest_zero = np.where(is_one, np.inf, distance).min(axis=1)
        ratios.append((nearest_one - nearest_zero) * np.abs(channel) ** 2 / noise)
    return np.column_stack(ratios), 10 * np.log10(distance.min(axis=1).mean())


def _demap_qam_args(rng: Rng, scale: float) -> Args:
    n = count(100_003, scale)
    levels = np.array([-3, -1, 3, 1]) / np.sqrt(10)
    points = (levels[:, None] + 1j * levels).ravel()
    channel = rng.uniform(0.5, 1.5, n) * np.exp(2j * np.pi * rng.random(n))
    noise = rng.normal(0, 0.05, n) + 1j * rng.normal(0, 0.05, n)
    received = rng.choice(points, n) * channel * np.exp(2e-5j * np.pi * np.arange(n)) + noise
    return *(a.astype(np.complex64) for a in (received, channel, points)), 0.005, 1e-5


# --------------------------------------------------------------- cryptography

COLUMNS = [(0, 4, 8, 12), (1, 5, 9, 13), (2, 6, 10, 14), (3, 7, 11, 15)]
DIAGONALS = [(0, 5, 10, 15), (1, 6, 11, 12), (2, 7, 8, 13), (3, 4, 9, 14)]


def _rotate(x: Array, bits: int) -> Array:
    return (x << bits) | (x >> (32 - bits))


def chacha8(message: Array, key: Array) -> Array:
    """Encrypt (blocks, 16) words with eight ChaCha rounds; word 12 of the key counts blocks."""
    start = np.tile(key[:, None], (1, len(message)))
    start[12] += np.arange(len(message), dtype=np.uint32)
    x = start.copy()
    for _ in range(4):
        for a, b, c, d in COLUMNS + DIAGONALS:
            for first, second in ((16, 12), (8, 7)):
                x[a] += x[b]
                x[d] = _rotate(x[d] ^ x[a], first)
                x[c] += x[d]
                x[b] = _rotate(x[b] ^ x[c], second)
    return message ^ (x + start).T


def _chacha8_args(rng: Rng, scale: float) -> Args:
    shapes = (count(150_001, scale), 16), 16
    return tuple(rng.integers(0, 2**32, shape, dtype=np.uint32) for shape in shapes)


# -------------------------------------------------------------- mesh geometry


def vertex_normals(vertices: Array, faces: Array) -> tuple[Array, Any, Any]:
    """Area-weighted vertex normals of a triangle mesh, its area and its worst triangle."""
    corners = vertices[faces]
    edges = np.roll(corners, -1, axis=1) - corners
    face_normals = np.cross(edges[:, 0], edges[:, 1])
    area = 0.5 * np.linalg.norm(face_normals, axis=1)
    quality = 4 * np.sqrt(3) * area / np.sum(edges**2, axis=(1, 2))
    normals = np.zeros_like(vertices)
    for corner in range(3):
        np.add.at(normals, faces[:, corner], face_normals)
    return _normalise(normals), area.sum(), quality.min()


def _vertex_normals_args(rng: Rng, scale: float) -> Args:
    rows, columns = side(251, scale), side(303, scale)
    y, x = np.mgrid[:rows, :columns]
    vertices = np.stack([x, y, rng.normal(0, 0.3, x.shape)], axis=-1).reshape(-1, 3)
    corner = (y * columns + x)[:-1, :-1].reshape(-1, 1, 1)
    faces = corner + np.array([[0, 1, columns], [1, columns + 1, columns]])
    return vertices, faces.reshape(-1, 3)


# ----------------------------------------------------------- network analysis


def pagerank(source: Array, target: Array, nodes: int, damping: float, steps: int) -> Array:
    """Power iteration over an edge list; nodes with no links spread their rank evenly."""
    degree = np.bincount(source, minlength=nodes)
    dangling = degree == 0
    rank = np.full(nodes, 1 / nodes)
    for _ in range(steps):
        share = rank / np.maximum(degree, 1)
        inflow = np.bincount(target, weights=share[source], minlength=nodes)
        rank = (1 - damping) / nodes + damping * (inflow + np.sum(rank * dangling) / nodes)
    return rank


def _pagerank_args(rng: Rng, scale: float) -> Args:
    nodes, edges = count(100_003, scale), count(700_001, scale)
    popular = (nodes * rng.random(edges) ** 3).astype(np.int64)
    return np.sort(rng.integers(0, nodes, edges)), popular, nodes, 0.85, 10


# ---------------------------------------------------------- quantum computing


def qaoa_energy(
    edges: tuple[int, ...], qubits: int, gamma: float, beta: float
) -> tuple[Any, Array]:
    """Expected cut after one QAOA layer, and the state; `edges` lists pairs end to end."""
    basis = np.arange(2**qubits)
    cut = np.zeros(2**qubits)
    for i in range(0, len(edges), 2):
        cut += ((basis >> edges[i]) ^ (basis >> edges[i + 1])) & 1
    state = np.exp(-1j * gamma * cut) / np.sqrt(2**qubits)
    mixer = np.cos(beta) * np.eye(2) - 1j * np.sin(beta) * np.array([[0, 1], [1, 0]])
    for qubit in range(qubits):
        state = np.einsum("ab,ibj->iaj", mixer, state.reshape(-1, 2, 2**qubit)).ravel()
    return np.sum(np.abs(state) ** 2 * cut), state


def _qaoa_energy_args(rng: Rng, scale: float) -> Args:
    qubits = max(3, round(np.log2(2**18 * scale)))
    edges = [rng.choice(qubits, 2, replace=False) for _ in range(3 * qubits // 2)]
    return tuple(np.ravel(edges).tolist()), qubits, 0.7, 0.4


WORKLOADS = [
    workload("stencil", lattice_boltzmann, _lattice_boltzmann_args),
    workload("elementwise", hodgkin_huxley, _hodgkin_huxley_args),
    workload("broadcast", render_spheres, _render_spheres_args),
    workload("reduction", sounding_indices, _sounding_indices_args),
    workload("reduction", association_scan, _association_scan_args),
    workload("broadcast", demap_qam, _demap_qam_args),
    workload("elementwise", chacha8, _chacha8_args),
    workload("indexing", vertex_normals, _vertex_normals_args),
    workload("indexing", pagerank, _pagerank_args),
    workload("stencil", qaoa_energy, _qaoa_energy_args),
]
