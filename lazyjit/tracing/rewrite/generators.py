"""Recompile a generator function with hooks, for a traced call that uses its items."""

from __future__ import annotations

import ast
from functools import lru_cache
from types import CodeType, FunctionType

from lazyjit.tracing.rewrite import source
from lazyjit.tracing.rewrite.expressions import hook, with_fields
from lazyjit.tracing.rewrite.plain import plain_copy
from lazyjit.tracing.rewrite.statements import Statements

_KEPT_FUNCTIONS = 512


class _Generator(Statements):
    def value(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Yield():
                return with_fields(node, value=node.value and self.value(node.value))
            case ast.YieldFrom():
                return with_fields(node, value=hook(node, "delegate", self._source(node.value)))
        return super().value(node)

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        """Machine code cannot yield, so a loop only changes to plain Python after a bail-out."""
        step = hook(node, "step", *self.sharing(self.names.mentioned(node), "a loop"))
        turn = ast.copy_location(ast.If(step, plain_copy(node.body), self.block(node.body)), step)
        loop = with_fields(node, body=[turn], orelse=self.block(node.orelse))
        if isinstance(loop, ast.While):
            loop.test = self.condition(loop.test)
        else:
            loop.body[:0] = self._targeted(node, loop.target)
            loop.iter, loop.target = self.iterable(loop.iter, loop.target), self.target(loop.target)
        return [loop]


class _ByCode:
    """A function as a cache's key, which keeps only its code."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.function: FunctionType | None = function
        self._key = code, code.co_filename, code.co_qualname

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is _ByCode and self._key == other._key


def hooked_generator(function: FunctionType) -> CodeType | None:
    """The code with hooks, as `hooked` gives it for other functions, if there can be any."""
    return _rewrite(_ByCode(function))


@lru_cache(_KEPT_FUNCTIONS)
def _rewrite(key: _ByCode) -> CodeType | None:
    function, key.function = key.function, None
    assert function is not None
    try:
        if (definition := source.find(function)) is None:
            return None
        rewriter = _Generator(definition)
        return rewriter.loops.linked(definition.compile(rewriter.function(False)))
    except (NotImplementedError, RecursionError, SyntaxError):
        return None
