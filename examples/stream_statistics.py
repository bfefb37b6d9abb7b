"""Column statistics of a .npy table of any size, streamed through a unit in bounded memory."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lazyjit.units import AutoUnit

BATCH_ROWS = 65_536


class Summary(NamedTuple):
    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # of the deviations from the mean


def update(summary, batch):
    """Merge a batch's moments into the running ones. NaN marks a missing value."""
    count = (~np.isnan(batch)).sum(axis=0)
    mean = np.nansum(batch, axis=0) / np.maximum(count, 1)
    total = summary.count + count
    shift, share = mean - summary.mean, count / np.maximum(total, 1)
    squares = np.nansum((batch - mean) ** 2, axis=0) + shift**2 * summary.count * share
    return Summary(total, summary.mean + shift * share, summary.squares + squares)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path, help="a 2-D .npy file; a sample is written if it is missing")
path = parser.parse_args().file
if not path.exists():
    sample = np.random.default_rng(0).normal(np.arange(8), 2, (2_000_000, 8))
    np.save(path, sample.astype(np.float32))

table = np.load(path, mmap_mode="r")
batches = [table[start : start + BATCH_ROWS] for start in range(0, len(table), BATCH_ROWS)]
zeros = np.zeros(table.shape[1])
unit = AutoUnit(update, Summary(zeros, zeros, zeros), dtype=np.float64, progress=True)
summary = unit.fit(batches)

np.set_printoptions(suppress=True)
print(f"{len(table):,} rows; waited {unit.data_wait:.2f} s for data")
print("mean", np.round(summary.mean, 3))
print("std ", np.round(np.sqrt(summary.squares / summary.count), 3))
