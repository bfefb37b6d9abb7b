"""Every derivative in the registries, to first and second order, against finite differences."""

import ast

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.elementwise import RULES
from lazyjit.gradients import routines, special
from tests.frontend import harness, snippets
from tests.gradients.differences import along_a_direction, assert_slope, objective

scipy = pytest.importorskip("scipy")
SCIPY = {name: getattr(scipy, name) for name in "fft linalg ndimage signal sparse spatial".split()}
ALL_UFUNCS = {**vars(scipy.special._ufuncs), **vars(scipy.special)}


def assert_both_orders(source, arrays, **names):
    function, point = objective(source, arrays, **names)
    assert_slope(function, point)
    assert_slope(along_a_direction(function, point), point, tolerance=1e-5)


def smooth_loops():
    for rules in RULES.values():
        for rule in rules:
            for dtype in {np.dtype("f8"), np.dtype("c16")}.intersection(rule.dtypes):
                loops = [x for x in rule.ufunc.types if x[0] == dtype.char]
                if set("dD") & set(loops[0].partition(">")[2] if loops else ""):
                    name = f"{rule.module}.{rule.name}-{dtype}"
                    yield pytest.param(rule.ufunc, loops[0].partition("-")[0], id=name)


def check_ufunc(ufunc, kinds, fixed=()):
    """Its operands lie on both sides of 0 and of 1, so that some are inside any domain."""
    rng, arrays, operands = np.random.default_rng(0), {}, []
    for name, kind in zip("xyz", kinds, strict=False):
        sizes = np.concatenate([rng.uniform(0.15, 0.85, 16), rng.uniform(1.15, 2.85, 16)])
        arrays[name] = rng.permutation(sizes) * rng.choice([1, 1, 1, -1], 32)
        if kind not in "dD":
            arrays[name] = rng.integers(-3, 4, 32)
        elif len(operands) in fixed:
            arrays[name] = abs(arrays[name]).astype("f4")
        operands.append(f"{name} + 0.5j * {name}[::-1]" if kind == "D" else name)
    assert_both_orders(f"ufunc({', '.join(operands)})", arrays, ufunc=ufunc)


@pytest.mark.parametrize(("ufunc", "kinds"), sorted(smooth_loops(), key=lambda x: x.id))
def test_each_formula(ufunc, kinds):
    if ufunc is not np.spacing:
        check_ufunc(ufunc, kinds)
    else:  # differences of so small a function say nothing
        assert lazyjit.grad(lambda x: np.spacing(x) * 1e20)(1.5) == 0


UNKNOWN_PLACES = {"betainc": (0, 1)} | dict.fromkeys(
    """chdtr chdtrc gammainc gammaincc gammaincinv iv ive jv kv kve pdtr pdtrc stdtr stdtrit yv
    _zeta""".split(),
    (0,),
)


@pytest.mark.parametrize("name", special.DERIVATIVES)
def test_each_ufunc_that_has_no_formula(name):
    ufunc = ALL_UFUNCS[name]
    check_ufunc(ufunc, "D" if name == "wofz" else "d" * ufunc.nin, UNKNOWN_PLACES.get(name, ()))


def test_an_unknown_partial_derivative_is_an_error():
    with pytest.raises(NotImplementedError, match=r"gammainc at test_rules.py:\d+"):
        lazyjit.grad(lambda a: scipy.special.gammainc(a, 2.0).sum())(np.ones(3))


# What these snippets do has no derivative, is too coarse for differences, or has a jump here.
NOT_SMOOTH = "f4 histogram .view( linalg.svd maximum.reduceat where=m n[4] sort_complex".split()


def smooth_parts(source):
    """A snippet without those of its results that are not smooth, or None if none is left."""
    *statements, last = source.split("; ")
    tree = ast.parse(last, mode="eval").body
    results = map(ast.unparse, tree.elts if isinstance(tree, ast.Tuple) else [tree])
    kept = [x for x in results if not any(word in f"{statements} {x}" for word in NOT_SMOOTH)]
    return "; ".join([*statements, ", ".join(kept)]) if kept else None


SNIPPETS = list(filter(None, map(smooth_parts, snippets.COMPILED + snippets.FUSED_WHEN_LARGE)))


