"""Lift statements and loops."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from lazyjit.loops.flow import (
    TURNS,
    Ending,
    Finish,
    Flow,
    Known,
    Refused,
    Term,
    Turn,
)
from lazyjit.loops.lifting.expressions import ExpressionLifter, is_plain_target
from lazyjit.loops.source import leaf_name, leaves
from lazyjit.loops.spelling import IN_PLACE

# These look at their caller's frame, or count the frames above them.
_FRAME_READERS = {"super", "__class__", "eval", "evaluate", "query", "warn", "globals"}


def _is_private(name: str) -> bool:
    return name.startswith("__") and not name.endswith("__")


def check_names(root: ast.AST) -> None:
    for node in ast.walk(root):
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        if name in _FRAME_READERS or _is_private(name):
            raise Refused(f"it uses {name}")
        if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
            raise Refused("it has := or suspends")


class StatementLifter(ExpressionLifter):
    def flow(self) -> Flow:
        node, scope = self._source.node, self._scope
        check_names(node)
        sequences = None
        if isinstance(node, ast.For):
            sequences = [leaf_name(k) for k, _ in enumerate(leaves(node.iter, self._is_global))]
        ends, breaks = self._loop(node, sequences, TURNS)
        for ending, jumps in zip(Ending, (ends, breaks, scope.returns), strict=True):
            if jumps:
                self._land(jumps)
                self._add(Finish(self._place, ending))
        return Flow(
            tuple(self._steps),
            self._source.variables,
            self._source.seen_later,
            self._source.variables.intersection([*scope.code.co_cellvars, *scope.code.co_freevars]),
            tuple(self._builtins),
        )

    # Statements

    def _block(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            self._line = node.lineno
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        scope = self._scope
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case ast.Expr(value):
                self._own(self._value(value))
            case ast.Assign(targets, value) if all(map(is_plain_target, targets)):
                self._assignment(targets, value)
            case ast.AnnAssign(ast.Name() as target, _, value):
                if value:
                    self._assignment([target], value)
            case ast.AugAssign():
                self._augmented(node)
            case ast.Delete([ast.Subscript(holder, key)]):
                self._do("delete_item", *self._values([holder, key]))
            case ast.If(test, body, orelse):
                otherwise = self._test(test)
                self._block(body)
                ends = [self._jump()] if orelse else []
                self._land(otherwise)
                self._block(orelse)
                self._land(ends)
            case ast.For() | ast.While():
                self._inner_loop(node)
            case ast.Break():
                scope.loops[-1][1].append(self._jump())
            case ast.Continue():
                self._jump(scope.loops[-1][0])
            case ast.Return(value):
                self._set(scope.result, "copy", self._value(value) if value else Known(None))
                scope.returns.append(self._jump())
            case ast.Assert(test):
                if __debug__:
                    failures, passed = self._test(test), self._jump()
                    self._land(failures)
                    failing = ast.Assert(ast.Constant(False), node.msg)
                    self._verbatim(
                        ast.fix_missing_locations(ast.copy_location(failing, node)), node
                    )
                    self._land([passed])
            case _:
                self._verbatim(node, node)

    def _assignment(self, targets: Sequence[ast.expr], value: ast.expr) -> None:
        term = self._value(value)
        if len(targets) > 1 or not isinstance(targets[0], ast.Name):
            is_stable = len(targets) == 1 and not self._calls(targets)
            term = term if is_stable else self._own(term)
            self._require_bound(term)
        for target in targets:
            self._assign(target, term)

    def _assign(self, node: ast.expr, term: Term) -> None:
        scope = self._scope
        match node:
            case ast.Name(name) if name in scope.names:
                self._set(scope.names[name], "copy", term)
            case ast.Name(name) if self._is_free(name):
                self._do("set_cell", scope.holder, term, detail=scope.code.co_freevars.index(name))
            case ast.Name(name):
                self._do("set_global", scope.holder, term, detail=name)
            case ast.Attribute(holder, name):
                self._do("set_attribute", self._value(holder), term, detail=name)
            case ast.Subscript(holder, key):
                terms = self._values([holder, key])
                self._line = node.lineno
                self._do("set_item", *terms, term)
            case ast.Tuple(targets) | ast.List(targets):
                items = self._apply("unpack", term, detail=len(targets))
                for position, target in enumerate(targets):
                    self._assign(target, self._apply("item", items, Known(position)))

    def _augmented(self, node: ast.AugAssign) -> None:
        def updated(current: Term) -> str:
            current = self._own(current) if self._calls([node.value]) else current
            self._require_bound(current)
            operand, self._line = self._value(node.value), node.lineno
            return self._apply(IN_PLACE + type(node.op).__name__, current, operand)

        match node.target:
            case ast.Attribute(value, name):
                holder = self._own(self._value(value))
                result = updated(self._apply("attribute", holder, detail=name))
                self._do("set_attribute", holder, result, detail=name)
            case ast.Subscript(value, key):
                terms = self._values([value, key], later=[node.value])
                self._do("set_item", *terms, updated(self._apply("item", *terms)))
            case target:
                self._assign(target, updated(self._value(target)))

    # Loops

    def _inner_loop(self, node: ast.For | ast.While) -> None:
        sequences = self._sequences(node.iter) if isinstance(node, ast.For) else None
        turns = self._apply("copy", Known(0)) if sequences else ""
        ends, breaks = self._loop(node, sequences, turns)
        self._land(ends)
        self._block(node.orelse)
        self._land(breaks)

    def _loop(
        self, node: ast.For | ast.While, sequences: list[str] | None, turns: str
    ) -> tuple[list[int], list[int]]:
        """Lift all but the `else`. Gives the jumps at the loop's end, and those of its breaks."""
        top, breaks = self._add(Turn(self._place, -1)), list[int]()
        if isinstance(node, ast.For):
            assert sequences is not None
            ends = self._next(node.iter, node.target, sequences, turns)
        else:
            ends = self._test(node.test)
        self._scope.loops.append((top, breaks))
        self._block(node.body)
        self._scope.loops.pop()
        self._line = node.lineno
        self._close(top)
        return ends, breaks
