"""Run another project's tests with each one traced, and list those that only pass untraced."""

import argparse
import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import wraps
from multiprocessing import get_context
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import pytest
from tqdm import tqdm

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import lazyjit  # noqa: E402
from lazyjit.frontend import refusals  # noqa: E402

COUNTERS = ("Sync", "Replay")


class Suite(NamedTuple):
    folder: str  # in which pytest runs
    files: list[str]
    arguments: list[str]  # for pytest
    prepare: Callable  # called with the options in each process, before its tests
    calls: int = 1  # of each test


class Result(NamedTuple):
    failure: str = ""  # why the test did not pass
    ran_graphs: bool = False
    replayed: bool = False


def traced(function, undo):
    """The test under `trace`. The hooks would not follow another decorator into its body."""
    plain = getattr(function, "__func__", function)
    if given := getattr(plain, "hypothesis", None):
        holders = [(given, "inner_test")]
    else:
        inner = getattr(plain, "__wrapped__", None)
        cells = (plain.__closure__ or ()) if inner else ()
        holders = [(cell, "cell_contents") for cell in cells if cell.cell_contents is inner]
    for holder, name in holders:
        undo.callback(setattr, holder, name, getattr(holder, name))
        setattr(holder, name, traced(getattr(holder, name), undo))
    return function if holders else lazyjit.trace(function)


def repeated(function, calls):
    @wraps(function)
    def test(*args, **kwargs):
        for _ in range(calls):
            function(*args, **kwargs)

    return test


class Reporter:
    """A pytest plugin that runs the wanted tests and tells the parent process of each."""

    def __init__(self, pipe, wanted, tracing, calls, most):
        self.pipe, self.wanted, self.tracing = pipe, wanted, tracing
        self.calls, self.most = calls, most
        self.result = Result()

    def pytest_collectreport(self, report):
        if report.failed and self.tracing:
            print(
                f"{report.nodeid} is left out: {headline(report.longreprtext)}", file=sys.__stderr__
            )

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        if self.wanted is not None:
            items[:] = [item for item in items if item.nodeid in self.wanted]
        elif self.most and len(items) > self.most:
            items[:] = [items[n * len(items) // self.most] for n in range(self.most)]
        self.pipe.send([item.nodeid for item in items])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        before = list(map(lazyjit.metrics.counter_value, COUNTERS))
        with ExitStack() as undo:
            undo.callback(setattr, item, "obj", item.obj)
            if self.tracing:
                item.obj = traced(item.obj, undo)
            if self.calls > 1:
                item.obj = repeated(item.obj, self.calls)
            try:
                return (yield)
            finally:
                after = map(lazyjit.metrics.counter_value, COUNTERS)
                self.result = Result(self.result.failure, *map(int.__gt__, after, before))

    def pytest_runtest_logreport(self, report):
        if not report.passed and not self.result.failure:
            self.result = self.result._replace(failure=report.longreprtext or report.outcome)

    def pytest_runtest_logfinish(self):
        self.pipe.send(self.result)
        self.result = Result()


def serve(suite, file, reporter, options):
    os.chdir(suite.folder)
    refusals.auditing = True
    suite.prepare(options)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
    pytest.main([file, "--tb=short", "--capture=sys", *suite.arguments], plugins=[reporter])


def run_file(suite, file, wanted, tracing, options):
    """Each test's result. A crash or a hang costs one test, and a new process for the rest."""
    context, results, time_limit = get_context("spawn"), {}, options.time_limit
    while wanted is None or wanted:
        pipe, far_end = context.Pipe(duplex=False)
        reporter = Reporter(far_end, wanted, tracing, suite.calls, options.most)
        child = context.Process(target=serve, args=(suite, file, reporter, options))
        child.start()
        far_end.close()

        def receive(pipe=pipe):
            if not pipe.poll(time_limit):
                raise EOFError
            return pipe.recv()

        names = [file] if wanted is None else sorted(wanted)  # they fail if collection does
        try:
            names = receive()
            for name in names:
                results[name] = receive()
            child.join(time_limit)
        except EOFError:
            child.join(1)
            fate = "hung" if child.is_alive() else f"crashed, with exit code {child.exitcode}"
            results[next(name for name in names if name not in results)] = Result(f"E {fate}")
        child.kill()
        child.join()
        wanted = set(names) - set(results)
    return results


def compare(suite, file, wanted, options):
    """The traced results of a file's tests, less those that do not pass untraced either."""
    results = run_file(suite, file, wanted, True, options)
    failed = {name for name, result in results.items() if result.failure}
    plain = run_file(suite, file, failed, False, options)
    excused = {name for name, result in plain.items() if result.failure}
    return {name: result for name, result in results.items() if name not in excused}


def file_of(test):
    return test.partition("::")[0]


def headline(failure):
    lines = [line[1:].strip() for line in failure.splitlines() if line.startswith("E ")]
    return " ".join(lines or failure.split())[:160]


def summarise(results):
    """Print the failures and the totals, and return the share that passed."""
    failures = {name: result.failure for name, result in results.items() if result.failure}
    for name, failure in sorted(failures.items()):
        print(f"{name}\n    {headline(failure)}")
    passed = len(results) - len(failures)
    share = passed / max(len(results), 1)
    print(f"{passed} of {len(results)} tests pass: {share:.2%}")
    graphs, replays = (sum(result[n] for result in results.values()) for n in (1, 2))
    print(f"{graphs} of them ran graphs, and {replays} ran replays")
    return share


def parser_for(description, record):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("files", nargs="*", help="parts of the test files' paths")
    parser.add_argument("--failed", action="store_true", help="rerun the record's failures")
    parser.add_argument("--resume", action="store_true", help="skip the files in the record")
    parser.add_argument("--record", type=Path, default=ROOT / "build" / record,
                        help="where each test's result and traceback go")  # fmt: skip
    parser.add_argument("--most", type=int, help="tests of each file, evenly spread")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--time-limit", type=float, default=600, help="seconds, for one test")
    return parser


def run(suite, options):
    """Run the files that the options choose, and return the share of their tests that passed."""
    os.environ["PYTHONHASHSEED"] = "0"  # test names must be the same in each process
    options.record.parent.mkdir(parents=True, exist_ok=True)
    goes_on = (options.failed or options.resume) and options.record.exists()
    earlier = json.loads(options.record.read_text()) if goes_on else {}
    results = {name: Result(*fields) for name, fields in earlier.items()}
    failed = {name for name, result in results.items() if result.failure}
    start, lock = monotonic(), threading.Lock()
    files = list(dict.fromkeys(f for x in options.files or [""] for f in suite.files if x in f))
    if not files:
        sys.exit("no test file matches")
    if options.failed:
        files = [file for file in files if file in set(map(file_of, failed))]
    elif options.resume:
        files = [file for file in files if file not in set(map(file_of, results))]

    def run_one(file):
        wanted = {name for name in failed if file_of(name) == file} if options.failed else None
        found = compare(suite, file, wanted, options)
        with lock:  # saved after each file, so that a run that is stopped is not lost
            for name in wanted or ():
                del results[name]
            results.update(found)
            options.record.write_text(json.dumps(results))

    with ThreadPoolExecutor(options.jobs) as pool:
        list(tqdm(pool.map(run_one, files), total=len(files), unit="file", disable=None))
    share = summarise(results)
    print(f"This run took {monotonic() - start:.0f} s. Tracebacks are in {options.record}")
    return share
