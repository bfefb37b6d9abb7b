"""Write a script as a Python function. No other module writes the text of a replay."""

from __future__ import annotations

import builtins
import keyword
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lazyjit.frontend.concrete.ndarrays import is_same_dtype
from lazyjit.ir.faults import ERROR_STATE
from lazyjit.replay import ir, support

REPLAY_FILE = "<lazyjit replay>"
_LOADS = (ir.Global, ir.Cell, ir.Attribute, ir.Item, ir.Computed)


def generate(
    script: ir.Script, on_miss: ir.Expression, on_exit: ir.Computed | None, *, is_entry: bool
) -> Callable[..., Any]:
    """A function of `(options, args, kwargs)`, or for an entry, of the call's own arguments.

    At an exit it calls `on_exit`, with a junction, its values and the loads before the operands.
    """
    writer = ReplayWriter()
    body = [line for step in script.body for line in writer.lines(step)]
    if writer.has_exits:
        assert on_exit is not None
        lets = [x for x in script.prologue if type(x) is ir.Let and isinstance(x.source, _LOADS)]
        loaded = tuple(step.target for step in lets)
        loads = ir.Build(tuple, (ir.Literal(loaded), ir.Build(tuple, loaded)))
        callee, operands = map(writer.expression, (on_exit.function, loads))
        leave = f"{callee}(junction, left, {operands}, {writer.listed(on_exit.operands)})"
        body = ["while True:", *(f" {line}" for line in body), "if not junction: break"]
        body.append(f"return {leave}")
    lines = [
        f"def replay({'*args, **kwargs' if is_entry else 'options, args, kwargs, carried=None'}):",
        " while True:",
        "  try:",
        *(f"   {line}" for line in writer.prologue(script.prologue)),
        "  except Exception: break",
        *(f"  {line}" for line in body),
        f" return {writer.expression(on_miss)}",
    ]
    exec(compile("\n".join(lines), REPLAY_FILE, "exec"), writer.scope)
    function: Callable[..., Any] = writer.scope.pop("replay")  # no cycle keeps its constants alive
    return function


def _is_plain_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


