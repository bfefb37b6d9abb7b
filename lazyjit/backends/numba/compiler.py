"""Compile Python functions with `numba.cfunc`, by way of our disk cache.

Numba's own cache has no checksums and no bound. So it only ever sees a temporary folder, which is
filled from one of our entries beforehand, and packed into one if Numba adds to it.
"""

from __future__ import annotations

import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba

from lazyjit import settings
from lazyjit.backends import diskcache
from lazyjit.backends.interface import CompileError
from lazyjit.backends.numba.shield import shielded

# Stated, so that Numba's environment variables do not change them.
OPTIONS = {"error_model": "numpy", "fastmath": False, "debug": False}


class CFunction(NamedTuple):
    """Machine code, which Numba keeps for as long as the process lives."""

    address: int
    was_compiled: bool  # if not, it came from the disk cache


def compiled(function: Callable[..., Any], signature: Any, digest: str = "") -> CFunction:
    """The `digest` stands for what shapes the code, beside its name and this package's source."""
    if numba.config.DISABLE_JIT:
        raise CompileError("NUMBA_DISABLE_JIT is set")
    return shielded(partial(_compiled, function, signature, digest, settings.current().cache_dir))


def _compiled(function: Callable[..., Any], signature: Any, digest: str, folder: str) -> CFunction:
    if folder:
        generators = [diskcache.generator_digest(package) for package in ("numba", "pysource")]
        versions = numba.__version__, sys.version, numba.config.OPT
        key = repr((function.__name__, digest, generators, versions))
        with suppress(OSError), ExitStack() as cleanup:
            return _through_cache(*_staged(function, cleanup), signature, folder, key)
    return CFunction(numba.cfunc(signature, **OPTIONS)(function).address, was_compiled=True)


def _staged(function: Callable[..., Any], cleanup: ExitStack) -> tuple[Callable[..., Any], Path]:
    """A copy of the function that seems to be from a temporary file, and Numba's folder for it."""
    home = Path(tempfile.mkdtemp(prefix="lazyjit-"))
    cleanup.callback(shutil.rmtree, home, ignore_errors=True)
    file = home / "kernel.py"
    file.touch()
    os.utime(file, (0, 0))  # Numba drops what it made for a file of another age
    copy = FunctionType(function.__code__.replace(co_filename=str(file)), function.__globals__)
    try:
        numba.njit(cache=True)(copy)  # compiles nothing, but makes the folder
    except RuntimeError as error:
        raise OSError(f"Numba finds no folder for {file}") from error
    elsewhere = numba.config.CACHE_DIR
    # Its name is longer than ours, which may be beside it.
    for place in Path(elsewhere).glob(f"{home.name}?*") if elsewhere else ():
        cleanup.callback(shutil.rmtree, place, ignore_errors=True)
        return copy, place
    return copy, home / "__pycache__"


def _through_cache(
    function: Callable[..., Any], place: Path, signature: Any, folder: str, key: str
) -> CFunction:
    entry = diskcache.read(folder, key)
    before: dict[str, bytes] = pickle.loads(entry) if entry else {}
    for name, contents in before.items():
        (place / name).write_bytes(contents)
    address = numba.cfunc(signature, cache=True, **OPTIONS)(function).address
    # An entry gains a file for each kind of processor that shares the folder.
    after = {file.name: file.read_bytes() for file in place.iterdir()}
    if after != before:
        diskcache.write(folder, key, pickle.dumps(after))
    return CFunction(address, was_compiled=after != before or not before)


def stages(function: Callable[..., Any], signature: Any) -> dict[str, str]:
    """The optimised LLVM IR and the assembly, compiled anew: Numba keeps neither in its cache."""
    dispatcher = shielded(lambda: numba.njit(signature, **OPTIONS)(function))
    (compiled_for,) = dispatcher.signatures
    return {
        "llvm": dispatcher.inspect_llvm(compiled_for),
        "assembly": dispatcher.inspect_asm(compiled_for),
    }
