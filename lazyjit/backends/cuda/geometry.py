"""The size of a GPU, and what the scheduler should make of it."""

from __future__ import annotations

from dataclasses import dataclass

from lazyjit.ir.plan import Machine

# Threads in a block: enough for a long row, and few enough that each may have 255 registers.
BLOCK = 256
# Positions for each thread in one block of a split reduction. Fewer would leave so many partial
# results that the single team which combines them would take longer than all the rest.
SPLIT_SHARE = 32


@dataclass(frozen=True)
class Geometry:
    resident: int  # threads that it runs at once
    warp: int = 32  # this and `block` are powers of two
    block: int = BLOCK
    # A launch has up to this many times the resident threads, so that the last of them to finish
    # idle the GPU for a few percent at most.
    waves: int = 16
    has_watchdog: bool = False  # it drives a display, so a kernel may run for only two seconds

    @property
    def machine(self) -> Machine:
        return Machine(
            longest_kept_row=0,  # registers cannot hold a row; read again, it is in the cache
            block_elements=self.block * SPLIT_SHARE,
            busy_grid=self.resident // self.block,  # a whole block can share one result
        )
