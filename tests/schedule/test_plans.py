"""What the scheduler makes of everyday programs: how many kernels, what is stored, and why."""

from math import prod

import numpy as np
import pytest

import lazyjit
from lazyjit import events
from lazyjit.backends.cpu.width import walk
from lazyjit.ir.loops import Store
from lazyjit.ir.plan import Launch
from lazyjit.runtime.records import Executed
from lazyjit.schedule import limits
from lazyjit.schedule.lower.lowering import lower


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def planned(function, *arguments):
    """The one plan that the function runs, once its results are seen to be NumPy's."""
    twins = [np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments]
    heard = []
    with events.listening(heard.append):
        got = lazyjit.trace(function)(*arguments)
    want = function(*twins)
    results = (got, want) if isinstance(want, tuple) else ((got,), (want,))
    for one, other in zip([*results[0], *arguments], [*results[1], *twins], strict=True):
        if other is not None:
            np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-9, strict=True)
    (plan,) = (event.plan for event in heard if isinstance(event, Executed))
    return plan


def kernels(plan):
    return {step.kernel.digest for step in plan.steps if isinstance(step, Launch)}


def temporaries(plan):
    return [prod(buffer.shape) for buffer in plan.buffers if buffer.last_step is not None]


def passes_over(plan, elements):
    """The launches that do at least an addition for each of this many elements."""
    return sum(step.work >= elements for step in plan.steps)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("function", [softmax, layer_norm])
@pytest.mark.parametrize("columns", [3, 200])
def test_reduce_broadcast_reduce_shares_the_row_loop(function, columns):
    plan = planned(function, normal(300, columns))
    assert len(plan.steps) == 1
    assert not temporaries(plan)


def test_sibling_reductions_take_one_pass():
    plan = planned(lambda x: (x.sum(), x.max(), (x * x).mean()), normal(50_000))
    assert passes_over(plan, 50_000) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_an_all_pairs_table_is_computed_once_and_never_stored(order):
    def attraction(p):
        apart = p[:, None] - p
        closeness = np.exp(-(apart**2).sum(axis=2))
        parts = [closeness.sum, lambda: (closeness[..., None] * apart).sum(axis=1)]
        return tuple(part() for part in parts[::order])

    plan = planned(attraction, normal(600, 3))
    assert passes_over(plan, 600 * 600) == 1
    assert max(temporaries(plan)) < 600 * 10


def test_a_kernel_moves_ahead_of_a_histogram_to_share_its_work():
    def assign(points, centres):
        distances = ((points[:, None] - centres) ** 2).sum(axis=2)
        nearest = distances.argmin(axis=1)
        return np.bincount(nearest, minlength=5), distances.min(axis=1).sum()

    assert max(temporaries(planned(assign, normal(4000, 3), normal(5, 3)))) <= 4000


def relax(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u[0] = u[1]


def test_the_steps_of_a_time_loop_share_kernels_and_one_buffer():
    short, long = (planned(relax, normal(60, 70), steps) for steps in (4, 41))
    assert kernels(long) <= kernels(short) | kernels(planned(relax, normal(60, 70), 5))
    assert temporaries(long) == [60 * 70]


def test_an_update_that_reads_only_its_own_elements_is_in_place():
    def decay(x, y):
        x[1:] *= 0.5
        x[1:] += y[:-1]

    assert not temporaries(planned(decay, normal(5000), normal(5000) + 1))


def test_writes_between_the_elements_that_they_read_are_in_place():
    def smooth_odd(x):
        x[1:-1:2] = 0.5 * (x[:-2:2] + x[2::2])

    assert not temporaries(planned(smooth_odd, normal(5001)))


def test_a_shifted_update_reads_the_old_values():
    def shift(x):
        x[1:] += x[:-1]

    assert temporaries(planned(shift, normal(5000)))


def test_interleaved_writes_share_a_kernel_and_need_no_fill():
    def interleave(x):
        out = np.zeros(2 * len(x))
        out[::2], out[1::2] = x + 1, x - 1
        return out

    assert len(planned(interleave, normal(5000)).steps) == 1


def test_many_writes_to_a_few_rows_stay_in_registers():
    def mix(state):
        for k in range(20):
            state[k % 4] += 0.5 * state[(k + 1) % 4]

    plan = planned(mix, normal(4, 5000))
    assert len(plan.steps) == 1
    assert not temporaries(plan)


def test_the_edges_of_a_roll_are_peeled_onto_the_same_kernel():
    plan = planned(lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1) - 2 * x, normal(60, 70))
    assert (len(plan.steps), len(kernels(plan))) == (4, 1)
    assert not temporaries(plan)


