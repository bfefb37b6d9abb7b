"""Products of sparse matrices and dense arrays."""

from functools import partial

import numpy as np
import pytest

import lazyjit
from tests.routines.programs import compare, function_of, scipy

FORMATS = ["csr", "csc", "coo", "bsr", "dia"]


def operands(rng, kind="csr_array", dtype="f8", index="i4", rows=150):
    pattern = np.random.default_rng(0).random((rows, 41)) < 0.2
    pattern[3] = False
    pattern[np.abs(np.subtract(*np.indices(pattern.shape))) > (30 if "dia" in kind else rows)] = 0
    matrix = getattr(scipy.sparse, kind)((rng.uniform(1, 9, pattern.shape) * pattern).astype(dtype))
    if kind[:3] in ("csr", "csc"):
        matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    dense = {"v": (41,), "u": (rows,), "x": (41, 37), "y": (5, rows)}
    return {"a": matrix, **{k: rng.normal(size=n).astype(dtype) for k, n in dense.items()}}


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("form", FORMATS)
def test_products_have_scipys_values_and_layouts(backend, form):
    sources = ["a @ v, a.dot(x), a @ x[:, 1], a @ x[:, :1], a @ x[:, :3], a @ np.asfortranarray(x)"]
    sources += ["u @ a, y @ a, a.T @ u, a.transpose().dot(y.T)"] * (form in FORMATS[:3])
    with lazyjit.options(backend=backend):
        for source in sources:
            compare(source, partial(operands, kind=f"{form}_array"), exact=False)
        compare("a * v, a @ v", partial(operands, kind=f"{form}_matrix"), exact=False)


@pytest.mark.parametrize(("dtype", "index"), [("f4", "i8"), ("i8", "i4"), ("c16", "i4")])
def test_other_dtypes(dtype, index):
    make = partial(operands, dtype=dtype, index=index)
    compare("a @ v, a @ x, u @ a, a @ v.real.astype('f4')", make, exact=False)


def test_the_bits_do_not_depend_on_the_threads():
    given, results = operands(np.random.default_rng(1), rows=30_000), []
    traced = lazyjit.trace(function_of("a @ v, a @ x", "avx"))
    for threads in (1, 3):
        with lazyjit.options(threads=threads):
            results.append([r.tobytes() for r in traced(*map(given.get, "avx"))])
    assert results[0] == results[1]
    np.testing.assert_allclose(np.frombuffer(results[0][0]), given["a"] @ given["v"], atol=1e-13)


@pytest.mark.parametrize("kind", ["csr_array", "csc_array", "csr_matrix"])
def test_what_describes_a_matrix_is_no_break(kind):
    source = "a.diagonal() * v, np.ones(a.shape[0], a.dtype) * a.ndim, a.format, a.T.shape"
    source += ", a.sum(0) + v, 1 / (1 + a.sum(axis=-1))" * kind.endswith("array")
    compare(source, partial(operands, kind=kind), exact=False)


def test_other_operations_are_the_matrixs_own():
    source = "(a * v).toarray(), (a @ a.T).toarray(), a.T.toarray(), a.T.shape, a.sum(0), u[:0]"
    compare(source, operands, exact=False, steps=False)


def test_a_transpose_that_is_returned_is_a_real_matrix():
    given = operands(np.random.default_rng(0))
    traced, a = lazyjit.trace(function_of("a.T, a @ v", "av")), given["a"]
    for _ in range(3):
        turned = traced(a, given["v"])[0]
        assert (type(turned), vars(turned).keys()) == (type(a.T), vars(a.T).keys())
        assert np.shares_memory(turned.data, a.data)
        np.testing.assert_array_equal(turned.toarray(), a.toarray().T)


def test_a_matrix_is_read_afresh_by_each_call():
    a, v = map(operands(np.random.default_rng(0)).get, "av")
    traced = lazyjit.trace(function_of("a @ v", "av"))

    def reverse():
        a.indices[:] = 40 - a.indices

    changes = [int, int, reverse, lambda: setattr(a, "data", a.data * 2), lambda: a.resize(99, 41)]
    for change in [*changes, partial(a.data.fill, 3)]:
        change()
        np.testing.assert_allclose(traced(a, v), a @ v, atol=1e-13)
    with pytest.raises(ValueError, match="mismatch"):
        traced(a, v[1:])


@pytest.mark.parametrize(("backend", "name"), [("numpy", "v"), ("cpu", "v"), ("cpu", "x")])
@pytest.mark.parametrize("damage", [-1, 2**31 - 1])
@pytest.mark.parametrize(
    ("form", "part"),
    [
        *((f, p) for f in ("csr", "csc") for p in ("indices", "indptr")),
        ("coo", "row"),
        ("coo", "col"),
    ],
)
def test_a_damaged_index_gives_nan_or_an_error(backend, name, damage, form, part):
    given = operands(np.random.default_rng(0), kind=f"{form}_array")
    traced = lazyjit.trace(function_of(f"a @ {name}", ["a", name]), backend=backend)
    traced(given["a"], given[name])
    getattr(given["a"], part)[7] = damage
    try:
        result = traced(given["a"], given[name])
    except ValueError:
        assert backend == "numpy"
    else:
        assert 1 <= np.isnan(result).reshape(len(result), -1).any(1).sum() <= 2


def test_diagonals_may_be_short_and_lie_anywhere():
    rng = np.random.default_rng(0)
    offsets = [-(2**31), -49, -3, 0, 17, 40, 2**31 - 1]
    traced = lazyjit.trace(function_of("a @ x", "ax"))
    for stored, shape in [(30, (41,)), (60, (41,)), (41, (41, 5))]:
        a = scipy.sparse.dia_array((rng.normal(size=(7, stored)), offsets), shape=(50, 41))
        x = rng.normal(size=shape)
        inside = scipy.sparse.dia_array((a.data[1:-1], offsets[1:-1]), shape=a.shape)
        np.testing.assert_allclose(traced(a, x), inside @ x, atol=1e-14)
