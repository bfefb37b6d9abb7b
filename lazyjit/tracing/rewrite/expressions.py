"""Rewrite expressions so that each load, operator and call goes through a hook.

The functions here make new nodes and leave the parsed tree, which is cached, as it is. Inner
functions are not rewritten: whoever else calls one runs plain Python.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any, TypeVar

from lazyjit.tracing.rewrite.scopes import FunctionScope, NameKind, bound, captured

HOOKS = "_lazyjit_hooks"
GLOBALS = "_lazyjit_globals"

# Calls that use up their first argument, and calls that iterate over all of theirs as they are
# iterated themselves. An iterator in such a place cannot outlive the trace, so it may stay hooked.
_DRAINS = {"all", "any", "dict", "extend", "list", "max", "min", "prod", "sorted", "sum", "tuple"}
_BARE_DRAINS = {"frozenset", "next", "set"}  # methods of these names are too often something else
_ADAPTERS = set(
    "chain combinations enumerate filter from_iterable map pairwise product zip".split()
)
_SPEAKERS = {"critical", "debug", "error", "info", "log", "print", "warn", "warning"}
# pandas and numexpr look up the names in a string among their caller's variables.
_FRAME_READERS = {"eval", "evaluate", "query"}

SomeNode = TypeVar("SomeNode", bound=ast.AST)
Pattern = tuple[Any, ...]  # of a tuple target: for each item None, `...` if starred, or a pattern


def with_fields(node: SomeNode, **fields: Any) -> SomeNode:
    new = type(node).__new__(type(node))
    vars(new).update(vars(node), **fields)
    return new


def variable(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def hook(at: ast.AST, name: str, *args: Any) -> ast.Call:
    """A call of a hook, at a node's position. Arguments that are not nodes become constants."""
    nodes = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    function: ast.expr = variable(HOOKS)
    for part in name.split("."):
        function = ast.Attribute(function, part, ast.Load())
    call = ast.Call(function, nodes, [])
    place = vars(at)
    vars(call).update({name: place[name] for name in call._attributes if name in place})
    if isinstance(at, ast.stmt | ast.ExceptHandler):  # on its first line, not on its last
        call.end_lineno, call.end_col_offset = at.lineno, at.col_offset
    # Python reports a method call on the line where the method's name ends.
    function.lineno = function.end_lineno = call.lineno
    function.col_offset = function.end_col_offset = call.col_offset
    return call


def closure_over(names: Iterable[str]) -> ast.Lambda:
    """A lambda whose `__closure__` gives a hook the variables themselves."""
    values = ast.Tuple([variable(name) for name in names], ast.Load())
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), values)


def pattern_of(target: ast.expr | None) -> Any:
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(pattern_of(item) for item in target.elts)
    return ... if isinstance(target, ast.Starred) else None


def is_number(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp):
        node = node.operand
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float | complex)


