"""Render the replay IR as text."""

from __future__ import annotations

from collections.abc import Callable

from lazyjit.replay import ir
from lazyjit.replay.diagnose import short_text
from lazyjit.runtime import Compiled


def spelled(node: object, leaf: Callable[[object], str]) -> str:
    """A node as nested calls of its constructors, less the fields that have their defaults."""
    if not isinstance(node, tuple):
        return leaf(node)
    if type(node) is tuple:
        return f"[{', '.join(spelled(item, leaf) for item in node)}]"
    defaults, names = node._field_defaults, node._fields  # type: ignore[attr-defined]
    given = (x for name, x in zip(names, node, strict=True) if x is not defaults.get(name, ...))
    return f"{type(node).__name__}({', '.join(spelled(field, leaf) for field in given)})"


def script_text(script: ir.Script) -> str:
    names = {ir.ARGS: "args", ir.KWARGS: "kwargs", ir.OPTIONS: "options", ir.CARRIED: "carried"}

    def leaf(value: object) -> str:
        if type(value) is ir.Local:
            return names.setdefault(value, f"v{len(names) - len(ir.PARAMETERS)}")
        value = value.value if type(value) is ir.Literal else value
        return "<graph>" if type(value) is Compiled else short_text(value)

    def line(step: ir.ReplayStep) -> str:
        if type(step) is ir.Fork:
            live = spelled(step.exit.live, leaf) if step.exit else "a miss"
            return "\n    ".join([f"    fork, else {live}:", *map(line, step.steps)])
        if type(step) is ir.Let:
            return f"    {leaf(step.target)} = {spelled(step.source, leaf)}"
        return f"    {'guard ' * isinstance(step, ir.Guard)}{spelled(step, leaf)}"

    return "\n".join(["prologue:", *map(line, script.prologue), "body:", *map(line, script.body)])
