"""SciPy's routines as steps of a plan: their results, effects, errors, warnings and settings."""

import pickle
import re

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.operations import scipy_routines
from tests.routines.programs import compare, function_of, scipy
from tests.warnings.hearing import heard

pytestmark = pytest.mark.usefixtures("on_numpy")


@pytest.fixture
def on_numpy():
    lazyjit.set_option("backend", "numpy")


def arrays(rng):
    a, b = rng.normal(size=(2, 45, 45))
    s = a @ a.T + 45 * np.eye(45)
    return {
        "a": a, "b": np.asfortranarray(b), "s": s, "t": rng.normal(size=(47, 43)), "m": a > 0,
        "v": rng.normal(size=45), "x": rng.normal(size=(3, 70)).astype("f4"), "w": rng.random(5),
        "k": rng.random((3, 3)), "i": rng.integers(0, 200, (9, 50)).astype("u1"), "z": a + 1j * b,
        "bands": np.vstack([np.ones(45), np.full(45, 9.0)]), "sigma": rng.uniform(1, 2),
        "places": rng.uniform(0, 44, (2, 77)), "out": np.ones((45, 45)),
    }  # fmt: skip


_FILTERS = "black_tophat grey_closing grey_dilation grey_erosion grey_opening maximum_filter \
maximum_filter1d median_filter minimum_filter minimum_filter1d morphological_gradient \
morphological_laplace uniform_filter uniform_filter1d white_tophat spline_filter spline_filter1d"
_GAUSSIANS = "gaussian_filter gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace shift"
_OF_MATRIX = "coshm cosm det expm hessenberg inv lu lu_factor pinv polar qr rq \
sinhm sinm svd svdvals tanhm tanm"
CALLS = {
    "fft": {
        "fft ifft irfft hfft dct idct dst idst": ["x", "z, n=50, axis=0", "b, norm='ortho', n=7"],
        "rfft ihfft": ["x", "b, 64, 0", "i"],
        "fft2 ifft2 fftn ifftn irfft2 irfftn hfft2 hfftn": ["z", "x, (8, 91)"],
        "dctn idctn dstn idstn": ["z", "x, 3, (8, 91)"],
        "rfft2 rfftn ihfft2 ihfftn": ["t", "b, s=[30], axes=[0]"],
        "fht ifht": ["v, 0.1, 0.0"],
    },
    "ndimage": {
        _FILTERS: ["b, 3", "i, 2, output='f4'", "a, 3, output=out"],
        _GAUSSIANS: ["i, sigma, mode='constant', cval=sigma", "b, 1.5, output=out"],
        "binary_closing binary_dilation binary_erosion binary_opening binary_propagation": ["m"],
        "convolve correlate": ["i, k", "z, [[1, 2], [3, 4]], None, 'wrap'"],
        "convolve1d correlate1d": ["x, w", "i, [1, -1], 0"],
        "laplace prewitt sobel": ["i", "b, output=out"],
        "affine_transform": ["a, k[:2, :2], sigma"],
        "map_coordinates": ["a, places, order=1"],
    },
    "linalg": {
        _OF_MATRIX: ["a[:9, :9] / 9"],
        "circulant hankel toeplitz": ["v"],
        "inv lu_factor qr svd pinv": ["b", "z"],
        "cho_factor cholesky eigh eigvalsh pinvh": ["s", "s.T, lower=True"],
        "qr": ["t, mode='economic', pivoting=True"],
        "svd": ["t, False"],
        "solve solve_triangular": ["s, v", "s, b, lower=True"],
        "solve_continuous_lyapunov": ["s, a"],
        "solve_sylvester": ["s, s, a"],
        "cho_solve": ["linalg.cho_factor(s), v"],
        "lu_solve": ["linalg.lu_factor(a), b"],
        "cholesky_banded": ["bands"],
        "cho_solve_banded": ["(bands, False), v"],
        "solveh_banded": ["bands, v"],
        "solve_banded": ["(0, 1), bands, b"],
        "solve_circulant solve_toeplitz": ["s[0], v"],
    },
    "signal": {
        "convolve correlate fftconvolve oaconvolve": ["v, w", "t, k, 'same'", "x[0], w, 'valid'"],
        "convolve2d correlate2d": ["t, k", "t, k, mode='same', boundary='wrap'"],
        "filtfilt lfilter": ["*signal.butter(3, 0.2), x"],
        "sosfilt sosfiltfilt": ["signal.butter(4, 0.2, output='sos'), x"],
        "medfilt medfilt2d": ["t"],
        "savgol_filter": ["x, 7, 2"],
    },
    "special": {
        "logsumexp": ["a", "b, 0", "x, (0, 1), keepdims=True", "i, 1", "a, 0, abs(b)"],
        "softmax log_softmax": ["a", "b, 0", "x, axis=-1", "i / 1"],
    },
    "spatial.distance": {"cdist": ["a, t.T[:, :45], 'cityblock'"]},
}
EXAMPLES = {}
for module, groups in CALLS.items():
    for names, spellings in groups.items():
        for name in names.split():
            EXAMPLES.setdefault(f"{module}.{name}", []).extend(spellings)