def _is_folded(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or is_number(node)


def _last_name(node: ast.expr) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _drains(callee: ast.expr) -> bool:
    match callee:
        case ast.Attribute(ast.Constant(str()), "join"):
            return True
        case ast.Name(name) if name in _BARE_DRAINS:
            return True
    return _last_name(callee) in _DRAINS


class Expressions:
    def __init__(self, names: FunctionScope) -> None:
        self.names = names

    def value(self, node: ast.expr) -> ast.expr:
        value = self.value
        match node:
            case ast.Name():
                return self._name(node)
            case ast.Attribute():
                return hook(node, "attribute", value(node.value), self.names.mangled(node.attr))
            case ast.Subscript():
                return hook(node, "item", value(node.value), value(node.slice))
            case ast.Call():
                return self._call(node, "caller.call")
            case ast.BinOp():
                operands = value(node.left), value(node.right)
                return hook(node, "binary", type(node.op).__name__, *operands)
            case ast.UnaryOp(op=ast.Not()):
                return with_fields(node, operand=self.condition(node.operand))
            case ast.UnaryOp() if not is_number(node):
                return hook(node, "unary", type(node.op).__name__, value(node.operand))
            case ast.Compare():
                return self._comparison(node, value(node.left), 0)
            case ast.BoolOp():
                return self._short_circuit(node)
            case ast.IfExp():
                test = self.condition(node.test)
                return with_fields(
                    node, test=test, body=value(node.body), orelse=value(node.orelse)
                )
            case ast.NamedExpr():
                name, target = node.target.id, self.target(node.target)
                if isinstance(target, ast.Subscript):
                    return hook(node, "assign", target.value, target.slice, value(node.value))
                assignment = with_fields(node, value=self.assigned(value(node.value), [name]))
                notices = self.notices(node, [name])
                return hook(node, "pick", 0, assignment, *notices) if notices else assignment
            case ast.Lambda():
                return with_fields(node, args=self.signature(node.args))
            case ast.GeneratorExp():
                shared = self.sharing(self.names.mentioned(node), "a generator")
                return hook(node, "pick", 1, hook(node, "share", *shared), node)
        return self._display(node)

    def _display(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Starred():
                return with_fields(node, value=self.iterable(node.value))
            case ast.Tuple() | ast.List():
                items = [self.value(item) for item in node.elts]
                if isinstance(node, ast.Tuple) and all(map(_is_folded, items)):
                    # Tuples are known by identity, so a constant one that came back as an input
                    # would be taken for that input. This makes a new one each time.
                    items = [ast.Starred(ast.List(items, ast.Load()), ast.Load())]
                return with_fields(node, elts=items)
            case ast.Set():
                return hook(node, "make_set", self.value(ast.Tuple(node.elts, ast.Load())))
            case ast.Dict():
                keys = [key and self._key(key) for key in node.keys]
                values = [
                    self.value(item) if key else hook(item, "mapping", self.value(item))
                    for key, item in zip(node.keys, node.values, strict=True)
                ]
                return with_fields(node, keys=keys, values=values)
            case ast.Slice():
                ends = node.lower, node.upper, node.step
                if all(end is None or is_number(end) for end in ends):
                    return node
                return hook(node, "make_slice", *(end and self.value(end) for end in ends))
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node)
            case ast.JoinedStr():
                return with_fields(node, values=[self.value(part) for part in node.values])
            case ast.FormattedValue():
                spec = node.format_spec and self.value(node.format_spec)
                shown = hook(node.value, "formatted", self.value(node.value))
                return with_fields(node, value=shown, format_spec=spec)
            case ast.Constant() | ast.UnaryOp():
                return node
        raise NotImplementedError(f"it has a {type(node).__name__} expression")

    def _name(self, node: ast.Name) -> ast.expr:
        home = self.names.home(node.id)
        if home is NameKind.GLOBAL:
            read = hook(node, "read_global", variable(GLOBALS), self.names.mangled(node.id))
            # Python gives a method its class only if it names `super`.
            return hook(node, "pick", 1, node, read) if node.id == "super" else read
        if home is NameKind.LOCAL:
            return node
        return hook(node, "from_cell", node, closure_over([node.id]))

    def sharing(self, names: list[str], what: str) -> tuple[Any, ...]:
        """The arguments with which a hook makes these variables real."""
        local = [name for name in names if self.names.home(name) is NameKind.LOCAL]
        return closure_over(names), tuple(map(self.names.mangled, local)), what

    def _key(self, node: ast.expr) -> ast.expr:
        return node if isinstance(node, ast.Constant) else hook(node, "concrete", self.value(node))

    def _call(self, node: ast.Call, kind: str) -> ast.expr:
        """One hook prepares the call and the user's frame makes it, as the callee expects."""
        name = _last_name(node.func)
        if isinstance(node.func, ast.Attribute) and node.func.end_lineno != node.lineno:
            node = with_fields(node, lineno=node.func.end_lineno, col_offset=0)  # as Python does
        iterated = 0
        if kind == "caller.stream" and name in _ADAPTERS:
            iterated = len(node.args)
        elif _drains(node.func) and (len(node.args) == 1 or name in ("next", "sum")):
            iterated = 1
        args = [self._source(arg) for arg in node.args[:iterated]]
        is_message = kind == "caller.call" and name in _SPEAKERS
        if is_message and ast.JoinedStr in map(type, node.args):
            kind, args = "caller.say", list(map(self._template, node.args))
        else:
            args += [self.value(arg) for arg in node.args[iterated:]]
        if name in _FRAME_READERS and args and not isinstance(args[0], ast.Starred):
            everything = sorted({*self.names.own, *self.names.loop_variables})
            args[0] = hook(node, "expression", args[0], *self.sharing(everything, f"{name}()"))
        prepared = hook(node, kind, self.value(node.func), *args)
        for keyword in node.keywords:
            given = self.value(keyword.value)
            given = given if keyword.arg else hook(keyword, "mapping", given)
            prepared.keywords.append(with_fields(keyword, value=given))
        return hook(node, "caller.result", prepared, hook(node, "caller.prepared"))

    def _template(self, node: ast.expr) -> ast.expr:
        """An argument of what may be a message. An f-string's numbers are not formatted yet."""
        if not isinstance(node, ast.JoinedStr):
            return self.value(node)
        parts = [
            hook(
                part,
                "field",
                self.value(part.value),
                part.conversion,
                self.value(part.format_spec) if part.format_spec else "",
            )
            if isinstance(part, ast.FormattedValue)
            else hook(node, "field", part, -1, "")
            for part in node.values
        ]
        return hook(node, "template", *parts)

    def _source(self, node: ast.expr) -> ast.expr:
        """A value that is about to be iterated, and has no other use."""
        if isinstance(node, ast.GeneratorExp):
            return hook(node, "HookedIterator", self._comprehension(node))
        return self._call(node, "caller.stream") if isinstance(node, ast.Call) else self.value(node)

    def iterable(self, node: ast.expr, target: ast.expr | None = None) -> ast.expr:
        """The items of `node`, each ready to be assigned to the target."""
        return hook(node, "iterate", self._source(node), pattern_of(target))

    def unpacked(self, node: ast.expr, target: ast.expr) -> ast.expr:
        """The value of `node`, ready to be assigned to the target."""
        if pattern := pattern_of(target):
            return hook(node, "unpack", self._source(node), pattern)
        return self.value(node)

    def target(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Name(ctx=ast.Store()) if self.are_visible([node.id]):
                if self.names.home(node.id) is NameKind.GLOBAL:
                    holder = hook(node, "GlobalTarget", variable(GLOBALS))
                else:
                    holder = hook(node, "CellTarget", closure_over([node.id]))
                key = ast.Constant(self.names.mangled(node.id))
                return ast.copy_location(ast.Subscript(holder, key, node.ctx), node)
            case ast.Attribute():
                holder = hook(node, "AttributeTarget", self.value(node.value))
                name = ast.Constant(self.names.mangled(node.attr))
                return ast.copy_location(ast.Subscript(holder, name, node.ctx), node)
            case ast.Subscript():
                holder = hook(node, "ItemTarget", self.value(node.value))
                return with_fields(node, value=holder, slice=self.value(node.slice))
            case ast.Tuple() | ast.List():
                return with_fields(node, elts=[self.target(item) for item in node.elts])
            case ast.Starred():
                return with_fields(node, value=self.target(node.value))
        return node

    def are_visible(self, names: list[str]) -> bool:
        return any(self.names.home(name) in (NameKind.GLOBAL, NameKind.FREE) for name in names)

    def assigned(self, value: ast.expr, names: list[str]) -> ast.expr:
        """Deferred errors come before an assignment that the outside can see."""
        cells = [name for name in names if self.names.home(name) is NameKind.CELL]
        return hook(value, "after_errors_if_shared", value, closure_over(cells)) if cells else value

    def notices(self, at: ast.AST, names: Iterable[str]) -> list[ast.expr]:
        """The hooks to call once Python itself has bound or deleted these names."""
        notices: list[ast.expr] = []
        for name in names:
            home = self.names.home(name)
            if home is NameKind.GLOBAL:
                notices.append(hook(at, "to_global", variable(GLOBALS), self.names.mangled(name)))
            elif home is not NameKind.LOCAL:
                notices.append(hook(at, "to_cell", closure_over([name])))
        return notices

    def target_notices(self, at: ast.AST, *targets: ast.AST) -> list[ast.expr]:
        """The same for targets, through which hooks assign the variables that are visible."""
        return self.notices(at, (name for name in bound(*targets) if not self.are_visible([name])))

    def signature(self, node: ast.arguments) -> ast.arguments:
        defaults = [self.value(default) for default in node.defaults]
        keywords = [default and self.value(default) for default in node.kw_defaults]
        return with_fields(node, defaults=defaults, kw_defaults=keywords)

    def condition(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.BoolOp():
                return with_fields(node, values=[self.condition(part) for part in node.values])
            case ast.UnaryOp(op=ast.Not()) | ast.Constant():
                return self.value(node)
        return hook(node, "truth", self.value(node))

    def _short_circuit(self, node: ast.BoolOp) -> ast.expr:
        """`a and b` is `b if hold(a) else held()`: no temporary is allowed in every scope."""
        result = self.value(node.values[-1])
        for part in reversed(node.values[:-1]):
            test, held = hook(part, "hold", self.value(part)), hook(part, "held")
            branches = (result, held) if isinstance(node.op, ast.And) else (held, result)
            result = ast.copy_location(ast.IfExp(test, *branches), node)
        return result

    def _comparison(self, node: ast.Compare, left: ast.expr, link: int) -> ast.expr:
        operation = type(node.ops[link]).__name__, left, self.value(node.comparators[link])
        if link == len(node.ops) - 1:
            return hook(node, "compare", *operation)
        rest = self._comparison(node, hook(node, "held"), link + 1)
        chain = ast.IfExp(hook(node, "compare_and_hold", *operation), rest, hook(node, "held"))
        return ast.copy_location(chain, node)

    def _turn(self, loop: ast.comprehension) -> ast.expr:
        """A condition that is always true, for the start of each turn."""
        tick, notices = hook(loop.iter, "session.tick"), self.target_notices(loop.iter, loop.target)
        return hook(loop.iter, "pick", -1, *notices, tick) if notices else tick

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> ast.expr:
        first = node.generators[0]
        sources = [self.iterable(first.iter, first.target)]  # evaluated in the enclosing scope
        outer, cells = self.names.loop_variables, captured(node)
        self.names.loop_variables = outer | {
            name: NameKind.CELL if name in cells else NameKind.LOCAL
            for name in bound(*(loop.target for loop in node.generators))
        }
        sources += [self.iterable(loop.iter, loop.target) for loop in node.generators[1:]]
        loops = [
            with_fields(
                loop,
                target=self.target(loop.target),
                iter=source,
                ifs=[self._turn(loop), *map(self.condition, loop.ifs)],
            )
            for loop, source in zip(node.generators, sources, strict=True)
        ]
        if isinstance(node, ast.DictComp):
            fields = {"key": self._key(node.key), "value": self.value(node.value)}
        else:
            fields = {"elt": (self._key if isinstance(node, ast.SetComp) else self.value)(node.elt)}
        self.names.loop_variables = outer
        return with_fields(node, generators=loops, **fields)
