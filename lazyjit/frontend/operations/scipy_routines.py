"""The table of SciPy's pure routines. It goes by their names, and so never imports SciPy."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.backends import threads
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit, probes, routine_steps
from lazyjit.frontend.building.arguments import integer, integers
from lazyjit.frontend.building.operands import as_lazy, as_target
from lazyjit.frontend.building.probes import ExpectedArray
from lazyjit.frontend.concrete import scipy_state
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.frontend.operations import exponential_sums, image_filters
from lazyjit.frontend.operations.foreseen import Given, forecast_of, parameters_of, pure, step
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported, Unusual

_FEWEST_FOR_WORKERS = 1 << 16
_LONGEST_TRIED = 8


def _with_workers(call: Function, targets: Sequence[Any], operands: Sequence[np.ndarray]) -> None:
    targets[0][...] = call(*operands, workers=threads.count())


def transform(given: Given) -> Any:
    """Threads share a large one, unless it is given `workers`."""
    given, name = given.by_keyword(), given.function.__name__
    x = as_lazy(given.get("x"))
    is_single = "n" in parameters_of(given.function)
    sizes, axes = map(given.get, ("n", "axis") if is_single else ("s", "axes"))
    lengths = None if sizes is None else [integer(sizes)] if is_single else list(integers(sizes))
    if axes is None and not is_single:
        axes = range(x.ndim) if lengths is None else range(-len(lengths), 0)
    axes = normalize_axis_tuple(integer(axes) if is_single else integers(axes), x.ndim)
    if not axes:
        raise Unusual("there is no axis")
    tried = given
    if lengths is None:
        lengths = [x.shape[axis] for axis in axes]
        if name.startswith(("irfft", "hfft")):
            lengths[-1] = 2 * (lengths[-1] - 1)
    elif given.get("overwrite_x"):
        raise Unsupported("it may overwrite its operand")
    else:
        short = [min(length, _LONGEST_TRIED) for length in lengths]
        tried = given.replaced("n", short[0]) if is_single else given.replaced("s", short)
    if min(lengths) < 1:
        raise Unusual("the lengths must be positive")
    if name.startswith(("rfft", "ihfft")):
        lengths[-1] = lengths[-1] // 2 + 1
    changed = dict(zip(axes, lengths, strict=True))
    shape = tuple(changed.get(axis, n) for axis, n in enumerate(x.shape))
    is_shared = given.get("workers") is None and x.size >= _FEWEST_FOR_WORKERS
    free = [axis for axis in range(x.ndim) if is_shared and axis not in changed]
    fill = _with_workers if is_shared else routine_steps.copy_results
    given, tried = given.replaced("x", x), tried.replaced("x", x)
    return step(given, may_fail=False, shape=shape, tried=tried, free=free, fill=fill)


def _into_output(call: Function, targets: Sequence[Any], operands: Sequence[np.ndarray]) -> None:
    call(*operands, output=targets[0])


def image_filter(given: Given) -> Any:
    """`output=` is a dtype, or an array apart from the operands."""
    given = given.by_keyword()
    target = given.get("output")
    if isinstance(target, np.ndarray):
        target = as_target(target)
        given = given.replaced("output", target.dtype)
        arrays = [x for x in leaves(dict(given.kwargs)) if isinstance(x, Lazy)]
        own = target._storage
        storages = [own, *(current.recorder.bindings.aliases(own) if own.exposed else ())]
        if any(x._storage in storages for x in arrays):
            raise Unsupported("output= may overlap an operand")
    (expected,) = forecast_of(given).results
    assert isinstance(expected, ExpectedArray)
    if (result := image_filters.fused(given, expected.dtype)) is None:
        # The values of a footprint, a table or a run-time number may be ones that SciPy refuses.
        others = probes.opened(*given.replaced("input", None))[1]
        may_fail = bool(others) and "weights" not in given.kwargs
        result = step(given, may_fail=may_fail, fill=_into_output)
    if not isinstance(target, Lazy):
        return result
    if (target.shape, target.dtype) != (result.shape, result.dtype):
        raise Unusual("output= has another shape or dtype than the result")
    emit.write(target, result)
    return target


def convolution(given: Given) -> Any:
    """Over all axes."""
    first, second = (as_lazy(given.get(name)) for name in ("in1", "in2"))
    if given.get("axes") is not None or first.ndim != second.ndim or not first.ndim:
        raise Unusual("the operands must be convolved over all of their axes")
    pairs = list(zip(first.shape, second.shape, strict=True))
    shapes = {
        "full": tuple(m + n - 1 for m, n in pairs),
        "same": first.shape,
        "valid": tuple(abs(m - n) + 1 for m, n in pairs),
    }
    if given.get("mode") not in shapes:
        raise Unusual("this mode= is not supported")
    given = given.replaced("in1", first).replaced("in2", second)
    return step(given, may_fail=False, shape=shapes[given.get("mode")])


class Routine(NamedTuple):
    """An entry of the table."""

    module: str
    name: str
    rule: Callable[[Given], Any] | None  # without one, SciPy runs it between two graphs
    # The parameters whose value neither shapes the result nor has to be known.
    numbers: frozenset[str] = frozenset()


ROUTINES: dict[str, list[Routine]] = {}  # by name


def define(module: str, names: str, rule: Callable[[Given], Any] | None, numbers: str = "") -> None:
    for name in names.split():
        entry = Routine(f"scipy.{module}", name, rule, frozenset(numbers.split()))
        ROUTINES.setdefault(name, []).append(entry)


def find(function: Any) -> Routine | None:
    """The entry of a function that is known to be SciPy's own."""
    if name := scipy_state.lapack_name(function):
        return Routine("scipy.linalg.lapack", name, None)
    for entry in ROUTINES.get(function.__name__, ()):
        namespace = getattr(sys.modules.get(entry.module), "__dict__", {})
        if namespace.get(entry.name) is function:
            return entry
    return None


