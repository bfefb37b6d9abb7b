"""Float products and float16 sums of rows keep NumPy's order, and so have its bits."""

import numpy as np
import pytest

import lazyjit
from tests.frontend.harness import LAYOUTS


@pytest.mark.parametrize("length", [12, 50, 100_003])
def test_partial_products_do_not_overflow(length):
    product = lazyjit.trace(lambda x: x.prod(), strict=True)
    assert product(np.arange(length, dtype="f4")) == 0
    assert product(np.tile(np.float32([2.0**100, 2.0**-100]), length)) == 1


@pytest.mark.parametrize("layout", ["C", "F", "permuted", "reversed"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_every_way_to_reduce_gives_numpys_bits(layout, dtype):
    def products(x):
        plain = [x.prod(axis) for axis in (None, 0, 1, 2, (0, 2), (1, 2))]
        optional = x.prod((0, 1), keepdims=True), x.prod(1, initial=1.1), x.prod(2, where=x > 1)
        return *plain, *optional, np.nanprod(x * 0.999), x[x < 1.01].prod(), x.cumprod(1)

    x = LAYOUTS[layout](np.random.default_rng(0).normal(1, 0.02, (9, 70, 33)).astype(dtype))
    for got, want in zip(lazyjit.trace(products, strict=True)(x), products(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert got.strides == want.strides or 1 in got.shape


@pytest.mark.parametrize("shape", [(1, 900), (900, 1, 1), (0, 3, 4)])
def test_a_product_over_several_axes_of_which_one_counts(shape):
    x = np.random.default_rng(0).normal(1, 0.02, shape)
    product = lazyjit.trace(lambda x: x.prod(keepdims=True), strict=True)
    np.testing.assert_array_equal(product(x), x.prod(keepdims=True), strict=True)


def test_float16_is_rounded_where_numpy_rounds_it():
    def products(x):
        return x.prod(0), x.prod(1), (x * 40).sum(0), (x * 40).sum(0, initial=0.3)

    x = np.random.default_rng(0).normal(1, 0.02, (70, 40)).astype("f2")
    np.testing.assert_equal(lazyjit.trace(products, strict=True)(x), products(x))
