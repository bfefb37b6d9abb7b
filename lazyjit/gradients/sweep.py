"""The backward pass over one graph: from its results' cotangents to those of its sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from inspect import signature
from math import prod
from operator import attrgetter

import numpy as np

from lazyjit import events
from lazyjit.events import Site
from lazyjit.frontend.building import emit
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported
from lazyjit.gradients import (  # noqa: F401 - they fill the table  # noqa: F401
    combining,
    formulas,
    linear_algebra,
    routines,
    scipy_algebra,
    scipy_filters,
    sequences,
    special,
)
from lazyjit.gradients.activity import Activity, Source
from lazyjit.gradients.routines import Outcome, Shares
from lazyjit.gradients.terms import (
    Cotangent,
    Gaps,
    NoDerivative,
    Scratch,
    Term,
    filled,
    node_of,
    term,
)
from lazyjit.gradients.totals import Total, coordinates, region_of
from lazyjit.ir import builder, marks, nodes
from lazyjit.ir.nodes import Node

_REMEDY = (
    "write it with the operations in docs/gradients.md, or apply it only to values that do not "
    "depend on the differentiated argument"
)


class Sweep:
    """Visits a graph's active nodes, last first. It must be run under a `Scratch` recorder."""

    def __init__(self, activity: Activity, sources: dict[Source, Total]) -> None:
        self._activity, self._sources = activity, sources
        self._totals: dict[Node, Total] = {}

    def total_of(self, node: Node) -> Total:
        source = self._activity.source_of(node)
        table: dict[Node | Source, Total] = self._sources if source else self._totals  # type: ignore[assignment]
        if (key := source or node) not in table:
            table[key] = Total(node.shape, node.dtype)
        return table[key]

    def _needs(self, node: Node) -> bool:
        return node in self._activity and 0 not in node.shape

    def run(self, seeds: Iterable[tuple[Node, Cotangent]]) -> None:
        for node, cotangent in seeds:
            if self._needs(node):
                self.total_of(node).add(cotangent)
        for node in reversed(self._in_order(list(self._totals))):
            if total := self._totals.pop(node, None):
                name, *place = node.site or Site("copy", "", 0)
                builder.recording.site = node.site and Site(f"grad of {name}", *place)
                try:
                    self._visit(node, total)
                except (NoDerivative, Unsupported) as error:
                    raise NotImplementedError(
                        f"cannot differentiate {name} at {events.place(node.site)}: {error}; "
                        + _REMEDY
                    ) from None

    def _in_order(self, roots: Sequence[Node]) -> list[Node]:
        """The active nodes under the roots, in the program's order."""
        order, seen = [], set()
        stack = [(root, False) for root in roots]
        while stack:
            node, is_done = stack.pop()
            if is_done:
                order.append(node)
            elif node not in seen and self._needs(node) and not self._activity.source_of(node):
                seen.add(node)
                stack += [(node, True), *((operand, False) for operand in node.operands)]
        return sorted(order, key=attrgetter("serial"))

    def _give(self, operand: Node, make: Callable[[], Cotangent | None]) -> None:
        if self._needs(operand) and (cotangent := make()):
            self.total_of(operand).add(cotangent)

    def _visit(self, node: Node, total: Total) -> None:
        cotangent, operands = total.result(), node.operands
        g, gaps = cotangent
        match node.op:
            case nodes.Map():
                pull = formulas.pullback(node, cotangent)
                for place, operand in enumerate(operands):
                    self._give(operand, lambda place=place: pull(place))  # type: ignore[misc]
            case nodes.View(index):
                self.total_of(operands[0]).add_viewed(cotangent, index)
            case nodes.Reshape():
                self._give(
                    operands[0], lambda: Cotangent(builder.reshape(g, operands[0].shape), gaps)
                )
            case nodes.Concat(axis):
                self._split(cotangent, operands, axis)
            case nodes.Gather():
                self._ungather(g, *operands)
            case nodes.Update() as write:
                self._unwrite(cotangent, write, *operands)
            case nodes.Reduce():
                self._give(operands[0], lambda: combining.of_reduction(node, cotangent))
            case nodes.Scan():
                self._give(operands[0], lambda: combining.of_scan(node, cotangent))
            case nodes.Scatter():
                self._give(operands[0], lambda: combining.of_scatter(node, cotangent, 0))
                self._give(operands[1], lambda: combining.of_scatter(node, cotangent, 1))
            case nodes.Call():
                self._uncall(node, cotangent, total)
            case _:
                raise NoDerivative("it has no derivative")

    def _split(self, cotangent: Cotangent, parts: Sequence[Node], axis: int) -> None:
        steps, start = builder.identity(cotangent.node.shape).steps, 0
        for part in parts:
            if self._needs(part):
                corner = tuple(start * (k == axis) for k in range(len(part.shape)))
                region = region_of(nodes.IndexMap(corner, steps), part.shape)
                piece = builder.view(cotangent.node, *region)
                self.total_of(part).add(cotangent._replace(node=piece))
            start += part.shape[axis]

    def _ungather(self, g: Node, source: Node, *indices: Node) -> None:
        whole = source.operands[0] if isinstance(source.op, nodes.View) else source
        if prod(source.shape) <= prod(whole.shape):
            self.total_of(source).add_at(g, indices)
            return
        assert isinstance(source.op, nodes.View)  # of windows, far too many to hold
        if whole.shape:
            self.total_of(whole).add_at(g, coordinates(source.op.index, g.shape, indices))
        else:
            self.total_of(whole).add(Cotangent(node_of(term(g), (), g.dtype), Gaps.UNSELECTED))

    def _unwrite(
        self, cotangent: Cotangent, write: nodes.Update, base: Node, value: Node, *masks: Node
    ) -> None:
        g, region = cotangent.node, region_of(write.region, value.shape)
        zeros = filled(0, value.shape, value.dtype)
        if self._needs(value):
            inside = builder.view(g, *region)
            if not write.is_total:
                same = builder.identity(value.shape)
                inside = builder.update(zeros, inside, same, next(iter(masks), None), write.part)
            gaps = cotangent.gaps if write.is_total else Gaps.UNSELECTED
            self.total_of(value).add(Cotangent(inside, gaps))
        if self._needs(base) and write.is_total:
            self.total_of(base).add_outside(cotangent, region)
        elif self._needs(base):
            rest = builder.node(write, (g, zeros, *masks), base.shape, base.dtype)
            self.total_of(base).add(Cotangent(rest, Gaps.UNSELECTED))

    def _uncall(self, node: Node, cotangent: Cotangent, total: Total) -> None:
        assert isinstance(node.op, nodes.Call)
        outcome = Outcome(node.op, term(node), term(cotangent.node), cotangent.gaps, total.reaches)
        activity = Activity(builder.const(0, node.dtype).serial)
        sources = [Source(activity.owner, self._needs(x), x.serial) for x in node.operands]
        terms = [term(marks.labelled(*pair)) for pair in zip(node.operands, sources, strict=True)]
        entry, args, kwargs = routines.bound(node.op, terms)
        try:
            signature(entry.rule).bind(*[outcome] * (not entry.is_equivalent), *args, **kwargs)
        except TypeError:
            raise NoDerivative("it has no derivative with these arguments") from None
        if entry.is_equivalent:
            totals: dict[Source, Total] = {}
            Sweep(activity, totals).run(_seeds(outcome, entry.rule(*args, **kwargs)))
            shares = [totals[x].result() if x in totals else None for x in sources]
        else:
            shares = _pulled_back(partial(entry.rule, outcome, *args, **kwargs), terms, sources)
            shares = [share and share._replace(gaps=cotangent.gaps) for share in shares]
        for operand, share in zip(node.operands, shares, strict=True):
            if share:
                self.total_of(operand).add(share)


