"""Which values the scheduler writes in place, and which share a buffer."""

import numpy as np

from tests.schedule.plans import kernels, normal, planned, temporaries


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
