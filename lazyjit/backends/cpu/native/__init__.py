"""The compiled runtime that kernels run under: generated and cached like them, and loaded once."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from lazyjit.backends.cpu import target
from lazyjit.backends.cpu.loader import Library
from lazyjit.backends.cpu.native import abi, allocator, driver, pool
from lazyjit.backends.interface import ABSENT as ABSENT
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType


def source(machine: target.Target) -> str:
    from lazyjit.backends.cpu.builder import Module  # a warm start never needs it

    module = Module(optimise=False)  # halves its compile time, and it mostly calls other code
    pool.define(module, machine)
    allocator.define(module, machine)
    driver.define(module)
    return str(module)


class _Table(np.ndarray):
    held: object


class Runtime:
    def __init__(self) -> None:
        abi.check()
        library = Library(
            f"runtime {abi.FIELDS}", lambda: source(target.host()), imports=abi.imports()
        )
        self._methods = {name: abi.method(name, library.address(name)) for name in driver.METHODS}
        functions = [library.address(f"pooled_{name}") for name in abi.ALLOCATOR_FUNCTIONS]
        self.pooling = abi.allocating_with(functions)
        self.tiles = library.address("tiles")
        # The memory that freed results left behind for the next ones.
        self.pooled_bytes = ctypes.PYFUNCTYPE(ctypes.c_int64)(library.address("pooled_bytes"))
        self.release_pooled = ctypes.PYFUNCTYPE(None)(library.address("release_pooled"))
        forget_reaper = ctypes.PYFUNCTYPE(None)(library.address("forget_reaper"))
        threads = library.address("pool")
        library.keep_forever()  # workers and arrays may outlive the interpreter
        if hasattr(os, "register_at_fork"):
            # A child has no workers and no other callers, which is the pool's first state.
            os.register_at_fork(after_in_child=lambda: ctypes.memset(threads, 0, 8 * pool.WORDS))
            os.register_at_fork(before=self.release_pooled, after_in_child=forget_reaper)

    def builtin(self, name: str, table: list[int], held: object = None) -> Callable[..., Any]:
        """One of the driver's methods, bound to its table and to what the table points at."""
        words = np.array(table, np.int64).view(_Table)
        words.held = held
        return self._methods[name](words)


runtime = cache(Runtime)


def array_guard(
    layouts: Sequence[tuple[DType, Shape, tuple[int, ...], bool]],
    written: Collection[int],
    entries: Sequence[tuple[dict[Any, Any], object, object]] = (),
    variables: Sequence[tuple[ContextVar[Any], object]] = (),
    are_apart: Callable[..., bool] | None = None,
) -> Callable[..., bool]:
    """An `ArrayGuardMaker`, whose tests the driver runs."""

    def addresses(row: Iterable[object]) -> tuple[int, ...]:
        return tuple(0 if item is ABSENT else id(item) for item in row)

    arrays = [(driver.ArraySpec(*layout[:3]), layout[3]) for layout in layouts]
    checks = [list(map(addresses, rows)) for rows in (entries, variables)]
    table = driver.guard_table(arrays, written, id(are_apart) if are_apart else 0, *checks)
    return runtime().builtin("guard", table, held=(arrays, are_apart, *entries, *variables))
