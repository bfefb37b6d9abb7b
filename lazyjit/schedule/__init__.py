"""The scheduler turns a graph into a plan: prepare, fuse, place, lower, and share buffers."""

from __future__ import annotations

from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Param
from lazyjit.ir.plan import Machine, Plan
from lazyjit.schedule.buffers import allocate
from lazyjit.schedule.fusion import fuse
from lazyjit.schedule.placement import place
from lazyjit.schedule.prepare import prepare


def plan(graph: Graph, machine: Machine) -> Plan:
    program = prepare(graph, machine)
    groups, refusals = fuse(program, machine)
    placement = place(program, groups, machine)
    parameters = tuple(entry.dtype for entry in graph.entries if entry.kind is Param)
    return Plan(placement.inputs, parameters, *allocate(graph, placement), refusals)
