"""Matrix products that run as kernels: every edge of a tile, next to protected pages."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazyjit
from lazyjit.backends.cpu import product, target
from lazyjit.backends.cpu.program import CpuProgram
from lazyjit.ir.nodes import Call, Primitive
from lazyjit.ir.plan import LibraryCall, Plan, Window
from tests.backends.cpu.kernels import guarded

pytestmark = pytest.mark.skipif(
    not (target.host().is_x86 and target.host().has_fma), reason="products are left to BLAS"
)
MATMUL = Call(Primitive("matmul", lambda out, a, b: np.matmul(a, b, out=out), is_matmul=True))


def call(*arrays):
    out, *operands = (Window(k, 0, x.shape, x.strides, x.dtype) for k, x in enumerate(arrays))
    return LibraryCall(MATMUL, out, tuple(operands), ())


def multiply(out, a, b):
    assert product.plan(call(out, a, b), target.host())
    CpuProgram(Plan(3, (), (), (call(out, a, b),), (), ())).run([out, a, b], [])
    return out


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("transposed", [False, True])
def test_every_element_is_summed_once_and_nothing_else_is_touched(dtype, transposed):
    rng = np.random.default_rng(0)
    for n in [*range(1, 68, 3), 129, 200]:
        batch = rng.integers(1, 4, n % 4).tolist()
        m, depth = int(rng.choice([32, 37, 203])), int(rng.choice([4, 7, 257, 515]))
        shapes = (m, n), (m, depth), (n, depth) if transposed else (depth, n)
        out, a, b = (
            guarded(rng.integers(-9, 9, (*batch, *shape)).astype(dtype), at_end=n % 3)
            for shape in shapes
        )
        b = b.mT if transposed else b
        assert_array_equal(multiply(out, a, b), a @ b)


def test_reversed_rows_and_special_values_are_kept_apart():
    a, b = np.ones((5, 6))[::-1], np.arange(18.0).reshape(6, 3)[::-1]
    a[1, 0], b[2, 2] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_array_equal(multiply(np.zeros((5, 3)), a, b), a @ b)


def test_the_result_does_not_depend_on_the_threads():
    a, b = np.random.default_rng(1).normal(size=(2, 300, 300))
    results = set()
    for threads in (1, 2, 5):
        with lazyjit.options(threads=threads):
            results.add(multiply(np.zeros((300, 300)), a, b).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.zeros((40, 1000)), np.zeros((1000, 1000))),
        (np.zeros((2, 300)), np.zeros((300, 300))),
        (np.zeros((40, 40), order="F"), np.zeros((40, 40))),
        (np.zeros((40, 40)), np.zeros((40, 80))[:, ::2]),
        (np.zeros((40, 40), complex), np.zeros((40, 40), complex)),
    ],
)
def test_other_products_are_left_to_blas(a, b):
    assert product.plan(call(a @ b, a, b), target.host()) is None


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_stacks_of_small_matrices_touch_only_their_own_elements(dtype):
    rng = np.random.default_rng(0)
    for m, depth, n, batch in [(5, 7, 3, [300]), (8, 8, 8, [2, 3, 70]), (2, 5, 23, [3, 2])]:
        out, a, b = (
            guarded(rng.integers(-9, 9, (*batch, *shape)).astype(dtype), at_end=True)
            for shape in ((m, n), (depth, m), (depth, n))
        )
        for right in (b, b.mT.copy().mT):
            step = call(out, a.mT, right)
            assert product.plan_stacks(step, target.host())
            out[...] = 0
            CpuProgram(Plan(3, (), (), (step,), (), ())).run([out, a.mT, right], [])
            assert_array_equal(out, a.mT @ b)
