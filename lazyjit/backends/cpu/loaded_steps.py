"""A plan's steps as the driver sees them: loaded machine code, and the units that it is to run."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from itertools import islice
from math import prod
from typing import Any

from lazyjit.backends.cpu import loader, target
from lazyjit.backends.cpu.loader import LoadedKernel
from lazyjit.ir.plan import Chain, Launch, LibraryCall, Plan
from lazyjit.structs import TupleStruct

# For estimates of time on one core.
_ADDITIONS_PER_NS = 24
_BYTES_PER_NS = 32
_CALL_NS = 20


def _routines() -> tuple[tuple[str, Any, str], ...]:
    """The library calls with kernels: a name, what plans a launch, and the module that renders."""
    from lazyjit.backends.cpu import product, search, sparse  # most plans have no library call

    return (
        ("sparse_matmul", sparse.plan, "sparse.render"),
        ("search", search.plan, "search.render"),
        ("matmul of stacks", product.plan_stacks, "product.stacks"),
        ("matmul", product.plan, "product.render"),
    )


class LoadedStep(TupleStruct):
    """A step that the driver can run: a `launch`, a `pipeline`, or a library call's kernel."""

    kernel: LoadedKernel
    units: int
    nanoseconds: int
    sizes: tuple[int, ...]
    pointers: tuple[tuple[int, int], ...]
    launch: Launch | None = None
    pipeline: Pipeline | None = None


class Pipeline(TupleStruct):
    """Steps that each block of rows goes through in turn."""

    steps: list[LoadedStep]
    rows: int
    block: int
    private: dict[int, int]  # the bytes in a row of each slot that nothing else reads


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
    for name, plan, renderer in _routines():
        if launch := plan(step, target.host()):
            form, units, sizes, work = launch
            name = " ".join(map(str, (name, *form)))
            loaded = loader.load_named(name, partial(_source, renderer, form))
            pointers = tuple((window.slot, window.offset) for window in (step.out, *step.operands))
            return LoadedStep(loaded, units, _duration(work, 0), sizes, pointers)
    return step


def load(plan: Plan) -> Iterator[LoadedStep | LibraryCall]:
    """Each step with its kernel loaded, unless Python has to run it.

    A product's kernel screens its own result, which leaves the launches for that with no units.
    """
    steps, flags = iter(plan.steps), plan.inputs + len(plan.buffers)
    for step in steps:
        loaded = _of_launch(step) if isinstance(step, Launch) else _of_call(step)
        is_screened = (
            isinstance(step, LibraryCall) and step.screens and step.call.primitive.is_matmul
        )
        if isinstance(step, Launch) or isinstance(loaded, LibraryCall) or not is_screened:
            yield loaded
            continue
        screens = [x for x in islice(steps, step.screens) if isinstance(x, Launch)]
        flag = next(pointer for x in screens for pointer in x.pointers if pointer[0] == flags)
        assert isinstance(plan.flags[flag[1]], Chain)
        yield loaded._replace(pointers=(*loaded.pointers, flag))
        yield from [LoadedStep(loaded.kernel, 0, 0, (), loaded.pointers)] * step.screens