class ReplayWriter:
    """Python text for the IR's nodes, and the namespace in which that text runs."""

    def __init__(self) -> None:
        self.scope: dict[str, Any] = {}
        self.has_exits = False
        self._variables = dict(
            zip(ir.PARAMETERS, ("args", "kwargs", "options", "carried"), strict=True)
        )
        self._constants: dict[int, str] = {}

    def _literal(self, value: object) -> str:
        if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**63):
            return f"({value})"
        name = self._constants.setdefault(id(value), f"k{len(self._constants)}")
        self.scope[name] = value
        return name

    def listed(self, nodes: Iterable[ir.Expression]) -> str:
        return "".join(f"{self.expression(node)}, " for node in nodes)

    def expression(self, node: ir.Expression) -> str:
        text, literal = self.expression, self._literal
        match node:
            case ir.Local():
                return self._variables.setdefault(node, f"v{len(self._variables)}")
            case ir.Literal():
                return literal(node.value)
            case ir.CallArgument(key):
                return f"{'args' if type(key) is int else 'kwargs'}[{literal(key)}]"
            case ir.Global(namespace, name, is_builtin):
                table, name = text(namespace), literal(name)
                shadowed = f"({table} if {name} in {table} else {literal(vars(builtins))})"
                return f"{shadowed if is_builtin else table}[{name}]"
            case ir.Cell(function, position):
                return f"{text(function)}.__closure__[{position}]"
            case ir.Attribute(holder, name) if _is_plain_name(name):
                return f"{text(holder)}.{name}"
            case ir.Attribute(holder, name):
                return f"getattr({text(holder)}, {literal(name)})"
            case ir.Item(container, key):
                return f"{text(container)}[{text(key)}]"
            case ir.Computed(function, operands):
                return f"{text(function)}({self.listed(operands)})"
            case ir.Infix(sign, operands):
                prefix = "" if operands[1:] else f"{sign} "
                return f"({prefix}{f' {sign} '.join(map(text, operands))})"
            case ir.Build(builtins.dict, items):
                pairs = zip(map(text, items[::2]), map(text, items[1::2]), strict=True)
                return f"{{{', '.join(map(': '.join, pairs))}}}"
            case ir.Build(kind, items):
                return f"[{self.listed(items)}]" if kind is list else f"({self.listed(items)})"

    def condition(self, guard: ir.Guard) -> str:
        text, literal = self.expression, self._literal
        match guard:
            case ir.TypeIs(subject, kind):
                return f"type({text(subject)}) is {text(kind)}"
            case ir.Holds(condition):
                return text(condition)
            case ir.FlagIs(subject, other) | ir.Identical(subject, other):
                return f"{text(subject)} is {text(other)}"
            case ir.Distinct(subject, other):
                return f"{text(subject)} is not {text(other)}"
            case ir.Equal(subject, expected) if _is_ambiguous(expected.value):
                return f"{literal(support.is_same_number)}({text(subject)}, {text(expected)})"
            case ir.Equal(subject, expected):
                return f"{text(subject)} == {text(expected)}"
            case ir.LengthIs(subject, length):
                return f"len({text(subject)}) == {length}"
            case ir.Defines(subject, name, sort):
                table, key = literal(vars(subject.value)), literal(name)
                return f"type({table}[{key}]) is {text(sort)}" if sort else f"{key} not in {table}"
            case ir.Signature(positional, keywords):
                named = f"list(kwargs) == {literal(list(keywords))}" if keywords else "not kwargs"
                return f"len(args) == {positional} and {named}"
            case ir.ErrorState(state, modes):
                is_same = f"{literal(ERROR_STATE.get)}() is {text(state)}"
                return f"{is_same} or {literal(np.geterr)}() == {text(modes)}"
            case ir.ArrayLayout(subject, dtype, shape, strides, access):
                a, d = text(subject), text(dtype)
                tests = [f"({a}.dtype is {d} or {literal(is_same_dtype)}({a}.dtype, {d}))"]
                tests += [f"{a}.shape == {literal(shape)}", f"{a}.strides == {literal(strides)}"]
                tests += [f"{a}.flags.num & {support.ACCESS} == {access}"] * (access is not None)
                return " and ".join(tests)
            case ir.Overlaps(arrays, written, found):
                now = f"{literal(support.overlaps)}({literal(written)}, {self.listed(arrays)})"
                return f"{now} == {literal(found)}"

    def statement(self, step: ir.ReplayStep) -> str:
        text = self.expression
        match step:
            case ir.Let(target, source):
                return f"{text(target)} = {text(source)}"
            case ir.RunGraph(targets):
                return f"[{', '.join(text(t) if t else '_' for t in targets)}] = {self._run(step)}"
            case ir.HostCall(call, result):
                return f"{text(result)} = {text(call)}" if result else text(call)
            case ir.Assign(ir.Attribute(holder, name), value) if not _is_plain_name(name):
                return f"setattr({text(holder)}, {self._literal(name)}, {text(value)})"
            case ir.Assign(place, value):
                return f"{text(place)} = {text(value)}"
            case ir.Count(counter, amount):
                return f"{self._literal(counter)}.value += {amount}"
            case ir.Release(variables):
                return f"del {self.listed(variables)}"
            case ir.Return(value):
                return f"return {text(value)}"
            case ir.TailCall(function):
                return f"return {text(function)}(*args, **kwargs)"
        assert not isinstance(step, ir.Fork)
        return f"if not ({self.condition(step)}): break"

    def lines(self, step: ir.ReplayStep) -> list[str]:
        """A step of the body."""
        if type(step) is ir.Fork:
            tests = (f"  {line}" for line in self.prologue(step.steps))
            block = " try:", *tests, "  stays = True", " except Exception: pass", " break"
            return [
                "stays = False",
                "while True:",
                *block,
                f"if not stays: {self._exit(step.exit)}",
            ]
        if type(step) is ir.HostCall and step.exit:
            # The traceback would be in a cycle with this frame, through `left`.
            leave = self._exit(step.exit, "error.with_traceback(error.__traceback__.tb_next)")
            return [f"try: {self.statement(step)}", f"except Exception as error: {leave}"]
        return [self.statement(step)]

    def _exit(self, exit: ir.Exit | None, error: str = "") -> str:
        self.has_exits = True
        if exit is None:
            return "junction = None; break"
        live, junction = self.listed(exit.live), self.expression(exit.junction)
        return f"junction = {junction}; left = [{live}{error}]; del {live}; break"

    def _run(self, step: ir.RunGraph) -> str:
        arrays, scalars = self.listed(step.arrays), self.listed(step.scalars)
        lists = f"[{arrays}], [{scalars}]"
        if not step.warned:
            function = self._literal(step.graph.brief.direct if step.is_direct else step.graph.run)
            return f"{function}({arrays + scalars if step.is_direct else lists})"
        graph, warned = self._literal(step.graph), self.expression(step.warned)
        if not step.is_direct:
            return f"{graph}.warn({graph}.run({lists}), {warned})"
        # Results past the expected number are reports of faults.
        run = f"(program := {graph}.brief).direct({arrays}{scalars})"
        finish = f"{graph}.after_direct(program, out, {lists}, {warned})"
        return f"out if len(out := {run}) == {len(step.targets)} else {finish}"

    def prologue(self, steps: Sequence[ir.ReplayStep]) -> list[str]:
        """The statements, with one strict error state around all of those that may warn."""
        lines = list(map(self.statement, steps))
        if risky := [n for n, step in enumerate(steps) if type(step) is ir.Let and step.may_warn]:
            first, end = risky[0], risky[-1] + 1
            state, strict = self._literal(ERROR_STATE), self._literal(support.strict_state)
            enter = f"token = {state}.set({strict}({state}.get()))", "try:"
            block = [f" {line}" for line in lines[first:end]]
            lines[first:end] = *enter, *block, f"finally: {state}.reset(token)"
        return lines


def _is_ambiguous(value: Any) -> bool:
    """Whether `==` fails to identify it: a float zero, a NaN, or a complex number's parts."""
    if isinstance(value, complex | np.complexfloating):
        return True
    return isinstance(value, float | np.floating) and not abs(float(value)) > 0
