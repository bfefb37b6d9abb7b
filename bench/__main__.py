"""Checks and times workloads on lazyjit, NumPy and whichever peers are installed."""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
import traceback
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llvmlite.binding

import lazyjit
from bench import chart, headline
from bench.engines import PEERS, installed_peers
from bench.measure import Measurement
from bench.report import Settings
from bench.suites import SUITES
from lazyjit.backends.cpu import loader
from lazyjit.runtime import cache

CHARTED = ("everyday", "fields")

Record = dict[str, Any]  # one suite's part of results.json


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:12}{fn.__doc__}" for name, fn in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="by default, all")
    parser.add_argument("--peers", nargs="*", choices=installed_peers(), default=installed_peers())
    parser.add_argument(
        "-k", nargs="+", default=[], metavar="WORD", help="only workloads with one in their name"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="of the arrays' sizes")
    parser.add_argument(
        "--patience", type=float, metavar="SECONDS", help="stop a peer's first call after so long"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build/bench"),
        help="for results.json, results.md and chart.svg; what is not run again is kept",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")
    if not arguments.scale > 0:
        parser.error("--scale must be above 0")
    return arguments


def conditions(peers: list[str], scale: float) -> Record:
    packages = dict.fromkeys(["lazyjit", "numpy", "numba", *(PEERS[peer] for peer in peers)])
    cpu = llvmlite.binding.get_host_cpu_name()
    return {
        "machine": f"{cpu}, {os.cpu_count()} cores, {platform.system()}",
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
        "scale": scale,
    }


def run_suite(name: str, arguments: argparse.Namespace, earlier: Record) -> Record:
    now = conditions(arguments.peers, arguments.scale)
    # A few workloads can join an earlier table only if it was measured in the same way.
    joins = arguments.k and now.items() <= earlier.items()
    rows = earlier["rows"] if joins else []
    settings = Settings(arguments.peers, arguments.scale, arguments.patience, arguments.k, rows)
    # Empty caches make first calls honest; the environment reaches child processes too.
    cache.clear()
    loader.clear()
    with tempfile.TemporaryDirectory() as folder, lazyjit.options(cache_dir=folder):
        os.environ["LAZYJIT_CACHE_DIR"] = folder
        report = SUITES[name](settings)
    return now | {"rows": report.rows, "failures": settings.failures, "markdown": report.markdown}


def section(name: str, record: Record) -> str:
    versions = ", ".join(f"{package} {number}" for package, number in record["versions"].items())
    failures = "".join(f"**Failed:** {failure}\n\n" for failure in record["failures"])
    return (
        f"## {name}\n\n{SUITES[name].__doc__}\n\n"
        f"{record['machine']}; {versions}; scale {record['scale']:g}.\n\n"
        f"{record['markdown']}{failures}"
    )


def save(records: dict[str, Record], out: Path) -> None:
    records = {name: records[name] for name in SUITES if name in records}
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps(records, indent=1) + "\n")
    sections = [section(name, record) for name, record in records.items()]
    if all(records.get(name, {}).get("rows") for name in headline.SUITES):
        sections.insert(0, headline.markdown({name: records[name]["rows"] for name in records}))
    (out / "results.md").write_text("".join(sections), encoding="utf-8")
    charted = [records[name] for name in CHARTED if name in records]
    if rows := [Measurement(**row) for record in charted for row in record["rows"]]:
        chart.draw(rows, charted[0]["machine"], out / "chart.svg")


def main() -> int:
    arguments = parse_arguments()
    saved = arguments.out / "results.json"
    records = json.loads(saved.read_text()) if saved.exists() else {}
    warnings.simplefilter("ignore")  # the peers are talkative
    warnings.simplefilter("default", RuntimeWarning)  # or lazyjit would skip the search for them
    failed = []
    for name in arguments.suites or SUITES:
        began = time.perf_counter()
        try:
            records[name] = run_suite(name, arguments, records.get(name, {}))
        except Exception:  # the other suites are still worth their minutes
            traceback.print_exc()
            records.pop(name, None)
        else:
            print(section(name, records[name]), end="", flush=True)
        if name not in records or records[name]["failures"]:
            failed.append(name)
        save(records, arguments.out)
        print(f"({name} took {time.perf_counter() - began:.0f} s)\n", file=sys.stderr)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        sys.exit(main())
