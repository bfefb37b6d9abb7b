"""Lift expressions, comprehensions and the taking of a loop's items."""

from __future__ import annotations

import ast
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from lazyjit.loops.flow import (
    Known,
    Refused,
    Term,
    Turn,
)
from lazyjit.loops.lifting.step_writer import COMPREHENSIONS, SCOPES, StepWriter, frame_name
from lazyjit.loops.source import adapter_of, leaves

# From Python 3.12, `sum` corrects the rounding of Python's own floats.
_CONSUMERS = {"any", "all", "min", "max", *["sum"] * (sys.version_info < (3, 12))}


def _has_name(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(node))


def _has_star(nodes: Sequence[ast.AST]) -> bool:
    return any(isinstance(x, ast.Starred) or getattr(x, "arg", "") is None for x in nodes)


def is_plain_target(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple | ast.List):
        return all(map(is_plain_target, node.elts))
    return not isinstance(node, ast.Starred)


class ExpressionLifter(StepWriter, ABC):
    @abstractmethod
    def _assign(self, node: ast.expr, term: Term) -> None: ...

    @abstractmethod
    def _call(self, node: ast.Call) -> str: ...

    # Iteration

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

    def _close(self, top: int) -> None:
        self._jump(top)
        self._steps[top] = Turn(self._steps[top].place, len(self._steps))

    def _next(
        self, node: ast.expr, target: ast.expr, sequences: list[str], turns: str
    ) -> list[int]:
        if not is_plain_target(target):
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

    def _comprehension(
        self, node: ast.ListComp | ast.GeneratorExp, take: Callable[[Term], object]
    ) -> None:
        """Loops in which `take` adds the steps for each element."""
        scope, outer = self._scope, self._scope.names
        sequences = self._sequences(node.generators[0].iter)
        targets = (x for clause in node.generators for x in ast.walk(clause.target))
        own = {x.id: self._temporary(x.id) for x in targets if isinstance(x, ast.Name)}
        frame, scope.names = scope.inner, outer | own
        scope.inner = frame_name(type(node)) or frame
        opened: list[tuple[int, list[int], list[int]]] = []
        for clause in node.generators:
            sequences = self._sequences(clause.iter) if opened else sequences
            turns = self._apply("copy", Known(0))
            top = self._add(Turn(self._place, -1))
            ends = self._next(clause.iter, clause.target, sequences, turns)
            opened.append((top, ends, [jump for test in clause.ifs for jump in self._test(test)]))
        take(self._value(node.elt))
        for top, ends, skips in reversed(opened):
            self._land(skips)
            self._close(top)
            self._land(ends)
        scope.names, scope.inner = outer, frame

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
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as terms], []) if (
                name in _CONSUMERS and self._is_global(name) and self._is_simple(terms)
            ):
                self._require_builtin(name)
                return self._consumed(name, terms)
            case ast.Dict(keys, values) if None not in keys:
                pairs = (x for pair in zip(keys, values, strict=True) for x in pair if x)
                return self._operation(node, "dict", *pairs)
            # Python makes a set of constants by way of a frozenset, whose order may differ.
            case ast.Set(items) if not _has_star(items) and any(map(_has_name, items)):
                return self._operation(node, "set", *items)
            case ast.ListComp() if self._is_simple(node):
                made = self._apply("list")
                self._comprehension(node, partial(self._set, made, "appended", made))
                return made
            case ast.Call(_, args, keywords) if not _has_star([*args, *keywords]):
                return self._call(node)
        result = self._temporary()
        assignment = ast.copy_location(ast.Assign([ast.Name(result, ast.Store())], node), node)
        self._verbatim(ast.fix_missing_locations(assignment), node, result)
        return result

    def _consumed(self, name: str, terms: ast.GeneratorExp) -> str:
        """One of the `_CONSUMERS` of a generator."""
        if name in ("min", "max"):
            return self._extreme(name, terms)
        result = self._apply("copy", Known({"sum": 0, "any": False, "all": True}[name]))
        found = list[int]()

        def take(term: Term) -> None:
            if name == "sum":
                self._set(result, "Add", result, term)
            else:
                found.append(self._unless(self._apply("Not" if name == "any" else "truth", term)))

        self._comprehension(terms, take)
        if found:
            end = self._jump()
            self._land(found)
            self._set(result, "copy", Known(name == "any"))
            self._land([end])
        return result

    def _extreme(self, name: str, terms: ast.GeneratorExp) -> str:
        best, is_empty = self._apply("copy", Known(None)), self._apply("copy", Known(True))

        def take(term: Term) -> None:
            is_first = self._unless(self._apply("Not", is_empty))
            wins = self._apply("Lt" if name == "min" else "Gt", term, self._apply("present", best))
            loses = self._unless(self._apply("truth", wins))
            self._land([is_first])
            self._set(best, "copy", term)
            self._set(is_empty, "copy", Known(False))
            self._land([loses])

        self._comprehension(terms, take)
        has_best = self._unless(self._apply("truth", is_empty))
        failing = ast.Expr(ast.Call(ast.Name(name, ast.Load()), [ast.Tuple([], ast.Load())], []))
        self._verbatim(ast.fix_missing_locations(ast.copy_location(failing, terms)), terms)
        self._land([has_best])
        return self._apply("present", best)

    def _is_simple(self, node: ast.GeneratorExp | ast.ListComp) -> bool:
        """Whether it can be a loop whose targets are the flow's own variables."""
        inner = (x for x in ast.walk(node) if x is not node)
        is_flat = not any(isinstance(x, SCOPES + COMPREHENSIONS) for x in inner)
        return is_flat and all(is_plain_target(clause.target) for clause in node.generators)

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
