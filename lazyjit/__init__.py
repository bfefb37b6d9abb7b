"""A JIT for NumPy: put `@lazyjit.trace` on a function and change nothing else."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from lazyjit import metrics as metrics
from lazyjit.backends import threads as _threads  # noqa: F401  (registers with threadpoolctl)
from lazyjit.frontend import FallbackError as FallbackError
from lazyjit.frontend import lazy as lazy
from lazyjit.frontend import sync as sync
from lazyjit.runtime.cache import CompileWarning as CompileWarning
from lazyjit.settings import describe_options as describe_options
from lazyjit.settings import get_option as get_option
from lazyjit.settings import options as options
from lazyjit.settings import set_option as set_option
from lazyjit.tracing import Traced as Traced
from lazyjit.tracing import trace as trace

__version__ = "0.1.0"

# Imported on first use, to keep `import lazyjit` quick.
_DEFERRED = {"dump_ir": "explain", "profile": "profiler", "units": "units"}

if TYPE_CHECKING:
    from lazyjit import units as units
    from lazyjit.explain import dump_ir as dump_ir
    from lazyjit.profiler import profile as profile
else:

    def __getattr__(name):
        if name not in _DEFERRED:
            raise AttributeError(f"module 'lazyjit' has no attribute {name!r}")
        module = _import_module(f"lazyjit.{_DEFERRED[name]}")
        return module if name == _DEFERRED[name] else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_DEFERRED})


def _explain(function: Any, args: Any, kwargs: Any) -> Any:
    from lazyjit.explain import explain

    return explain(function, args, kwargs)


Traced.explainer = _explain
