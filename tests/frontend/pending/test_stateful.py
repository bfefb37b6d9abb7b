"""Random sequences of views, writes, reads and syncs leave lazy and real arrays alike."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from hypothesis.stateful import Bundle, RuleBasedStateMachine, rule, run_state_machine_as_test

import lazyjit
from lazyjit import frontend
from tests.frontend.harness import LAYOUTS, assert_same, real

VIEWS = [
    lambda a: a.T,
    lambda a: a.reshape(-1),
    lambda a: a.reshape(-1, 2 - a.size % 2) if a.size else a,
    lambda a: a.ravel("K"),
    lambda a: a[None],
    lambda a: a.view(),
    lambda a: a[:, None] if a.ndim < 4 else a[..., ::-1],
]
COMPUTATIONS = [
    lambda a: a * 3 % 11,
    lambda a: a.copy(),
    lambda a: np.roll(a, 1),
    lambda a: a - a.sum() % 5,
    lambda a: np.sort(a.ravel()),
    lambda a: np.cumsum(a) % 7,
    lambda a: a[a % 2 == 0],
    lambda a: a[a > 2] * 2,
    lambda a: a[np.nonzero(a > 3)],
    np.zeros_like,
    np.unique,
]


def assign(a, b):
    a[...] = b


def add(a, b):
    a += b % 3


def mask(a, b):
    a[a > 5] = b.sum() % 4


def scatter(a, b):
    if a.size:
        np.add.at(a, b.ravel()[:4] % len(a), 1)


def reverse(a, b):
    np.negative(np.flip(a), out=a)


def put(a, b):
    a.put(range(min(a.size, 2)), 9)


class Twins(RuleBasedStateMachine):
    """Each value is a pair: the lazy array, and the real one that gets the same treatment."""

    pairs = Bundle("pairs")

    def __init__(self):
        super().__init__()
        self.buffers = np.arange(24) % 7, np.arange(24) % 7
        self.seen = []

    def keep(self, lazy, plain):
        self.seen.append((lazy, plain))
        return lazy, plain

    @rule(target=pairs, start=st.integers(0, 12), step=st.sampled_from([1, -1]), wide=st.booleans())
    def adopt_part_of_one_buffer(self, start, step, wide):
        mine, theirs = (b[start : start + 12][::step].reshape(-1, 3 + wide) for b in self.buffers)
        return self.keep(lazyjit.lazy(mine), theirs)

    @rule(target=pairs, layout=st.sampled_from(sorted(LAYOUTS.keys() - {"broadcast"})))
    def adopt_a_new_array(self, layout):
        mine, theirs = (LAYOUTS[layout](np.arange(12).reshape(3, 4)) for _ in range(2))
        return self.keep(lazyjit.lazy(mine), theirs)

    @rule(target=pairs, pair=pairs, data=st.data())
    def take_a_slice(self, pair, data):
        key = data.draw(
            npst.basic_indices(pair[1].shape, min_dims=1, max_dims=3, allow_newaxis=True)
        )
        return self.keep(*(a[key] for a in pair))

    @rule(target=pairs, pair=pairs, function=st.sampled_from(VIEWS + COMPUTATIONS))
    def view_or_compute(self, pair, function):
        return self.keep(*map(function, pair))

    @rule(to=pairs, source=pairs, write=st.sampled_from([assign, add, mask, scatter, reverse, put]))
    def write(self, to, source, write):
        fits = source[1].shape == to[1].shape
        for a, b in zip(to, source, strict=True):
            write(a, b if fits else b.sum() % 9)

    @rule(pair=pairs)
    def read(self, pair):
        assert pair[0].tolist() == pair[1].tolist()

    @rule(pair=pairs, everything=st.booleans())
    def sync(self, pair, everything):
        lazyjit.sync(*([] if everything else pair[:1]))
        np.testing.assert_array_equal(*self.buffers)

    @rule(pair=pairs)
    def let_outside_code_write(self, pair):
        for a in (real(pair[0]), pair[1]):
            a += 1

    def teardown(self):
        if self.seen:
            mine, theirs = map(list, zip(*self.seen, strict=True))
            assert_same(real(mine), theirs)
        np.testing.assert_array_equal(*self.buffers)


def test_lazy_arrays_follow_real_ones_through_views_writes_reads_and_syncs(backend):
    runs = settings().max_examples * (6 if backend == "numpy" else 1)
    with lazyjit.options(backend=backend), frontend.Recorder(), lazyjit.metrics.scope() as counters:
        run_state_machine_as_test(
            Twins, settings=settings(max_examples=runs, stateful_step_count=30)
        )
    assert counters["CompileFailure"] == 0
