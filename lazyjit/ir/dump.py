"""Render graphs as text and DOT, and kernels as readable loop nests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lazyjit.events import Site, place
from lazyjit.ir import loops
from lazyjit.ir.graph import Entry, Graph
from lazyjit.ir.loops import Address, Amount, Kernel, Size, Statement
from lazyjit.ir.nodes import (
    Call,
    Concat,
    Const,
    Data,
    IndexMap,
    Map,
    Reduce,
    Scan,
    Scatter,
    Update,
    View,
)
from lazyjit.ir.scalar import DType

_INDENT = "    "


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would act on spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _sum(terms: Iterable[tuple[str, object]], offset: object) -> str:
    parts = [name if factor == 1 else f"{factor}*{name}" for name, factor in terms if factor != 0]
    if offset != 0 or not parts:
        parts.append(str(offset))
    return " + ".join(parts).replace("+ -", "- ")


def _number(bits: bytes, dtype: DType) -> str:
    return str(np.frombuffer(bits, dtype)[0])


def _subscript(index: IndexMap) -> str:
    axes = (
        _sum(((f"i{k}", step) for k, step in enumerate(steps)), offset)
        for offset, steps in zip(index.offsets, index.steps, strict=True)
    )
    return f"[{', '.join(axes)}]"


def operation(entry: Entry) -> tuple[str, str]:
    """What an entry does: a name, and its settings."""
    match entry.op:
        case Data(strides):
            return "data", f"strides={strides}"
        case Const(bits):
            return "const", _number(bits, entry.dtype)
        case Map(formula):
            return formula.name, ""
        case Update(index, _, part) if part is not None:
            return "update", f"{_subscript(index)}.{('real', 'imag')[part]}"
        case View(index) | Update(index):
            return entry.kind.__name__.lower(), _subscript(index)
        case Concat(axis):
            return "concat", f"axis={axis}"
        case Reduce(reducer, axes, which):
            return f"reduce_{reducer.name}", f"axes={axes}" + f", value={which}" * (which > 0)
        case Scan(reducer, axis):
            return f"scan_{reducer.name}", f"axis={axis}"
        case Scatter(reducer, _, region):
            name = f"scatter_{reducer.name}" if reducer else "scatter"
            return name, _subscript(region) if region else ""
        case Call(primitive, settings):
            return f"call_{primitive.name}", ", ".join(map(repr, settings))
    return entry.kind.__name__.lower(), ""


def array_type(entry: Entry) -> str:
    return f"{entry.dtype}[{','.join(map(str, entry.shape))}]"


def _origin(site: Site) -> str:
    return printable(f"{site.operation} at {place(site)}")


def _roles(graph: Graph) -> dict[int, list[str]]:
    roles: dict[int, list[str]] = {}
    for number, (position, target, axes) in enumerate(graph.results):
        role = f"ROOT={number}"
        role += "" if target is None else f" into %{target}"
        role += "" if axes is None else f" transposed {axes}"
        roles.setdefault(position, []).append(role)
    return roles


def graph_text(graph: Graph, sites: Sequence[Site | None]) -> str:
    roles = _roles(graph)
    lines = []
    for position, (entry, site) in enumerate(zip(graph.entries, sites, strict=True)):
        name, settings = operation(entry)
        arguments = ", ".join(filter(None, [*(f"%{k}" for k in entry.operands), settings]))
        value = f"%{position} = {array_type(entry)} {name}({arguments})"
        line = printable(", ".join([value, *roles.get(position, ())]))
        lines.append(f"{line:<60}  # {_origin(site)}" if site else line)
    return "\n".join(lines)


def _dot_label(lines: Iterable[str]) -> str:
    # Graphviz reads entities in plain labels too, so the ampersand needs its own.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines if line) + '"'


def graph_dot(graph: Graph, sites: Sequence[Site | None]) -> str:
    roles = _roles(graph)
    lines = ['node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11]']
    for position, (entry, site) in enumerate(zip(graph.entries, sites, strict=True)):
        name, settings = operation(entry)
        text = [f"%{position} {name}", settings, array_type(entry), _origin(site) if site else ""]
        label = _dot_label(text + roles.get(position, []))
        colour = "palegreen" if position in roles else "white" if entry.operands else "lightblue"
        lines.append(f"n{position} [label={label}, fillcolor={colour}]")
        for k, operand in enumerate(entry.operands):
            order = f" [label={k}, fontsize=9]" if len(entry.operands) > 1 else ""
            lines.append(f"n{operand} -> n{position}{order}")
    return "digraph lazyjit {\n" + "".join(f"  {line};\n" for line in lines) + "}"


def _amount(amount: Amount) -> int | str:
    return f"n{amount.number}" if isinstance(amount, Size) else amount


def _terms(letter: str, terms: loops.Terms) -> list[tuple[str, object]]:
    return [(f"{letter}{number}", _amount(amount)) for number, amount in terms]


def _element(address: Address) -> str:
    terms = _terms("i", address.terms) + _terms("v", address.lookups)
    return f"p{address.pointer}[{_sum(terms, address.offset)}]"


def _values(numbers: Iterable[int]) -> str:
    return ", ".join(f"v{number}" for number in numbers)


def _loop_header(axis: int, span: str, vector: bool) -> str:
    return f"for i{axis} in {span}:" + "  # vector" * vector


def _loop(loop: loops.Loop) -> Iterator[str]:
    span = f"range({_amount(loop.extent)})"
    if loop.block:
        span = f"blocks({span}, {_amount(loop.block[1])})[i{loop.block[0]}]"
    yield _loop_header(loop.axis, span, loop.vector)
    yield from (_INDENT + line for statement in loop.body for line in _statement(statement))
    for fold in loop.folds:
        yield f"{_INDENT}{_values(fold.outs)} = fold {fold.combine.name}({_values(fold.operands)})"


def _statement(statement: Statement) -> Iterator[str]:
    match statement:
        case loops.Constant(out, dtype, bits):
            yield f"v{out} = {dtype}({_number(bits, dtype)})"
        case loops.Argument(out, _, number):
            yield f"v{out} = s{number}"
        case loops.Position(out, terms, offset):
            yield f"v{out} = {_sum(_terms('i', terms), _amount(offset))}"
        case loops.Load(out, _, address):
            yield f"v{out} = {_element(address)}"
        case loops.Apply(outs, routine, operands):
            yield f"{_values(outs)} = {routine.name}({_values(operands)})"
        case loops.Store(address, values, None, mask=mask):
            condition = "" if mask is None else f"if v{mask}: "
            yield f"{condition}{_element(address)} = {_values(values)}"
        case loops.Store(address, values, combine) if combine:
            yield f"{_element(address)} = {combine.name}({_element(address)}, {_values(values)})"
            if flag := statement.flag:
                yield f"flag {_element(flag.address)} if {flag.routine.name}(...)"
        case loops.Keep(row, value):
            yield f"keep row{row} = v{value}"
        case loops.Recall(out, _, row):
            yield f"v{out} = row{row}"
        case loops.Carry(outs, routine, operands):
            yield f"{_values(outs)} = scan {routine.name}({_values(operands)})"
        case loops.Flag(routine, operands, address):
            yield f"flag {_element(address)} if {routine.name}({_values(operands)})"
        case loops.Screen(value, address):
            yield f"flag {_element(address)} unless finite(v{value})"
        case loops.Recheck(values, body):
            yield f"unless finite({_values(values)}):"
            yield from (_INDENT + line for inner in body for line in _statement(inner))
        case loops.Loop():
            yield from _loop(statement)
        case _:
            raise TypeError(f"{statement!r} is not a statement")


def kernel_text(kernel: Kernel) -> str:
    """The loop IR: `p` are pointers, `n` sizes, `s` scalars, `i` positions and `v` values."""
    parameters = [
        *(f"p{k}: *{dtype}" for k, dtype in enumerate(kernel.pointers)),
        *(f"n{k}" for k in range(kernel.sizes)),
        *(f"s{k}: {dtype}" for k, dtype in enumerate(kernel.scalars)),
    ]
    lines = [f"kernel {kernel.digest[:8]}({', '.join(parameters)}):"]
    for depth, level in enumerate(kernel.levels):
        if depth:
            span = f"{'range' if kernel.ordered else 'grid'}({_amount(kernel.grid[depth - 1])})"
            vector = kernel.vector and depth == len(kernel.grid)
            lines.append(_INDENT * depth + _loop_header(depth - 1, span, vector))
        lines += [_INDENT * (depth + 1) + line for each in level for line in _statement(each)]
    return "\n".join(lines)