def test_a_part_that_no_one_reads_is_not_computed():
    plan = planned(lambda x: np.concatenate([np.exp(x), x + 1])[5000:] * 2, normal(5000))
    assert passes_over(plan, 5000 * 20) == 0


def test_a_costly_value_that_is_broadcast_is_stored_and_says_why():
    plan = planned(lambda x, y: x * np.tanh(y), normal(300, 200), normal(200))
    assert [refusal.reason for refusal in plan.refusals] == ["each element is read about 300 times"]
    assert temporaries(plan) == [200]


@pytest.mark.parametrize("shape", [(20, 40_000), (1000,), (3000, 300)])
def test_a_whole_reduction_has_blocks_for_many_threads(shape):
    launch = planned(np.sum, normal(*shape)).steps[0]
    blocks = prod(launch.sizes[size.number] for size in launch.kernel.grid)
    assert blocks >= min(32, prod(shape) // 256)


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def chain(x):
        for _ in range(150):
            x = np.tanh(x) + 0.1
        return x

    plan = planned(chain, normal(5000))
    assert len(kernels(plan)) <= 3 < len(plan.steps)
    assert {x.reason for x in plan.refusals} == {"the kernel that reads it is at the size limit"}


def test_a_reshape_that_merges_axes_does_not_store_what_leads_to_it():
    plan = planned(lambda x, y: np.dot((x - 0.5).ravel(), (x * y).ravel()), *normal(2, 90, 70))
    assert max(temporaries(plan)) < 100


def test_the_steps_of_a_row_recurrence_are_lowered_once():
    def smooth(x):
        for i in range(1, len(x)):
            x[i] = 0.9 * x[i - 1] + 0.1 * x[i]

    lower.cache_clear()
    assert len(planned(smooth, normal(50, 3000)).steps) == 49
    assert lower.cache_info().misses == 1


def test_both_products_of_a_gradient_share_a_pass_over_the_rows():
    def gradient(x, w, y):
        z = x @ w
        return x.T @ (np.tanh(z) - y), (z * z).mean()

    plan = planned(gradient, normal(5000, 60), normal(60), normal(5000))
    assert passes_over(plan, 5000 * 60) == 1


@pytest.mark.parametrize("rows", range(2, 17))
def test_a_reduction_takes_in_every_part_however_large_its_kernel_has_grown(rows):
    def shifted(a, b):
        both = np.concatenate([b, a], axis=1)
        below = (both - (both.max(keepdims=True) + 0.0)).copy()
        below[rows // 2 + 1 :] = 3.0
        return below

    planned(shifted, np.arange(2 * rows, dtype=np.int32).reshape(rows, 2), normal(rows, 2) - 9)


@pytest.mark.parametrize("shape", [(300, 12, 12), (100, 8, 8, 8)])
@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_padding_a_batch_of_small_images_does_not_unroll_them_whole(shape, mode):
    def padded(x):
        return np.pad(x, [(0, 0)] + [(1, 1)] * (x.ndim - 1), mode)

    for step in planned(padded, normal(*shape)).steps:
        statements = walk([statement for level in step.kernel.levels for statement in level])
        assert sum(isinstance(x, Store) for x in statements) <= limits.MOST_UNROLLED_STORES
