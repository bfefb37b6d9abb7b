"""Order scalar ops into nested loops, with a further pass wherever a fold's result is used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from lazyjit.schedule import limits
from lazyjit.schedule.fuse.nest import TOP
from lazyjit.schedule.lower.loop_transforms import Loops
from lazyjit.schedule.lower.scalarize import Opcode

# Up to this, a later pass computes a value again instead of keeping it, as `x + y` from cache.
_CHEAPER_THAN_KEEPING = 2 * limits.LOAD_COST + 2
_MOST_KEPT_ROWS = 4

# When the lanes run along an outer axis, what is kept is a row of vectors: this much larger.
_WIDEST_VECTOR = 16

_SET_APART = (Opcode.FOLD, Opcode.STORE)


@dataclass(frozen=True)
class Kept:
    """Save an op's results for a later pass."""

    op: int


@dataclass(frozen=True)
class Recalled:
    """Fetch the results that an earlier pass has kept."""

    op: int


@dataclass
class Pass:
    """One loop over an axis, and the folds that accumulate in it."""

    axis: int
    folds: list[int]
    body: list[BodyItem] = field(default_factory=list)


BodyItem = int | Kept | Recalled | Pass  # a number is an op


def arrange(loops: Loops, vector: list[int], longest_kept_row: int) -> list[Sequence[BodyItem]]:
    """The items of each level of the grid."""
    arranger = _Arranger(loops, vector, longest_kept_row)
    stores = [k for k, op in enumerate(loops.ops) if op.kind is Opcode.STORE]
    needed = arranger.closure(stores, lambda _: True)
    *outer, last = [TOP, *loops.grid]
    levels = ([k for k in needed if loops.scopes[k] == scope] for scope in outer)
    return [*levels, arranger.block(last, stores, set())]


class _Arranger:
    def __init__(self, loops: Loops, vector: list[int], longest_kept_row: int) -> None:
        self.loops, self.vector, self.longest_kept_row = loops, vector, longest_kept_row
        self.ops, self.scopes = loops.ops, loops.scopes
        self.inputs = [op.inputs for op in loops.ops]
        self.paths = {scope: loops.nest.path(scope) for scope in loops.children}
        self.kept: set[int] = set()

    def closure(self, targets: Iterable[int], enters: Callable[[int], bool]) -> list[int]:
        """What the targets need, depth first, which keeps few values live at a time."""
        order: list[int] = []
        seen: set[int] = set()
        stack = [(-1, iter(targets))]
        while stack:
            for op in stack[-1][1]:
                if op not in seen and enters(op):
                    seen.add(op)
                    stack.append((op, iter(self.inputs[op])))
                    break
            else:
                order.append(stack.pop()[0])
        return order[:-1]

    def within(self, scope: int, recalled: set[int]) -> Callable[[int], bool]:
        depth = len(self.paths[scope])
        return lambda k: len(self.paths[self.scopes[k]]) >= depth and k not in recalled

    def block(self, scope: int, targets: list[int], recalled: set[int]) -> list[BodyItem]:
        """The items that compute the targets in one trip of a scope."""
        ops, scopes = self.ops, self.scopes
        needed = self.closure(targets, self.within(scope, recalled))
        ready: dict[int, int] = {}  # how many rounds of inner loops each op waits for
        rounds: dict[int, dict[int, Pass]] = {}
        for k in needed:
            ready[k] = max((ready.get(x, 0) for x in self.inputs[k]), default=0)
            if ops[k].kind is Opcode.FOLD and scopes[k] == scope:
                axis = ops[k].axes[0]
                rounds.setdefault(ready[k], {}).setdefault(axis, Pass(axis, [])).folds.append(k)
                ready[k] += 1
        # Stores come in the last round, when nothing will load what they overwrite.
        stores = [k for k in needed if ops[k].kind is Opcode.STORE]
        inner_stores = [k for k in stores if scopes[k] != scope]
        last = max([*rounds, *(ready[k] for k in inner_stores)], default=0)
        depth = len(self.paths[scope])
        for k in inner_stores:
            axis = self.paths[scopes[k]][depth]
            rounds.setdefault(last, {}).setdefault(axis, Pass(axis, []))
        own = [k for k in needed if scopes[k] == scope and ops[k].kind not in _SET_APART]
        items: list[BodyItem] = []
        earlier: dict[int, Pass] = {}  # the pass that first computed each op
        for number in range(last + 2):
            items += [k for k in own if ready[k] == number]
            # A loop over a block's rows may store what a loop over its columns loads.
            for axis, loop in sorted(rounds.get(number, {}).items(), key=self.is_unblocked):
                below = [k for k in inner_stores if self.paths[scopes[k]][depth] == axis]
                self.fill(loop, below if number == last else [], earlier, recalled)
                items.append(loop)
        return items + [k for k in stores if scopes[k] == scope]

    def is_unblocked(self, loop: tuple[int, Pass]) -> bool:
        return self.loops.nest[loop[0]].block is None

    def fill(
        self, loop: Pass, stores: list[int], earlier: dict[int, Pass], known: set[int]
    ) -> None:
        targets = [x for fold in loop.folds for x in self.inputs[fold]] + stores
        recalled: list[int] = []
        inside = self.within(loop.axis, known)

        def computes(k: int) -> bool:
            if inside(k) and k in earlier and k not in recalled and self.keeps(k, inside):
                recalled.append(k)
            return inside(k) and k not in recalled

        for k in self.closure(targets, computes):
            if self.scopes[k] == loop.axis:
                earlier.setdefault(k, loop)
        for k in recalled:
            if Kept(k) not in earlier[k].body:
                earlier[k].body.append(Kept(k))
        loop.body += map(Recalled, recalled)
        loop.body += self.block(loop.axis, targets, known | set(recalled))

    def keeps(self, op: int, inside: Callable[[int], bool]) -> bool:
        if op in self.kept:
            return True
        *outer, axis = self.paths[self.scopes[op]]
        lanes = _WIDEST_VECTOR if any(k in self.vector for k in outer) else 1
        short = lanes * self.loops.nest[axis].trips <= self.longest_kept_row
        if not short or len(self.kept) >= _MOST_KEPT_ROWS:
            return False
        cone = [self.ops[k] for k in self.closure([op], inside)]
        cost = sum(map(self.loops.cost, cone))
        if cost > _CHEAPER_THAN_KEEPING or any(x.kind is Opcode.FOLD for x in cone):
            self.kept.add(op)
        return op in self.kept
