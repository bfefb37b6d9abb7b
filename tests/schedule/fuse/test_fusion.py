"""What fusion makes of everyday programs: how many kernels, what is stored, and why."""

import numpy as np
import pytest

from tests.schedule.plans import kernels, normal, passes_over, planned, temporaries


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


def test_a_costly_value_that_is_broadcast_is_stored_and_says_why():
    plan = planned(lambda x, y: x * np.tanh(y), normal(300, 200), normal(200))
    assert [refusal.reason for refusal in plan.refusals] == ["each element is read about 300 times"]
    assert temporaries(plan) == [200]


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def chain(x):
        for _ in range(150):
            x = np.tanh(x) + 0.1
        return x

    plan = planned(chain, normal(5000))
    assert len(kernels(plan)) <= 3 < len(plan.steps)
    assert {x.reason for x in plan.refusals} == {"the kernel that reads it is at the size limit"}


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
