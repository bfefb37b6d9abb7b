"""Errors that depend on data, floating-point errors, and fallbacks."""

import numpy as np
import pytest

import lazyjit
from lazyjit import frontend, metrics
from tests.frontend.harness import Routed, check, fallbacks, operands

pytestmark = pytest.mark.usefixtures("on_numpy")


def pick(x, index):
    return x[index]


def test_an_index_error_comes_by_the_next_sync_and_names_its_line():
    pick(lazyjit.lazy(np.ones(4)), lazyjit.lazy(np.array([0, -5])))
    with pytest.raises(
        IndexError, match="index -5 is out of bounds for axis 0 with size 4"
    ) as info:
        lazyjit.sync()
    line = pick.__code__.co_firstlineno + 1
    assert info.value.__notes__ == [f"from getitem at test_checks.py:{line}"]
    lazyjit.sync()  # it is raised once


def test_an_index_error_inside_try_comes_on_its_line():
    x, index = lazyjit.lazy(np.ones(4)), lazyjit.lazy(np.array([4]))
    with pytest.raises(IndexError):
        x[index]


def test_writes_before_an_error_stay_and_later_ones_never_happen():
    def body(x, index):
        x += 1
        pick(x, index)
        x *= 10

    array = np.zeros(3)
    with pytest.raises(IndexError):
        body(lazyjit.lazy(array), lazyjit.lazy(np.array([3])))
    lazyjit.sync()
    assert array.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("index", "checks"),
    [
        ("k", 1),
        ("a.argmax(1)", 0),
        ("np.argsort(v)", 0),
        ("np.arange(3) * 2 + 1", 0),
        ("np.arange(3) * 3 + 1", 1),
        ("k.clip(0, 4) + 1", 0),
        ("k.clip(0, 5) + 1", 1),
        ("(k & 3) - 6", 0),
        ("(k & 3) - 7", 1),
        ("np.array([5, -6])", 0),
        ("np.array([6])", 1),
        ("(k & 7) // 2", 0),
        ("(k & 31) >> 2", 1),
        ("(k & 1) << 1 | m", 0),
        ("(k & 3) << 1 ^ m", 1),
        ("m.sum(0)", 0),
        ("m.sum(1)", 1),
        ("np.roll(k & 3, 1)", 0),
        ("(np.arange(3).astype('i1') * 100) * 0", 0),
        ("np.arange(3).astype('u1') - 1", 1),
    ],
)
def test_an_index_is_checked_unless_its_range_is_known_to_fit(on_numpy, index, checks):
    names = {name: lazyjit.lazy(make()) for name, make in operands().items()}
    eval(f"v[{index}]", {"np": Routed(), **names})
    assert len(on_numpy.errors.checks) == checks


def test_an_index_that_is_used_twice_is_checked_once_but_raises_each_time(on_numpy):
    x, index = lazyjit.lazy(np.ones(4)), lazyjit.lazy(np.array([4]))
    for _ in range(2):
        pick(x, index), pick(x + 1, index)
        assert len(on_numpy.errors.checks) == 1
        with pytest.raises(IndexError):
            lazyjit.sync()


def test_errstate_is_honoured_on_the_line_of_the_operation():
    x = lazyjit.lazy(np.array([0.0, 1.0]))
    quiet = 1 / x
    with np.errstate(divide="raise"):
        assert quiet.tolist() == [np.inf, 1]
        with pytest.raises(FloatingPointError):
            2 / x


def test_a_fallback_is_counted_by_name_and_its_result_is_lazy_again():
    with metrics.scope() as counters:
        result = np.unique(lazyjit.lazy(np.array([2, 1, 2])) * 2)
    assert fallbacks(counters) == ["numpy::unique"]
    assert isinstance(result, frontend.Lazy)
    assert result.tolist() == [2, 4]


def test_a_composite_falls_back_whole_under_its_own_name():
    counters, _ = check("np.pad(a, 1, 'median')")
    assert fallbacks(counters) == ["numpy::pad"]


def test_strict_names_the_operation_and_the_line_before_anything_is_written():
    array = np.ones(3)
    with lazyjit.options(strict=True), pytest.raises(lazyjit.FallbackError) as info:
        np.put(lazyjit.lazy(array), [0, 1, 2], [5, 6])
    assert f"put at test_checks.py:{info.tb.tb_lineno} " in str(info.value)
    assert array.tolist() == [1, 1, 1]


def test_strict_leaves_numpys_own_errors_alone():
    with lazyjit.options(strict=True), pytest.raises(ValueError, match="could not be broadcast"):
        lazyjit.lazy(np.ones(3)) + np.ones(4)


def test_another_librarys_ufunc_is_called_only_on_the_users_data():
    seen = []
    noting = np.frompyfunc(lambda a, b: seen.append((a, b)) or b, 2, 1)
    noting.reduce(lazyjit.lazy(np.array([5, 7])))
    assert seen == [(5, 7)]


def test_a_replay_follows_the_dtype_that_a_python_integers_size_decides():
    fill = lazyjit.trace(lambda x, n: np.full(x.shape, n))
    results = [fill(np.ones(2), n) for n in (2**63, 5, 6, 2**63 + 1)]
    assert [(r.dtype.kind, int(r[0])) for r in results] == [
        ("u", 2**63),
        ("i", 5),
        ("i", 6),
        ("u", 2**63 + 1),
    ]
