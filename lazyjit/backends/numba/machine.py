"""What the scheduler is told of Numba's CPU target."""

from lazyjit.backends import pages
from lazyjit.ir.plan import Machine

# No number may depend on the thread count, for they decide the order of a sum.
MACHINE = Machine(
    longest_kept_row=4096,
    block_elements=16384,
    busy_grid=64,
    loops_in_lanes=True,
    clear=pages.CLEAR,
)
