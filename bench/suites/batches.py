"""A unit against a serial loop, when loading a batch takes as long as its step."""

import time
from collections.abc import Iterator

import numpy as np

import lazyjit
from bench.measure import check, race
from bench.report import Report, Settings, ratio, table
from bench.workloads.spec import Array, count
from lazyjit.quantities import duration
from lazyjit.units import AutoUnit

BATCHES = 40


def kernel_density(density: Array, batch: Array) -> Array:
    grid = np.linspace(-4, 4, len(density))
    return density + np.exp(-50 * (grid[:, None] - batch) ** 2).sum(axis=1)


def unit_against_loop(settings: Settings) -> Report:
    """Prefetching, with a loader that waits as a disk or a network would."""
    batch = np.random.default_rng(0).standard_normal(count(100_003, settings.scale))
    empty = np.zeros(256)
    step = lazyjit.trace(kernel_density)
    check("kernel_density", step(empty, batch), kernel_density(empty, batch))
    step_seconds = race({"step": lambda: step(empty, batch)})["step"]

    def loader() -> Iterator[Array]:
        for _ in range(BATCHES):
            time.sleep(step_seconds)
            yield batch

    def serial() -> Array:
        density = empty
        for loaded in loader():
            density = step(density, loaded)
        return density

    def unit() -> Array:
        return AutoUnit(step, empty).fit(loader())

    check("AutoUnit", unit(), serial())
    seconds = race({"serial loop": serial, "AutoUnit": unit})
    lines = [[name, duration(s), ratio(seconds["serial loop"] / s)] for name, s in seconds.items()]
    caption = (
        f"{BATCHES} batches; the traced step and the loader take {duration(step_seconds)} each."
    )
    rows = [{"name": name, "seconds": s} for name, s in seconds.items()]
    return Report(table(caption, ["loop", "time", "speed-up"], lines), rows)
