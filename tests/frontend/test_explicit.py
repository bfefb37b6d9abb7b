"""Explicit lazy mode, beside code that uses the original arrays under their own names."""

import pickle

import numpy as np
import pytest

import lazyjit


@pytest.fixture(autouse=True)
def _on_each_backend(backend):
    lazyjit.set_option("backend", backend)


def test_each_call_takes_the_contents_at_its_line():
    buffer, held = np.empty(5), []
    for k in range(3):
        buffer[:] = k
        held.append(lazyjit.lazy(buffer))
    buffer[:] = 9
    lazyjit.sync()
    assert [float(x.sum()) for x in held] == [0, 5, 10]
    assert [x[1:3].tolist() for x in held] == [[0, 0], [1, 1], [2, 2]]
    assert [float(x[0]) for x in held] == [0, 1, 2]


WRITES = {
    "whole": lambda x: x.__iadd__(1),
    "element": lambda x: x.__setitem__((1, 2), -1),
    "rows": lambda x: x[::2].__imul__(3),
    "reversed": lambda x: x.__setitem__(..., x[::-1] * 1),
    "indices": lambda x: x.__setitem__([0, 2], 7),
    "mask": lambda x: x.__setitem__(x > 5, 0),
    "out": lambda x: np.negative(x[0], out=x[1]),
    "at": lambda x: np.add.at(x, [0, 0], 1),
    "in NumPy": lambda x: x.byteswap(inplace=True),
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("write", WRITES)
def test_a_write_reaches_the_original_at_once(write, order):
    original, want = (np.arange(12).reshape(3, 4).copy(order) for _ in range(2))
    x = lazyjit.lazy(original)
    before = x + 0
    for _ in range(2):
        WRITES[write](x)
        WRITES[write](want)
        np.testing.assert_array_equal(original, want)
        assert (x.tolist(), (x + 0).tolist()) == (want.tolist(), want.tolist())
    assert before.ravel().tolist() == list(range(12))


def test_a_write_leaves_the_rest_of_the_original_as_it_has_become():
    original = np.zeros(4)
    x = lazyjit.lazy(original)
    original[:] = 5
    x[1] = 1
    x[[2]] = 2
    assert (original.tolist(), x.tolist()) == ([5, 1, 2, 5], [0, 1, 2, 0])


def test_two_lazy_arrays_of_one_original_see_each_others_writes():
    original = np.arange(4)
    x, backwards = lazyjit.lazy(original), lazyjit.lazy(original[::-1])
    x[0] = 9
    assert (backwards * 1).tolist() == [3, 2, 1, 9]


def test_the_original_is_read_afresh_after_a_sync():
    original = np.ones(4)
    x = lazyjit.lazy(original)
    lazyjit.sync()
    original[:] = 2
    total = x.sum()
    original[:] = 3
    assert float(total) == 8


def test_a_result_that_has_been_made_real_is_borrowed_too():
    y = lazyjit.lazy(np.ones(4)) * 2
    real = np.asarray(y)
    total = y.sum()
    real[:] = 0
    y[0] = 7
    assert (float(total), real.tolist()) == (8, [7, 0, 0, 0])


def test_a_plain_operand_is_read_afresh_though_it_is_also_lazy():
    original = np.ones(2)
    x = lazyjit.lazy(original)
    original[:] = 5
    assert (x + original).tolist() == [6, 6]


def test_a_lazy_array_pickles_in_its_memory_order():
    original = np.asfortranarray(np.arange(6).reshape(2, 3))
    loaded = pickle.loads(pickle.dumps(lazyjit.lazy(original)))
    assert (loaded.tolist(), loaded.strides) == (original.tolist(), original.strides)


def test_a_result_that_was_handed_out_follows_writes_to_it():
    x = lazyjit.lazy(np.zeros(100)) + 1
    real = np.asarray(x)
    doubled = x * 2
    real[:] = 9
    assert (float(x[0]), float(x.sum()), float(doubled[0])) == (9, 900, 2)