def test_every_step_has_an_example():
    entries = (entry for group in scipy_routines.ROUTINES.values() for entry in group)
    assert {f"{x.module}.{x.name}" for x in entries if x.rule} == {f"scipy.{x}" for x in EXAMPLES}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_routine_is_a_step_with_scipys_results(name):
    for spelling in EXAMPLES[name]:
        has_gaps = name.endswith(
            ("fht", "cosm", "sinm", "solve_circulant", "filtfilt")
        )  # which a step closes
        compare(
            f"{name}({spelling}){' * 1' * has_gaps}",
            arrays,
            exact=not name.startswith(("linalg", "special")),
            calls=2,
        )


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    "source",
    [
        "abs(fft.rfft(np.tile(t, (20, 2)) * 2, axis=1)), fft.dct(np.tile(t, (2, 20)), axis=0)",
        "fft.fft2(np.tile(z, (6, 6)) + 1).real.sum(0)",
        "p, q = linalg.lu_factor(a + 1); p * 2, q + 1, special.jv(1, np.tile(t, (3, 7)).T)",
    ],
)
def test_steps_stand_between_kernels_on_any_number_of_threads(backend, source):
    with lazyjit.options(backend=backend, threads=3):
        compare(source, arrays, exact=False)


@pytest.mark.parametrize(
    "source",
    [
        "fft.fft(z, overwrite_x=True)",
        "linalg.cho_factor(np.asfortranarray(s), overwrite_a=True), linalg.inv(b, True)",
        "ndimage.laplace(a, output=a)",
        "ndimage.median_filter(a[1:], 3, output=a[:-1])",
        "linalg.eigh(s, subset_by_value=(0, 60)), linalg.sqrtm(s), ndimage.label(m)",
        "ndimage.zoom(a, 1.5), linalg.lstsq(t, t[:, 0]), fft.fft(v[:0], 4)",
    ],
)
def test_what_cannot_be_foreseen_is_left_to_scipy(source):
    with lazyjit.options(backend="numpy"):
        compare(source, arrays, exact=False, steps=False)


def test_a_routine_gets_a_copy_where_the_program_makes_one():
    """Some crash on a reversed view, which a plan could pass in place of its copy."""
    with lazyjit.options(backend="cpu"):
        compare(
            "linalg.inv(s[::-1, ::-1].copy()), linalg.qr(t, mode='raw')[1]",
            arrays,
            exact=False,
            steps=False,
        )


def test_a_flag_to_overwrite_that_has_no_effect_is_no_obstacle():
    compare("fft.rfft(a * 2, overwrite_x=True), linalg.inv(a, overwrite_a=False)", arrays)


@pytest.mark.parametrize(
    "source",
    [
        "special.jv(v, a), special.iv(2, x), special.gammainc(sigma, abs(b)), special.wofz(z)",
        "special.sici(b), special.airy(x), special.hyp1f1(1, 2.5, v[0]), special.erf(z)",
        "special.struve(1, abs(a), out=out), special.eval_legendre(3, v), special.yn(i, 9.0)",
        "special.jv.outer(w, v), special.k1(abs(a), dtype='f4')",
    ],
)
def test_a_ufunc_with_no_formula_is_a_step(source):
    compare(source, arrays)


@pytest.mark.parametrize(
    "source",
    [
        "np.linalg.cond(a), np.linalg.matrix_rank(t), np.linalg.svdvals(t), np.i0(x)",
        "np.nanmedian(np.where(m, a, np.nan), 0), np.nanpercentile(b, [5, 50], axis=1)",
        "np.nanquantile(x, 0.3), np.polyfit(v, b, 2), np.sort_complex(z)",
    ],
)
def test_numpys_rarer_functions_are_steps(source):
    compare(source, arrays, exact=False)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_exponential_sums_have_scipys_edge_cases(name):
    plain, inf = function_of(f"special.{name}(x, axis=-1)", "x"), np.inf
    traced = lazyjit.trace(plain)
    for row in [0, -50], [3, 3], [inf, 1], [-inf, 1], [-inf, -inf], [np.nan, inf], [1e308, -1e308]:
        (got, ours), (want, theirs) = (heard(f, np.array([row], float)) for f in (traced, plain))
        np.testing.assert_allclose(got, want, rtol=1e-15)
        assert [said[:2] for said in ours] == [said[:2] for said in theirs]


