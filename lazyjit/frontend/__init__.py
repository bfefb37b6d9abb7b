"""Record NumPy operations as a graph: lazy arrays, their storage, and the table of operations."""

from lazyjit.frontend import methods  # noqa: F401 - it completes the lazy classes
from lazyjit.frontend.boundary import adopt, hand_over, peek
from lazyjit.frontend.calls import call, handles, handles_subscript, subscript
from lazyjit.frontend.explicit import lazy, pending_node, sync
from lazyjit.frontend.proxies import Lazy, LazyArray, LazyScalar, Selection, Symbolic
from lazyjit.frontend.recording import Listener, Recorder, recorder
from lazyjit.frontend.table import FallbackError, note_fallback

__all__ = [
    "FallbackError", "Lazy", "LazyArray", "LazyScalar", "Listener", "Recorder", "Selection",
    "Symbolic", "adopt", "call", "hand_over", "handles", "handles_subscript", "lazy",
    "note_fallback", "peek", "pending_node", "recorder", "subscript", "sync",
]  # fmt: skip