def _seeds(outcome: Outcome, made: Term) -> Iterator[tuple[Node, Cotangent]]:
    """Pair the results of a routine's equivalent with the cotangents of its own."""
    values = made if isinstance(made, tuple) else (made,)
    results = outcome.results(*(value.shape for value in values))
    for value, (_, cotangent) in zip(values, results, strict=True):
        if cotangent is not None:
            seed = node_of(cotangent, value.shape, value.dtype)
            yield emit.node_of(value), Cotangent(seed, outcome.gaps)


def _pulled_back(
    rule: Callable[[], Shares], operands: Sequence[Term], sources: Sequence[Source]
) -> list[Cotangent | None]:
    scratch = current.recorder
    assert isinstance(scratch, Scratch)
    scratch.conditions.clear()
    found = {id(operand): share for operand, share in rule()}
    shares: list[Cotangent | None] = []
    for operand, source in zip(operands, sources, strict=True):
        if source.is_active and id(operand) not in found:
            raise NoDerivative("its derivative in that argument is not known")
        share: Term = found[id(operand)] if source.is_active else None
        for condition in scratch.conditions if share is not None else ():
            share = np.where(term(condition), share, np.nan)  # a routine that fails leaves zeros
        shares.append(
            None if share is None else Cotangent(node_of(share, operand.shape, operand.dtype))
        )
    return shares