@pytest.mark.parametrize("source", SNIPPETS)
def test_each_operation_of_the_table(source):
    arrays = {name: make() for name, make in harness.operands().items()}
    function, point = objective(source, arrays)
    assert_slope(function, point)


def operands():
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(2, 5, 5))
    return {
        "a": a, "b": b, "s": a @ a.T + 3 * np.eye(5) + 0.1 * b, "t": rng.normal(size=(7, 4)),
        "u": rng.normal(size=(2, 4, 4)) * 0.4 + 2 * np.eye(4), "v": rng.normal(size=5),
        "w": rng.normal(size=12), "k": rng.normal(size=(3, 2)), "big": rng.normal(size=(30, 40)),
        "i": np.array([0, 3, 3, 1, 0]), "m": rng.random(5) > 0.4, "line": rng.normal(size=1100),
    }  # fmt: skip


Z = "z = a + 1j * b; h = s + 0.3j * b; "
_FFTS = [kind + rank for kind in ("fft", "ifft", "rfft", "irfft") for rank in ("", "2", "n")]
_WAVES = "dct idct dctn idctn dst idst dstn idstn".split()
# Uses of each library call that has a rule.
CALLS = {
    "matmul": ["big @ big.T, big.T[:25] @ (big * 1j)", "np.where(big[:, :30] > 0, big @ big.T, 0)"],
    "numpy.sort": ["np.sort(t, 0), np.sort(w)"],
    "numpy.partition": ["np.sort(np.partition(w, 4)[:4]), np.partition(t, 2, 0)[2]"],
    "lazyjit._median": ["np.median(t, 0), np.median(w), np.median(u, (0, 2))"],
    "lazyjit._quantile": ["np.quantile(t, [0.1, 0.5, 1], 0), np.percentile(w, 33)"],
    "numpy.quantile numpy.percentile": ["np.quantile(w, 0.3, ()), np.percentile(w, [5], ())"],
    "numpy.convolve numpy.correlate": [
        f"{name}(w, v, {mode!r}), {name}(v[:4], w, {mode!r}), {name}(w * 1j, v[:4] + 1j, {mode!r})"
        for name in ("np.convolve", "np.correlate")
        for mode in ("full", "same", "valid")
    ] + ["np.convolve(line, big[0], 'same'), np.correlate(line, v)"],
    "numpy.interp": [
        "np.interp(w, np.sort(v), b[0]), np.interp(line, np.sort(w), w, 1, 2)",
        "np.interp(3 * w, v, b[0], period=4)",
    ],
    "lazyjit._reduceat": ["np.add.reduceat(t, [0, 2, 2, 5, 1]), np.add.reduceat(t, [1, 2], 1)"],
    "lazyjit._of_rows": [
        f"n = np.arange(30) % 9; [big[n == j].{name}(0) for j in range(9)]"
        for name in ("sum", "mean", "var", "std")
    ],
    " ".join(f"numpy.fft.{name}" for name in _FFTS[::3]): [
        f"np.fft.{name}(t, {n}, 0, {norm!r}), np.fft.{name}(t{' * (1 + 2j)' * (name[0] != 'r')})"
        for name in _FFTS[::3]
        for n, norm in ((None, None), (4, "ortho"), (17, "forward"))
    ],
    "numpy.linalg.solve": [
        Z + "np.linalg.solve(h, z), np.linalg.solve(u, t[0]), np.linalg.solve(s, v)",
        "np.linalg.solve(u, t.T), np.linalg.solve(u[0], u)",
    ],
    "numpy.linalg.inv numpy.linalg.det numpy.linalg.slogdet": [
        Z + f"np.linalg.{name}(h), np.linalg.{name}(u)" for name in ("inv", "det", "slogdet")
    ],
    "numpy.linalg.cholesky": [Z + "np.linalg.cholesky(h), np.linalg.cholesky(h, upper=True)",
                              "np.linalg.cholesky(np.eye(140) * 9 + line[:140, None] * line[:140])",
                              "np.linalg.cholesky(u), np.linalg.cholesky(s, upper=True)"],
    "numpy.linalg.eigh": [
        "e, q = np.linalg.eigh(u); e, q * q, np.linalg.eigh(a, 'U')[0]",
        Z + "e, q = np.linalg.eigh(z, 'U'); (q * np.exp(e)) @ q.conj().T",
    ],
    "numpy.linalg.eigvalsh": [Z + "np.linalg.eigvalsh(z), np.linalg.eigvalsh(u, 'U')"],
    "numpy.linalg.svd": [
        f"p, e, q = np.linalg.svd({x}); e, p * p, q * q" for x in ("t, False", "t.T, False", "u")
    ] + ["np.linalg.svd(t)[1], np.linalg.svd(t, compute_uv=False), np.linalg.norm(t, 2)"],
    "numpy.linalg.svdvals numpy.linalg.cond numpy.polyfit numpy.i0": [
        "np.linalg.svdvals(t), np.linalg.cond(s), np.polyfit(w[:7], t, 2), np.i0(v)"
    ],
    "numpy.nanmedian numpy.nanquantile numpy.nanpercentile": [
        "t[::3, 1] = np.nan; np.nanmedian(t, 0), np.nanquantile(t, [0.2, 1]), "
        "np.nanpercentile(t, 9, 1)"
    ],
    "numpy.linalg.pinv": [Z + "np.linalg.pinv(t), np.linalg.pinv(t.T), np.linalg.pinv(z[:3])"],
    "numpy.linalg.qr": ["np.linalg.qr(t), np.linalg.qr(u)[1]"],
    " ".join(f"scipy.fft.{name}" for name in _FFTS): [
        *(f"fft.{name}(t), fft.{name}(u, norm='ortho')" for name in _FFTS), "fft.rfftn(u, (3, 6))",
    ],
    " ".join(f"scipy.fft.{name}" for name in _WAVES): [
        f"[fft.{name}(t, {kind}, norm=x) for x in (None, 'ortho', 'forward')]"
        for name in _WAVES for kind in ((2, 3, 4) if len(name) == 3 else (2,))
    ] + ["fft.dct(t, 1, 9, 0, 'ortho'), fft.dstn(u, s=(3, 6)), fft.idct(t, n=3)"],
    " ".join(f"scipy.linalg.{x}" for x in "inv det pinv svdvals expm circulant eigvalsh".split()): [
        "linalg.inv(a), linalg.det(a), linalg.pinv(t), linalg.svdvals(t), linalg.circulant(v)",
        Z + "linalg.expm(a), linalg.expm(z / 3), linalg.eigvalsh(a, lower=False)",
    ],
    "scipy.linalg.svd": ["p, e, q = linalg.svd(t, False); e, p * p, q * q"],
    "scipy.linalg.eigh": ["e, q = linalg.eigh(a); e, q * q, linalg.eigh(a, eigvals_only=True)"],
    "scipy.linalg.toeplitz": ["linalg.toeplitz(v), linalg.toeplitz(v, w)"],
    "scipy.linalg.solve_triangular": [
        Z + f"linalg.solve_triangular(h, z, {trans}, {lower}), linalg.solve_triangular(s, v)"
        for trans, lower in ((0, True), (1, False), ("'C'", True))
    ] + ["linalg.solve_triangular(s, b, unit_diagonal=True)"],
    "scipy.linalg.cholesky": [Z + "linalg.cholesky(h), linalg.cholesky(s, lower=True)"],
    "scipy.linalg.cho_factor scipy.linalg.cho_solve": [
        Z + "linalg.cho_solve(linalg.cho_factor(s), v)",
        Z + "linalg.cho_solve(linalg.cho_factor(h, True), z)",
    ],
    "scipy.linalg.solve": [
        Z + "linalg.solve(a, v), linalg.solve(h, z, assume_a='pos')",
        "linalg.solve(s, b, lower=True, assume_a='sym')",
    ],
    "scipy.linalg.solve_banded": [
        "ab = a[:4] + np.array([[0], [4], [0], [0]]); "
        "linalg.solve_banded((2, 1), ab, v), linalg.solve_banded((1, 1), ab[:3], b)"
    ],
    "scipy.spatial.cdist": [
        "[spatial.distance.cdist(t, u[0], x) for x in ('sqeuclidean', 'cityblock')]",
        "spatial.distance.cdist(t, t)",
    ],
    " ".join(f"scipy.ndimage.{x}" for x in """gaussian_filter gaussian_filter1d gaussian_laplace
        laplace uniform_filter uniform_filter1d""".split()): [
        "ndimage.gaussian_filter(t, 1.5), ndimage.gaussian_filter1d(t, 1, 0, 2, mode='wrap')",
        "ndimage.gaussian_laplace(t, 1), ndimage.laplace(t, mode='constant', cval=2)",
        "ndimage.uniform_filter(t), ndimage.uniform_filter1d(w, 5)",
    ],
    " ".join(f"scipy.ndimage.{x}{y}" for x in ("convolve", "correlate") for y in ("", "1d")): [
        f"ndimage.{name}(t, k, mode={mode!r}, cval=1), ndimage.{name}1d(t, v[:4], 0, mode={mode!r})"
        for name in ("convolve", "correlate")
        for mode in ("reflect", "mirror", "nearest", "wrap", "constant")
    ],
    " ".join(f"scipy.signal.{x}" for x in """convolve convolve2d correlate correlate2d fftconvolve
        oaconvolve""".split()): [
        f"[signal.{name}(t, k, x) for x in ('full', 'same', 'valid')], signal.{name}(k, t, 'same')"
        for name in "convolve convolve2d correlate correlate2d fftconvolve oaconvolve".split()
    ],
    "scipy.signal.lfilter": [
        "signal.lfilter(v, np.array([2, 0.3, 0.1]) + 0.1 * v[:3], t, 0)",
        "signal.lfilter([1], [1, -0.3 * v[0]], w)",
    ],
    "roll sparse_matmul ufunc": [],  # these have tests of their own
}  # fmt: skip


