import threading

import numpy as np
import pytest

import lazyjit
from lazyjit.units import AutoPredictUnit, AutoUnit
from tests.units.test_loader import LONG_S, loader_threads

ROWS = np.random.default_rng(0).standard_normal((1000, 20))
BATCHES = np.array_split(ROWS, 4)


def add_squares(total, batch):
    return total + (batch * batch).sum(axis=0)


def scaled(batch):
    return 2 * batch + 1


def test_predict_yields_each_batchs_result_from_kernels():
    results = list(AutoPredictUnit(scaled).predict(BATCHES))
    np.testing.assert_array_equal(np.concatenate(results), scaled(ROWS))
    assert lazyjit.metrics.counter_value("KernelLaunch") == len(BATCHES)


def test_fit_carries_state_through_epochs_and_later_calls():
    unit = AutoUnit(add_squares, np.zeros(20))
    once = (ROWS**2).sum(axis=0)
    np.testing.assert_allclose(unit.fit(BATCHES, epochs=3), 3 * once, rtol=1e-13)
    np.testing.assert_allclose(unit.fit(iter(BATCHES)), 4 * once, rtol=1e-13)
    assert (unit.steps, unit.epochs) == (16, 4)


@pytest.mark.parametrize("last", [255, 100, 37])
def test_a_ragged_last_batch_compiles_nothing_new(last):
    compiled = []

    def note(unit, state):
        compiled.append(lazyjit.metrics.counter_value("KernelCompile"))

    batches = [ROWS[:256], ROWS[256:512], ROWS[512 : 512 + last]]
    AutoUnit(add_squares, np.zeros(20), callbacks=[note]).fit(batches)
    assert compiled[-1] == compiled[0]


def test_the_next_batch_loads_during_the_step():
    second_loaded = threading.Event()

    def source():
        yield ROWS
        second_loaded.set()
        yield ROWS

    unit = AutoPredictUnit(lambda batch: second_loaded.wait(LONG_S))
    assert list(unit.predict(source())) == [True, True]


def test_only_float_arrays_are_cast():
    batch = {"x": ROWS, "labels": np.arange(3), "masked": np.ma.masked_less(ROWS, 0), "n": 0.1}
    (cast,) = AutoPredictUnit(dict, dtype=np.float32).predict([batch])
    np.testing.assert_array_equal(cast["x"], ROWS.astype(np.float32), strict=True)
    np.testing.assert_array_equal(cast["masked"].mask, ROWS < 0)
    assert (cast["masked"].dtype, cast["labels"].dtype, cast["n"]) == (np.float32, np.int64, 0.1)
    assert batch["x"] is ROWS


def test_callbacks_see_each_state_and_the_last_batch_of_each_epoch():
    seen = []

    def note(unit, state):
        seen.append((unit.steps, state, unit.is_last_batch))

    AutoUnit(lambda total, batch: total + batch, 0, callbacks=[note]).fit([1, 10], epochs=2)
    assert seen == [(1, 1, False), (2, 11, True), (3, 12, False), (4, 22, True)]


def test_a_step_can_ask_whether_its_batch_is_the_last():
    unit = AutoPredictUnit(lambda batch: batch.sum() * unit.is_last_batch)
    assert list(unit.predict(np.ones((3, 500)))) == [0, 0, 500]


def test_a_failed_load_comes_after_the_steps_before_it():
    def source():
        yield from (1, 2)
        raise OSError("bad sector")

    last = []
    unit = AutoUnit(max, 0, callbacks=[lambda unit, _: last.append(unit.is_last_batch)])
    with pytest.raises(OSError, match="bad sector"):
        unit.fit(source())
    assert (unit.state, last) == (2, [False, False])


def test_a_failed_step_keeps_the_state_and_stops_the_loader():
    unit = AutoUnit(add_squares, np.zeros(20))
    with pytest.raises(ValueError, match="broadcast"):
        unit.fit([ROWS, ROWS[:, :7], ROWS, ROWS, ROWS])
    np.testing.assert_allclose(unit.state, (ROWS**2).sum(axis=0), rtol=1e-13)
    assert not loader_threads()


def test_leaving_predict_early_stops_the_loader():
    for _ in AutoPredictUnit(scaled).predict(BATCHES):
        break
    assert not loader_threads()


def test_the_wait_for_data_is_recorded():
    unit = AutoUnit(max, 0)
    unit.fit([1, 2])
    samples, total_ns, _ = lazyjit.metrics.metric_data("DataWaitTime")
    assert samples == 3
    assert unit.data_wait == pytest.approx(total_ns / 1e9)
    assert unit.data_wait > 0


def test_options_apply_to_the_step():
    (result,) = AutoPredictUnit(scaled, enabled=False).predict([ROWS])
    np.testing.assert_array_equal(result, scaled(ROWS))
    assert lazyjit.metrics.counter_value("Sync") == 0


def test_a_progress_bar_shows_only_when_asked_for(capsys):
    AutoUnit(max, 0).fit([1, 2, 3])
    assert capsys.readouterr().err == ""
    AutoUnit(max, 0, progress=True).fit([1, 2, 3])
    assert "3/3" in capsys.readouterr().err


def test_an_iterator_is_refused_for_several_epochs_before_it_is_used():
    batches = iter([1, 2])
    with pytest.raises(ValueError, match="one-shot"):
        AutoUnit(max, 0).fit(batches, epochs=2)
    assert list(batches) == [1, 2]


def test_an_iterable_that_hides_an_iterator_is_refused_too():
    class Stream:
        rest = iter([1, 2])

        def __iter__(self):
            return self.rest

    with pytest.raises(ValueError, match="one-shot"):
        AutoUnit(max, 0).fit(Stream(), epochs=2)


def test_a_step_that_forgets_to_return_is_named():
    with pytest.raises(TypeError, match="must return the state"):
        AutoUnit(lambda state, batch: None, 0).fit([1])


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"dtype": np.int32}, TypeError, "float type"),
        ({"depth": 0}, ValueError, "depth"),
        ({"callbacks": [3]}, TypeError, "callable"),
        ({"thread": 1}, ValueError, "threads"),
    ],
)
def test_bad_keywords_are_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        AutoPredictUnit(scaled, **keywords)
