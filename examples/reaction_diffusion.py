"""Grow a Gray-Scott reaction-diffusion pattern, and save a picture of it."""

import argparse
import time

import numpy as np
from matplotlib.image import imsave

import lazyjit

STEPS_PER_CALL = 50


def laplacian(f):
    return np.roll(f, 1, 0) + np.roll(f, -1, 0) + np.roll(f, 1, 1) + np.roll(f, -1, 1) - 4 * f


@lazyjit.trace
def advance(u, v, feed, kill):
    for _ in range(STEPS_PER_CALL):
        reaction = u * v * v
        u, v = (
            u + 0.16 * laplacian(u) - reaction + feed * (1 - u),
            v + 0.08 * laplacian(v) + reaction - (feed + kill) * v,
        )
    return u, v


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=400)
parser.add_argument("--steps", type=int, default=10_000)
parser.add_argument("--out", default="reaction_diffusion.png")
options = parser.parse_args()

rng = np.random.default_rng(0)
u, v = np.ones((options.size, options.size)), np.zeros((options.size, options.size))
for row, column in rng.integers(0, options.size, (options.size // 10, 2)):
    u[row : row + 8, column : column + 8], v[row : row + 8, column : column + 8] = 0.5, 0.25

start = time.perf_counter()
for _ in range(options.steps // STEPS_PER_CALL):
    u, v = advance(u, v, feed=0.037, kill=0.06)
seconds = time.perf_counter() - start
imsave(options.out, v, cmap="magma")
print(f"{options.steps} steps in {seconds:.1f} s; mean of v {v.mean():.6f}; wrote {options.out}")
