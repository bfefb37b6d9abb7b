"""Recompile a function with hooks, statement by statement, or say why that cannot be done."""

from __future__ import annotations

import ast
import inspect
import threading
from collections.abc import Iterable
from itertools import count
from types import CodeType, FunctionType
from typing import Any

from cachetools import LRUCache

from lazyjit.structs import TupleStruct
from lazyjit.tracing.rewrite import outlining, source
from lazyjit.tracing.rewrite.expressions import (
    GLOBALS,
    HOOKS,
    Expressions,
    closure_over,
    hook,
    pattern_of,
    variable,
    with_fields,
)
from lazyjit.tracing.rewrite.loops import LoopRewriter
from lazyjit.tracing.rewrite.plain import plain_copy
from lazyjit.tracing.rewrite.scopes import (
    FunctionScope,
    NameKind,
    body_of,
    bound,
    in_scope,
    set_afresh,
)

_KEPT_FUNCTIONS = 2048  # traced functions and their helpers; each costs a few kilobytes
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# These would see the hooks' variables, and lazy values in place of the user's.
_FRAME_BUILTINS = {"breakpoint", "eval", "exec", "locals"}
_FRAME_BUILTINS_IF_BARE = {"dir", "vars"}
_BINDING = (ast.Delete, ast.FunctionDef, ast.AsyncFunctionDef, ast.Import, ast.ImportFrom)
_FRAME_FUNCTIONS = {"_getframe", "currentframe", "set_trace"}


class Unhookable(TupleStruct):
    """Why a function has no hooked form."""

    reason: str
    remedy: str = ""


NO_SOURCE = Unhookable(
    "its source cannot be found, or is not what Python is running",
    "define it in a file or a notebook cell",
)

_rewritten: LRUCache[tuple[Any, ...], CodeType | Unhookable] = LRUCache(_KEPT_FUNCTIONS)
_rewriting = threading.Lock()


def hooked(
    function: FunctionType, *, retry: bool = False, plain: bool = False
) -> CodeType | Unhookable:
    """The code with hooks. It has two more keyword-only parameters, `HOOKS` and `GLOBALS`.

    With `retry`, a source that was missing before is looked for again. With `plain`, the only
    hooks are those of a `plain_copy`.
    """
    code = function.__code__
    key = code, code.co_filename, code.co_qualname, plain  # equality ignores the names
    with _rewriting:
        found = _rewritten.get(key)
    if found is None or (retry and found is NO_SOURCE):
        found = _rewrite(function, plain)
        with _rewriting:
            _rewritten[key] = found
    return found


def _rewrite(function: FunctionType, is_plain: bool) -> CodeType | Unhookable:
    if type(ready := outlining.form_of(function.__code__)) is CodeType:
        return ready
    if function.__code__.co_flags & _SUSPENDS:
        return Unhookable(
            "it is a generator or a coroutine", "decorate the functions that it calls"
        )
    try:
        definition = outlining.find(function)
        if definition is None:
            return NO_SOURCE
        rewriter = Statements(definition)
        return rewriter.loops.linked(definition.compile(rewriter.function(is_plain)))
    except NotImplementedError as error:
        return Unhookable(str(error), "move that part out of the function")
    except (RecursionError, SyntaxError):  # hooks add to both kinds of nesting
        return Unhookable("it is nested too deeply", "split it up")


def _assign(at: ast.AST, name: str, value: ast.expr) -> ast.stmt:
    return _located(ast.Assign([ast.Name(name, ast.Store())], value), at)


def _located(statement: ast.stmt, at: ast.AST) -> ast.stmt:
    return ast.copy_location(statement, hook(at, "position"))


def _run(calls: Iterable[ast.expr]) -> list[ast.stmt]:
    return [ast.copy_location(ast.Expr(call), call) for call in calls]


def _is_literal(pattern: ast.pattern) -> bool:
    """Whether matching looks at nothing but the subject."""
    return not any(isinstance(node, ast.Name) for node in ast.walk(pattern))


def _breaks(node: ast.AST) -> bool:
    is_loop = isinstance(node, ast.For | ast.While)
    inner = node.orelse if is_loop else ast.iter_child_nodes(node)  # type: ignore[attr-defined]
    return isinstance(node, ast.Break) or any(map(_breaks, inner))


