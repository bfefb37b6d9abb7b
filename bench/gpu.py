"""Times the everyday workloads on a GPU, beside its peers. `scripts/gpu_check` runs this.

Each workload has a process. A group of them compile together, and are then timed one at a time.
"""

import argparse
import copy
import importlib
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import lazyjit
from bench.agreement import leaves
from bench.engines.gpu import ENGINES, OnGpu, installed_peers, wait_for_gpu
from bench.measure import check, timed
from bench.report import ratio, table
from bench.workloads import everyday
from bench.workloads.spec import Args, Workload
from lazyjit import events
from lazyjit.backends.cuda.discovery import open_device

MOST_AT_ONCE = 10  # processes that share the GPU's memory
BYTES_PER_SCALE = 10 * 2**30  # of that memory: scale 8 on an H100
TIMING_S = 3  # set aside for each workload
GRACE_S = 10  # past a deadline, before a process is given up
REPEAT_S, FEWEST_REPEATS = 0.1, 3
PEER_SETTINGS = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # as the others: no TensorFloat-32
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


@dataclass
class Row:
    name: str
    traffic: int = 0  # bytes of the arguments, the results and the arguments that it writes
    in_kernels: float = 0.0  # lazyjit's seconds
    resident: dict[str, float] = field(default_factory=dict)
    transferred: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


def median_seconds(run: Callable[[], Any]) -> float:
    run()
    times, end = [], time.perf_counter() + REPEAT_S
    while len(times) < FEWEST_REPEATS or time.perf_counter() < end:
        times.append(timed(run)[0])
    return statistics.median(times)


def copy_bandwidth() -> float:
    """Bytes read and written in a second, by the driver's copy within the device."""
    from cuda.bindings import driver

    device = open_device()
    size = device.capacity // 32

    def copy_once() -> None:
        if status := driver.cuMemcpyDtoD(target[1], source[1], size)[0]:
            raise RuntimeError(f"a copy on the device failed with {status.name}")
        device.synchronize()

    with device.active():
        source, target = device.allocate(size), device.allocate(size)
        return 2 * size / median_seconds(copy_once)


@contextmanager
def _until(deadline: float) -> Iterator[None]:
    def expire(*_: Any) -> None:
        raise TimeoutError("it did not compile in the time allowed")

    if (left := deadline - time.time()) <= 0:
        expire()
    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, left, 1)  # again each second, in case it is swallowed
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _outputs(engine: OnGpu, written: list[int]) -> list[np.ndarray]:
    """Run once, and fetch the result, or the written arguments if there is none."""
    result, arguments = engine.prepared.observe(engine.prepared.run())
    return leaves(engine.download([arguments[k] for k in written] if result is None else result))


def _prepare(workload: Workload, args: Args, row: Row, peers: list[str], deadline: float) -> Any:
    """The engines whose results are NumPy's, and which arguments the function writes."""
    after = copy.deepcopy(args)
    result = workload.fn(*after)
    pairs = enumerate(zip(args, after, strict=True))
    written = [k for k, (a, b) in pairs if type(a) is np.ndarray and a.tobytes() != b.tobytes()]
    changed = [after[k] for k in written]
    new = [x for x in leaves(result) if not any(x is array for array in changed)]
    row.traffic = sum(x.nbytes for x in [*leaves(args), *changed, *new])
    want, engines = leaves(changed if result is None else result), {}
    for name in ["lazyjit", *peers]:
        try:
            with _until(deadline):
                engine = ENGINES[name](workload.fn, copy.deepcopy(args))
                got = _outputs(engine, written)
            if name != "lazyjit":  # a peer need only match the values
                got = [g.astype(w.dtype) for g, w in zip(got, want, strict=True)]
            check(workload.name, got, want)
        except Exception as error:
            row.faults[name] = f"{type(error).__name__}: {error}".partition("\n")[0][:120]
        else:
            engines[name] = engine
    return engines, written


def _seconds_in_kernels(engine: OnGpu) -> float:
    seen: list[events.Event] = []
    with events.listening(seen.append):
        engine.prepared.run()
    return sum(e.end - e.start for e in seen if isinstance(e, events.StepRan)) / 1e9


def _work(number: int, options: argparse.Namespace, deadline: float, parent: Connection) -> None:
    _use_driver(options)
    lazyjit.set_option("cache_dir", "")
    workload = everyday.WORKLOADS[number]
    args, row = workload.arguments(options.scale), Row(workload.name)
    engines, written = _prepare(workload, args, row, options.peers, deadline)
    parent.send(None)
    parent.recv()
    for name, engine in engines.items():
        row.resident[name] = median_seconds(engine.prepared.run)
        row.transferred[name] = median_seconds(
            lambda e=engine: (e.upload(args), _outputs(e, written), wait_for_gpu())
        )
    if ours := engines.get("lazyjit"):
        row.in_kernels = min(_seconds_in_kernels(ours) for _ in range(FEWEST_REPEATS))
    parent.send(row)


