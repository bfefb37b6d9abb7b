"""The Python of each operation of a flow. This is what the operations mean."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit.loops.flow import Perform
from lazyjit.loops.inert import is_inert

SUPPORT = "_lazyjit_support"  # the variable through which steps reach this module
MISSING: Any = object()

BINARY = {
    "Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "FloorDiv": "//", "Mod": "%", "Pow": "**",
    "LShift": "<<", "RShift": ">>", "BitOr": "|", "BitXor": "^", "BitAnd": "&", "MatMult": "@",
}  # fmt: skip
COMPARISONS = {"Eq": "==", "NotEq": "!=", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">="}
_OTHERS = {"Is": "is", "IsNot": "is not", "In": "in", "NotIn": "not in"}
UNARY = {"USub": "-", "UAdd": "+", "Invert": "~", "Not": "not "}
IN_PLACE = "in place "  # before the name of a binary operation

_FORMS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (BINARY | COMPARISONS | _OTHERS).items()},
    **{name: f"{sign}{{0}}" for name, sign in UNARY.items()},
    "copy": "{0}",
    "bound": "{0}",
    "truth": "not not {0}",
    "item": "{0}[{1}]",
    "set_item": "{0}[{1}] = {2}",
    "delete_item": "del {0}[{1}]",
    "present": "{0}",
    "set": "{{{all}}}",
    "attribute": "{0}.{detail}",
    "set_attribute": "{0}.{detail} = {1}",
    "global": "{detail}",
    "set_global": "{0}.__globals__[{detail!r}] = {1}",
    "cell": "{support}.free_variable({0}, {detail})",
    "set_cell": "{0}.__closure__[{detail}].cell_contents = {1}",
    "shares": "{0}.__closure__[{detail[0]}] is {1}.__closure__[{detail[1]}]",
    "tuple": "({all})",
    "list": "[{all}]",
    "slice": "{support}.slice({all})",
}
slice = slice  # noqa: PLW0127 - the user's module may give the name another meaning


def is_aligned_power(step: Perform) -> bool:
    """Whether plain Python would compute it by the formula, once kernels have."""
    is_square = step.operation == "Pow" and getattr(step.operands[1], "value", None) == 2
    return step.operation.removeprefix(IN_PLACE) == "Pow" and not is_square


def statements(step: Perform, operands: Sequence[str], wrapper: str) -> str:
    """The step's source, given that of its operands. Callees and `**` go through the wrapper."""
    name, target = step.operation, step.target
    if name == "unbind":
        return f"{target} = None; del {target}"
    if wrapper and is_aligned_power(step):
        power = "pow" if name == "Pow" else "ipow"
        value = f"{wrapper}.aligned({wrapper}.{power})({', '.join(operands)})"
    elif name.startswith(IN_PLACE):
        sign = BINARY[name.removeprefix(IN_PLACE)]
        return f"_lazyjit = {operands[0]}; _lazyjit {sign}= {operands[1]}; {target} = _lazyjit"
    elif name == "call":
        callee, *given = operands
        prefixes = [""] * (len(given) - len(step.detail)) + [f"{key}=" for key in step.detail]
        callee = f"{wrapper}.aligned({callee})" if wrapper else callee
        value = f"{callee}({', '.join(map(str.__add__, prefixes, given))})"
    elif name == "dict":
        pairs = map("{}: {}".format, operands[::2], operands[1::2])
        value = f"{{{', '.join(pairs)}}}"
    elif name == "unpack":  # so that Python words the errors
        items = "".join(f"_lazyjit{k}, " for k in range(step.detail))
        return f"[{items}] = {operands[0]}; {target} = ({items})"
    else:
        form = _FORMS.get(name) or f"{{support}}.{name}({{all}})"
        listed = "".join(f"{operand}, " for operand in operands)
        value = form.format(*operands, all=listed, detail=step.detail, support=SUPPORT)
    return f"{target} = {value}" if target else value


def at_line(source: str, line: int) -> list[ast.stmt]:
    body = ast.parse(source).body
    for node in (node for statement in body for node in ast.walk(statement)):
        vars(node).update(lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1)
    return body


# A `for` loop counts its turns, and takes that item of each sequence.


class Stream:
    """Any other iterable, as a sequence whose items are asked for in order."""

    __slots__ = ("items", "latest")

    def __init__(self, items: Iterator[Any]) -> None:
        self.items, self.latest = items, MISSING


class InertStream(Stream):
    """One whose iterator runs none of the user's code."""

    __slots__ = ()


def _stream(value: Any, items: Iterator[Any]) -> Stream:
    return InertStream(items) if is_inert(value) else Stream(items)


def is_indexed(value: Any) -> bool:
    kind = type(value)
    if kind is range:
        return bool(max(abs(value.start), abs(value.stop)) < sys.maxsize // 2)
    return kind is list or kind is tuple or (kind is np.ndarray and bool(value.ndim))


def sequence(value: Any) -> Any:
    return value if is_indexed(value) else _stream(value, iter(value))


def backwards(value: Any) -> Any:
    is_fixed = is_indexed(value) and type(value) is not list
    return value[::-1] if is_fixed else _stream(value, reversed(value))


def has_item(items: Any, position: int) -> bool:
    if not isinstance(items, Stream):
        return bool(position < len(items))
    if items.latest is MISSING:  # machine code may have taken it
        items.latest = next(items.items, MISSING)
    return items.latest is not MISSING


def item_at(items: Any, position: int) -> Any:
    if not isinstance(items, Stream):
        return items[position]
    item, items.latest = items.latest, MISSING
    return item


def first_count(start: Any) -> int:
    return next(islice(enumerate([None], start), 1))[0]


# A helper's steps stand in for a call, after a test that the callee is still that helper.


def function_of(callee: Any) -> Any:
    return callee.__func__ if type(callee) is MethodType else callee


def runs(callee: Any, code: CodeType, is_method: bool, defaults: int) -> bool:
    function = function_of(callee)
    return (
        type(function) is FunctionType
        and function.__code__ is code
        and is_method == (function is not callee)
        and len(function.__defaults__ or ()) == defaults
    )


def free_variable(function: FunctionType, position: int) -> Any:
    assert function.__closure__ is not None
    try:
        return function.__closure__[position].cell_contents
    except ValueError:
        name = function.__code__.co_freevars[position]
    raise unbound_free(name)


def unbound_free(name: str) -> NameError:
    return NameError(
        f"cannot access free variable {name!r} where it is not associated with a value in "
        "enclosing scope",
        name=name,
    )


def appended(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def count(turns: int) -> int:
    return turns + 1


def assume(function: Any, name: str) -> None:
    """Fail if a builtin that the flow has spelled out has been given another meaning."""
    if function is not getattr(builtins, name):
        raise RuntimeError(f"{name} was redefined while a compiled loop was using it")
