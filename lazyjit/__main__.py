"""Print what lazyjit finds on this machine, or clear its disk cache."""

from __future__ import annotations

import argparse
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np

from lazyjit import __version__, backends, metrics, quantities, settings, trace
from lazyjit.backends import diskcache, threads


def try_a_kernel(name: str) -> str:
    """What comes of compiling and running a kernel on a backend, or else on its substitute."""
    backend, x = backends.load(name), np.arange(100_000.0)
    square: Callable[..., Any] = trace(np.square)
    try:
        # The disk cache would hide a broken compiler.
        with settings.options(backend=name, cache_dir="", enabled=True, strict=True):
            backend.check()
            with metrics.scope() as counted:
                is_right = np.array_equal(square(x), x * x)
        if not (is_right and counted["KernelLaunch"]):
            raise RuntimeError("a trial kernel did not give its result")
    except Exception as error:  # whatever it is, the report must come out
        failure = f"not on the {name} backend ({' '.join(str(error).split())})"
        return f"{failure}; {try_a_kernel(backend.substitute)}" if backend.substitute else failure
    return f"compiled and ran on the {name} backend"


def describe() -> dict[str, str]:
    folder = settings.current().cache_dir
    return {
        "lazyjit": __version__,
        "python": f"{platform.python_version()} on {platform.platform()}",
        **{package: version(package) for package in ("numpy", "numba", "llvmlite")},
        **backends.load("cpu").describe(),
        "kernels": try_a_kernel("cpu"),
        "threads": str(threads.count()),
        **backends.load("cuda").describe(),
        "cache": f"{quantities.size(diskcache.size(folder))} in {folder}" if folder else "off",
    }


def clear_cache() -> str:
    folder = settings.current().cache_dir
    if not folder:
        return "The disk cache is off."
    before = diskcache.size(folder)
    diskcache.trim(folder, 0)
    return f"Removed {quantities.size(before - diskcache.size(folder))} from {folder}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m lazyjit", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--clear-cache", action="store_true", help="delete compiled kernels")
    if parser.parse_args().clear_cache:
        print(clear_cache())
    else:
        for name, value in describe().items():
            print(f"{name:10}{value}")


if __name__ == "__main__":
    main()
