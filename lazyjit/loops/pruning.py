"""Make a procedure smaller before a backend sees it: a rule writes much that goes unused."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from lazyjit.ir import procedure as ir
from lazyjit.ir.procedure import BasicBlock, ProcedureOperand, ProcedureStatement, Register

_PURE = (ir.Evaluate, ir.Checked, ir.Read)


def _joined(blocks: Sequence[BasicBlock]) -> list[BasicBlock]:
    """The blocks that can be reached, each run together with those that only it leads to."""
    arrivals, waiting = Counter({0: 2}), [0]
    for label in waiting:
        for goal in ir.successors(blocks[label]):
            waiting += [goal] * (goal not in arrivals)
            arrivals[goal] += 1
    absorbed = {then for k in waiting if (then := blocks[k].then) and arrivals[then] == 1}
    labels = {old: new for new, old in enumerate(sorted(set(waiting) - absorbed))}
    joined = []
    for label in labels:
        block = blocks[label]
        statements = list(block.statements)
        while block.then in absorbed:
            block = blocks[block.then]
            statements += block.statements
        renamed = (
            x._replace(label=labels[x.label]) if type(x) is ir.Fork else x for x in statements
        )
        then = None if block.then is None else labels[block.then]
        joined.append(BasicBlock(tuple(renamed), then, block.result))
    return joined


def _needed(blocks: Sequence[BasicBlock]) -> set[int]:
    """The numbers of the registers on which some effect depends."""
    feeds: dict[int, list[ProcedureOperand]] = defaultdict(list)
    waiting: list[ProcedureOperand] = []
    for statement in (statement for block in blocks for statement in block.statements):
        if type(statement) is ir.Move:
            for target, source in zip(statement.targets, statement.sources, strict=True):
                feeds[target.number].append(source)
        elif type(statement) in _PURE:
            for target in statement.targets:
                feeds[target.number] += statement.sources
        else:
            waiting += statement.sources
    needed: set[int] = set()
    for source in waiting:
        if type(source) is Register and source.number not in needed:
            needed.add(source.number)
            waiting += feeds[source.number]
    return needed


def _kept(block: BasicBlock, needed: set[int]) -> Iterator[ProcedureStatement]:
    for statement in block.statements:
        wanted = [k for k, target in enumerate(statement.targets) if target.number in needed]
        if type(statement) is ir.Move:
            if wanted:
                yield ir.Move(*(tuple([side[k] for k in wanted]) for side in statement))  # type: ignore[arg-type]
        elif wanted or type(statement) not in _PURE:
            yield statement


def pruned(blocks: Sequence[BasicBlock]) -> tuple[BasicBlock, ...]:
    joined = _joined(blocks)
    needed = _needed(joined)
    return tuple(block._replace(statements=tuple(_kept(block, needed))) for block in joined)