def symbolic_places(entry: Routine, function: Function) -> set[int | str]:
    """The positions and keywords of the numbers that may change from one replay to the next."""
    names = parameters_of(function) if entry.numbers else {}
    return {key for pair in enumerate(names) if pair[1] in entry.numbers for key in pair}


define(
    "fft",
    """fft fft2 fftn ifft ifft2 ifftn rfft rfft2 rfftn irfft irfft2 irfftn hfft hfft2 hfftn
    ihfft ihfft2 ihfftn dct dctn idct idctn dst dstn idst idstn""",
    transform,
)
define("fft", "fht ifht", pure)
define(
    "ndimage",
    """affine_transform binary_closing binary_dilation binary_erosion binary_opening
    binary_propagation black_tophat convolve convolve1d correlate correlate1d gaussian_filter
    gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace grey_closing grey_dilation
    grey_erosion grey_opening laplace map_coordinates maximum_filter maximum_filter1d median_filter
    minimum_filter minimum_filter1d morphological_gradient morphological_laplace prewitt shift sobel
    spline_filter spline_filter1d uniform_filter uniform_filter1d white_tophat""",
    image_filter,
    "cval offset shift sigma",
)
define(
    "linalg",
    """cho_factor cho_solve cho_solve_banded cholesky cholesky_banded circulant coshm cosm det eigh
    eigvalsh expm hankel hessenberg inv lu lu_factor lu_solve pinv pinvh polar qr rq
    sinhm sinm solve solve_banded solve_circulant solve_continuous_lyapunov solve_sylvester
    solve_toeplitz solve_triangular solveh_banded svd svdvals tanhm tanm toeplitz""",
    pure,
)
define("signal", "convolve convolve2d correlate correlate2d fftconvolve oaconvolve", convolution)
define("signal", "filtfilt lfilter medfilt medfilt2d savgol_filter sosfilt sosfiltfilt", pure)
define("special", "logsumexp", exponential_sums.logsumexp)
define("special", "softmax log_softmax", exponential_sums.softmax)
define("spatial.distance", "cdist", pure)

# The shape or the dtype of these depends on the data, or follows no simple rule.
define(
    "ndimage",
    """binary_fill_holes binary_hit_or_miss center_of_mass distance_transform_bf
    distance_transform_cdt distance_transform_edt extrema fourier_ellipsoid fourier_gaussian
    fourier_shift fourier_uniform histogram iterate_structure label maximum maximum_position mean
    median minimum minimum_position percentile_filter rank_filter rotate standard_deviation sum
    sum_labels variance watershed_ift zoom""",
    None,
)
define(
    "linalg",
    """bandwidth block_diag eig eig_banded eigh_tridiagonal eigvals eigvals_banded
    eigvalsh_tridiagonal expm_frechet fractional_matrix_power ishermitian issymmetric khatri_rao
    ldl logm lstsq matmul_toeplitz matrix_balance norm null_space orth orthogonal_procrustes qz
    schur signm solve_continuous_are solve_discrete_are solve_discrete_lyapunov sqrtm
    subspace_angles""",
    None,
)
define("signal", "decimate find_peaks lfilter_zi resample_poly sosfilt_zi upfirdn", None)
define("spatial.distance", "pdist squareform", None)

# These are nearly always given plain numbers, and their results are then constants of the call.
define("fft", "fftfreq rfftfreq next_fast_len prev_fast_len", None)
define("ndimage", "generate_binary_structure", None)
define("linalg", "dft hadamard helmert hilbert", None)
define("signal", "bessel butter cheby1 cheby2 ellip firwin get_window iirnotch savgol_coeffs", None)
define(
    "signal.windows",
    "bartlett blackman blackmanharris boxcar flattop gaussian hamming hann kaiser triang tukey",
    None,
)
define(
    "special", "roots_chebyt roots_hermite roots_hermitenorm roots_laguerre roots_legendre", None
)
