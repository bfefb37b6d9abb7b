"""Everyday functions from many fields. A parameter's name says which of `INPUTS` it takes."""

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

INPUTS = {
    "x": lambda rng: rng.normal(size=3000),
    "y": lambda rng: rng.normal(size=3000),
    "pos": lambda rng: rng.uniform(0.1, 1, 3000),
    "t": lambda rng: np.cumsum(rng.uniform(0.5, 1, 3000)),
    "img": lambda rng: rng.random((100, 104)),
    "img2": lambda rng: rng.random((100, 104)),
    "grey": lambda rng: rng.integers(0, 256, (100, 104), "u1"),
    "rgb": lambda rng: rng.integers(0, 256, (50, 52, 3), "u1"),
    "board": lambda rng: rng.random((50, 52)) > 0.6,
    "pts": lambda rng: rng.normal(size=(1000, 3)),
    "vel": lambda rng: rng.normal(size=(1000, 3)),
    "few": lambda rng: rng.normal(size=(60, 3)),
    "faces": lambda rng: rng.integers(0, 1000, (900, 3)),
    "X": lambda rng: rng.normal(size=(500, 16)),
    "logits": lambda rng: rng.normal(size=(500, 10)),
    "labels": lambda rng: rng.integers(0, 10, 500),
    "knots": lambda rng: np.sort(rng.normal(size=200)),
    "heights": lambda rng: rng.normal(size=200),
    "words": lambda rng: rng.integers(0, 2**32, 3000, "u4"),
    "nchw": lambda rng: rng.normal(size=(2, 8, 12, 12)),
    "W": lambda rng: rng.normal(size=(4, 8, 3, 3)),
}


def equalise_by_table(grey):
    hist = np.bincount(grey.ravel(), minlength=256)
    cdf = hist.cumsum()
    lo = cdf[cdf > 0].min()
    return np.round((cdf - lo) / (cdf[-1] - lo) * 255).clip(0, 255).astype(np.uint8)[grey]


def equalise_by_interpolation(grey):
    hist, bins = np.histogram(grey.flatten(), 256, [0, 256])
    cdf = hist.cumsum() / hist.sum()
    return np.interp(grey.flatten(), bins[:-1], cdf).reshape(grey.shape)


def median_filter(img):
    return np.median(sliding_window_view(np.pad(img, 1, "edge"), (3, 3)), axis=(-2, -1))


def convolution_layer(nchw, W):
    n, c, h, w = nchw.shape
    s = nchw.strides
    win = as_strided(nchw, (n, c, h - 2, w - 2, 3, 3), s + s[2:])
    return np.maximum(np.einsum("nchwij,ocij->nohw", win, W), 0)


def rgb_to_hsv(rgb):
    f = rgb / 255.0
    r, g, b = f[..., 0], f[..., 1], f[..., 2]
    hi, lo = f.max(-1), f.min(-1)
    d = hi - lo
    h = np.zeros_like(hi)
    m = (hi == r) & (d > 0)
    h[m] = ((g - b)[m] / d[m]) % 6
    m = (hi == g) & (d > 0)
    h[m] = (b[m] - r[m]) / d[m] + 2
    s = np.divide(d, hi, out=np.zeros_like(d), where=hi != 0)
    return np.dstack([h / 6, s, hi])


def colour_wheel(img, img2):
    i = (img * 6).astype(int) % 6
    p, q = img * (1 - img2), img2 * 0.5
    return np.stack(
        [np.choose(i, [img, q, p, p, img2, img]), np.choose(i, [q, img, img, q, p, p])], -1
    )


def centroid(img):
    ys, xs = np.nonzero(img > 0.5)
    return ys.mean(), xs.mean(), xs.min(), ys.max()


def elu(x):
    out = x.copy()
    idx = np.where(x < 0)
    out[idx] = np.exp(x[idx]) - 1
    return out


def clipped_moments(x):
    a = x[x > 0]
    b = a[a < 2]
    return b.mean(), b.std()


def value_at_risk(x):
    q = np.percentile(x, 5)
    return q, x[x <= q].mean()


def moving_average(x):
    return np.convolve(x, np.ones(20) / 20, mode="valid")


def tax_by_bracket(x):
    b = np.digitize(x, [-1, 0, 0.5, 1, 2])
    return np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5])[b] * x


def calibrate(x, knots, heights):
    return np.interp(x, knots, heights) * 2


def weighted_histograms(x, pos):
    return np.histogram(x, bins=np.linspace(-3, 3, 51), weights=pos)[0], np.histogram(
        x, 40, (-2, 2), density=True
    )


