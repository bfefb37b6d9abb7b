"""Draws, prints, logging, warnings and clocks as steps of a replay."""

import contextlib
import io
import logging
import sys
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import lazyjit
from tests.tracing.helpers import N, attempt, data, like_plain, repeat


@like_plain(Trace=1, Replay=3)
def test_draws_are_numpys_stream_in_a_replay(jit):
    @jit
    def f(rng, x):
        rng.random(5)
        shift = rng.integers(0, 9) + rng.random()
        return x[rng.integers(0, len(x), size=len(x))] * shift + rng.normal(size=len(x))

    rng = np.random.default_rng(0)
    return repeat(f, rng, data()), rng.random()


@like_plain(Trace=1, Replay=3, EagerCall=0)
def test_a_small_call_draws_once_although_it_is_rehearsed(jit):
    table = data((50, 3))

    @jit
    def f(total):
        total += table[np.random.randint(0, 50, 4)].sum(axis=0) * 2 - 1
        return total * 1

    np.random.seed(1)
    return repeat(f, np.zeros(3)), np.random.random()


@like_plain(Trace=2)
def test_a_branch_on_a_draw_does_not_draw_again(jit):
    @jit
    def f(rng, x):
        noise = rng.random(len(x))
        return x * noise if rng.random() < 0.5 else x - noise * rng.integers(3)

    rng = np.random.default_rng(2)
    return [f(rng, data()) for _ in range(10)], rng.random()


@like_plain(Trace=1, Replay=2)
def test_a_generator_that_the_call_makes_follows_its_seed(jit):
    @jit
    def f(x, seed):
        rng, old = np.random.default_rng(seed), np.random.RandomState(seed + 1)
        return x + rng.random(len(x)) * old.uniform(), np.random.Generator(np.random.Philox(seed))

    return [(y, rng.random()) for y, rng in (f(data(), seed) for seed in (1, 2, 3))]


@like_plain(Trace=1, Replay=3)
def test_draws_from_arrays_replay(jit):
    @jit
    def f(rng, x):
        y = x + 1
        rng.shuffle(y)
        return rng.normal(y, 2.0) + rng.choice(x, 3, replace=False).sum() + rng.choice([1, 2])

    return repeat(f, np.random.default_rng(3), data())


@like_plain
def test_a_draw_that_raises_keeps_earlier_writes(jit):
    @jit
    def f(rng, out, scale):
        out += 1
        out += rng.normal(0.0, scale, len(out))

    rng, out = np.random.default_rng(4), np.zeros(N)
    return [attempt(f, rng, out, scale) for scale in (1.0, 2.0, -1.0, 1.0)], out, rng.random()


@like_plain
def test_the_size_of_a_draw_may_change(jit):
    @jit
    def f(rng, n):
        return rng.random(n).sum() * rng.integers(n, size=(n, 2)) + rng.permutation(n)[:, None]

    rng = np.random.default_rng(5)
    return [f(rng, n) for n in (5, 5, 7, 1, 7)]


@like_plain(Trace=2, Replay=2)
def test_prints_come_once_and_in_order(jit):
    @jit
    def f(x, step):
        y = x * 2
        print("step", step, y.max(), [y[:2], float(y[0])], sep="|")
        if y[0] < 0:
            print("negative", file=sys.stdout)
        return y

    with contextlib.redirect_stdout(io.StringIO()) as text:
        results = [f(data(seed=k) * (-1) ** k, k) for k in range(4)]
    return results, text.getvalue()


@like_plain(Trace=1, Replay=3)
def test_the_numbers_in_a_printed_f_string_may_change(jit):
    @jit
    def f(x, step):
        print(f"{{step}} {step:>{4}}: {x.max():.2f} {x.min()!r} {float(x[0])} {'a'!r}", end=";")
        logging.getLogger("quiet").debug(f"{x.sum()}")
        return x + 1

    with contextlib.redirect_stdout(io.StringIO()) as text:
        results = [f(data() * k, k) for k in range(4)]
    return results, text.getvalue()


@like_plain
def test_any_other_function_is_given_the_text_of_an_f_string(jit):
    def info(text):
        return text.upper()

    @jit
    def f(x, spec):
        return info(f"top {x.max():{spec}}")

    return [attempt(f, data(), spec) for spec in (".1f", "e", "d")]


