"""Make functions of a loop's body, so that a turn can be traced once and replayed.

The *points* of a turn are its header, and the statements under the loop or under its `if`s. A *cut*
is a point that plain Python runs. A *piece* is the function that starts at one point, and runs
until the turn ends or passes from cuts to other points, or back:

    def f(count, step, item, u, rate):
        for _ in (None,) * count:
            ...  # the statements
        else:
            return NEXT, {"u": u}
        return BROKE, {"u": u}
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from lazyjit.structs import TupleStruct
from lazyjit.tracing.rewrite import source
from lazyjit.tracing.rewrite.expressions import variable, with_fields
from lazyjit.tracing.rewrite.liveness import Liveness, LoopNode, Names, read_by
from lazyjit.tracing.rewrite.scopes import FunctionScope, NameKind, bound, in_scope

# Where a piece has led, if not to a point.
NEXT, BROKE, FINISHED, RETURNED = -1, -2, -3, -4
HEADER = 0
ITEM, LIST, RESULT = "_lazyjit_item", "_lazyjit_list", "_lazyjit_result"
COUNTER, _COUNT, _STEP = "_lazyjit_turn", "_lazyjit_count", "_lazyjit_step"

Cuts = frozenset[int]

_KEPT_PIECES = 32
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_FRAME_READERS = {"eval", "evaluate", "query"}


class Outlined:
    """The last constant of a code object that has no source: its syntax, or its hooked code."""

    def __init__(self, form: tuple[ast.FunctionDef, tuple[ast.stmt, ...]] | CodeType) -> None:
        self.form = form

    def attached_to(self, code: CodeType) -> CodeType:
        return code.replace(co_consts=(*code.co_consts, self))


def form_of(code: CodeType) -> Any:
    last = code.co_consts[-1] if code.co_consts else None
    return last.form if type(last) is Outlined else None


def find(function: FunctionType) -> source.Definition | None:
    """The verified source of a function, or the syntax that a piece was made from."""
    form = form_of(function.__code__)
    return source.Definition(function.__code__, *form) if form else source.find(function)


class Piece(TupleStruct):
    code: CodeType
    parameters: tuple[str, ...]  # after the count and the step
    is_plain: bool


def _first_line(node: Any, at: ast.AST) -> Any:
    """Put new syntax on the first line of a statement."""
    line, column = at.lineno, at.col_offset  # type: ignore[attr-defined]
    for part in ast.walk(node):
        if "lineno" in part._attributes and not hasattr(part, "lineno"):
            vars(part).update(
                lineno=line, end_lineno=line, col_offset=column, end_col_offset=column
            )
    return node


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _returned(way: int, values: dict[str, ast.expr], at: ast.AST) -> ast.stmt:
    table = ast.Dict(list(map(ast.Constant, values)), list(values.values()))
    leave: ast.stmt = ast.Return(ast.Tuple([ast.Constant(way), table], ast.Load()))
    return _first_line(leave, at)  # type: ignore[no-any-return]


def _with_tagged_returns(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_with_tagged_returns, node))
    if isinstance(node, ast.Return):
        return _returned(RETURNED, {RESULT: node.value or ast.Constant(None)}, node)
    if isinstance(node, ast.Global | ast.Nonlocal):
        return ast.copy_location(ast.Pass(), node)
    if not isinstance(node, ast.AST) or isinstance(node, (*_SCOPES, ast.expr)):
        return node
    return with_fields(node, **{k: _with_tagged_returns(v) for k, v in ast.iter_fields(node)})


def _captured(body: Sequence[ast.stmt]) -> Iterator[str]:
    """The names that code may use which runs later than where it stands."""
    for node in (part for statement in body for part in ast.walk(statement)):
        if isinstance(node, (*_SCOPES, ast.GeneratorExp)):
            yield from (part.id for part in ast.walk(node) if isinstance(part, ast.Name))


def _unbound_by(body: Sequence[ast.stmt]) -> Iterator[str]:
    for node in in_scope(body):
        if isinstance(node, ast.Delete):
            yield from bound(node)
        elif isinstance(node, ast.ExceptHandler) and node.name:
            yield node.name


def why_not_outlined(parts: Iterable[ast.AST]) -> str:
    for node in (inner for part in parts for inner in ast.walk(part)):
        match node:
            case ast.Name("super" | "__class__"):
                return "it uses super()"
            case ast.keyword("stacklevel"):
                return "it warns with a stacklevel"
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _FRAME_READERS:
                if any(isinstance(x, ast.JoinedStr | ast.Constant) for x in node.args[:1]):
                    return f"it calls {name}() on text"
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in in_scope(parts)):
        return "it yields"
    return ""


class LoopBody:
    """One loop's points and variables. Names are as Python has mangled them."""

    def __init__(self, definition: source.Definition, loop: LoopNode, own: Sequence[str]) -> None:
        """A loop that stands for a comprehension is not in its function, and has `own` names."""
        assert isinstance(definition.node, ast.FunctionDef)
        self._definition, self._loop = definition, loop
        self._names = names = FunctionScope(definition)
        names.loop_variables = dict.fromkeys(own, NameKind.LOCAL)
        self._live = live = Liveness([loop] if own else definition.node.body, loop)
        parts = [loop.target if isinstance(loop, ast.For) else loop.test, *loop.body]
        named = {name for part in parts for name in names.mentioned(part)}
        self._variables = named | {x for x in bound(*parts) if names.home(x) is not NameKind.GLOBAL}
        self.refusal = why_not_outlined(parts)
        if (self._variables - named) & (live.between_turns | set(definition.code.co_cellvars)):
            self.refusal = "it defines something that only later code uses"
        cells = {name for name in self._variables if names.home(name) is not NameKind.LOCAL}
        free = {name for name in cells if names.home(name) is NameKind.FREE}
        assigned = set(bound(*parts))
        # Other code may use these in the middle of a turn, so pieces work on their very cells.
        self.shared = self._mangled(
            free.union(cells.intersection(_captured(definition.node.body)))
            .union(assigned & live.in_handlers)
            .union(_unbound_by(loop.body))
        )
        self.variables, self.assigned = self._mangled(self._variables), self._mangled(assigned)
        self.live, self.own = (
            self._mangled(live.between_turns),
            self.variables - self._mangled(free),
        )
        self._points: list[ast.stmt] = [self._header()]
        self._rests: list[list[ast.stmt]] = [[self._points[HEADER], *loop.body]]
        self._add_points(loop.body, [])
        self._numbers = {point: number for number, point in enumerate(self._points)}
        self.points = frozenset(self._numbers.values())
        self._outlined = lru_cache(_KEPT_PIECES)(self._outline)

    def _mangled(self, names: Iterable[str]) -> Names:
        return frozenset(map(self._names.mangled, self._variables.intersection(names)))

    def _header(self) -> ast.stmt:
        loop = self._loop
        header: ast.stmt
        if isinstance(loop, ast.For):
            header = ast.Assign([loop.target], variable(ITEM))
            name = self._names.mangled(getattr(loop.target, "id", ""))
            is_read = getattr(loop.target, "id", "") in self._live.before[loop.body[0]]
            if name in self.variables - self.shared and not is_read:
                header = ast.Pass()
        else:
            header = ast.If(ast.UnaryOp(ast.Not(), loop.test), [], [])
        return _first_line(header, loop)  # type: ignore[no-any-return]

    def _add_points(self, block: list[ast.stmt], after: list[ast.stmt]) -> None:
        for position, node in enumerate(block):
            self._points.append(node)
            self._rests.append([*block[position:], *after])
            if isinstance(node, ast.If):
                for branch in (node.body, node.orelse):
                    self._add_points(branch, [*block[position + 1 :], *after])

    def line(self, point: int) -> int:
        return self._points[point].lineno

    def _is_plain(self, point: int, cuts: Cuts) -> bool:
        """Taking an item is no work, so it goes with the first statement."""
        is_assignment = point == HEADER and isinstance(self._loop, ast.For)
        return point in cuts or (is_assignment and HEADER + 1 in cuts)

    def piece(self, start: int, cuts: Cuts, shared: Names) -> Piece:
        """The function that begins at a point, with these variables as its free ones."""
        return self._outlined(start, cuts, shared)

    def _live_at(self, point: int) -> Names:
        return self._live.before[self._points[point]] if point else self._live.between_turns

    def _outline(self, start: int, cuts: Cuts, shared: Names) -> Piece:
        loop, live, is_plain = self._loop, self._live, self._is_plain(start, cuts)
        exits: list[tuple[list[ast.stmt], int, Names]] = []  # blocks that still need their `return`

        def block(nodes: list[ast.stmt]) -> list[ast.stmt]:
            new: list[ast.stmt] = []
            for node in nodes:
                point = self._numbers[node]
                if self._is_plain(point, cuts) != is_plain:
                    exits.append((new, point, self._live_at(point)))
                    break
                new.append(with_fields(ast.copy_location(ast.Pass(), node), point=point))
                if not isinstance(node, ast.If):
                    new.append(_with_tagged_returns(node))
                    continue
                new.append(fork := with_fields(node, body=block(node.body)))
                fork.orelse = block(node.orelse)
                if point == HEADER:
                    exits.append((fork.body, FINISHED, live.between_turns))
            return new

        turn, ended, broken = block(self._rests[start]), list[ast.stmt](), list[ast.stmt]()
        exits += (ended, NEXT, live.between_turns), (broken, BROKE, live.after_break)
        spelled = {ITEM: ITEM} | {self._names.mangled(name): name for name in self._variables}
        assigned, read = self._mangled(bound(*turn)) - shared, read_by(*turn)
        for statements, way, wanted in exits:
            names = sorted(assigned & self._mangled(wanted))
            statements.append(
                _returned(way, {name: variable(spelled[name]) for name in names}, loop)
            )
        used = (self._mangled(read) | assigned) - shared
        parameters = sorted(used & self._mangled(self._live_at(start)))
        if ITEM in read:
            parameters.insert(0, ITEM)
            turn[:0] = _first_line(ast.Module(_stepping(), []), loop).body
        unset = [_assign(spelled[x], ast.Constant(None)) for x in sorted(assigned - {*parameters})]
        turns = ast.BinOp(ast.Tuple([ast.Constant(None)], ast.Load()), ast.Mult(), variable(_COUNT))
        repeated = ast.For(ast.Name(COUNTER, ast.Store()), turns, turn, ended)
        free = sorted(shared & self._mangled(read.union(bound(*turn))))
        code = self._compiled(
            [spelled[x] for x in parameters],
            [spelled[x] for x in free],
            [*unset, repeated, *broken],
        )
        return Piece(code, tuple(parameters), is_plain)

    def _compiled(self, parameters: list[str], free: list[str], body: list[ast.stmt]) -> CodeType:
        whole = self._definition
        assert isinstance(whole.node, ast.FunctionDef)
        found = (x for x in in_scope(whole.node.body) if isinstance(x, ast.Global))
        declarations: list[ast.stmt] = [ast.Global(x.names) for x in found]
        declarations += [ast.Nonlocal(free)] * bool(free)
        signature = [ast.arg(name) for name in (_COUNT, _STEP, *parameters)]
        node = with_fields(
            whole.node,
            args=ast.arguments([], signature, None, [], [], None, []),
            body=[*declarations, *body],
            decorator_list=[],
            returns=None,
            type_params=[],
        )
        _first_line(node, self._loop)
        scope = source.Definition(
            whole.code.replace(co_freevars=tuple(map(self._names.mangled, free))),
            node,
            whole.imports,
        )
        return Outlined((node, whole.imports)).attached_to(scope.compile(node))


def _stepping() -> list[ast.stmt]:
    """In a block of turns, the item starts one step before the first."""
    is_block = ast.Compare(variable(_STEP), [ast.IsNot()], [ast.Constant(None)])
    advance = _assign(ITEM, ast.BinOp(variable(ITEM), ast.Add(), variable(_STEP)))
    return [ast.If(is_block, [advance], [])]
