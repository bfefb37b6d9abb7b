"""Engines: each turns a plain NumPy function and its arguments into something to time."""

import functools
import types
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import lazyjit
from bench.engines import jax_port, numexpr_port
from bench.engines.porting import Function, Prepared, direct, with_helpers

Args = tuple[Any, ...]


@functools.cache
def _traced(fn: Function, **options: Any) -> Function:
    return lazyjit.trace(**options)(fn)


def _lazyjit(fn: Function, args: Args, **options: Any) -> Prepared:
    return direct(_traced(fn, **options), args)


def _torch(fn: Function, args: Args) -> Prepared:
    import torch

    torch.compiler.reset()
    return direct(torch.compile(fn, dynamic=False), args)


@functools.cache
def _dispatcher(fn: Function, parallel: bool) -> Function:
    import numba

    # All of fast-math but its assumption that there are no NaNs or infinities.
    fastmath = {"afn", "arcp", "contract", "nsz", "reassoc"}
    scope = dict(fn.__globals__)
    for name, f in with_helpers(fn).items():
        twin = types.FunctionType(f.__code__, scope, name, f.__defaults__, f.__closure__)
        scope[name] = numba.njit(twin, parallel=parallel, fastmath=fastmath, error_model="numpy")
    return scope[fn.__name__]


def _njit(fn: Function, args: Args, parallel: bool) -> Prepared:
    return direct(_dispatcher(fn, parallel), args)


ENGINES: dict[str, Callable[[Function, Args], Prepared]] = {
    "numpy": direct,
    "lazyjit": _lazyjit,
    "1 thread": functools.partial(_lazyjit, threads=1),
    "numba": functools.partial(_lazyjit, backend="numba"),
    "numba, 1 thread": functools.partial(_lazyjit, backend="numba", threads=1),
    "jax": jax_port.prepare,
    "torch": _torch,
    "njit": functools.partial(_njit, parallel=False),
    "njit-par": functools.partial(_njit, parallel=True),
    "numexpr": numexpr_port.prepare,
}
ON_CPU, ON_NUMBA = ("lazyjit", "1 thread"), ("numba", "numba, 1 thread")
OURS = (*ON_CPU, *ON_NUMBA)
PEERS = {"jax": "jax", "torch": "torch", "njit": "numba", "njit-par": "numba", "numexpr": "numexpr"}


def installed_peers() -> list[str]:
    return [peer for peer, package in PEERS.items() if find_spec(package)]
