"""However an argument is spelled, a call does as NumPy does: the same result, view or error."""

import itertools
import pickle
import random

import numpy as np
import pytest
from hypothesis import settings

import lazyjit
from lazyjit.frontend import refusals
from lazyjit.frontend.arrays.proxies import LazyArray
from lazyjit.frontend.building.operands import Array
from lazyjit.frontend.routing import table
from tests.frontend import spellings
from tests.frontend.harness import LAYOUTS, check, fallbacks, operands
from tests.tracing.helpers import attempt, like_plain, repeat

pytestmark = pytest.mark.usefixtures("on_numpy")


def checked(source, makers=None):
    try:
        check(source, makers)
    except Exception as error:
        error.add_note(source)
        raise


def test_a_call_with_one_odd_argument_does_as_numpy_does():
    """The long profile of Hypothesis tries every variant, and the quick one a few of each call."""
    draw = random.Random(0)
    for call in spellings.CALLS:
        variants = spellings.variants(call)
        for source in draw.sample(variants, min(len(variants), settings().max_examples // 2)):
            checked(source)


def test_a_call_with_its_arguments_named_does_as_numpy_does():
    for call in spellings.CALLS:
        for source in spellings.by_keyword(call):
            checked(source)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", [None, *"CFAKcfak"])
def test_an_array_is_copied_only_where_numpy_copies_it(layout, order):
    for copy in ("True", "None", "False", "np.False_", "np.True_", "0", "'never'"):
        for call in ("np.array(a, ", "np.asarray(a, ", "a.astype(float, ", "np.array(a, ndmin=3, "):
            check(f"{call}order={order!r}, copy={copy})", operands("f8", layout))
    for call in ("a.ravel(", "a.flatten(", "a.reshape(-1, ", "np.asanyarray(a, ", "a.copy("):
        check(f"{call}order={order!r})", operands("f8", layout))


def test_an_assignment_between_overlapping_vectors_gives_numpys_elements():
    handed_over = 0
    steps = [-3, -2, -1, 1, 2, 3]
    for first, second, start in itertools.product(steps, steps, range(15, 26)):
        source = f"x[20::{first}][:5] = x[{start}::{second}][:5]; x"
        for layout in ("C", "reversed"):
            counters, _ = check(source, {"x": lambda k=layout: LAYOUTS[k](np.arange(41))})
            handed_over += bool(fallbacks(counters))
    assert 0 < handed_over < 200


@like_plain
def test_two_arguments_may_be_overlapping_vectors(jit):
    @jit
    def spread(target, source):
        target[:] = source

    lines = np.arange(40_000.0), np.arange(40_000.0)
    spread(lines[0][::2], lines[1][1:20_001])
    for line in lines:
        spread(line[::2], line[1:20_001])
    return lines


def test_an_optimised_einsum_has_numpys_layout():
    draw = random.Random(0)
    for _ in range(6 * settings().max_examples):
        extents = {label: draw.choice([1, 2, 3, 5, 9]) for label in "ijkl"}
        terms = [
            "".join(draw.sample("ijkl", draw.randint(1, 3))) for _ in range(draw.randint(1, 3))
        ]
        labels = sorted(set("".join(terms)))
        output = "".join(draw.sample(labels, draw.randint(0, len(labels))))
        makers = {}
        for name, term in zip("xyz", terms, strict=False):
            layout, shape = draw.choice(list(LAYOUTS.values())), [extents[k] for k in term]
            makers[name] = lambda layout=layout, shape=shape: layout(np.ones(shape))
        optimize = draw.choice([True, "optimal"])
        subscripts = f"{','.join(terms)}->{output}"
        source = f"np.einsum({subscripts!r}, {', '.join(makers)}, optimize={optimize!r})"
        checked(source, makers)


def on_the_diagonal(x, value):
    np.fill_diagonal(x, value)
    return x


def in_an_element(x, value):
    x[0, 0] = value
    return x


def everywhere(x, value):
    np.copyto(x, value)
    return x


STORES = [
    lambda x, value: x + np.array([value, 1], x.dtype),
    lambda x, value: np.pad(x, 1, constant_values=value),
    lambda x, value: np.pad(x, 1, constant_values=(x * 0 + np.int64(value)).max()),
    lambda x, value: np.where(x > 0, x, value),
    on_the_diagonal,
    in_an_element,
    everywhere,
]


@pytest.mark.parametrize("dtype", [np.int16, np.uint8])
@pytest.mark.parametrize("store", STORES)
def test_a_scalar_that_does_not_fit_is_refused_or_wrapped_on_every_call(store, dtype):
    numbers = [np.int64(2), np.int64(70_000), np.int64(-1), np.uint64(2), np.float64(2.5), 3.5]
    numbers += [3, 70_000, -1] + [np.float64("nan")] * (store is STORES[0] and dtype is np.int16)
    traced = lazyjit.trace(store)
    for number in numbers:
        got, want = (attempt(f, np.eye(5000, 2, dtype=dtype), number) for f in (traced, store))
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_replay_tells_apart_dtypes_that_compare_equal(backend):
    plain = np.arange(9000)
    aliases = [np.dtype(code) for code in "lq" if np.dtype(code) == plain.dtype]
    dtypes = [plain.dtype, *aliases, np.dtype(plain.dtype, metadata={"unit": "m"})]
    traced = lazyjit.trace(lambda x: x[::2].copy(), backend=backend)
    for dtype in dtypes:
        for result in repeat(traced, plain.astype(dtype)):
            assert (result.dtype.char, result.dtype.metadata) == (dtype.char, dtype.metadata)
    hits = traced.cache_info().hits
    traced(pickle.loads(pickle.dumps(plain)))
    assert traced.cache_info().hits == hits + 1


def test_a_ufunc_with_no_result_is_called():
    seen = []
    np.frompyfunc(seen.append, 1, 0)(lazyjit.lazy(np.arange(3)))
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("error", [TypeError, ValueError, IndexError, KeyError, AttributeError])
def test_a_bug_in_a_rule_fails_a_test_and_falls_back_for_a_user(monkeypatch, error):
    def broken(a):
        raise error

    x = lazyjit.lazy(np.arange(3))
    with pytest.raises(refusals.RuleBug, match="in broken"):
        table.perform("sum", broken, np.sum, (x,))
    with pytest.raises(np.exceptions.AxisError):
        table.perform("sum", lambda a, axis: broken(a), np.sum, (x, 5))
    monkeypatch.setattr(refusals, "auditing", False)
    assert table.perform("sum", broken, np.sum, (x,)) == 3


def test_a_rule_converts_the_parameters_that_its_annotations_mark():
    def rule(a: Array, b: list):
        return a, b

    a, b = table.converting(rule)([1, 2], [3])
    assert (type(a), a.tolist(), type(b)) == (LazyArray, [1, 2], list)


def test_a_rule_whose_annotations_are_text_is_refused():
    def rule(a: "Array"):
        return a

    with pytest.raises(TypeError, match="must not postpone"):
        table.converting(rule)


def test_an_argument_that_a_rule_lacks_is_no_bug():
    x = lazyjit.lazy(np.arange(3))
    assert table.perform("sum", lambda a: a, np.sum, (x, 0)) == 3
    assert table.perform("sum", lambda a: a, np.sum, (x,), {"initial": 1}) == 4


@like_plain
def test_an_array_of_objects_holds_the_very_lists(jit):
    @jit
    def grow(x):
        short, long = [1], [2, 3]
        np.array([short, long], dtype=object)[0].append(4)
        return x * 2, short

    return repeat(grow, np.ones(9000))
