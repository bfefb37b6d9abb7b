"""A kernel's stores, and the copy back to a host array, keep to the elements that are written."""

import numpy as np
import pytest

from lazyjit.backends.cuda.layout import usual_form
from lazyjit.backends.cuda.render import render
from tests.frontend.pending.test_writes import (  # noqa: F401 - `define` is a fixture
    LINES,
    OF_ALIASES,
    OF_PARTS,
    arguments,
    check,
    define,
    launches,
)
from tests.tracing.helpers import data
from tests.tracing.test_moving_indices import PROGRAMS, compare


@pytest.mark.parametrize("line", [*LINES[::3], *OF_PARTS, *OF_ALIASES])
def test_only_the_written_elements_of_a_host_array_are_stored(define, line):  # noqa: F811
    a, b, m, i = arguments((6, 5), "f8" if line in LINES else "c16")
    check(define(line), [a, a[::-1] if line in OF_ALIASES else b, m, i], "cuda")


def test_a_masked_store_is_made_under_its_mask():
    def clear(x):
        x[x < 0] = 0

    (launch,) = launches(clear, np.arange(-20.0, 20), backend="cuda")
    lines = render(launch.kernel, usual_form(launch.kernel)).text.splitlines()
    stores = [k for k, line in enumerate(lines) if line.strip().startswith("p1[")]
    masks = [line.split()[0] for line in lines if " < " in line and line.strip().startswith("v")]
    assert stores
    assert all(any(f"{mask}:" in lines[k - 1] for mask in masks) for k in stores)


@pytest.mark.parametrize("name", ["masked_row", "turns", "scattered_row", "window", "roll"])
def test_a_moving_index_is_a_parameter_of_the_kernels(name):
    assert compare(PROGRAMS[name], [(3,), (5,), (0,)], lambda: data((12, 9))) == 2
