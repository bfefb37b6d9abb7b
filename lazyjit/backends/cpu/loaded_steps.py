"""A plan's steps as the driver sees them: loaded machine code, and the units that it is to run."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

from lazyjit.backends.cpu import loader, product, search, sparse, target
from lazyjit.backends.cpu.loader import LoadedKernel
from lazyjit.ir.plan import Launch, LibraryCall, Step

# For estimates of time on one core.
_ADDITIONS_PER_NS = 24
_BYTES_PER_NS = 32
_CALL_NS = 20

# The library calls that have kernels: a name, what plans a launch, and the module that renders it.
_ROUTINES = (
    ("sparse_matmul", sparse.plan, "sparse.render"),
    ("search", search.plan, "search.render"),
    ("matmul of stacks", product.plan_stacks, "product.stacks"),
    ("matmul", product.plan, "product.render"),
)


class LoadedStep(NamedTuple):
    """A step that the driver can run: a `launch`, or else the kernel of a library call."""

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


def _source(renderer: str, form: tuple[Any, ...]) -> str:
    module = import_module(f"lazyjit.backends.cpu.{renderer}")  # a warm start never needs it
    return str(module.render(form, target.host()))


def _of_call(step: LibraryCall) -> LoadedStep | LibraryCall:
    for name, plan, renderer in _ROUTINES:
        if launch := plan(step, target.host()):
            form, units, sizes, work = launch
            name = " ".join(map(str, (name, *form)))
            loaded = loader.load_named(name, partial(_source, renderer, form))
            pointers = tuple((window.slot, window.offset) for window in (step.out, *step.operands))
            return LoadedStep(loaded, units, _duration(work, 0), sizes, pointers)
    return step


def load(step: Step) -> LoadedStep | LibraryCall:
    """A step with its kernel loaded, unless Python has to run it."""
    return _of_launch(step) if isinstance(step, Launch) else _of_call(step)
