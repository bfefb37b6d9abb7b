"""A JIT for NumPy: put `@lazyjit.trace` on a function and change nothing else."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

import numpy as _numpy  # noqa: F401  (threadpoolctl finds our threads by NumPy's library)

from lazyjit import metrics
from lazyjit.backends import threads as _threads  # noqa: F401  (registers with threadpoolctl)
from lazyjit.collector import paused as _collector_paused
from lazyjit.settings import describe_options, get_option, options, set_option

__version__ = "0.1.0"
__all__ = [
    "CompileWarning",
    "FallbackError",
    "Traced",
    "describe_options",
    "dump_ir",
    "get_option",
    "grad",
    "lazy",
    "metrics",
    "options",
    "profile",
    "set_option",
    "sync",
    "trace",
    "units",
    "value_and_grad",
]

# Each part of the compiler is imported on first use, to keep `import lazyjit` quick.
_DEFERRED = {
    "CompileWarning": "runtime.cache",
    "FallbackError": "frontend",
    "Traced": "tracing",
    "dump_ir": "explain",
    "grad": "tracing.differentiation",
    "lazy": "frontend",
    "profile": "profiler",
    "sync": "frontend",
    "trace": "tracing",
    "units": "units",
    "value_and_grad": "tracing.differentiation",
}

if TYPE_CHECKING:
    from lazyjit import units
    from lazyjit.explain import dump_ir
    from lazyjit.frontend import FallbackError, lazy, sync
    from lazyjit.profiler import profile
    from lazyjit.runtime.cache import CompileWarning
    from lazyjit.tracing import Traced, trace
    from lazyjit.tracing.differentiation import grad, value_and_grad
else:

    def __getattr__(name):
        if name not in _DEFERRED:
            raise AttributeError(f"module 'lazyjit' has no attribute {name!r}")
        with _collector_paused():  # importing makes many objects and no garbage
            module = _import_module(f"lazyjit.{_DEFERRED[name]}")
        globals()[name] = module if name == _DEFERRED[name] else getattr(module, name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