def test_every_library_call_has_an_example():
    assert sorted(" ".join(CALLS).split()) == sorted(routines.RULES)


@pytest.mark.parametrize("source", [source for group in CALLS.values() for source in group])
def test_each_library_call(source):
    assert_both_orders(source, operands(), **SCIPY)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_products(form):
    matrix = scipy.sparse.csr_array(np.tril(operands()["t"])).asformat(form)
    assert_both_orders("matrix @ v[:4], matrix @ u[0], t.T @ matrix", operands(), matrix=matrix)


@pytest.mark.parametrize(
    "source",
    [
        "t.prod(0), t.prod(), np.cumprod(w), np.cumprod(t, 1)",
        "t.max(0), t.min(), np.nanmax(t, 1), np.maximum.accumulate(w), np.fmin.accumulate(t)",
        "np.logaddexp.reduce(t), np.logaddexp2.reduce(w), np.logaddexp.accumulate(t, 1)",
        "np.maximum.at(a, i, b); np.multiply.at(v, i, s[0]); np.logaddexp.at(w, i, v); a, v, w",
        "a[i] = b; v[i] = s[0]; t[i, i] = v; a, v, t",
        "np.lib.stride_tricks.sliding_window_view(big * big, (6, 7))[::2].max((2, 3))",
        "np.lib.stride_tricks.sliding_window_view(big * big, (7, 5)).max((2, 3))",
        "np.lib.stride_tricks.sliding_window_view(np.sin(big), (3, 2))[:, ::3] ** 2",
        "np.concatenate([v[m], w]), np.diff(v[m]) ** 2, a[:, m] ** 2, np.delete(w, i) ** 2",
        "v[m] = w[: m.sum()] ** 2; np.place(b[0], m, w); np.put(a, i, w[:5]); v, a, b",
        "np.insert(v, [1, 3], w[:2]) ** 2, np.repeat(v, i) ** 2, np.pad(v, 9, 'reflect') ** 2",
        "np.linalg.lstsq(t, w[:7]), np.linalg.lstsq(t.T, u[0]), np.linalg.lstsq(t, t * t)",
        "w[np.flatnonzero(v > 0)] ** 2, w[np.nonzero(v)[0][1:]], np.exp(1j * v[0])",
    ],
)
def test_combinations_and_rearrangements(source):
    assert_both_orders(source, operands())


def test_products_with_zeros_have_exact_derivatives():
    point = {"v": np.array([2.0, 0, 3, 0, 5]), "w": np.array([2.0, 0, 3])}
    assert_both_orders("v.prod(), w.prod(), np.cumprod(v)", point)
