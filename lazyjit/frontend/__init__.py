"""Record NumPy operations as a graph: lazy arrays, their storage, and the table of operations.

Other packages import only these names, `concrete` and `elementwise`.
"""

from lazyjit.frontend.arrays.proxies import (
    LAZY_TYPES,
    Lazy,
    LazyArray,
    LazyScalar,
    Selection,
    is_exposed,
    memory_of,
    recorded_shape,
)
from lazyjit.frontend.arrays.symbolic import IndexChoices, Symbolic, current_value, specialised
from lazyjit.frontend.explicit import lazy, pending_node, sync
from lazyjit.frontend.operations.catalogue import VIEW_OPERATIONS
from lazyjit.frontend.pending.boundary import (
    adopt,
    adopt_new,
    fetch_scalar,
    hand_over,
    peek,
    refresh,
    scalar_on,
)
from lazyjit.frontend.pending.folding import computed, folded
from lazyjit.frontend.pending.listener import Executor, Listener
from lazyjit.frontend.pending.recording import Recorder, current
from lazyjit.frontend.protocols.functions import (
    call,
    find_routine,
    handles,
    handles_subscript,
    link_call,
    on_times,
    shares_storage,
    sparse_product,
    sparse_summary,
    subscript,
)
from lazyjit.frontend.protocols.methods import LazyFlags  # importing it completes the lazy classes
from lazyjit.frontend.protocols.pure_steps import pure_step
from lazyjit.frontend.routing.fallbacks import FallbackError, note_fallback
from lazyjit.frontend.routing.memmaps import is_memmap

__all__ = [
    "LAZY_TYPES",
    "VIEW_OPERATIONS",
    "Executor",
    "FallbackError",
    "IndexChoices",
    "Lazy",
    "LazyArray",
    "LazyFlags",
    "LazyScalar",
    "Listener",
    "Recorder",
    "Selection",
    "Symbolic",
    "adopt",
    "adopt_new",
    "call",
    "computed",
    "current",
    "current_value",
    "fetch_scalar",
    "find_routine",
    "folded",
    "hand_over",
    "handles",
    "handles_subscript",
    "is_exposed",
    "is_memmap",
    "lazy",
    "link_call",
    "memory_of",
    "note_fallback",
    "on_times",
    "peek",
    "pending_node",
    "pure_step",
    "recorded_shape",
    "refresh",
    "scalar_on",
    "shares_storage",
    "sparse_product",
    "sparse_summary",
    "specialised",
    "subscript",
    "sync",
]  # fmt: skip
