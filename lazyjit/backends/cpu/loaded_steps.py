"""A plan's steps as the driver sees them: loaded machine code, and the units that it is to run."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import NamedTuple

from lazyjit.backends.cpu import loader, product, sparse, target
from lazyjit.backends.cpu.loader import LoadedKernel
from lazyjit.ir.plan import Launch, LibraryCall, Step

# For estimates of time on one core.
_ADDITIONS_PER_NS = 24
_BYTES_PER_NS = 32
_CALL_NS = 20


class LoadedStep(NamedTuple):
    """A step that the driver can run: a `launch`, or else a matrix product."""

    kernel: LoadedKernel
    units: int
    nanoseconds: int
    sizes: tuple[int, ...]
    pointers: tuple[tuple[int, int], ...]
    launch: Launch | None = None


def _duration(work: int, traffic: int) -> int:
    return _CALL_NS + max(work // _ADDITIONS_PER_NS, traffic // _BYTES_PER_NS)


def _of_launch(launch: Launch) -> LoadedStep:
    kernel, loaded = launch.kernel, loader.load(launch.kernel)
    *outer, last = [1] + [launch.sizes[size.number] for size in kernel.grid]
    units = prod(outer) * -(-last // loaded.strip)
    duration = _duration(launch.work, launch.traffic)
    return LoadedStep(loaded, units, duration, launch.sizes, launch.pointers, launch)


def _sparse_source(loop: sparse.SparseLoop) -> str:
    from lazyjit.backends.cpu.sparse.render import render  # a warm start never needs it

    return render(loop, target.host())


def _of_call(step: LibraryCall) -> LoadedStep | LibraryCall:
    host = target.host()
    pointers = tuple((window.slot, window.offset) for window in (step.out, *step.operands))
    if launch := sparse.plan(step, host):
        name = " ".join(map(str, ("sparse_matmul", *launch.loop)))
        loaded = loader.load_named(name, partial(_sparse_source, launch.loop))
        return LoadedStep(loaded, launch.units, _duration(launch.work, 0), launch.sizes, pointers)
    if (found := product.plan(step, host)) is None:
        return step
    tile, units, sizes, work = found
    name = f"matmul {tile.dtype} {tile.rows}x{tile.registers}"

    def source() -> str:
        from lazyjit.backends.cpu.product.render import render  # a warm start never needs it

        return render(tile, host)

    loaded = loader.load_named(name, source)
    return LoadedStep(loaded, units, _duration(work, 0), sizes, pointers)


def load(step: Step) -> LoadedStep | LibraryCall:
    """A step with its kernel loaded, unless Python has to run it."""
    return _of_launch(step) if isinstance(step, Launch) else _of_call(step)
