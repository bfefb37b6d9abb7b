"""The scheduler turns a graph into a plan: prepare, fuse, place, lower, share buffers and flag."""

from __future__ import annotations

from lazyjit.ir import validation
from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Param
from lazyjit.ir.plan import Chain, Machine, Plan
from lazyjit.ir.versions import can_run_again
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.dag import Dag, bytes_of
from lazyjit.schedule.faults.flags import inspect_products, with_flags
from lazyjit.schedule.fuse.fusion import Fusion, fuse
from lazyjit.schedule.fuse.lifetimes import peak_bytes
from lazyjit.schedule.memory.buffers import allocate
from lazyjit.schedule.memory.placement import Placement, place
from lazyjit.schedule.rewrite.excerpts import excerpts
from lazyjit.schedule.rewrite.prepare import prepare


def plan(graph: Graph, machine: Machine, troubled: frozenset[Chain] | None = frozenset()) -> Plan:
    """The `troubled` chains are not merely screened for faults. With None, no chain is."""
    if validation.enabled:
        from lazyjit.ir.validate_graph import validate_graph

        validate_graph(graph)
    if not can_run_again(graph):
        troubled = None
    dag, (groups, refusals) = _fused(graph, machine)
    placement = place(dag, groups, machine)
    inspect_products(placement, _placed, machine, troubled)
    parameters = tuple(entry.dtype for entry in graph.entries if entry.kind is Param)
    unflagged = Plan(placement.inputs, parameters, *allocate(graph, placement), refusals)
    finished = with_flags(unflagged, troubled)
    if validation.enabled:
        from lazyjit.ir.validate_plan import validate_plan

        validate_plan(finished, graph)
    return finished


def _placed(graph: Graph, machine: Machine) -> Placement:
    dag, fusion = _fused(graph, machine)
    return place(dag, fusion.groups, machine)


def _fused(graph: Graph, machine: Machine) -> tuple[Dag, Fusion]:
    """Fuse as much as possible, unless keeping to the program's order needs much less memory."""
    dag = prepare(graph, machine, {})
    fusion = fuse(dag, machine)
    peak = peak_bytes(dag, fusion.groups)
    largest = max((bytes_of(x) for group in fusion.groups for x, _ in group.roots), default=0)
    if peak > limits.SPARE_BYTES + 2 * largest:
        frugal_dag = prepare(graph, machine, excerpts(graph))
        frugal = fuse(frugal_dag, machine, is_frugal=True)
        needed = peak_bytes(frugal_dag, frugal.groups)
        if peak > limits.SPARE_BYTES + limits.SPARE_RATIO * needed:
            return frugal_dag, frugal
    return dag, fusion
