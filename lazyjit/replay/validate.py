"""Check that a script is well formed. The tests and the fuzzer do so before each is compiled."""

from __future__ import annotations

from lazyjit.ir.nodes import Data, Param
from lazyjit.ir.validation import InvalidIR
from lazyjit.replay import ir
from lazyjit.replay.dump import script_text

_SIGNS = {*"+ - * / // % ** @ << >> & | ^ ~ == != < <= > >= is in or not".split(), "not in"}
_IDENTIFYING = (ir.TypeIs, ir.Identical, ir.Equal)


def validate_script(script: ir.Script) -> None:
    """Raise `InvalidIR` at the first step that breaks a rule."""
    defined, live, identified = set(ir.PARAMETERS), set(ir.PARAMETERS), set[object]()
    steps, has_acted = [*script.prologue, *script.body], False
    for number, step in enumerate(steps):
        is_prologue, targets = number < len(script.prologue), ir.defined_by(step)
        holder = _holder(step) if is_prologue else None
        flaws = {
            "uses a variable that has no value": not live.issuperset(ir.used_by(step)),
            "defines a variable again": not defined.isdisjoint(targets),
            "has an effect before a guard": is_prologue and ir.has_effect(step),
            "is a guard in the body": not is_prologue and isinstance(step, ir.Guard),
            "misses after an effect": type(step) is ir.Fork and not step.exit and has_acted,
            "returns early, or is last and does not": (
                isinstance(step, ir.Return | ir.TailCall) != (number == len(steps) - 1)
            ),
            # Reading from an object of another type could run the user's code.
            "reads from an unguarded object": type(holder) is ir.Local and holder not in identified,
            "has an unknown operator": not _has_known_signs(step),
            "does not fit its graph": type(step) is ir.RunGraph and not _fits_graph(step),
        }
        for flaw in filter(flaws.get, flaws):
            raise InvalidIR(f"step {number} {flaw}:\n{script_text(script)}")
        has_acted |= _acts(step)
        defined.update(targets)
        live.update(targets)
        if type(step) is ir.Release:
            live.difference_update(step.variables)
        elif isinstance(step, _IDENTIFYING):
            identified.add(step.subject)


def _acts(step: ir.ReplayStep) -> bool:
    """Whether it writes, stores, or makes a call of the program's."""
    if type(step) is ir.RunGraph:
        return None in step.targets
    return type(step) is ir.Assign or (type(step) is ir.HostCall and step.exit is not None)


def _holder(step: ir.ReplayStep) -> object:
    is_load = type(step) is ir.Let and isinstance(step.source, ir.Attribute | ir.Item | ir.Cell)
    return step[1][0] if is_load else None  # type: ignore[index,misc]


def _has_known_signs(node: object) -> bool:
    if type(node) is ir.Infix and node.sign not in _SIGNS:
        return False
    return not isinstance(node, tuple) or all(map(_has_known_signs, node))


def _fits_graph(step: ir.RunGraph) -> bool:
    graph = step.graph.cached.graph
    kinds = [type(entry.op) for entry in graph.entries]
    is_in_place = [result.target is not None for result in graph.results]
    counts = len(step.arrays), len(step.scalars), [target is None for target in step.targets]
    return counts == (kinds.count(Data), kinds.count(Param), is_in_place)