def outcomes(source, *calls):
    """What the plain and the traced function give, raise, warn of and write, for each call."""
    plain = function_of(source, ["a", "out"])
    for function in (plain, lazyjit.trace(plain)):
        seen = []
        for a in calls:
            out = np.zeros(3)
            seen.append((heard(attempted, function, a, out), out.tolist()))
        yield seen


def attempted(function, *args):
    try:
        return np.shape(function(*args))
    except Exception as error:
        return type(error), str(error)


GOOD = np.eye(3) + 1
BAD = [GOOD, GOOD, -GOOD, GOOD * np.nan, np.ones((3, 3)), np.diag([1, 1, 1e-18]) + 1e-19, GOOD]


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    "source",
    [
        "out[0] = 1; c = linalg.cholesky(a * 2); out[1] = 2; 1 / c.sum()",
        "out[0] = 1; linalg.cholesky(a); out[1] = 2; 0",
        "y = np.log(a - 1); linalg.solve(a, out + 1) + y",
        "p = linalg.lu_factor(a); linalg.lu_solve(p, a), 0 * a",
        "linalg.inv(a)",
    ],
)
def test_errors_and_warnings_are_scipys_on_every_replay(backend, source):
    with lazyjit.options(backend=backend):
        want, got = outcomes(source, *BAD)
    assert got == want
    assert len({repr(outcome) for outcome in want}) > 1


def test_an_error_reaches_the_functions_own_handler():
    @lazyjit.trace
    def is_definite(a):
        try:
            scipy.linalg.cholesky(a + 0)
        except np.linalg.LinAlgError:
            return False
        return True

    assert [is_definite(a) for a in (GOOD, GOOD, -GOOD, GOOD)] == [True, True, False, True]


@pytest.mark.parametrize("name", ["gammaln", "k1"])
def test_the_error_state_of_special_functions_is_heeded(name):
    traced = lazyjit.trace(function_of(f"special.{name}(x)", ["x"]))
    zeros = np.zeros(40_000)
    for _ in range(3):
        assert traced(zeros)[0] == np.inf
    with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        traced(zeros)


def test_another_backend_of_the_transforms_gets_its_calls():
    class Sevens:
        __ua_domain__ = "numpy.scipy.fft"
        __ua_function__ = staticmethod(lambda _, args, kwargs: np.full(len(args[0]), 7.0))

    traced, x = lazyjit.trace(function_of("fft.fft(x + 1) * 2", ["x"])), np.zeros(40_000)
    assert [traced(x)[0] for _ in range(3)] == [80_000] * 3
    with scipy.fft.set_backend(Sevens):
        assert [traced(x)[0] for _ in range(3)] == [14] * 3
    assert traced(x)[0] == 80_000


def test_a_replaced_routine_is_the_users_own_function(monkeypatch):
    traced, calls = lazyjit.trace(function_of("linalg.inv(a + 1)", ["a"])), []
    traced(GOOD)

    def inv(a):
        calls.append(1)
        return a

    monkeypatch.setattr(scipy.linalg, "inv", inv)
    assert [traced(GOOD)[0, 0] for _ in range(3)] == [3] * 3
    assert len(calls) == 3


def test_a_step_can_be_pickled():
    x = lazyjit.lazy(np.linspace(1, 2, 5))
    op = lazyjit.frontend.pending_node(scipy.special.jv(1, x)).op
    assert pickle.loads(pickle.dumps(op)) == op


@pytest.mark.parametrize(
    "source",
    [
        "np.unique(t.astype(int) % 2, return_counts=True)[1] * 2",
        "np.linalg.lstsq(t, t[:, 0] + 1)[0] * 2",
        "np.argwhere(t * 0 == 0).sum(0)",
        "linalg.lstsq(t, t[:, 0] + 1)[0] * ndimage.zoom(t, 2, order=0).sum()",
        "linalg.lapack.dpotrf(linalg.blas.dsyrk(2.0, t * 2, trans=1))[0] + 1",
    ],
)
def test_a_routine_whose_shape_is_not_foreseen_replays(source):
    def tall(rng):
        return {"t": rng.normal(size=(9000, 4))}

    assert compare(source, tall, exact=False, steps=False)["Replay"] == 1


@pytest.mark.parametrize(
    "call", ["fft.dct(a * 2)", "linalg.inv(a * 2)", "ndimage.sobel(a * 2)", "special.k1(a * 2)"]
)
def test_an_operand_that_the_program_drops_is_not_kept(call):
    traced = lazyjit.trace(function_of(f"{call} + 1", "a"))
    traced(GOOD)
    assert re.search(r"RunGraph\(\[\w+\],", traced._dispatcher.dump())