def density_map(x, y):
    return np.histogram2d(x, y, bins=32, range=[[-3, 3], [-3, 3]])[0]


def radial_distribution(few):
    d = np.linalg.norm(few[:, None] - few, axis=-1)
    return np.histogram(d[d > 0], 50, (0, 5))[0]


def cross_entropy(logits, labels):
    z = logits - logits.max(1, keepdims=True)
    p = np.exp(z)
    p /= p.sum(1, keepdims=True)
    n = len(labels)
    loss = -np.log(p[np.arange(n), labels]).mean()
    p[np.arange(n), labels] -= 1
    return loss, p / n


def confusion_matrix(logits, labels):
    c = np.zeros((10, 10), int)
    np.add.at(c, (labels, logits.argmax(1)), 1)
    return c


def principal_components(X):
    c = X - X.mean(0)
    w, v = np.linalg.eigh(c.T @ c)
    return (c @ v[:, np.argsort(w)[::-1][:2]]) ** 2


def normal_log_density(X):
    c = np.cov(X.T)
    d = X - X.mean(0)
    _, ld = np.linalg.slogdet(c)
    return -0.5 * (np.einsum("ij,jk,ik->i", d, np.linalg.pinv(c), d) + ld)


def vertex_normals(pts, faces):
    tri = pts[faces]
    n = np.cross(tri[:, 1] - tri[:, 0], tri[:, 2] - tri[:, 0])
    out = np.zeros_like(pts)
    for k in range(3):
        np.add.at(out, faces[:, k], n)
    return out


def bounce(pts, vel):
    pts += vel * 0.01
    hit = np.abs(pts) > 2
    vel[hit] *= -1
    np.clip(pts, -2, 2, out=pts)


def speed_limit(vel):
    s = np.linalg.norm(vel, axis=1)
    m = s > 1
    out = vel.copy()
    out[m] = vel[m] / s[m][:, None]
    out[m] *= s[m, None]
    out[m, 0] += vel[m][:, 1]
    return out


def shade_sphere(pts, vel):
    b = np.sum(pts * vel, 1)
    disc = b * b - np.sum(pts * pts, 1) + 1
    hit = disc > 0
    t = -b[hit] - np.sqrt(disc[hit])
    p = pts[hit] + t[:, np.newaxis] * vel[hit]
    n = p / np.linalg.norm(p, axis=1, keepdims=True)
    out = np.zeros(len(pts))
    out[hit] = np.maximum(n @ np.array([0, 0.6, 0.8]), 0) + np.einsum("ij,ij->i", n, p)
    return out


def deposit_charge(pos, x):
    i = np.floor(pos * 64).astype(int)
    w = pos * 64 - i
    rho = np.zeros(64)
    np.add.at(rho, i % 64, 1 - w)
    np.subtract.at(rho, (i + 1) % 64, w)
    return x + np.gradient(rho)[i % 64]


def life(board):
    n = sum(
        np.roll(np.roll(board, i, 0), j, 1).astype("u1")
        for i in (-1, 0, 1)
        for j in (-1, 0, 1)
        if i or j
    )
    return (n == 3) | (board & np.isin(n, (2, 3)))


def hash_to_float(words):
    h = words * np.uint32(0x85EBCA6B)
    h ^= h >> 13
    return ((h >> 9) | np.uint32(0x3F800000)).view(np.float32) - 1


def slope(t, x):
    return np.gradient(x, t)


def forward_fill(x):
    i = np.where(x > 0, np.arange(len(x)), 0)
    np.maximum.accumulate(i, out=i)
    return x[i]


def dither(grey):
    b = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]]) * 16
    h, w = grey.shape
    return (grey > np.tile(b, (h // 4, w // 4))).astype(np.uint8) * 255


def chroma_key(rgb):
    out = rgb.copy()
    out[(rgb[..., 1] > 150) & (rgb[..., 0] < 100)] = [0, 0, 255]
    out[np.all(rgb == [1, 2, 3], axis=-1)] = 0
    return out


def lennard_jones(few):
    d = few[:, None] - few
    d -= 5 * np.round(d / 5)
    r2 = (d * d).sum(-1)
    iu = np.triu_indices(len(few), 1)
    r = r2[iu]
    r = r[r < 4]
    return (4 * (r**-6 - r**-3)).sum()


def barrier_option(img):
    s = 100 * np.exp(np.cumsum(0.01 * (img - 0.5), axis=1))
    s = np.hstack([np.full((len(s), 1), 100.0), s])
    return np.where(s.max(1) < 108, np.maximum(s.mean(1) - 100, 0), 0).mean(), (s > 104).argmax(1)
