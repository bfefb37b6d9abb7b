"""Print what lazyjit finds on this machine, or clear its disk cache."""

from __future__ import annotations

import argparse
import platform
from importlib.metadata import version

from lazyjit import __version__, backends, quantities, settings
from lazyjit.backends import diskcache, threads


def describe() -> dict[str, str]:
    folder = settings.current().cache_dir
    return {
        "lazyjit": __version__,
        "python": f"{platform.python_version()} on {platform.platform()}",
        **{package: version(package) for package in ("numpy", "numba", "llvmlite")},
        **backends.load("cpu").describe(),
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
