import itertools
import subprocess
import sys
import threading
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import lazyjit
from lazyjit.units import loader, prefetch

LONG_S = 30


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "lazyjit-prefetch"]


@pytest.mark.parametrize("depth", [1, 3, 100])
def test_items_come_in_order_and_none_is_an_item(depth):
    items = [0, None, "text", (), 4.5]
    assert list(prefetch(items, depth)) == items
    assert not loader_threads()


@pytest.mark.parametrize("depth", [1, 3])
def test_the_loader_runs_exactly_depth_batches_ahead(depth):
    started = []
    far_enough = threading.Event()

    def source():
        for i in itertools.count():
            started.append(i)
            if i == depth:
                far_enough.set()
            yield i

    batches = prefetch(source(), depth)
    assert next(batches) == 0
    assert far_enough.wait(LONG_S)
    batches.close()
    assert started == list(range(depth + 1))


def test_a_loaders_exception_arrives_at_its_batch():
    def source():
        yield from (1, 2)
        raise OSError("bad sector")

    seen = []
    with pytest.raises(OSError, match="bad sector") as caught:
        seen.extend(prefetch(source(), depth=5))
    assert seen == [1, 2]
    assert caught.traceback[-1].name == "source"


def test_leaving_early_stops_the_thread_and_releases_the_source():
    released = threading.Event()

    def source():
        try:
            yield from itertools.count()
        finally:
            released.set()

    for batch in prefetch(source()):
        if batch == 2:
            break
    assert not loader_threads()
    assert released.is_set()


def test_leaving_does_not_wait_for_a_load_that_blocks(monkeypatch):
    monkeypatch.setattr(loader, "PATIENCE_S", 0.01)
    blocked, unblock = threading.Event(), threading.Event()

    def source():
        yield 0
        blocked.set()
        yield unblock.wait(LONG_S)

    batches = prefetch(source())
    next(batches)
    assert blocked.wait(LONG_S)
    batches.close()
    (thread,) = loader_threads()
    unblock.set()
    thread.join(LONG_S)
    assert not thread.is_alive()


def test_the_interpreter_exits_with_a_loader_alive():
    script = "import lazyjit; batches = lazyjit.units.prefetch(range(9)); next(batches)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert done.stderr == b""


def test_memory_mapped_arrays_are_read_in_at_any_depth(tmp_path):
    Pair = namedtuple("Pair", "x y")

    @dataclass(frozen=True)
    class Record:
        data: np.ndarray

    np.save(tmp_path / "data.npy", np.arange(12.0))
    mapped = np.load(tmp_path / "data.npy", mmap_mode="r")
    plain = np.ones(3)
    (batch,) = prefetch([{"pair": Pair(mapped[:4], plain), "rest": [Record(np.asarray(mapped))]}])
    for read, source in [(batch["pair"].x, mapped[:4]), (batch["rest"][0].data, mapped)]:
        assert type(read) is np.ndarray
        assert not np.shares_memory(read, mapped)
        np.testing.assert_array_equal(read, source)
    assert batch["pair"].y is plain


def test_options_of_a_with_block_reach_the_loader():
    with lazyjit.options(threads=7):
        assert list(prefetch(lazyjit.get_option("threads") for _ in range(2))) == [7, 7]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([], 0), ValueError, "depth must be at least 1"),
        (([], 1.5), TypeError, "depth must be an integer"),
        ((3,), TypeError, "not iterable"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        prefetch(*arguments)
