"""Say whose code a function is: the user's, or a library's, which traces may enter or not.

Entering any Python function gives the right result. So a package is closed only because its code
never reaches a kernel, and is quicker or safer as it was written.
"""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from functools import cache, lru_cache
from types import FunctionType

_KEPT_FILES = 4096
_FROZEN = "<frozen "  # how the files of some of the standard library's modules are named

_CLOSED = frozenset(
    # lazyjit records NumPy's functions whole.
    "lazyjit numpy "
    # Tables, other kinds of array, and compilers
    "awkward cudf cupy dask distributed duckdb geopandas ibis jax jaxlib llvmlite modin mxnet "
    "numba numexpr pandas polars pyarrow pyspark pytensor sparse sympy tensorflow torch xarray "
    # Files, networks, processes and displays
    "PIL aiohttp bokeh boto3 botocore click cloudpickle fsspec h5py httpx imageio joblib loguru "
    "matplotlib mlflow mpi4py mpl_toolkits netCDF4 plotly psutil ray requests rich seaborn "
    "sqlalchemy tables threadpoolctl tqdm urllib3 wandb yaml zarr zmq "
    # Readers of their callers' variables
    "formulaic icecream patsy "
    # Tools for tests, debugging and notebooks
    "IPython _pytest coverage debugpy hypothesis ipykernel mock pluggy pytest".split()
)
# The standard library is closed, but for these modules and functions, which only move values about.
_OPEN_MODULES = frozenset(
    "collections collections.abc contextlib dataclasses functools numbers types typing".split()
)
_OPEN_FUNCTIONS = {
    "inspect": (
        *("BoundArguments.", "Parameter.", "Signature."),
        *("isbuiltin", "isclass", "isfunction", "isgenerator", "ismethod", "ismodule"),
    ),
    "joblib._parallel_backends": (
        "AutoBatchingMixin.__init__",
        "LokyBackend.effective_n_jobs",
        "ParallelBackendBase.__init__",
    ),
    "joblib.parallel": (
        "_get_active_backend",
        "_get_config_param",
        "effective_n_jobs",
        "get_active_backend",
    ),
    "os": ("_Environ.__getitem__", "_createenviron.", "getenv"),
    "numpy._array_api_info": ("",),
    "numpy._core._asarray": ("require",),
    "numpy._core.numeric": ("normalize_axis_tuple",),
    "numpy.lib._function_base_impl": ("asarray_chkfinite",),
    "numpy.ma.core": ("getmask", "isMaskedArray", "is_masked"),
}
_SPARSE_MATRICES = "scipy.sparse._"  # their methods are thin covers of compiled code


def _folders(*names: str) -> tuple[str, ...]:
    # On Windows, one folder may be spelt with either slash and in either case.
    return tuple(os.path.join(os.path.normcase(name), "") for name in names)


@cache
def _site_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return _folders(
        paths["purelib"], paths["platlib"], *site.getsitepackages(), site.getusersitepackages()
    )


@cache
def _standard_folders() -> tuple[str, ...]:
    return _folders(*map(sysconfig.get_paths().__getitem__, ("stdlib", "platstdlib")))


@lru_cache(_KEPT_FILES)
def _is_standard(filename: str) -> bool:
    path = os.path.normcase(filename)
    is_there = path.startswith(_standard_folders()) and not path.startswith(_site_folders())
    return filename.startswith(_FROZEN) or (is_there and "site-packages" not in path)


@lru_cache(64)
def _installed_in(folder: str) -> frozenset[str]:
    """The packages and modules that an installer has put in a folder, as `pip --target` does."""
    found: set[str] = set()
    try:
        for name in os.listdir(folder):
            if name.endswith(".dist-info"):
                with open(os.path.join(folder, name, "RECORD"), encoding="utf-8") as record:
                    found.update(line.partition(",")[0].partition("/")[0] for line in record)
    except (OSError, ValueError):
        pass
    return frozenset(found)


@lru_cache(_KEPT_FILES)
def is_installed(filename: str) -> bool:
    """Whether a file is part of Python, or of a package that was installed anywhere."""
    if _is_standard(filename) or os.path.normcase(filename).startswith(_site_folders()):
        return True
    folder, top = os.path.split(filename)
    while top and os.path.isfile(os.path.join(folder, "__init__.py")):
        folder, top = os.path.split(folder)
    return bool(folder) and top in _installed_in(folder)


def package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def is_users(function: FunctionType) -> bool:
    """Whether it is neither installed, nor part of a closed package wherever that is."""
    return package_of(function) not in _CLOSED and not is_installed(function.__code__.co_filename)


def is_entered(function: object) -> bool:
    """Whether it is a Python function that traces run under hooks."""
    if type(function) is not FunctionType:
        return False
    module, code = str(function.__globals__.get("__name__")), function.__code__
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names and _is_standard(code.co_filename):
        is_open = module in _OPEN_MODULES
    else:
        is_method = module.startswith(_SPARSE_MATRICES) and "." in code.co_qualname
        is_open = package not in _CLOSED and not is_method
    return is_open or code.co_qualname.startswith(_OPEN_FUNCTIONS.get(module, ()))
