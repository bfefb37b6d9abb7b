"""Show what the compiler did: `f.explain(...)` for a call, `dump_ir` for a lazy value."""

from lazyjit.explain.findings import explain
from lazyjit.explain.listings import dump_ir
from lazyjit.explain.report import Explanation

__all__ = ["Explanation", "dump_ir", "explain"]
