"""Thresholds that a program may run with lowered, so its small arrays take large ones' paths."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

from lazyjit.backends import numba
from lazyjit.backends.cpu import MACHINE

# For each path: the share of programs that take it, and the values that lead there.
PATHS = {
    "never given up": (0.88, {"tracing.state.costs.OPERATION": 0}),
    "composites fused": (0.6, {"frontend.building.library_calls.FEWEST_FUSED": 1}),
    "direct entries": (0.5, {"tracing.dispatch.CALLS_BEFORE_ENTRY": 1}),
    "moving places as if large": (
        0.5,
        {
            "frontend.pending.direct_writes.FEWEST_GUARDED": 1,
            "frontend.operations.rolling._FEWEST_COPIED": 1,
            "frontend.operations.rolling._SHORTEST_COPIED_ROW": 1,
        },
    ),
    "flushed midway": (0.04, {"frontend.routing.table.MOST_PENDING": 5}),
    "split kernels": (0.04, {"schedule.limits.LARGEST_KERNEL": 60}),
    "blocked reductions": (
        0.1,
        {
            "backends.cpu.MACHINE": replace(MACHINE, block_elements=64, busy_grid=4),
            "backends.numba.MACHINE": replace(numba.MACHINE, block_elements=64, busy_grid=4),
            "schedule.limits.FEWEST_BLOCK_ELEMENTS": 16,
            "schedule.limits.FEWEST_BLOCK_ROWS": 4,
        },
    ),
    "threads": (
        0.1,
        {
            "backends.cpu.program.BRIEF_NS": 0,
            "backends.cpu.program.SHARE_NS": 10,
            "backends.cpu.program.WAKE_NS": 0,
            "backends.numba.segments.BRIEF_NS": 0,
            "backends.numba.segments.CHUNK_NS": 10,
            "backends.numba.segments.WAKE_NS": 1,
        },
    ),
    "short of memory": (
        0.08,
        {
            "schedule.limits.SPARE_BYTES": -(2**40),
            "schedule.limits.SMALLEST_BLANK": 1,
            "frontend.pending.ledger.SPARE_BYTES": 0,
            "frontend.pending.ledger.FEWEST_BYTES": 1,
        },
    ),
    "masks taken as sparse": (
        0.4,
        {
            "backends.cpu.sparsity.LEAST_SAVING": 0,
            "backends.cpu.sparsity._REPAYMENT": 0,
            "backends.cpu.sparsity._LISTING_COST": -(2**20),
            "backends.cpu.compaction.CHUNK": 128,
            "frontend.routing.selections.FEWEST_GATHERED": 1,
            "frontend.routing.selections.DENSEST_GATHERED": 0.9,
        },
    ),
    "columns in bands": (
        0.4,
        {
            "backends.cpu.bands.PANEL": 32,
            "backends.cpu.bands.SHORTEST_ROW_BYTES": 0,
            "backends.cpu.bands.FEWEST_BYTES": 0,
            "backends.cpu.finding.TURNS_IN_A_CHUNK": 1,
            "schedule.limits.SMALLEST_CROSSED_TABLE": 1,
        },
    ),
    "long tables": (
        0.3,
        {
            "frontend.operations.searching.LONGEST_FUSED": 1,
            "frontend.operations.polynomials.MOST_UNROLLED": 2,
        },
    ),
    "products in pipelines": (
        0.3,
        {
            "frontend.operations.products.MOST_FUSED_EXTENT": 1,
            "frontend.operations.products.MOST_FUSED_AREA": 1,
            "frontend.operations.products.MOST_FUSED_DEPTH": 1,
            "frontend.operations.products.MOST_FUSED_TERMS": 1,
            "backends.cpu.program.BRIEF_NS": 0,
            "backends.cpu.product.ROW_MULTIPLE": 1,
            "backends.cpu.pipelines.FEWEST_BYTES": 1,
            "backends.cpu.pipelines.FEWEST_ROWS": 1,
        },
    ),
    "tiled launches": (
        0.25,
        {
            "backends.cpu.program.BRIEF_NS": 0,
            "backends.cpu.tiling.TILE_BYTES": 1000,
            "backends.cpu.tiling.SHORTEST_ROW_BYTES": 16,
            "backends.cpu.tiling.FEWEST_TILE_ROWS": 2,
            "backends.cpu.tiling._FLAT_ROW_POINTS": 8,
        },
    ),
}


def draw_paths(random):
    return tuple(path for path, (share, _) in PATHS.items() if random.random() < share)


@contextmanager
def lowered_for(paths):
    with ExitStack() as stack:
        for path in paths:
            for name, value in PATHS[path][1].items():
                stack.enter_context(mock.patch(f"lazyjit.{name}", value))
        yield
