"""Run a composite rule once for each kind of arguments, and afterwards only copy its nodes.

A mean or a product takes a hundred calls to record, and yields five nodes. They depend on nothing
but the operands' layouts and the constant arguments, if the rule only computes a new array.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import lru_cache, wraps
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS, Layout
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyScalar
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.pending.errors import Judge
from lazyjit.frontend.pending.recording import Recorder, current
from lazyjit.frontend.refusals import Unsupported
from lazyjit.ir import builder, nodes
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Node

# Floats are left out: they may take a new value on every call.
_CONSTANTS = frozenset({int, bool, str, type, type(None)})
_LONGEST_SEQUENCE = 32


class _TemplateRecorder(Recorder):
    def sync(self, wanted: Iterable[Storage], reason: str, **_: bool) -> None:
        raise Unsupported(reason)

    def check(self, node: Node, judge: Judge) -> None:
        raise Unsupported("it may raise an error")


class Template(NamedTuple):
    """The nodes that a rule made, each with its operands' positions. The rule's own come first."""

    made: tuple[tuple[Node, tuple[int, ...]], ...]
    result: int
    kind: type[Lazy]
    layout: Layout
    stores: int  # what the rule adds to the recorder's measures of pending work
    elements: int

    def apply(self, given: list[Node]) -> Lazy:
        count = len(given)
        for (op, _, shape, dtype, _, _, value), places in self.made:
            operands = tuple([given[place] for place in places])
            # The builder merges a view or a reshape with the one that an operand may be.
            if type(op) is nodes.View and places[0] < count:
                given.append(builder.view(operands[0], op.index, shape))
            elif type(op) is nodes.Reshape and places[0] < count:
                given.append(builder.reshape(operands[0], shape))
            else:
                given.append(builder.node(op, operands, shape, dtype, value))
        recorder = current.recorder
        storage = Storage(recorder, given[self.result], self.layout)
        recorder.pending += [ref(storage)] * self.stores
        recorder.elements += self.elements
        return self.kind(storage, self.layout)


def _describe(items: Iterable[Any], operands: list[Node]) -> tuple[Hashable, ...]:
    """The cache key of some arguments. The nodes of the lazy ones are added to `operands`."""
    described: list[Any] = []
    for item in items:
        kind = type(item)
        if kind is LazyArray or kind is LazyScalar:
            node = emit.contents(item)
            # Some rules look through a reshape, or at the type of the real array.
            if type(node.op) is nodes.Reshape or item._storage.is_memmap:
                raise Unsupported("a rule may look past the layout")
            if item._layout.slides:
                raise Unsupported("its parameters are this call's own")
            operands.append(node)
            described.append((kind, (item._layout, item._storage.layout)))
        elif kind in _CONSTANTS or (isinstance(item, np.dtype) and item.isbuiltin == 1):
            described.append((kind, item))
        elif (kind is tuple or kind is list) and len(item) <= _LONGEST_SEQUENCE:
            described.append((kind, _describe(item, operands)))
        else:
            raise Unsupported("the argument may differ on every call")
    return tuple(described)


def _stand_in(described: Any, storages: list[Storage]) -> Any:
    kind, detail = described
    if kind is tuple or kind is list:
        return kind(_stand_in(item, storages) for item in detail)
    if not issubclass(kind, Lazy):
        return detail
    layout, whole = detail
    node = builder.node(nodes.Data(()), (), whole.extent, whole.dtype)
    storages.append(Storage(current.recorder, node, whole))
    return kind(storages[-1], layout)


@lru_cache(CACHED_LAYOUTS)
def _template(
    rule: Function,
    names: tuple[str, ...],
    context: tuple[watches.FaultPolicy, str | None],
    is_hooked: bool,
    *described: Hashable,
) -> Template | None:
    """Record a rule on stand-ins, and watch its nodes as the caller's recorder would."""
    storages: list[Storage] = []
    with _TemplateRecorder() as recorder:
        recorder.is_in_rule = True  # so that nothing inside falls back
        recorder.listener.hooked, recorder.errors.silenced = is_hooked, context[0].silenced
        arguments = [_stand_in(item, storages) for item in described]
        given, count = [storage.node for storage in storages], len(arguments) - len(names)
        try:
            result = rule(*arguments[:count], **dict(zip(names, arguments[count:], strict=True)))
        except Exception:  # the rule is about to meet it again, with the real operands
            return None
    if type(result) not in (LazyArray, LazyScalar) or result._origin is not None:
        return None
    if result._storage in storages or [storage.node for storage in storages] != given:
        return None
    made = sorted(set(post_order([result._storage.node])) - set(given), key=attrgetter("serial"))
    if any(type(node.op) is nodes.Data for node in made):
        return None
    place = {node: k for k, node in enumerate(given + made)}
    entries = tuple((node, tuple(place[x] for x in node.operands)) for node in made)
    measures = len(recorder.pending), recorder.elements
    return Template(entries, place[result._storage.node], type(result), result._layout, *measures)


def templated(rule: Function) -> Function:
    @wraps(rule)
    def recording(*args: object, **kwargs: object) -> Any:
        operands: list[Node] = []
        context = policy, _ = watches.context()
        if policy.fatal:  # the recorder has to hear of each operation that may raise
            return rule(*args, **kwargs)
        try:
            described = _describe((*args, *kwargs.values()), operands)
        except Unsupported:
            template = None
        else:
            is_hooked = current.recorder.listener.hooked
            template = _template(rule, tuple(kwargs), context, is_hooked, *described)
        return rule(*args, **kwargs) if template is None else template.apply(operands)

    return recording
