"""A JIT for NumPy: put `@lazyjit.trace` on a function and change nothing else."""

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

__version__ = "0.1.0"
