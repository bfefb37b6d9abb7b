"""Find which of a function's variables may still be read, at each statement of one loop."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from lazyjit.structs import TupleStruct

LoopNode = ast.For | ast.While
Names = frozenset[str]

_NOTHING: Names = frozenset()


class _Jumps(TupleStruct):
    """What is live where `break`, `continue` and an exception lead."""

    broken: Names = _NOTHING
    continued: Names = _NOTHING
    raised: Names = _NOTHING


def _reads(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        match part:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                yield name
            case ast.Call(args=[ast.Constant(str(text)), *_]) if re.search("[@~]", text):
                yield from re.findall(r"\w+", text)  # pandas and patsy look names up in frames
            case ast.Call(ast.Name("evaluate") | ast.Attribute(attr="evaluate" | "eval" | "query")):
                yield from re.findall(r"\w+", ast.unparse(part))


def read_by(*nodes: ast.AST | None) -> Names:
    return frozenset(name for node in nodes if node for name in _reads(node))


def _set_by(target: ast.expr) -> Iterator[str]:
    match target:
        case ast.Name(name):
            yield name
        case ast.Starred(inner):
            yield from _set_by(inner)
        case ast.Tuple(items) | ast.List(items):
            for item in items:
                yield from _set_by(item)


def _catches_nothing(item: ast.withitem) -> bool:
    called = getattr(item.context_expr, "func", None)
    return getattr(called, "attr", getattr(called, "id", None)) == "errstate"


class Liveness:
    """The names that are live before a loop's statements, around its turns and in its handlers."""

    def __init__(self, function_body: Sequence[ast.stmt], loop: LoopNode) -> None:
        self._loop = loop
        self.before: dict[ast.stmt, Names] = {}
        self.between_turns = self.after_break = self.in_handlers = _NOTHING
        self._block(function_body, _NOTHING, _Jumps())

    def _block(self, body: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for node in reversed(body):
            live = self.before[node] = self._statement(node, live, jumps) | jumps.raised
        return live

    def _statement(self, node: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        match node:
            case ast.Assign(targets):
                return live.difference(*map(_set_by, targets)) | read_by(node)
            case ast.AnnAssign(target, value=ast.expr()):
                return live.difference(_set_by(target)) | read_by(node)
            case ast.Return() | ast.Raise():
                return read_by(node)
            case ast.Break():
                return jumps.broken
            case ast.Continue():
                return jumps.continued
            case ast.If(test, body, orelse):
                branches = (self._block(branch, live, jumps) for branch in (body, orelse))
                return read_by(test).union(*branches)
            case ast.For() | ast.While():
                return self._repeated(node, live, jumps)
            case ast.With(items, body) if all(map(_catches_nothing, items)):
                return self._block(body, live, jumps) | read_by(*items)
            case ast.With(items, body):
                inner = jumps._replace(raised=jumps.raised | live)
                return self._block(body, live, inner) | read_by(*items)
            case ast.Try() | ast.TryStar():
                return self._tried(node, live, jumps)
            case ast.Match(subject, cases):
                bodies = [self._block(case.body, live, jumps) for case in cases]
                tests = (part for case in cases for part in (case.pattern, case.guard))
                return live.union(read_by(subject, *tests), *bodies)
        return live | read_by(node)

    def _tried(self, node: ast.Try | ast.TryStar, live: Names, jumps: _Jumps) -> Names:
        self._block(node.finalbody, live | jumps.broken | jumps.continued, jumps)
        jumps = jumps._replace(raised=jumps.raised | read_by(*node.finalbody))
        live |= jumps.raised
        handlers = [self._block(x.body, live, jumps) | read_by(x.type) for x in node.handlers]
        inner = jumps._replace(raised=jumps.raised.union(*handlers))
        return self._block(node.body, self._block(node.orelse, live, jumps), inner)

    def _repeated(self, node: LoopNode, live: Names, jumps: _Jumps) -> Names:
        ended = self._block(node.orelse, live, jumps) | jumps.raised

        def at_top(next_turn: Names) -> Names:
            first = self._block(node.body, next_turn, _Jumps(live, next_turn, jumps.raised))
            if isinstance(node, ast.While):
                return first | ended | read_by(node.test)
            return first.difference(_set_by(node.target)) | ended | read_by(node.target)

        top = at_top(_NOTHING)  # a second turn can only read what the first could
        if self._loop in ast.walk(node):
            at_top(top)
        if node is self._loop:
            self.between_turns, self.after_break, self.in_handlers = top, live, jumps.raised
        return top | read_by(getattr(node, "iter", None))
