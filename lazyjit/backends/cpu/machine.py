"""What the scheduler is told of a CPU."""

from lazyjit.backends import pages
from lazyjit.ir.plan import Machine

WORD = "i64"  # the LLVM type of addresses, lengths and the words of tables
LONGEST_KEPT_ROW = 4096  # a few such rows stay in the first-level cache

# Neither number may depend on the thread count, for they decide the order of a sum.
MACHINE = Machine(
    LONGEST_KEPT_ROW,
    block_elements=16384,
    busy_grid=64,
    loops_in_lanes=True,
    exits_early=True,
    lists_masks=True,
    clear=pages.CLEAR,
)
