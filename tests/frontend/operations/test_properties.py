"""Generated expressions, indices, reductions and products, on both backends against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import lazyjit
from lazyjit.frontend.elementwise import RULES
from lazyjit.ir.casts import DTYPES
from tests.frontend.harness import LAYOUTS, check

REAL = [dtype for dtype in DTYPES if dtype.kind != "c"]
# They show the sign of a NaN or of a tie between zeros, or cast a float that may be out of range.
OPEN = {"signbit", "copysign", "maximum", "minimum", "fmax", "fmin", "reciprocal", "nextafter"}
EXACT = [
    getattr(np, name)
    for name, rules in sorted(RULES.items())
    if name not in OPEN and all(r.ulps == 0 for r in rules if r.dtypes and r.dtypes[0].kind != "c")
]
SHAPES = npst.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=5) | st.sampled_from(
    [(67,), (3, 37), (19, 2, 18), (0, 3), (2, 0, 1)]
)
examples = settings(max_examples=2 * settings().max_examples)


@st.composite
def makers(draw, shape, dtypes=DTYPES, special=False):
    """A function that makes the same array afresh. Its numbers are small and whole, or special."""
    dtype, layout = draw(st.sampled_from(dtypes)), draw(st.sampled_from(list(LAYOUTS)))
    pool = np.arange(-2 * (dtype.kind != "u"), 4).astype(dtype)
    if special and dtype.kind == "f":
        info = np.finfo(dtype)
        pool = [*pool, -0.0, 0.1, np.nan, np.inf, -np.inf, info.max, info.smallest_subnormal]
    elif special and dtype.kind in "iu":
        pool = [*pool, np.iinfo(dtype).min, np.iinfo(dtype).max]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    array = np.asarray(rng.choice(np.array(pool, dtype), shape))
    if dtype.kind == "c":
        array.imag = rng.integers(-2, 3, shape)
    return lambda: LAYOUTS[layout](array.copy()) if shape else array.copy()


def agree(backend, source, exact=True, **named):
    with lazyjit.options(backend=backend):
        counters, _ = check(source, named, exact)
    assert counters["CompileFailure"] == 0


def calls(operands):
    def call(ufunc):
        arguments = st.tuples(st.sampled_from("xyz") | operands, *[operands] * (ufunc.nin - 1))
        suffix = "[1]" if ufunc.nout > 1 else ""
        return arguments.map(lambda a: f"np.{ufunc.__name__}({', '.join(a)}){suffix}")

    choices = st.tuples(operands, operands).map(lambda a: f"np.where(x > y, {a[0]}, {a[1]})")
    casts = st.tuples(operands, st.sampled_from(["f2", "f4", "f8", "?"]))
    return (
        st.sampled_from(EXACT).flatmap(call)
        | choices
        | casts.map(lambda a: f"(z + {a[0]}).astype('{a[1]}')")
    )


LEAVES = st.sampled_from(["x", "y", "z", "x", "y", "2", "-1", "0.5", "True", "np.float32(3)"])


@examples
@given(st.data(), SHAPES, calls(st.recursive(LEAVES, calls, max_leaves=6)))
def test_exact_expressions_give_numpys_bits(backend, data, shape, source):
    others = npst.broadcastable_shapes(
        shape, max_dims=len(shape), min_side=1, max_side=max(*shape, 1)
    )
    shapes = {"x": shape, "y": data.draw(others), "z": data.draw(st.sampled_from([shape, ()]))}
    agree(backend, source, **{n: data.draw(makers(s, REAL, True)) for n, s in shapes.items()})


# Each operation has its own few examples, so that none can go undrawn.
few = settings(max_examples=max(1, settings().max_examples // 12))
REDUCTIONS = "sum max min any all mean var std ptp count_nonzero average nansum nanmax nanmin"
REDUCTIONS += " nanmean nanvar nanstd bitwise_or.reduce logical_xor.reduce"
SCANS = "argmax argmin nanargmax nanargmin cumsum nancumsum maximum.accumulate minimum.accumulate"
ALONG_AXES = [
    *(f"np.{name}(x, AXES)" for name in REDUCTIONS.split()),
    *(f"np.{name}(x, axis=AXIS)" for name in SCANS.split()),
    *(f"np.{name}(x, AXES, where=y > 0)" for name in ("sum", "any", "mean", "var")),
    *(f"np.{name}(x > y, AXES, initial=2)" for name in ("prod", "nanprod")),
    "np.max(x, AXES, where=y > 0, initial=1)", "np.sum(x, AXES, dtype='c16')",
    "np.cumprod(np.where(x > y, -1, 1), AXIS)", "np.linalg.norm(x, axis=AXIS)",
    "np.linalg.norm(x, 1, AXIS)", "np.average(x, -1, y != 0)", "np.trace(x[None], 0, 0, AXIS)",
    "np.allclose(x, y, atol=3)", "x[x > y].mean()", "np.gradient(x, axis=AXIS)",
    "np.polyval([1, -2, 1], x)", "np.select([x > 1, y > 0], [x, y])", "np.outer(x, y)",
    "np.maximum.outer(y, x)", "np.cross(np.stack([x] * 3, -1), [1, 2, 0])", "np.dot(x, y)",
    "x @ np.outer(y, y)", "np.tensordot(x, x, ([AXIS], [AXIS]))", "np.diag(y, AXIS) * 2",
    "[2 * part for part in np.array_split(x, 3, AXIS)]", "np.triu(x, AXIS)",
    "np.lib.stride_tricks.sliding_window_view(x * 2, 2, AXIS).max(-1)",
    "z = np.outer(y, y); np.fill_diagonal(z, 3); z", "np.take(x, (y > 0) - 1, AXIS)",
    "np.take_along_axis(x, (x > y) - 1, AXIS)", "x[x > y] = x[x > y] * x[x > y]; x",
    "np.add.at(x, (..., (y > 0) - 1), x > 0); x", "x[..., (y > 0) - 1] = y; x",
    "np.bincount((x > y).ravel(), x.real.ravel())", "np.dstack([x, x > y]), np.vstack([x, x])",
]  # fmt: skip


@pytest.mark.parametrize("source", ALONG_AXES)
@few
@given(data=st.data(), shape=SHAPES)
def test_an_operation_agrees_on_any_shape_and_axes(backend, source, data, shape):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    axes = data.draw(npst.valid_tuple_axes(len(shape)) | st.none())
    keep = data.draw(st.booleans())
    x, y = data.draw(makers(shape)), data.draw(makers(shape[-1:], REAL))
    agree(
        backend,
        source.replace("AXES", f"axis={axes}, keepdims={keep}").replace("AXIS", str(axis)),
        False,
        x=x,
        y=y,
    )


@st.composite
def keys(draw, shape):
    """An index of slices, integers, new axes, and the arrays `i` and `x > 0`."""
    items = []
    for length in shape[: draw(st.integers(0, len(shape)))]:
        position = st.integers(-length, max(length - 1, 0)).map(str)
        section = st.slices(length).map(repr)
        items += draw(st.sampled_from([[], [], ["None"]]))
        items.append(draw(position | section | st.just(f"i % {length or 1} - 1")))
    return draw(st.sampled_from([f"({', '.join([*items, '...'])},)", "x > 0", "x[..., 0] > 0"]))


@examples
@given(st.data(), SHAPES, npst.array_shapes(max_dims=2, max_side=4))
def test_any_index_reads_and_writes_numpys_elements(backend, data, shape, index_shape):
    key = data.draw(keys(shape))
    use = data.draw(st.sampled_from(["x[K]", "x[K] = 1; x", "x[K] += x[K]; x", "x[K].sum()"]))
    x, i = data.draw(makers(shape, REAL)), data.draw(makers(index_shape, [np.dtype("i2")]))
    agree(backend, use.replace("K", key), x=x, i=i)


REARRANGEMENTS = [
    "np.roll({0}, {2}, {1})", "np.flip({0}, {1})", "np.repeat({0}, 2, {1})", "np.tile({0}, 2)",
    "np.concatenate([{0}] * 2, {1})", "np.pad({0}, (1, {2} % 3), 'edge')", "np.pad({0}, {2} % 2)",
    "np.moveaxis({0}, {1}, 0)", "np.diff({0}, axis={1})", "np.tril({0}, {2})", "({0} * 2)",
    "np.stack([{0}] * 2, {1})", "{0}.reshape(-1, 1)", "{0}.T.ravel()", "np.pad({0}, 1, 'wrap')",
]  # fmt: skip


@examples
@given(st.data(), SHAPES, st.lists(st.sampled_from(REARRANGEMENTS), min_size=1, max_size=3))
def test_rearrangements_compose(backend, data, shape, steps):
    source = "x"
    for step in steps:
        source = step.format(source, data.draw(st.integers(-1, 0)), data.draw(st.integers(-3, 3)))
    agree(backend, source, x=data.draw(makers(shape)))


@examples
@given(st.data(), st.lists(st.text("ijkl", min_size=1, max_size=3), min_size=2, max_size=3))
def test_einsum_agrees_whether_it_fuses_or_calls_blas(backend, data, terms):
    extents = {label: data.draw(st.sampled_from([1, 2, 3, 24, 25])) for label in "ijkl"}
    output = data.draw(st.lists(st.sampled_from(sorted("".join(terms))), unique=True, max_size=3))
    dtypes = [np.dtype(name) for name in ("?", "i1", "i8", "f8", "c16")]
    shapes = [tuple(map(extents.get, term)) for term in terms]
    named = {name: data.draw(makers(s, dtypes)) for name, s in zip("xyz", shapes, strict=False)}
    source = f"np.einsum('{','.join(terms)}->{''.join(output)}', {', '.join(named)})"
    agree(backend, source, False, **named)


@pytest.mark.parametrize("extreme", ["max", "min", "fmax.reduce", "fmin.reduce"])
@pytest.mark.parametrize("order", "CF")
def test_a_complex_extreme_is_the_first_nan_in_memory(backend, extreme, order):
    def table():
        z = np.full((18, 20), complex(np.nan, 0), order=order)
        z.imag = np.random.default_rng(0).permutation(360).reshape(18, 20)
        z[0, 0] = z[0, 0] if extreme.startswith("f") else 1
        return z

    for axis in (None, 0):
        source = f"r = np.{extreme}(z, axis={axis}); r.real, r.imag"
        with lazyjit.options(backend=backend, strict=True):
            check(source, {"z": table}, exact=True)


@pytest.mark.parametrize("extreme", ["max", "min", "nanmax", "nanmin"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("mask", ["m[:, 1, 1]", "m[:, :, 1]", "m"])
def test_a_complex_extreme_of_a_masked_read_is_its_first_nan(backend, extreme, order, mask):
    def block():
        z = np.full((4, 5, 6), complex(np.nan, 0), order=order)
        z.imag = np.arange(1, 121).reshape(z.shape)
        if not extreme.startswith("nan"):
            z.real[:2, :2, 0] = 1
        return z

    def chosen():
        return np.asarray(np.arange(120).reshape(4, 5, 6) > 30, order=order)

    for axis in (None, 0):
        source = f"r = np.{extreme}(z[{mask}], axis={axis}); r.real, r.imag"
        with lazyjit.options(backend=backend, strict=True):
            check(source, {"z": block, "m": chosen}, exact=True)


@pytest.mark.parametrize("extreme", ["nanmax", "nanmin"])
@pytest.mark.parametrize(
    "arguments",
    [
        "z[0]",
        "z[0, ...]",
        "z[2]",
        "z.real[0], initial=1",
        "[z[0], z[1]]",
        "[z[0], z[2]]",
        "[z, z[::-1]], 0",
        "[z.real, z.real], 0, initial=1",
        "[z.real, z.real], 1, keepdims=True, initial=1, where=z.imag > 0",
    ],
)
def test_all_nan_scalars_and_lists_have_a_plain_nan_as_their_extreme(backend, extreme, arguments):
    def numbers():
        return np.array([complex(np.nan, 2), complex(3, np.nan), complex(-np.inf, -1)])

    with lazyjit.options(backend=backend, strict=True):
        check(f"r = np.{extreme}({arguments}); r.real, r.imag", {"z": numbers}, exact=True)
