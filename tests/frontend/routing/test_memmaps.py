"""A result has the class `np.memmap` wherever NumPy's has."""

import tempfile

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.concrete.nesting import leaves
from tests.frontend.harness import IS_OLDER, eager, lazily, operands
from tests.frontend.snippets import COMPILED
from tests.tracing.helpers import N, like_plain, repeat


def mapped(array):
    with tempfile.TemporaryFile() as file:
        result = np.memmap(file, array.dtype, "w+", shape=array.shape)
    result[...] = array
    return result


@pytest.mark.skipif(IS_OLDER, reason="which functions keep the class varies")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("make", [mapped, lambda x: mapped(x).copy()])
def test_every_operation_gives_numpys_class(make):
    def arrays(source):
        return {name: make(maker()) for name, maker in operands().items() if name in source}

    with lazyjit.options(backend="numpy"):
        for source in COMPILED:
            got, want = lazily(source, arrays(source), None), eager(source, arrays(source))
            assert list(map(type, leaves(got))) == list(map(type, leaves(want))), source


@like_plain
def test_the_function_and_its_caller_see_the_class_of_each_view_and_copy(jit):
    @jit
    def classes(m):
        copy = m[::2].astype("f4")
        head = copy[:3]
        head += 1
        arrays = [m[1:], m[:0], np.asarray(m), m * 2, np.copy(m), copy, head, copy.T, copy.copy()]
        return [type(x).__name__ for x in arrays], arrays

    return repeat(classes, mapped(np.arange(float(N))))