def _exits(loop: ast.For | ast.While) -> tuple[bool, bool]:
    """Whether a loop may end before its items do, and whether it may return."""
    returns = any(isinstance(node, ast.Return) for node in in_scope([loop]))
    return returns or isinstance(loop, ast.While) or any(map(_breaks, loop.body)), returns


class Statements(Expressions):
    def __init__(self, definition: source.Definition) -> None:
        super().__init__(FunctionScope(definition))
        self._definition = definition
        self.loops = LoopRewriter(definition, self.names, HOOKS)
        self._temporaries = (f"_lazyjit_{number}" for number in count())
        catchers = (ast.Try, ast.TryStar, ast.With)
        self._can_catch = any(isinstance(x, catchers) for x in in_scope(body_of(definition)))

    def function(self, is_plain: bool) -> source.FunctionNode:
        self._refuse_frame_access()
        if not is_plain:
            self._refuse_resizing()
        node = self._definition.node
        signature = with_fields(
            node.args,
            kwonlyargs=[*node.args.kwonlyargs, ast.arg(HOOKS), ast.arg(GLOBALS)],
            kw_defaults=[*node.args.kw_defaults, None, None],
        )
        if isinstance(node, ast.Lambda):
            value = plain_copy([node.body])[0] if is_plain else self.value(node.body)
            return with_fields(node, args=signature, body=value)
        # A loop's body appears twice, and a name cannot be declared after its use.
        declarations = [n for n in in_scope(node.body) if isinstance(n, ast.Global | ast.Nonlocal)]
        body = [*declarations, *(self._plain(node.body) if is_plain else self.block(node.body))]
        return with_fields(node, args=signature, body=body)

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> ast.expr:
        hooked = super()._comprehension(node)
        if isinstance(node, ast.ListComp) and not self.names.loop_variables:
            assert isinstance(hooked, ast.ListComp)
            return self.loops.traced_list(node, hooked)
        return hooked

    def _plain(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return self.loops.block(body, plain_copy)

    def _refuse_resizing(self) -> None:
        """`ndarray.resize` counts references, and only the plain function has NumPy's count."""
        for node in in_scope(body_of(self._definition)):
            match node:
                case ast.Expr(ast.Call(ast.Attribute(attr="resize"), keywords=keywords)):
                    spelled = [ast.unparse(keyword) for keyword in keywords]
                    if "refcheck=False" not in spelled:
                        raise NotImplementedError("it calls resize(), which counts references")

    def _refuse_frame_access(self) -> None:
        for node in in_scope(body_of(self._definition)):
            match node:
                case ast.Call(func=ast.Name(id=name)) if self.names.home(name) is NameKind.GLOBAL:
                    reads_frame = name in _FRAME_BUILTINS or name in _FRAME_FUNCTIONS
                    if reads_frame or (name in _FRAME_BUILTINS_IF_BARE and not node.args):
                        raise NotImplementedError(f"it calls {name}()")
                case ast.Call(func=ast.Attribute(attr=name)) if name in _FRAME_FUNCTIONS:
                    raise NotImplementedError(f"it calls {name}()")

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for node in body for new in self._announced(node) + self._statement(node)]

    def _announced(self, node: ast.stmt) -> list[ast.stmt]:
        """The hook that comes before Python itself binds a variable that the outside can see."""
        binders: list[Any] = [case.pattern for case in getattr(node, "cases", ())]
        binders += [node] if isinstance(node, _BINDING) else []
        return _run([hook(node, "rebinding")]) if self.are_visible(bound(*binders)) else []

    def _targeted(self, at: ast.AST, *targets: ast.AST) -> list[ast.stmt]:
        return _run(self.target_notices(at, *targets))

    def _noticed(self, at: ast.AST, *binders: ast.AST) -> list[ast.stmt]:
        return _run(self.notices(at, bound(*binders)))

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Expr() | ast.Return():
                return [with_fields(node, value=node.value and self.value(node.value))]
            case ast.Assign():
                return self._assignment(node, node.targets, node.value)
            case ast.AnnAssign():
                return self._assignment(node, [node.target], node.value) if node.value else [node]
            case ast.AugAssign():
                return self._augmented(node)
            case ast.Delete():
                targets = [self.target(target) for target in node.targets]
                return [with_fields(node, targets=targets), *self._noticed(node, node)]
            case ast.If():
                body, orelse = self.block(node.body), self.block(node.orelse)
                return [with_fields(node, test=self.condition(node.test), body=body, orelse=orelse)]
            case ast.For(ast.Name(outlining.COUNTER)):  # the turns of a block
                body, orelse = self.block(node.body), self.block(node.orelse)
                return [with_fields(node, iter=self.value(node.iter), body=body, orelse=orelse)]
            case ast.Pass() if hasattr(node, "point"):
                return _run([hook(node, "session.attempt.reach", node.point)])
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.With():
                return [self._with(node)]
            case ast.Try() | ast.TryStar():
                return [*_run([hook(node, "after_errors", None)]), self._try(node)]
            case ast.Raise():
                error, cause = (part and self.value(part) for part in (node.exc, node.cause))
                return [with_fields(node, exc=error, cause=cause)]
            case ast.Assert():
                message = node.msg and hook(node.msg, "concrete", self.value(node.msg))
                return [with_fields(node, test=self.condition(node.test), msg=message)]
            case ast.Match():
                return [self._match(node)]
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                decorators = [hook(d, "decorator", self.value(d)) for d in node.decorator_list]
                new = with_fields(node, decorator_list=decorators, args=self.signature(node.args))
                return [new, *_run(self.notices(node, [node.name]))]
            case ast.Import() | ast.ImportFrom():
                return self._import(node)
            case ast.Global() | ast.Nonlocal():
                return [_located(ast.Pass(), node)]
            case ast.Pass() | ast.Break() | ast.Continue():
                return [node]
        shared = self.sharing(self.names.mentioned(node), f"a {type(node).__name__} statement")
        return [*_run([hook(node, "share", *shared)]), node, *self._arrivals(node, node)]

    def _arrivals(self, at: ast.AST, binder: ast.AST) -> list[ast.stmt]:
        """Tell the hooks of names that plain Python has bound."""
        names = [name for name in bound(binder) if not self.are_visible([name])]
        arrivals = [_assign(at, name, hook(at, "session.arrive", variable(name))) for name in names]
        return arrivals + self._noticed(at, binder)

    def _assignment(self, at: ast.stmt, targets: list[ast.expr], value: ast.expr) -> list[ast.stmt]:
        if len(targets) == 1:
            given = self.unpacked(value, targets[0])
        elif not any(map(pattern_of, targets)):
            given = self.value(value)
        else:
            name = next(self._temporaries)
            self.names.own.add(name)
            held = ast.copy_location(variable(name), value)
            each = [new for target in targets for new in self._assignment(at, [target], held)]
            return [_assign(at, name, self.value(value)), *each, _assign(at, name, ast.Constant(0))]
        given = self.assigned(given, bound(*targets))
        assignment = ast.Assign([self.target(target) for target in targets], given)
        return [ast.copy_location(assignment, at), *self._targeted(at, *targets)]

    def _augmented(self, node: ast.AugAssign) -> list[ast.stmt]:
        operation = type(node.op).__name__, self.value(node.value)
        if isinstance(node.target, ast.Name):
            name, current = node.target.id, self.value(with_fields(node.target, ctx=ast.Load()))
            result = self.assigned(hook(node, "in_place", current, *operation), [name])
            assignment = _located(ast.Assign([self.target(node.target)], result), node)
            return [assignment, *self._targeted(node, node.target)]
        target = self.target(node.target)
        assert isinstance(target, ast.Subscript)
        fetched = hook(node, "fetch", target.value, target.slice)
        return _run([hook(node, "update", fetched, *operation)])

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        """The loop keeps its plain body too, and switches to it if the trace bails out."""
        flag, traced = next(self._temporaries), next(self._temporaries)
        sharing = self.sharing(self.names.mentioned(node), "a loop")
        step = hook(node, "step", *sharing)
        switch = ast.NamedExpr(ast.Name(flag, ast.Store()), step)
        is_plain = ast.BoolOp(ast.Or(), [variable(flag), switch])
        plain = self._plain(node.body)
        before, top, hooked_top = self._dropping_temporaries(node)
        body = [*top, _located(ast.If(is_plain, plain, hooked_top + self.block(node.body)), node)]
        loop = with_fields(node, body=body, orelse=self.block(node.orelse))
        if isinstance(loop, ast.For):
            body[:0] = self._targeted(node, loop.target)
            loop.target = self.target(loop.target)
            loops = self.loops.traced_for(node, loop, self.iterable, variable(traced))
        else:
            test = ast.IfExp(variable(flag), plain_copy([loop.test])[0], self.condition(loop.test))
            loop.test = ast.copy_location(test, loop.test)
            loops = self.loops.traced_while(node, loop, variable(flag), variable(traced))
        closure, site = closure_over([*self.names.mentioned(node), HOOKS]), self.loops.site(node)
        begin = hook(node, "traced_loop", site, _exits(node), closure, *sharing[1:])
        managed = ast.With([ast.withitem(begin, ast.Name(traced, ast.Store()))], loops)
        return [*before, _assign(node, flag, ast.Constant(False)), _located(managed, node)]

    def _dropping_temporaries(self, loop: ast.For | ast.While) -> tuple[list[ast.stmt], ...]:
        """Let go of the last turn's temporaries, which a cut between turns would have to store.

        The statements go before the loop, at the top of a turn, and at the top of a hooked turn.
        """
        names = [name for name in set_afresh(loop.body) if self.names.home(name) is NameKind.LOCAL]
        if not names or self._can_catch:  # a handler could read one before it is set again
            return [], [], []
        are_set = next(self._temporaries)
        unset, is_set = (_assign(loop, are_set, ast.Constant(value)) for value in (False, True))
        drops = [_assign(loop, name, hook(loop, "spent", variable(name))) for name in names]
        return [unset], [_located(ast.If(variable(are_set), [*drops, unset], []), loop)], [is_set]

    def _with(self, node: ast.With) -> ast.stmt:
        items, targets = [], []
        for item in node.items:
            target = item.optional_vars
            manager = self.value(item.context_expr)
            manager = hook(item.context_expr, "ManagedBlock", manager, pattern_of(target))
            items.append(ast.withitem(manager, target and self.target(target)))
            targets += [target] if target else []
        body = self._targeted(node, *targets) + self.block(node.body)
        return with_fields(node, items=items, body=body)

    def _try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        def handled(body: list[ast.stmt]) -> list[ast.stmt]:
            item = ast.withitem(hook(body[0], "HandledBlock"))
            return [_located(ast.With([item], self.block(body)), body[0])]

        # `finally` must see the errors of the other clauses in time, too.
        def clause(body: list[ast.stmt]) -> list[ast.stmt]:
            return handled(body) if body and node.finalbody else self.block(body)

        handlers = []
        for handler in node.handlers:
            caught = handler.type and hook(handler.type, "concrete", self.value(handler.type))
            handlers.append(with_fields(handler, type=caught, body=clause(handler.body)))
        return with_fields(
            node,
            body=handled(node.body),
            handlers=handlers,
            orelse=clause(node.orelse),
            finalbody=self.block(node.finalbody),
        )

    def _match(self, node: ast.Match) -> ast.stmt:
        is_literal = all(_is_literal(case.pattern) for case in node.cases)
        subject = hook(node.subject, "subject", self.value(node.subject), is_literal)
        cases = [
            with_fields(
                case,
                guard=case.guard and self.condition(case.guard),
                body=self._arrivals(case.pattern, case.pattern) + self.block(case.body),
            )
            for case in node.cases
        ]
        return with_fields(node, subject=subject, cases=cases)

    def _import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        if isinstance(node, ast.Import):
            before = [hook(node, "importing", alias.name) for alias in node.names]
            return [*_run(before), node, *self._noticed(node, node)]
        module = "." * node.level + (node.module or "")
        before = [hook(node, "importing", module, *(alias.name for alias in node.names))]
        loads = [
            _assign(node, alias.asname or alias.name, hook(node, "imported", module, alias.name))
            for alias in node.names
            if not self.are_visible([alias.asname or alias.name])
        ]
        return [*_run(before), node, *loads, *self._noticed(node, node)]
