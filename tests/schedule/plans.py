"""Run a function, and look at the plan that it made."""

from math import prod

import numpy as np

import lazyjit
from lazyjit import events
from lazyjit.ir.plan import Launch
from lazyjit.runtime.records import Executed


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def planned(function, *arguments):
    """The one plan that the function runs, once its results are seen to be NumPy's."""
    twins = [np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments]
    heard = []
    with events.listening(heard.append):
        got = lazyjit.trace(function, strict=True)(*arguments)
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
