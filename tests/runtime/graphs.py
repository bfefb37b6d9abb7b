"""Small graphs made without the frontend, and backends that misbehave on purpose."""

from lazyjit import backends
from lazyjit.events import Site
from lazyjit.frontend import elementwise
from lazyjit.ir import builder
from lazyjit.ir.nodes import Map


def apply(ufunc, *operands, line=1):
    dtype = operands[0].dtype
    formula = elementwise.formula(ufunc, (dtype,) * (len(operands) + 1))
    node = builder.node(Map(formula), operands, operands[0].shape, dtype)
    return node._replace(site=Site(ufunc.__name__, "user.py", line))


def replace_backend(monkeypatch, name, prepare):
    monkeypatch.setattr(backends.load(name), "prepare", prepare)
