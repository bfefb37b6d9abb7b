"""Runs a NumPy function as a numexpr user would: each elementwise expression is one `evaluate`."""

import ast
import functools
from typing import Any

import numpy as np

from bench.engines.porting import Function, Prepared, direct, port

OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub)
FUNCTIONS = {
    f"np.{name}": name
    for name in "sqrt exp expm1 log log1p log10 sin cos tan tanh arcsin arccos arctan2".split()
}
DTYPES = (np.float32, np.float64, np.complex128)
SMALLEST_SIZE = 10_000  # below this numexpr's set-up costs more than NumPy's temporaries


class _Expressions(ast.NodeTransformer):
    """Replaces each largest expression that numexpr can parse with a call of `_evaluate`."""

    def visit(self, node: ast.AST) -> ast.AST:
        if not _is_elementwise(node):
            return self.generic_visit(node)
        operands: list[str] = []
        text = self._text(node, operands)
        return ast.parse(f"_evaluate({text!r}, {', '.join(operands)})", mode="eval").body

    def _text(self, node: ast.AST, operands: list[str]) -> str:
        def inner(child: ast.AST) -> ast.Name:
            return ast.Name(f"({self._text(child, operands)})")

        match node if _is_elementwise(node) else None:
            case ast.BinOp(left, ast.Pow() as op, ast.Constant(int()) as exponent):
                return ast.unparse(ast.BinOp(inner(left), op, exponent))
            case ast.BinOp(left, op, right):
                return ast.unparse(ast.BinOp(inner(left), op, inner(right)))
            case ast.UnaryOp(op, operand):
                return ast.unparse(ast.UnaryOp(op, inner(operand)))
            case ast.Call(function, args):
                name = ast.Name(FUNCTIONS[ast.unparse(function)])
                return ast.unparse(ast.Call(name, [inner(a) for a in args], []))
        operands.append(ast.unparse(self.generic_visit(node)))
        return f"x{len(operands) - 1}"


def _is_elementwise(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in FUNCTIONS and not node.keywords
    return isinstance(node, ast.BinOp | ast.UnaryOp) and isinstance(node.op, OPERATORS)


@functools.cache
def _on_numpy(text: str, operands: int) -> Function:
    parameters = ", ".join(f"x{i}" for i in range(operands))
    return eval(f"lambda {parameters}: {text}", dict(vars(np)))


def _evaluate(text: str, *operands: Any) -> Any:
    import numexpr

    large = any(isinstance(x, np.ndarray) and x.size >= SMALLEST_SIZE for x in operands)
    if not large or (dtype := np.result_type(*operands)) not in DTYPES:
        return _on_numpy(text, len(operands))(*operands)
    # numexpr would widen float32 arrays to meet a Python float.
    typed = [x if isinstance(x, np.ndarray) else np.asarray(x, dtype) for x in operands]
    return numexpr.evaluate(text, {f"x{i}": x for i, x in enumerate(typed)})


def prepare(fn: Function, args: tuple[Any, ...]) -> Prepared:
    return direct(port(fn, fn.__globals__ | {"_evaluate": _evaluate}, _Expressions().visit), args)
