"""Rewrite loops so that machine code can take them over. `loops/sites.py` shows their new form."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from types import CodeType, FunctionType
from typing import Any

from lazyjit.events import Site
from lazyjit.frontend.concrete.packages import is_users
from lazyjit.loops.source import ADAPTERS, LoopSource, Outline, leaves
from lazyjit.tracing.rewrite import source
from lazyjit.tracing.rewrite.expressions import SomeNode, closure_over, hook, variable, with_fields
from lazyjit.tracing.rewrite.outlining import COUNTER, LIST, LoopBody, why_not_outlined
from lazyjit.tracing.rewrite.plain import plain_copy
from lazyjit.tracing.rewrite.repeats import RepeatSite
from lazyjit.tracing.rewrite.scopes import FunctionScope, NameKind, bound, in_scope

LoopNode = ast.For | ast.While
Copier = Callable[[list[Any]], list[Any]]

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNLISTED = (ast.Lambda, ast.NamedExpr, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_COSTS: dict[type, int] = {ast.Slice: 25, ast.Call: 8}  # roughly, against other nodes of syntax
# Hooks iterate over these calls as they go, and so must see them in a loop's own `in`.
_STREAMED = {"chain", "combinations", "items", "keys", "map", "pairwise", "product", "values"}


def _definition_of(function: FunctionType) -> ast.FunctionDef | ast.Lambda | None:
    if function.__code__.co_flags & _SUSPENDS or not is_users(function):
        return None
    definition = source.find(function)
    return definition.node if definition else None


def _aligned(statement: ast.stmt) -> ast.stmt:
    copied: ast.stmt = plain_copy([statement])[0]
    return ast.fix_missing_locations(copied)


def _depth(node: ast.AST) -> int:
    """How deeply loops nest under a node."""
    inner = (
        _depth(x) + isinstance(x, LoopNode | ast.comprehension) for x in ast.iter_child_nodes(node)
    )
    return max(inner, default=0)


def _store(name: str, value: ast.expr) -> ast.expr:
    return ast.NamedExpr(ast.Name(name, ast.Store()), value)


def _placed(node: SomeNode, at: ast.AST) -> SomeNode:
    """Put new syntax on the first line of a statement."""
    line, column = at.lineno, at.col_offset  # type: ignore[attr-defined]
    stack: list[ast.AST] = [node]
    while stack:
        part = stack.pop()
        if not hasattr(part, "lineno") and not isinstance(part, ast.expr_context | ast.operator):
            vars(part).update(
                lineno=line, end_lineno=line, col_offset=column, end_col_offset=column
            )
            stack += ast.iter_child_nodes(part)
    return node


def _method(holder: ast.expr, name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(holder, name, ast.Load()), list(args), [])


def _appending(node: ast.ListComp, append: ast.expr) -> ast.ListComp:
    """A comprehension that keeps nothing, and gives each item to a function."""
    *others, last = node.generators
    added = _placed(ast.Call(append, [node.elt], []), node.elt)
    clauses = [*others, with_fields(last, ifs=[*last.ifs, added])]
    return with_fields(node, elt=_placed(ast.Constant(None), node), generators=clauses)


class LoopRewriter:
    """For one function. `hooks` names the parameter that holds its hooks, if it has one."""

    def __init__(self, definition: source.Definition, names: FunctionScope, hooks: str) -> None:
        self._definition, self._names, self._hooks = definition, names, hooks
        self._temporaries = (f"_lazyjit_loop{number}" for number in count())
        self._constants: dict[str, Any] = {}
        self._mentioned: dict[LoopNode, list[str]] = {}
        self._targets: dict[
            LoopNode, tuple[str, ...]
        ] = {}  # of those that stand for comprehensions
        self._own: dict[LoopNode, tuple[str, ...]] = {}  # those, and the list
        self._sites: dict[LoopNode, ast.Constant] = {}

    def constant(self, value: object) -> ast.Constant:
        """Syntax for an object, which `linked` puts in the compiled code."""
        marker = f"\0lazyjit {len(self._constants)}"
        self._constants[marker] = value
        return ast.Constant(marker)

    def linked(self, code: CodeType) -> CodeType:
        def resolved(constant: object) -> object:
            if type(constant) is CodeType:
                return self.linked(constant)
            return self._constants.get(constant, constant) if type(constant) is str else constant

        return (
            code.replace(co_consts=tuple(map(resolved, code.co_consts)))
            if self._constants
            else code
        )

    def _is_global(self, name: str) -> bool:
        return self._names.home(name) is NameKind.GLOBAL

    def _variables(self, loop: LoopNode) -> list[str]:
        header = loop.target if isinstance(loop, ast.For) else loop.test
        if loop not in self._mentioned:
            parts = (header, *loop.body)
            self._mentioned[loop] = sorted(
                {name for x in parts for name in self._names.mentioned(x)}
            )
        return self._mentioned[loop]

    def _read_outside(self, node: ast.AST, loop: LoopNode, own: frozenset[str]) -> Iterator[str]:
        """The names that code other than a loop's turns reads, but for other loops' own targets."""
        children = list(ast.iter_child_nodes(node))
        if node is loop:
            children = [*loop.orelse, *([loop.iter] if isinstance(loop, ast.For) else [])]
        elif isinstance(node, ast.For) and loop not in ast.walk(node):
            for statement in node.body:
                yield from self._read_outside(statement, loop, own.union(bound(node.target)))
            children = [node.target, node.iter, *node.orelse]
        read = node.target if isinstance(node, ast.AugAssign) else node
        is_read = read is not node or not isinstance(getattr(node, "ctx", None), ast.Store)
        if isinstance(node, ast.Constant) and type(node.value) is str:
            yield from re.findall(r"\w+", node.value)  # pandas and patsy look names up in frames
        if isinstance(read, ast.Name) and is_read and read.id not in own:
            yield read.id
        for child in children:
            yield from self._read_outside(child, loop, own)

    def _source(self, loop: LoopNode) -> LoopSource:
        variables, own = frozenset(self._variables(loop)), self._targets.get(loop, ())
        later = {*self._read_outside(self._definition.node, loop, frozenset())}
        later |= {name for name in variables if self._names.home(name) is not NameKind.LOCAL}
        code = self._definition.code
        return LoopSource(
            loop, code, variables, own, variables & later, _definition_of, _aligned, self._hooks
        )

    def site(self, loop: LoopNode) -> ast.Constant:
        if loop not in self._sites:
            found = list(leaves(loop.iter, self._is_global)) if isinstance(loop, ast.For) else []
            called = {getattr(x, "id", "") for x in ast.walk(getattr(loop, "iter", ast.Pass()))}
            outline = Outline(
                tuple(operation for operation, _ in found),
                tuple(filter(self._is_global, called.intersection(ADAPTERS))),
                min(_depth(ast.Module(loop.body, [])), 2),
                sum(
                    _COSTS.get(type(x), isinstance(x, ast.expr | ast.stmt)) for x in ast.walk(loop)
                ),
            )
            code = self._definition.code
            place = Site(code.co_name, code.co_filename, loop.lineno)
            body = partial(LoopBody, self._definition, loop, self._own.get(loop, ()))
            site = RepeatSite(place, outline, partial(self._source, loop), body)
            self._sites[loop] = self.constant(site)
            for inner in in_scope(loop.body):
                if isinstance(inner, LoopNode) and loop not in self._targets:
                    self._constants[str(self.site(inner).value)].enclosing.append(site)
        return ast.Constant(self._sites[loop].value)

    def _closure(self, loop: LoopNode) -> ast.expr:
        return closure_over([*self._variables(loop), *[self._hooks] * bool(self._hooks)])

    def _ours(self, loop: LoopNode) -> ast.expr:
        return hook(loop, "ours") if self._hooks else self.constant(frozenset())

    def _with_leaves(self, node: ast.For) -> tuple[ast.expr, list[str]]:
        """The iterable, with each of its leaves assigned to a variable in passing."""
        names = {leaf: next(self._temporaries) for _, leaf in leaves(node.iter, self._is_global)}
        self._names.own.update(names.values())

        def copy(part: Any) -> Any:
            if part in names:
                return ast.copy_location(_store(names[part], part), part)
            if isinstance(part, ast.keyword):
                return with_fields(part, value=copy(part.value))
            return with_fields(
                part, args=[*map(copy, part.args)], keywords=[*map(copy, part.keywords)]
            )

        return copy(node.iter), list(names.values())

    def _ending(self, node: LoopNode, ended: str, orelse: list[ast.stmt]) -> list[ast.stmt]:
        """The `else` clause, which also runs when machine code has left the loop in another way."""
        has_returned = _method(self.site(node), "has_returned", variable(ended))
        leave = ast.If(has_returned, [ast.Return(_method(variable(ended), "pop"))], [])
        return [_placed(ast.If(variable(ended), [leave], orelse), node)]

    def _start(self, node: ast.For, ended: ast.expr, copier: Copier) -> ast.expr:
        items, names = self._with_leaves(node)
        return _method(
            self.site(node),
            "start",
            ended,
            *copier([items]),
            ast.Tuple(list(map(variable, names)), ast.Load()),
            self._closure(node),
            self._ours(node),
            *(_store(name, ast.Constant(None)) for name in names),
        )

    def _for(self, node: ast.For, loop: ast.For, copier: Copier) -> ast.stmt:
        ended = next(self._temporaries)
        start = _placed(self._start(node, _store(ended, ast.List([], ast.Load())), copier), node)
        return with_fields(loop, iter=start, orelse=self._ending(node, ended, loop.orelse))

    def _while(
        self, node: ast.While, loop: ast.While, traced: tuple[ast.expr, ast.expr] | None
    ) -> list[ast.stmt]:
        """In a hooked loop, `traced` has the flag for plain turns, and the loop's hooks."""
        ended, left = next(self._temporaries), next(self._temporaries)
        asking = _method(
            self.site(node), "patience", variable(ended), self._closure(node), self._ours(node)
        )
        counting = [
            _store(left, ast.BinOp(variable(left), ast.Sub(), ast.Constant(1))),
            _store(left, asking),
        ]
        goes_on: ast.expr = ast.BoolOp(ast.Or(), counting)
        if traced:
            goes_on = ast.IfExp(traced[0], goes_on, _method(traced[1], "goes_on", variable(ended)))
        test = ast.BoolOp(ast.And(), [goes_on, loop.test])
        before = [
            ast.Assign([ast.Name(ended, ast.Store())], ast.List([], ast.Load())),
            ast.Assign([ast.Name(left, ast.Store())], _method(self.site(node), "first_turns")),
        ]
        new = with_fields(
            loop, test=_placed(test, node), orelse=self._ending(node, ended, loop.orelse)
        )
        return [*(_placed(statement, node) for statement in before), new]

    def _comprehensions(self, node: Any) -> Any:
        """The syntax, with each list comprehension's first items left to a loop's site."""
        if isinstance(node, list):
            return list(map(self._comprehensions, node))
        if isinstance(node, ast.ListComp):
            return self._listed(node)
        match node:
            case ast.Call(
                ast.Attribute(ast.Name(name), "array") as callee, [ast.ListComp() as items], []
            ) if self._is_global(name):
                return with_fields(node, args=[self._listed(items, callee)])
        if not isinstance(node, ast.AST) or isinstance(node, _UNLISTED):
            return node
        return with_fields(node, **{k: self._comprehensions(v) for k, v in ast.iter_fields(node)})

    def _as_loop(self, node: ast.ListComp, done: str) -> ast.For | None:
        """The loop that appends a comprehension's items to a list, if it may be long."""
        appended = _method(variable(done), "append", node.elt)
        body: Any = _placed(ast.Expr(appended), node.elt)
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                body = _placed(ast.If(test, [body], []), test)
            body = _placed(ast.For(clause.target, clause.iter, [body], []), node)
        targets = bound(*(clause.target for clause in node.generators))
        later = {
            name for clause in node.generators[1:] for name in self._names.mentioned(clause.iter)
        }
        if self._is_short(body) or later.intersection(targets) - set(bound(body.target)):
            return None
        if any(isinstance(x, _UNLISTED) for x in ast.walk(node) if x is not node):
            return None
        self._targets[body], self._own[body] = tuple(targets), (*targets, done)
        return body  # type: ignore[no-any-return]

    def _listed(self, node: ast.ListComp, callee: ast.expr | None = None) -> ast.expr:
        """For the only argument of a `callee` that may be `np.array`, numbers stay unboxed."""
        done, rest = next(self._temporaries), next(self._temporaries)
        if (body := self._as_loop(node, done)) is None:
            return node
        self._names.own.add(done)
        self._mentioned[body] = [x for x in self._variables(body) if x not in self._targets[body]]
        first, *others = node.generators
        remaining = with_fields(node, generators=[with_fields(first, iter=variable(rest)), *others])
        made = _method(self.site(body), "collector", callee) if callee else ast.List([], ast.Load())
        parts = [
            _store(done, made),
            _store(rest, self._start(body, ast.List([], ast.Load()), list)),
            _appending(remaining, ast.Attribute(variable(done), "append", ast.Load())),
            *(_store(name, ast.Constant(None)) for name in (rest, done)),
        ]
        listed = ast.Subscript(ast.Tuple(parts, ast.Load()), ast.Constant(0), ast.Load())
        return _placed(_method(listed, "result") if callee else listed, node)

    def traced_list(self, node: ast.ListComp, hooked: ast.ListComp) -> ast.expr:
        """The hooked form of a comprehension, with its first clause as a loop that may repeat."""
        is_fit = isinstance(self._definition.node, ast.FunctionDef) and not why_not_outlined([node])
        if not is_fit or (body := self._as_loop(node, LIST)) is None:
            return hooked
        names = [x for x in self._names.mentioned(body) if x not in self._targets[body]]
        local = [x for x in names if self._names.home(x) is NameKind.LOCAL]
        sharing = closure_over([*names, self._hooks]), tuple(map(self._names.mangled, local))
        loop = hook(node, "traced_loop", self.site(body), (False, True), *sharing, "a loop")
        (first, *others), name = hooked.generators, next(self._temporaries)
        assert isinstance(first.iter, ast.Call)  # of the hook that iterates
        hold = ast.Attribute(variable(self._hooks), "hold", ast.Load())
        listing = _method(loop, "listing", hold, first.iter.func, *first.iter.args)
        clauses = [
            ast.comprehension(ast.Name(name, ast.Store()), listing, [], 0),
            with_fields(first, iter=ast.Attribute(variable(name), "listed", ast.Load())),
        ]
        add = ast.Attribute(variable(name), "add", ast.Load())
        turns = _appending(with_fields(hooked, generators=[*clauses, *others]), add)
        return hook(node, "pick", 1, turns, hook(node, "held"))

    def _is_short(self, node: LoopNode) -> bool:
        """Whether it is written to take only a few turns, with no loop in them."""
        if getattr(getattr(node, "target", None), "id", None) == COUNTER:
            return True
        match getattr(node, "iter", None):
            case ast.Tuple() | ast.List() | ast.Constant():
                return not _depth(node)
            case ast.Call(ast.Name("range"), [ast.Constant(int(turns))]):
                return turns <= 8 and not _depth(node)
        return False

    def block(self, body: list[Any], copier: Copier) -> list[Any]:
        """The statements as `copier` gives them, with their loops rewritten."""
        return [new for node in body for new in self._statement(node, copier)]

    def _statement(self, node: Any, copier: Copier) -> list[Any]:
        fields = [name for name in _BLOCKS if isinstance(getattr(node, name, None), list)]
        if isinstance(node, _SCOPES) or not fields:
            return copier([node if isinstance(node, _SCOPES) else self._comprehensions(node)])
        (new,) = copier([with_fields(node, **{name: [] for name in fields})])
        new = with_fields(new, **{name: self.block(getattr(node, name), copier) for name in fields})
        if not isinstance(node, LoopNode) or self._is_short(node):
            return [new]
        return (
            [self._for(node, new, copier)]
            if isinstance(node, ast.For)
            else self._while(node, new, None)
        )

    def traced_while(
        self, node: LoopNode, loop: ast.While, is_plain: ast.expr, hooks: ast.expr
    ) -> list[ast.stmt]:
        assert isinstance(node, ast.While)
        return self._while(node, loop, (is_plain, hooks))

    def traced_for(
        self,
        node: LoopNode,
        loop: ast.For,
        iterable: Callable[..., ast.expr],
        hooks: ast.expr,
    ) -> list[ast.stmt]:
        """`iterable` gives the hooked form of the items, and `hooks` the loop's own."""
        assert isinstance(node, ast.For)
        found = [leaf for _, leaf in leaves(node.iter, self._is_global)]
        called = (getattr(leaf, "func", None) for leaf in found)
        names = {getattr(func, "id", None) or getattr(func, "attr", None) for func in called}
        is_streamed = names & {*_STREAMED, *ADAPTERS} or any(
            isinstance(x, ast.GeneratorExp) for x in found
        )
        if self._is_short(node):
            return [with_fields(loop, iter=iterable(node.iter, node.target))]
        ended = next(self._temporaries)
        items, held = (node.iter, []) if is_streamed else self._with_leaves(node)
        taken = _method(
            hooks,
            "items",
            _store(ended, ast.List([], ast.Load())),
            iterable(items, node.target),
            ast.Tuple(list(map(variable, held)), ast.Load()),
            *(_store(name, ast.Constant(None)) for name in held),
        )
        ending = self._ending(node, ended, loop.orelse)
        return [with_fields(loop, iter=_placed(taken, node), orelse=ending)]
