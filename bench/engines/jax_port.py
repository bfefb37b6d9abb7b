"""Runs a NumPy function under jax.jit: arrays resident, in-place statements made functional."""

import ast
import inspect
from typing import Any

import numpy as np

from bench.engines.porting import Function, Prepared, port


class _Functional(ast.NodeTransformer):
    """Rewrite NumPy's in-place statements in jax's functional style."""

    def __init__(self, parameters: list[str]) -> None:
        self.parameters = parameters
        self.written: set[str] = set()

    def _write(self, target: ast.expr, value: ast.expr) -> ast.stmt:
        if isinstance(target, ast.Subscript):
            at = ast.Subscript(ast.Attribute(target.value, "at"), target.slice)
            return self._write(target.value, ast.Call(ast.Attribute(at, "set"), [value], []))
        self.written.add(ast.unparse(target))
        return ast.parse(f"{ast.unparse(target)} = {ast.unparse(value)}").body[0]

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.targets[0], ast.Subscript):
            return node
        return [self._write(target, node.value) for target in node.targets]

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        return self._write(node.target, ast.BinOp(node.target, node.op, node.value))

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        for keyword in getattr(node.value, "keywords", []):
            if keyword.arg == "out":
                node.value.keywords.remove(keyword)
                return self._write(keyword.value, node.value)
        match node.value:
            case ast.Call(ast.Attribute(attr="fill_diagonal"), [array, _], keywords):
                keywords.append(ast.keyword("inplace", ast.Constant(False)))
                return self._write(array, node.value)
            case ast.Call(ast.Attribute(ast.Attribute(attr="add"), "at"), [array, index, value]):
                at = ast.Subscript(ast.Attribute(array, "at"), index)
                return self._write(array, ast.Call(ast.Attribute(at, "add"), [value], []))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        for keyword in node.keywords:
            keyword.arg = {"minlength": "length"}.get(keyword.arg, keyword.arg)
        return node.args[0] if ast.unparse(node.func) in ("float", "int") else node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        """A function with no result returns the arguments that it wrote, by position."""
        self.generic_visit(node)
        if node.value or not self.parameters:
            return node
        written = (f"{i}: {p}" for i, p in enumerate(self.parameters) if p in self.written)
        return ast.parse(f"return {{{', '.join(written)}}}").body[0]


def _is_static(value: Any) -> bool:
    return isinstance(value, (int, str)) or (
        isinstance(value, tuple) and all(isinstance(item, int) for item in value)
    )


def prepare(fn: Function, args: tuple[Any, ...]) -> Prepared:
    import jax
    import jax.scipy.special

    jax.config.update("jax_enable_x64", True)
    scope = fn.__globals__ | {"np": jax.numpy}
    for name, value in fn.__globals__.items():
        if isinstance(value, np.ndarray):
            scope[name] = jax.numpy.asarray(value)
        elif isinstance(value, np.ufunc):
            scope[name] = getattr(jax.scipy.special, value.__name__, value)
    names = list(inspect.signature(fn).parameters)
    donated: list[int] = []

    def rewrite(definition: ast.FunctionDef) -> ast.AST:
        returns = any(isinstance(n, ast.Return) and n.value for n in ast.walk(definition))
        rewriter = _Functional(names if definition.name == fn.__name__ and not returns else [])
        definition.body.append(ast.Return(None))
        rewriter.visit(definition)
        donated.extend(i for i, name in enumerate(rewriter.parameters) if name in rewriter.written)
        return definition

    static = [i for i, a in enumerate(args) if _is_static(a)]
    compiled = jax.jit(port(fn, scope, rewrite), static_argnums=static, donate_argnums=donated)
    resident = [a if i in static else jax.device_put(a) for i, a in enumerate(args)]

    def run() -> Any:
        result = jax.block_until_ready(compiled(*resident))
        for position in donated:  # so jax too updates them in place
            resident[position] = result[position]
        return None if donated else result

    def observe(result: Any) -> Any:
        # Copies: a NumPy view of a buffer would keep it from being donated.
        written = {i: np.asarray(resident[i].copy()) for i in donated}
        return result, tuple(written.get(i, a) for i, a in enumerate(args))

    return Prepared(run, observe)
