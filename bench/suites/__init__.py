"""The suites: each measures one side of performance, and can run alone."""

from collections.abc import Callable

from bench.report import Report, Settings
from bench.suites import (
    batches,
    calls,
    faults,
    gradients,
    indices,
    linked,
    memory,
    speed,
    start,
    sweep,
    textbook,
)

SUITES: dict[str, Callable[[Settings], Report]] = {
    "everyday": speed.everyday_workloads,
    "numba": speed.on_numba,
    "fields": speed.field_workloads,
    "sizes": speed.sizes,
    "small": speed.small_workloads,
    "loops": speed.loop_workloads,
    "labelled": speed.labelled_workloads,
    "routines": speed.routine_workloads,
    "libraries": speed.library_workloads,
    "gradients": gradients.value_and_gradient,
    "textbook": textbook.textbook_loops,
    "uncompiled": textbook.uncompiled_loops,
    "scalars": calls.changing_scalars,
    "indices": indices.moving_indices,
    "warnings": faults.cost_of_warnings,
    "linked": linked.own_numba_code,
    "memory": memory.peaks,
    "turns": memory.growth,
    "start": start.second_process,
    "operations": sweep.operations,
    "random": sweep.random_programs,
    "units": batches.unit_against_loop,
}
