"""What a sync computes, what it leaves lazy, and what survives an interruption."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazyjit
from lazyjit import events, frontend, metrics
from lazyjit.backends.numpy import ReferenceProgram
from lazyjit.frontend.pending import ledger, materialise
from lazyjit.frontend.routing import table
from lazyjit.runtime.records import Executed
from tests.frontend.harness import real

pytestmark = pytest.mark.usefixtures("on_numpy")


def ramp(n=8):
    return lazyjit.lazy(np.arange(float(n)))


def syncs_to_read(value):
    with metrics.scope() as counters:
        value.tolist()
    return counters["Sync"]


def test_a_write_reaches_the_callers_array_at_the_next_sync():
    array = np.zeros(3)
    lazyjit.lazy(array)[1:] += 2
    assert array.tolist() == [0, 0, 0]
    lazyjit.sync()
    assert array.tolist() == [0, 2, 2]


def test_one_real_array_has_one_proxy_and_one_proxy_one_real_array():
    array = np.zeros(3)
    proxy = lazyjit.lazy(array)
    assert lazyjit.lazy(array) is proxy
    assert np.asarray(proxy) is array
    view = (proxy + 1)[1:]
    assert np.asarray(view) is np.asarray(view)
    assert lazyjit.lazy(np.asarray(view)) is view


def test_a_sync_stores_costly_live_values_and_leaves_cheap_ones_lazy():
    x = ramp()
    costly, cheap = np.cumsum(x), x + 1
    float(x.sum())
    assert (syncs_to_read(costly), syncs_to_read(cheap)) == (0, 1)


def test_constants_stay_lazy_through_a_flush():
    mask = np.tril(frontend.call(np.ones, ((99, 99), bool), {}))
    np.asarray(ramp() + 1)
    assert syncs_to_read(mask) == 1


def test_a_small_constant_is_read_with_no_graph():
    assert syncs_to_read(frontend.call(np.arange, (9,), {})[::2] * 3) == 0


def results_of_each_sync(function, *args):
    heard = []
    with events.listening(heard.append):
        result = function(*args)
    return result, [len(event.graph.results) for event in heard if isinstance(event, Executed)]


def relax(x, keep):
    x, history = x + 0, []
    for _ in range(4):
        step = np.sin(x)
        x -= step
        if keep:
            history.append(step)
        float(x.max())
    return [x, step, *history]


@pytest.mark.parametrize(("keep", "stores"), [(False, [3, 2, 2, 2]), (True, [3, 3, 3, 3])])
def test_a_loop_stops_storing_the_temporaries_that_it_drops_unread(keep, stores):
    start = np.linspace(0, 1, materialise.FEWEST_SPARED)
    got, counts = results_of_each_sync(relax, lazyjit.lazy(start), keep)
    assert counts == stores
    np.testing.assert_array_equal(real(got), relax(start, keep))


@pytest.mark.parametrize("alias", [lambda x: x, np.flip])
def test_a_temporary_is_stored_if_it_reads_what_is_written_in_the_callers_memory(alias):
    def relax_in_place(x, same):
        for _ in range(3):
            step = np.sin(same)
            x -= step
            float(x.max())
        return step

    mine, theirs = (np.linspace(0, 1, materialise.FEWEST_SPARED) for _ in range(2))
    got = relax_in_place(lazyjit.lazy(mine), lazyjit.lazy(alias(mine)))
    np.testing.assert_array_equal(real(got), relax_in_place(theirs, alias(theirs)))
    np.testing.assert_array_equal(mine, theirs)


def test_the_range_of_labels_is_read_again_only_after_a_write():
    @lazyjit.trace(strict=True)
    def count(labels):
        first, again = np.bincount(labels), np.bincount(labels)
        labels += 2
        return first + again, np.bincount(labels)

    with metrics.scope() as counters:
        before, after = count(np.array([0, 1, 1]))
    assert (before.tolist(), after.tolist(), counters["Sync"]) == ([2, 4], [0, 0, 1, 2], 3)


def test_reading_an_offset_from_a_table_leaves_writes_pending():
    @lazyjit.trace(strict=True)
    def stream(field, offsets):
        for row, offset in enumerate(offsets):
            field[row] = np.roll(field[row], offset)

    field = np.arange(6).reshape(2, 3)
    with metrics.scope() as counters:
        stream(field, np.array([1, -1]))
    assert (field.tolist(), counters["Sync"]) == ([[2, 0, 1], [4, 5, 3]], 1)


def test_the_length_of_a_masked_read_needs_only_its_count(on_numpy):
    x = ramp()
    first, second = x[x > 4], x[x > 1]
    with metrics.scope() as counters:
        assert (len(first), first.size, float(first.mean())) == (3, 3, 6)
    assert (counters["Sync"], counters["numpy::getitem"]) == (2, 0)
    on_numpy.has_bailed_out = True
    assert len(second) == 6


def test_a_masked_read_is_made_real_before_its_rows_grow_wide():
    x = ramp()
    wide = x[x > 6][:, None] * ramp(100)
    assert type(wide) is frontend.LazyArray
    assert wide.tolist() == [list(range(0, 700, 7))]


def test_a_value_that_grows_between_syncs_needs_few_graphs():
    x = ramp(9)
    with metrics.scope() as counters:
        for _ in range(40):
            x = x + 1
            float(x.max())
    assert counters["UncachedCompile"] <= 4


def test_reading_an_element_that_is_in_memory_runs_no_graph():
    assert syncs_to_read(ramp()[::-1][2]) == 0


def test_a_cheap_value_keeps_what_it_read_before_a_write():
    x = ramp(3)
    before = x + 1
    x *= 10
    float(x.sum())
    assert before.tolist() == [1, 2, 3]


def test_a_dropped_alias_is_read_before_the_write_that_followed():
    array = np.arange(6.0)
    backwards = lazyjit.lazy(array[::-1]) * 1
    x = lazyjit.lazy(array)
    x += backwards
    lazyjit.sync()
    assert (array.tolist(), backwards.tolist()) == ([5] * 6, [5, 4, 3, 2, 1, 0])


def test_a_plain_operand_is_read_when_it_is_used():
    plain = np.ones(8)
    total = ramp() + plain
    plain[:] = 100
    assert total.tolist() == list(range(1, 9))


def test_a_plain_array_stays_plain_when_a_lazy_one_is_added_to_it():
    plain = alias = np.ones(8)
    plain += ramp()
    assert plain is alias
    assert alias.tolist() == list(range(1, 9))


def test_a_long_chain_is_flushed_in_pieces(monkeypatch):
    monkeypatch.setattr(table, "MOST_PENDING", 100)
    x = ramp(2)
    with metrics.scope() as counters:
        for _ in range(1000):
            x = x + 1
        assert x.tolist() == [1000, 1001]
    assert counters["Sync"] == 10


def test_snapshots_do_not_pile_up(monkeypatch):
    x, batch = ramp(1000), np.ones(1000)
    monkeypatch.setattr(ledger, "SPARE_BYTES", batch.nbytes)
    lazyjit.sync()
    with metrics.scope() as counters:
        for _ in range(9):
            x += batch
    assert (counters["Sync"], x[0]) == (2, 9)


def test_new_scalar_values_reuse_the_graph():
    x = ramp(11)
    with metrics.scope() as counters:
        for k in np.linspace(0.3, 9.3, 10).tolist():
            np.asarray(x**k / k + k)
    assert (counters["UncachedCompile"], counters["CachedCompile"]) == (1, 9)


def test_no_array_is_kept_once_its_proxies_are_gone():
    array = np.ones(4)
    result = np.asarray(lazyjit.lazy(array) * 2)
    watched = [weakref.ref(array), weakref.ref(result)]
    del array, result
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_an_interrupted_write_is_never_made_again(monkeypatch):
    run = ReferenceProgram.run

    def interrupted(*args):
        run(*args)
        raise KeyboardInterrupt

    array = np.zeros(5, np.int16)
    x = lazyjit.lazy(array)
    before = x - 1
    x += 1
    with monkeypatch.context() as patch:
        patch.setattr(ReferenceProgram, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            lazyjit.sync()
    lazyjit.runtime.clear()
    lazyjit.sync()
    assert x.tolist() == array.tolist() == [1] * 5
    with pytest.raises(RuntimeError, match="interrupted"):
        before.tolist()


def test_another_thread_can_read_and_write_a_lazy_array():
    def use(y):
        with lazyjit.options(backend="numpy"):
            y += 1
            return (y * 2).tolist()

    y = ramp(3) + 1
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(use, y).result() == [4, 6, 8]
    assert y.tolist() == [2, 3, 4]


def test_a_memmap_is_written_in_place_and_keeps_its_members(tmp_path):
    mapped = np.memmap(tmp_path / "values", "f4", "w+", shape=4)
    x = lazyjit.lazy(mapped)
    x[1:] += 2
    x.flush()
    assert np.fromfile(tmp_path / "values", "f4").tolist() == [0, 2, 2, 2]
    assert type(real(x[1:])) is np.memmap


@pytest.mark.parametrize("dtype", ["U3", ">f8", "M8[D]", "O"])
def test_an_array_that_cannot_be_compiled_is_left_as_it_is(dtype):
    array = np.zeros(3, dtype)
    assert lazyjit.lazy(array) is array


@pytest.mark.parametrize("function", [lazyjit.lazy, lazyjit.sync])
def test_what_is_not_an_array_is_refused_by_name(function):
    with pytest.raises(TypeError, match="not dict"):
        function({})
