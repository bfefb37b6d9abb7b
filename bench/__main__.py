"""Checks and times workloads on lazyjit, NumPy and whichever peers are installed."""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding

import lazyjit
from bench import chart
from bench.engines import PEERS, installed_peers
from bench.measure import Measurement
from bench.report import Settings
from bench.suites import SUITES

CHARTED = ("everyday", "fields")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:10}{fn.__doc__}" for name, fn in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="by default, all")
    parser.add_argument("--peers", nargs="*", choices=installed_peers(), default=installed_peers())
    parser.add_argument("-k", default="", help="only workloads whose name contains this")
    parser.add_argument("--scale", type=float, default=1.0, help="of the arrays' sizes")
    parser.add_argument(
        "--out", type=Path, default=Path("build/bench"), help="for JSON, Markdown and chart.svg"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    settings = Settings(arguments.peers, arguments.scale, arguments.k)
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    packages = dict.fromkeys(["lazyjit", "numpy", "numba", *(PEERS[p] for p in settings.peers)])
    versions = {"python": platform.python_version()} | {name: version(name) for name in packages}
    machine = f"{llvmlite.binding.get_host_cpu_name()}, {os.cpu_count()} cores, {platform.system()}"
    print(f"{machine}; {', '.join(f'{name} {v}' for name, v in versions.items())}\n")
    warnings.simplefilter("ignore")  # the peers are talkative

    for name in arguments.suites or SUITES:
        began = time.perf_counter()
        # Empty caches make first calls honest; the environment reaches child processes too.
        with tempfile.TemporaryDirectory() as cache, lazyjit.options(cache_dir=cache):
            os.environ["LAZYJIT_CACHE_DIR"] = cache
            report = SUITES[name](settings)
        markdown = f"## {name}\n\n{SUITES[name].__doc__}\n\n{report.markdown}"
        print(markdown, end="", flush=True)
        (out / f"{name}.md").write_text(markdown, encoding="utf-8")
        record = {"machine": machine, "versions": versions, "scale": settings.scale}
        (out / f"{name}.json").write_text(json.dumps(record | {"rows": report.rows}, indent=1))
        print(f"({name} took {time.perf_counter() - began:.0f} s)\n", file=sys.stderr)

    saved = [json.loads(p.read_text()) for n in CHARTED if (p := out / f"{n}.json").exists()]
    if rows := [Measurement(**row) for record in saved for row in record["rows"]]:
        chart.draw(rows, saved[0]["machine"], out / "chart.svg")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        main()
