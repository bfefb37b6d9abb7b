"""Record NumPy operations as a graph: lazy arrays, their storage, and the table of operations."""

from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyScalar, Selection, Symbolic
from lazyjit.frontend.explicit import lazy, pending_node, sync
from lazyjit.frontend.pending.boundary import adopt, hand_over, peek
from lazyjit.frontend.pending.recording import Listener, Recorder, recorder
from lazyjit.frontend.protocols import methods  # noqa: F401 - it completes the lazy classes
from lazyjit.frontend.protocols.functions import call, handles, handles_subscript, subscript
from lazyjit.frontend.routing.table import FallbackError, note_fallback

__all__ = [
    "FallbackError", "Lazy", "LazyArray", "LazyScalar", "Listener", "Recorder", "Selection",
    "Symbolic", "adopt", "call", "hand_over", "handles", "handles_subscript", "lazy",
    "note_fallback", "peek", "pending_node", "recorder", "subscript", "sync",
]  # fmt: skip