def _use_driver(options: argparse.Namespace) -> None:
    if options.driver:
        importlib.import_module(options.driver).install()


def _measure_group(numbers: list[int], options: argparse.Namespace, end: float) -> Iterator[Row]:
    context, deadline = multiprocessing.get_context("spawn"), end - TIMING_S * len(numbers)
    workers = {}
    for number in numbers:
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(number, options, deadline - GRACE_S, theirs))
        process.start()
        theirs.close()
        workers[number] = process, ours
    ready = {n for n, (_, pipe) in workers.items() if pipe.poll(max(0, deadline - time.time()))}
    for number in workers.keys() - ready:
        workers[number][0].kill()
    for number, (process, pipe) in workers.items():
        row = Row(everyday.WORKLOADS[number].name, faults={"lazyjit": "its process did not finish"})
        try:
            pipe.recv()
            pipe.send(None)
            row = pipe.recv() if pipe.poll(TIMING_S + 2 * GRACE_S) else row
        except (EOFError, OSError):
            pass
        process.kill()
        process.join()
        yield row


def measure(options: argparse.Namespace) -> Iterator[Row]:
    end = time.time() + options.seconds
    numbers = [k for k, w in enumerate(everyday.WORKLOADS) if options.k in w.name]
    count = -(-len(numbers) // min(MOST_AT_ONCE, os.cpu_count() or 1))
    for group in range(count):  # interleaved, since neighbours are alike in their needs
        now = time.time()
        yield from _measure_group(
            numbers[group::count], options, now + (end - now) / (count - group)
        )


def _against_peers(rows: list[Row], peers: list[str], which: str) -> tuple[list[str], list[Any]]:
    """A header, and lines of lazyjit's time and of each peer's over it."""
    timings = {row.name: getattr(row, which) for row in rows}
    ratios = {
        peer: {name: t[peer] / t["lazyjit"] for name, t in timings.items() if peer in t}
        for peer in peers
    }
    lines = [
        [name, f"{t['lazyjit'] * 1e3:.3f}"]
        + [ratio(found[name]) if name in found else "-" for found in ratios.values()]
        for name, t in timings.items()
    ]
    means = [
        f"{ratio(statistics.geometric_mean(found.values()))} of {len(found)}" if found else "-"
        for found in ratios.values()
    ]
    return ["workload", "lazyjit, ms", *peers], [*lines, ["geometric mean", "", *means]]


def report(rows: list[Row], peers: list[str], bandwidth: float) -> str:
    faults = [f"{r.name}, {name}: {why}\n" for r in rows for name, why in r.faults.items()]
    rows = [row for row in rows if "lazyjit" in row.resident]
    shares = [
        [row.name, f"{row.traffic / 1e6:.1f}"]
        + [f"{row.traffic / s / bandwidth:.0%}" for s in (row.resident["lazyjit"], row.in_kernels)]
        for row in rows
    ]
    return "".join(
        [
            *(["No time, because:\n", *faults, "\n"] if faults else []),
            table(
                "With transfers: each peer's time over lazyjit's.",
                *_against_peers(rows, peers, "transferred"),
            ),
            table(
                "With data resident: each peer's time over lazyjit's.",
                *_against_peers(rows, peers, "resident"),
            ),
            table(
                f"lazyjit's share of the copy bandwidth, {bandwidth / 1e9:,.0f} GB/s.",
                ["workload", "least traffic, MB", "whole call", "kernels alone"],
                shares,
            ),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the workloads whose names hold this")
    parser.add_argument("--scale", type=float, help="by default it follows the GPU's memory")
    parser.add_argument("--seconds", type=float, default=270, help="the time allowed")
    parser.add_argument("--peers", nargs="*", choices=list(ENGINES)[1:], default=installed_peers())
    parser.add_argument("--driver", help="a module whose `install()` replaces the driver")
    options = parser.parse_args()
    os.environ.update(PEER_SETTINGS | os.environ)
    _use_driver(options)
    options.scale = options.scale or open_device().capacity / BYTES_PER_SCALE
    bandwidth = copy_bandwidth()
    print(f"{open_device().name}; scale {options.scale:.2g}\n", flush=True)
    rows = list(measure(options))
    order = [workload.name for workload in everyday.WORKLOADS]
    print(report(sorted(rows, key=lambda row: order.index(row.name)), options.peers, bandwidth))
    return not rows or any("lazyjit" in row.faults for row in rows)


if __name__ == "__main__":
    sys.exit(main())