@like_plain(Replay=0)
def test_a_stream_of_the_programs_own_is_foreign_code(jit):
    class Lines(list):
        write = list.append

    @jit
    def f(x):
        print("a")
        return x * len(sys.stdout)

    with contextlib.redirect_stdout(Lines()):
        return repeat(f, data())


def test_logging_replays_with_its_line_and_follows_the_level(caplog):
    logger = logging.getLogger("lazyjit.test")

    @lazyjit.trace
    def f(x):
        logger.info("top %s", x.max())
        return x + 1

    for level in (logging.WARNING, logging.INFO):
        with caplog.at_level(level, "lazyjit.test"):
            for top in (60, 70):
                f(np.append(data(), top))
    assert [record.getMessage() for record in caplog.records] == ["top 60.0", "top 70.0"]
    places = {(record.funcName, record.lineno) for record in caplog.records}
    assert places == {("f", f.__code__.co_firstlineno + 2)}
    assert f.cache_info()[:2] == (2, 2)


@pytest.mark.parametrize("level", [1, 2, 3, 4])
def test_a_warning_names_the_frame_at_its_level(level):
    def helper(x):
        warnings.warn("old", DeprecationWarning, stacklevel=level)
        return x + 1

    def f(x):
        return helper(x) * 2

    def heard(function):
        def caller():
            return function(data())

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            caller()
            caller()
        return [(w.category, str(w.message), w.filename, w.lineno) for w in caught]

    traced = lazyjit.trace(f)
    assert heard(traced) == heard(f)
    assert traced.cache_info()[:2] == (1, 1)


def test_a_warning_names_each_line_that_calls_the_function():
    @lazyjit.trace
    def f(x):
        warnings.warn("old", stacklevel=2)
        return x + 1

    with pytest.warns(UserWarning, match="old") as caught:
        f(data())
        f(data())
    assert (caught[1].lineno - caught[0].lineno, f.cache_info().hits) == (1, 1)


@like_plain
def test_a_warning_that_is_an_error_reaches_the_handler(jit):
    @jit
    def f(x):
        x += 1
        try:
            warnings.warn("old", stacklevel=1)
        except UserWarning:
            return x * 2
        return x * 3

    x, results = data(), []
    for action in ("ignore", "ignore", "error", "ignore"):
        with warnings.catch_warnings(action=action, category=UserWarning):
            results.append(f(x))
    return results, x


def test_a_clock_is_read_afresh_in_each_replay():
    @lazyjit.trace
    def f(x):
        start = time.perf_counter()
        y = x * 2
        return y, start, time.perf_counter() - start

    f(data())
    before = time.perf_counter()
    _, start, seconds = f(data())
    assert before <= start <= start + seconds <= time.perf_counter()
    assert f.cache_info().hits == 1


@pytest.fixture
def log():
    logger = logging.getLogger(f"{__name__}.own")
    logger.handlers, logger.propagate = [logging.StreamHandler(io.StringIO())], False
    factory = logging.getLogRecordFactory()
    yield logger
    logging.setLogRecordFactory(factory)


def test_logging_sees_an_earlier_assignment_to_its_logger(log):
    @lazyjit.trace(backend="numpy")
    def f(x):
        log.disabled = True
        log.error("unseen")
        log.disabled = False
        log.error("seen")
        return x * 2 + 1

    repeat(f, data())
    assert log.handlers[0].stream.getvalue() == "seen\n" * 4


@pytest.mark.parametrize("way", ["filter", "factory", "stream", "showwarning"])
def test_the_programs_own_code_behind_a_message_sees_earlier_stores(log, way):
    state, seen = SimpleNamespace(step=0), []

    def note(*args, **kwargs):
        seen.append(state.step)
        return logging.LogRecord(*args, **kwargs) if way == "factory" else True

    class Stream:
        write = staticmethod(note)

    @lazyjit.trace(backend="numpy")
    def f(x):
        state.step += 1
        log.error("step")
        warnings.warn("step", stacklevel=1)
        return x * 2 + 1

    with warnings.catch_warnings(action="always" if way == "showwarning" else "ignore"):
        if way == "filter":
            log.handlers[0].addFilter(note)
        elif way == "factory":
            logging.setLogRecordFactory(note)
        elif way == "stream":
            log.handlers[0].stream = Stream()
        else:
            warnings.showwarning = note
        repeat(f, data())
    assert seen == [1, 2, 3, 4]
