"""Engines for a GPU: each keeps a function's arguments there, and waits for the work to end."""

import ast
from collections.abc import Callable
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import lazyjit
from bench.engines import jax_port
from bench.engines.porting import Function, Prepared, port
from bench.workloads.spec import Args
from lazyjit.backends.cuda import arrays, callers
from lazyjit.backends.cuda.discovery import open_device


class OnGpu(NamedTuple):
    prepared: Prepared
    upload: Callable[[Any], Any]  # of nested arrays, as is `download`
    download: Callable[[Any], Any]


def _nested(move: Callable[[Any], Any], applies: Callable[[Any], bool]) -> Callable[[Any], Any]:
    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(moved, value))
        return move(value) if applies(value) else value

    return moved


def _is_on_host(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _is_on_device(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.ndarray | np.generic)


def _resident(fn: Function, args: Args, up: Function, down: Function, wait: Function) -> OnGpu:
    upload = _nested(up, _is_on_host)
    resident = upload(args)

    def run() -> Any:
        result = fn(*resident)
        wait()
        return result

    return OnGpu(Prepared(run, lambda r: (r, resident)), upload, _nested(down, _is_on_device))


def _ported(fn: Function, **replacements: Any) -> Function:
    def unchanged(definition: ast.FunctionDef) -> ast.AST:
        return definition

    scope = fn.__globals__ | replacements
    del scope["__name__"]  # or Dynamo would look for the replacements in that module
    return port(fn, scope, unchanged)


def _lazyjit(fn: Function, args: Args) -> OnGpu:
    def up(host: np.ndarray) -> Any:
        return arrays.from_host(host, callers.OTHER)

    traced = lazyjit.trace(fn, backend="cuda")
    return _resident(traced, args, up, arrays.to_host, wait_for_gpu)


def wait_for_gpu() -> None:
    with open_device().active():
        open_device().synchronize()


def _cupy(fn: Function, args: Args, fuse: bool = False) -> OnGpu:
    import cupy
    from cupyx.scipy.special import ndtr

    ported = _ported(fn, np=cupy, ndtr=ndtr)
    ported = cupy.fuse()(ported) if fuse else ported
    return _resident(ported, args, cupy.asarray, cupy.asnumpy, cupy.cuda.Device().synchronize)


def _torch(fn: Function, args: Args) -> OnGpu:
    import torch

    def ndtr(x: np.ndarray) -> np.ndarray:
        return torch.special.ndtr(torch.from_numpy(x)).numpy()

    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if has_gpu else "cpu")
    compiled = torch.compile(torch.compiler.wrap_numpy(_ported(fn, ndtr=ndtr)), dynamic=False)

    # The device as a context places the arrays that the function makes, but some releases of
    # Dynamo cannot trace NumPy under it.
    contexts = [nullcontext(), device]

    def call(*resident: Any) -> Any:
        try:
            with contexts[-1]:
                return compiled(*resident)
        except torch._dynamo.exc.TorchRuntimeError:
            if contexts.pop() is not device:
                raise
        torch.compiler.reset()
        return call(*resident)

    wait = torch.cuda.synchronize if has_gpu else torch.cpu.synchronize
    return _resident(
        call, args, lambda x: torch.tensor(x, device=device), lambda x: x.cpu().numpy(), wait
    )


def _jax(fn: Function, args: Args) -> OnGpu:
    import jax

    upload = _nested(lambda x: jax.device_put(x).block_until_ready(), _is_on_host)
    return OnGpu(jax_port.prepare(fn, args), upload, _nested(np.asarray, _is_on_device))


# The slowest to compile come last, for they share a deadline.
ENGINES: dict[str, Callable[[Function, Args], OnGpu]] = {
    "lazyjit": _lazyjit,
    "cupy": _cupy,
    "cupy.fuse": lambda fn, args: _cupy(fn, args, fuse=True),
    "jax.jit": _jax,
    "torch.compile": _torch,
}


def installed_peers() -> list[str]:
    return [name for name in list(ENGINES)[1:] if find_spec(name.partition(".")[0])]
