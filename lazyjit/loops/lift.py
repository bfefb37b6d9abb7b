"""Lift a loop's syntax tree to a flow, with the helpers that it calls inlined."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from lazyjit.loops import objects, spelling
from lazyjit.loops.flow import (
    FUNCTION,
    TURNS,
    Ending,
    Finish,
    Flow,
    Known,
    Refused,
    Term,
    Turn,
)
from lazyjit.loops.source import LoopSource, adapter_of, leaf_name, leaves
from lazyjit.loops.spelling import IN_PLACE
from lazyjit.loops.step_writer import COMPREHENSIONS, SCOPES, Scope, StepWriter

_DEEPEST_HELPERS = 8
_UNINLINED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
# These look at their caller's frame, or count the frames above them.
_FRAME_READERS = {"super", "__class__", "eval", "evaluate", "query", "warn", "globals"}
# From Python 3.12, `sum` corrects the rounding of Python's own floats.
_SUM_IS_PLAIN = sys.version_info < (3, 12)


def _is_private(name: str) -> bool:
    return name.startswith("__") and not name.endswith("__")


def _check_names(root: ast.AST) -> None:
    for node in ast.walk(root):
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        if name in _FRAME_READERS or _is_private(name):
            raise Refused(f"it uses {name}")
        if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
            raise Refused("it has := or suspends")


def _has_star(nodes: Sequence[ast.AST]) -> bool:
    return any(isinstance(x, ast.Starred) or getattr(x, "arg", "") is None for x in nodes)


def _is_plain_target(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple | ast.List):
        return all(map(_is_plain_target, node.elts))
    return not isinstance(node, ast.Starred)


class _Lifter(StepWriter):
    def flow(self) -> Flow:
        node, scope = self._source.node, self._scope
        _check_names(node)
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
            case ast.Assign(targets, value) if all(map(_is_plain_target, targets)):
                self._assignment(targets, value)
            case ast.AnnAssign(ast.Name() as target, _, value):
                if value:
                    self._assignment([target], value)
            case ast.AugAssign():
                self._augmented(node)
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

    def _sequences(self, iterable: ast.expr) -> list[str]:
        self._require_builtins(iterable)
        found = leaves(iterable, self._is_global)
        return [self._apply(operation, self._value(leaf)) for operation, leaf in found]

    def _require_builtins(self, node: ast.expr) -> None:
        if name := adapter_of(node, self._is_global):
            self._require_builtin(name)
            for arg in getattr(node, "args", ()):
                self._require_builtins(arg)

    def _require_builtin(self, name: str) -> None:
        self._do("assume", self._apply("global", self._scope.holder, detail=name), Known(name))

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

    def _close(self, top: int) -> None:
        self._jump(top)
        self._steps[top] = Turn(self._steps[top].place, len(self._steps))

    def _next(
        self, node: ast.expr, target: ast.expr, sequences: list[str], turns: str
    ) -> list[int]:
        if not _is_plain_target(target):
            raise Refused("a loop's target has a *")
        ends: list[int] = []
        item = self._item(node, iter(sequences), turns, ends)
        self._set(turns, "count", turns)
        self._assign(target, item)
        return ends

    def _item(self, node: ast.expr, sequences: Iterator[str], turns: str, ends: list[int]) -> str:
        adapter = adapter_of(node, self._is_global)
        if adapter in (None, "reversed"):
            items = next(sequences)
            ends.append(self._unless(self._apply("has_item", items, turns)))
            return self._apply("item_at", items, turns)
        assert isinstance(node, ast.Call)
        if adapter == "zip":
            return self._apply("tuple", *(self._item(x, sequences, turns, ends) for x in node.args))
        item = self._item(node.args[0], sequences, turns, ends)
        has_start = len(node.args) + len(node.keywords) > 1
        position = self._apply("Add", next(sequences), turns) if has_start else turns
        return self._apply("tuple", position, item)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp, total: str, step: str) -> None:
        """Loops that apply a step to the total and each element."""
        scope, outer = self._scope, self._scope.names
        sequences = self._sequences(node.generators[0].iter)
        targets = (x for clause in node.generators for x in ast.walk(clause.target))
        own = {x.id: self._temporary(x.id) for x in targets if isinstance(x, ast.Name)}
        scope.names = outer | own
        opened: list[tuple[int, list[int], list[int]]] = []
        for clause in node.generators:
            sequences = self._sequences(clause.iter) if opened else sequences
            turns = self._apply("copy", Known(0))
            top = self._add(Turn(self._place, -1))
            ends = self._next(clause.iter, clause.target, sequences, turns)
            opened.append((top, ends, [jump for test in clause.ifs for jump in self._test(test)]))
        self._set(total, step, total, self._value(node.elt))
        for top, ends, skips in reversed(opened):
            self._land(skips)
            self._close(top)
            self._land(ends)
        scope.names = outer

    # Expressions

    def _test(self, node: ast.expr) -> list[int]:
        """Go on if it is true. Gives the jumps that are taken if it is not."""
        match node:
            case ast.Constant(constant) if constant:
                return []
            case ast.BoolOp(ast.And(), values):
                return [jump for value in values for jump in self._test(value)]
            case ast.BoolOp(ast.Or(), values):
                passes = []
                for value in values[:-1]:
                    failures = self._test(value)
                    passes.append(self._jump())
                    self._land(failures)
                failures = self._test(values[-1])
                self._land(passes)
                return failures
            case ast.Compare(left, operators, rights) if len(operators) > 1:
                failures, term = [], self._own(self._value(left))
                for operator, right in zip(operators, rights, strict=True):
                    previous, term = term, self._own(self._value(right))
                    outcome = self._apply(type(operator).__name__, previous, term)
                    failures.append(self._unless(self._apply("truth", outcome)))
                return failures
        return [self._unless(self._apply("truth", self._value(node)))]

    def _own(self, term: Term) -> Term:
        """The term's present value, which no later assignment changes."""
        return self._apply("copy", term) if term in self._scope.names.values() else term

    def _require_bound(self, term: Term) -> None:
        """Raise for a variable with no value now, although a later step is the first to read it."""
        scope = self._scope
        parameters = list(map(scope.names.get, scope.code.co_varnames[: scope.code.co_argcount]))
        if term in scope.names.values() and term not in parameters:
            self._do("bound", term)

    def _calls(self, nodes: Sequence[ast.AST]) -> bool:
        return any(isinstance(part, ast.Call) for node in nodes for part in ast.walk(node))

    def _values(self, nodes: Sequence[ast.expr], later: Sequence[ast.expr] = ()) -> list[Term]:
        terms = []
        for position, node in enumerate(nodes):
            term = self._value(node)
            following = [*nodes[position + 1 :], *later]
            if term in self._source.seen_later and self._calls(following):
                term = self._own(term)
            elif not all(isinstance(x, ast.Name | ast.Constant) for x in following):
                self._require_bound(term)
            terms.append(term)
        return terms

    def _operation(self, node: ast.expr, operation: str, *operands: ast.expr) -> str:
        terms, self._line = self._values(operands), node.lineno
        return self._apply(operation, *terms)

    def _value(self, node: ast.expr) -> Term:
        scope = self._scope
        match node:
            case ast.Constant(value):
                return Known(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return Known(-value)
            case ast.Name(name) if name in scope.names:
                return scope.names[name]
            case ast.Name(name) if self._is_free(name):
                return self._apply("cell", scope.holder, detail=scope.code.co_freevars.index(name))
            case ast.Name(name):
                return self._apply("global", scope.holder, detail=name)
            case ast.Attribute(holder, name):
                return self._apply("attribute", self._value(holder), detail=name)
            case ast.Subscript(holder, key):
                return self._operation(node, "item", holder, key)
            case ast.Slice(lower, upper, step):
                ends = (end or ast.Constant(None) for end in (lower, upper, step))
                return self._operation(node, "slice", *ends)
            case ast.Tuple(items) | ast.List(items) if not _has_star(items):
                return self._operation(node, type(node).__name__.lower(), *items)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self._operation(node, type(operator).__name__, left, right)
            case ast.UnaryOp(unary, operand):
                return self._operation(node, type(unary).__name__, operand)
            case ast.Compare() | ast.BoolOp():
                return self._short_circuit(node)
            case ast.IfExp(test, body, orelse):
                result, failures = self._temporary(), self._test(test)
                self._set(result, "copy", self._value(body))
                end = self._jump()
                self._land(failures)
                self._set(result, "copy", self._value(orelse))
                self._land([end])
                return result
            case ast.Call(ast.Name("sum"), [ast.GeneratorExp() as terms], []) if (
                _SUM_IS_PLAIN and self._is_global("sum") and self._is_simple(terms)
            ):
                self._require_builtin("sum")
                self._comprehension(terms, total := self._apply("copy", Known(0)), "Add")
                return total
            case ast.ListComp() if self._is_simple(node):
                self._comprehension(node, made := self._apply("list"), "appended")
                return made
            case ast.Call(_, args, keywords) if not _has_star([*args, *keywords]):
                return self._call(node)
        result = self._temporary()
        assignment = ast.copy_location(ast.Assign([ast.Name(result, ast.Store())], node), node)
        self._verbatim(ast.fix_missing_locations(assignment), node, result)
        return result

    def _is_simple(self, node: ast.GeneratorExp | ast.ListComp) -> bool:
        """Whether it can be a loop whose targets are the flow's own variables."""
        inner = (x for x in ast.walk(node) if x is not node)
        is_flat = not any(isinstance(x, SCOPES + COMPREHENSIONS) for x in inner)
        return is_flat and all(_is_plain_target(clause.target) for clause in node.generators)

    def _short_circuit(self, node: ast.Compare | ast.BoolOp) -> str:
        result, ends = self._temporary(), []
        if isinstance(node, ast.Compare):
            term = self._own(self._value(node.left))
        parts = node.comparators if isinstance(node, ast.Compare) else node.values
        for position, part in enumerate(parts):
            if isinstance(node, ast.Compare):
                previous, term = term, self._own(self._value(part))
                self._set(result, type(node.ops[position]).__name__, previous, term)
            else:
                self._set(result, "copy", self._value(part))
            if part is not parts[-1]:
                is_or = isinstance(getattr(node, "op", None), ast.Or)
                ends.append(self._unless(self._apply("Not" if is_or else "truth", result)))
        self._land(ends)
        return result

    # Calls

    def _call(self, node: ast.Call) -> str:
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        keywords = tuple(str(keyword.arg) for keyword in node.keywords)
        terms, result = self._values([node.func, *given]), self._temporary()
        self._line, ends = node.func.end_lineno or node.lineno, []
        before = len(self._steps), self._scope, self._line, len(self._callers)
        try:
            ends = self._inline(self._peek(node.func), terms, given, keywords, result)
        except Refused:
            length, self._scope, self._line, depth = before
            del self._steps[length:], self._callers[depth:]
        self._set(result, "call", *terms, detail=keywords)
        self._land(ends)
        return result

    def _inline(
        self,
        callee: Any,
        terms: list[Term],
        given: list[ast.expr],
        keywords: tuple[str, ...],
        result: str,
    ) -> list[int]:
        """The helper's steps, up to the call for any other callee. Gives the jumps past that."""
        function, outer, line = spelling.function_of(callee), self._scope, self._line
        if type(function) is not FunctionType:
            return []
        code, is_method = function.__code__, function is not callee
        is_recursive = code in self._callers or len(self._callers) > _DEEPEST_HELPERS
        if is_recursive or code.co_flags & _UNINLINED or code.co_kwonlyargcount:
            return []
        if (node := self._source.definition_of(function)) is None:
            return []
        body = (
            node.body
            if isinstance(node.body, list)
            else [ast.Return(node.body, lineno=node.lineno)]
        )
        for statement in body:
            _check_names(statement)
        defaults = function.__defaults__ or ()
        tested = terms[0], Known(code), Known(is_method), Known(len(defaults))
        otherwise = [self._unless(self._apply("runs", *tested))]
        holder, common = self._apply("function_of", terms[0]), {}
        for position, cell in enumerate(function.__closure__ or ()):
            for own, (name, other) in enumerate(self._closure):
                if cell is other and name in self._source.variables:
                    common[code.co_freevars[position]] = name
                    is_same = self._apply("shares", holder, FUNCTION, detail=(position, own))
                    otherwise.append(self._unless(is_same))
        arguments = list(zip(terms[1:], map(self._peek, given), strict=True))
        if is_method:
            owner = self._apply("attribute", terms[0], detail="__self__")
            arguments.insert(0, (owner, callee.__self__))
        bound = _bind(code, arguments, keywords)
        for position, name in enumerate(reversed(code.co_varnames[: code.co_argcount])):
            if name not in bound:
                if position >= len(defaults):
                    raise Refused("an argument is missing")
                held = self._apply("attribute", holder, detail="__defaults__")
                bound[name] = self._apply("item", held, Known(~position)), defaults[~position]
        names = {name: self._temporary(name) for name in code.co_varnames + code.co_cellvars}
        for name, variable in names.items():
            self._set(variable, "copy", bound[name][0]) if name in bound else self._set(
                variable, "unbind"
            )
        values = {name: value for name, (_, value) in bound.items()}
        values |= {name: objects.contents(dict(self._closure)[x]) for name, x in common.items()}
        scope = Scope(code, function, holder, names | common, values, result, is_helper=True)
        self._scope = scope
        self._callers.append(code)
        self._block(body)
        if not isinstance(body[-1], ast.Return):
            self._statement(ast.Return(None))
        self._callers.pop()
        self._scope, self._line = outer, line
        self._land(otherwise)
        return scope.returns


def _bind(code: CodeType, arguments: list[Any], keywords: tuple[str, ...]) -> dict[str, Any]:
    parameters, positional = code.co_varnames[: code.co_argcount], len(arguments) - len(keywords)
    by_name = parameters[max(positional, code.co_posonlyargcount) :]
    if positional > len(parameters) or not set(keywords) <= set(by_name):
        raise Refused("the arguments do not fit")
    return dict(zip(parameters[:positional] + keywords, arguments, strict=True))


def lift(source: LoopSource, cells: Mapping[str, CellType], *, is_aligned: bool) -> Flow:
    """The flow is right for any values. The present ones only say which helpers to inline."""
    return _Lifter(source, cells, is_aligned).flow()
