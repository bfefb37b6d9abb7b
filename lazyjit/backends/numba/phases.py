"""Sort the statements of a vector axis into phases, each with a loop that LLVM can vectorise.

LLVM gives up on a whole loop for one call of the C library, one value that passes from lane to
lane, or one store that may overlap a load. So those are set apart, in loops of their own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count

from lazyjit.ir import loops
from lazyjit.ir.loops import Apply, Carry, Fold, Recheck, Statement, Store
from lazyjit.ir.routine import Code, Routine
from lazyjit.ir.scalar import Scalar

_KEPT_ROUTINES = 512
_MOST_STORE_LOOPS = 16  # Numba's time grows with the cube of a function's loops
_NEVER_VECTORISED = ("libm", "extern", "iterate", "loop")


@dataclass(frozen=True, slots=True)
class Mend:
    """A `patch`. Nothing else reads its usual value, which it may therefore overwrite."""

    out: int
    routine: Routine
    operands: tuple[int, ...]  # whether the lane is a rare one, its usual value, and the arguments


PhaseItem = Statement | Fold | Mend


@dataclass(slots=True)
class Phase:
    """A loop that is vectorised, and then what must stay out of it."""

    together: list[PhaseItem] = field(default_factory=list)
    rechecks: list[Recheck] = field(default_factory=list)
    mends: list[Mend] = field(default_factory=list)
    in_turn: list[PhaseItem] = field(default_factory=list)  # these go lane by lane

    def add(self, item: PhaseItem, along_lanes: bool) -> bool:
        """Gives whether the item's results come too late for this phase."""
        if isinstance(item, Recheck):
            self.rechecks.append(item)
        elif isinstance(item, Mend):
            self.mends.append(item)
        elif _goes_in_turn(item, along_lanes):
            self.in_turn.append(item)
        else:
            self.together.append(item)
            return False
        return True


def _excerpt(name: str, code: Code, given: Sequence[int], wanted: Sequence[int]) -> Routine:
    """The routine that computes some of the instructions' values from others."""

    def expand(inputs: Sequence[Scalar]) -> list[Scalar]:
        known = dict(zip(given, inputs, strict=True))
        for k, (op, dtype, operands, detail) in enumerate(code.instructions):
            if k not in known and op != "input" and all(x in known for x in operands):
                known[k] = Scalar(op, dtype, tuple(known[x] for x in operands), detail)
        return [known[k] for k in wanted]

    inputs, outputs = (tuple(code.instructions[k].dtype for k in ks) for ks in (given, wanted))
    return Routine(name, inputs, outputs, expand)


@lru_cache(_KEPT_ROUTINES)
def _around_patch(routine: Routine) -> tuple[Routine, Routine, Routine] | None:
    """What precedes a routine's first patch, the patch, and the rest.

    The first gives the patch's operands, and then what the last takes after the patch's result.
    """
    code = instructions, results = routine.code
    at = next((k for k, step in enumerate(instructions) if step.op == "patch"), None)
    if at is None:
        return None
    patch = instructions[at]
    later = {*results, *(k for step in instructions[at + 1 :] for k in step.operands)}
    inputs = {step.detail: k for k, step in enumerate(instructions) if step.op == "input"}
    live = {k for k in later if k < at and instructions[k].op != "const"}
    live |= {k for k in inputs.values() if k > at}

    def before(arguments: Sequence[Scalar]) -> Sequence[Scalar]:
        used = [x for number, x in enumerate(arguments) if number in inputs]
        given = [inputs[number] for number in range(len(arguments)) if number in inputs]
        return _excerpt("", code, given, [*patch.operands, *sorted(live)]).expand(used)

    def patched(arguments: Sequence[Scalar]) -> list[Scalar]:
        return [Scalar("patch", patch.dtype, tuple(arguments), patch.detail)]

    dtypes = tuple(instructions[k].dtype for k in (*patch.operands, *sorted(live)))
    return (
        Routine(f"{routine.name} before", routine.inputs, dtypes, before),
        Routine(
            f"patch {patch.detail} {patch.dtype}",
            dtypes[: len(patch.operands)],
            (patch.dtype,),
            patched,
        ),
        _excerpt(f"{routine.name} after", code, [at, *sorted(live)], results),
    )


def _mended(item: PhaseItem, numbers: Iterator[int]) -> Iterator[PhaseItem]:
    if not isinstance(item, Apply) or not (pieces := _around_patch(item.routine)):
        yield item
        return
    before, patch, after = pieces
    middle, out = tuple(next(numbers) for _ in before.outputs), next(numbers)
    taken = len(patch.inputs)
    yield Apply(middle, before, item.operands)
    yield Mend(out, patch, middle[:taken])
    yield from _mended(Apply(item.outs, after, (out, *middle[taken:])), numbers)


def _defined(item: PhaseItem) -> tuple[int, ...]:
    match item:
        case Apply() | Carry():
            return item.outs
        case loops.Constant() | loops.Argument() | loops.Position() | loops.Load():
            return (item.out,)
        case loops.Recall() | Mend():
            return (item.out,)
    return ()


def _goes_in_turn(item: PhaseItem, along_lanes: bool) -> bool:
    match item:
        case Apply():
            return any(step.op in _NEVER_VECTORISED for step in item.routine.code.instructions)
        case Carry():
            return along_lanes
        case Fold():
            return along_lanes and item.combine.is_ordered
    return False


def arrange(items: Sequence[PhaseItem], along_lanes: bool) -> list[Phase]:
    """Put each item in the first phase that has its operands. No loop or store is among them.

    With `along_lanes`, the scans and folds run along the vector axis, and not within each lane.
    """
    phases: list[Phase] = []
    ready: dict[int, int] = {}
    numbers = count(-1, -1)
    for item in (piece for whole in items for piece in _mended(whole, numbers)):
        assert not isinstance(item, Store | loops.Loop)
        operands = item.operands if isinstance(item, Mend) else loops.reads(item)
        number = max((ready.get(value, 0) for value in operands), default=0)
        if number == len(phases):
            phases.append(Phase())
        is_late = phases[number].add(item, along_lanes)
        ready.update(dict.fromkeys(_defined(item), number + is_late))
    return phases


def group_stores(stores: Sequence[Store], axis: int) -> list[list[Store]]:
    """The stores that share each loop. One that has a single pointer can be vectorised."""
    groups: dict[int | None, list[Store]] = defaultdict(list)
    for store in stores:
        address = store.address
        # The others gain nothing from vectors, and those that may meet must keep their order.
        is_regular = isinstance(dict(address.terms).get(axis), int) and not address.lookups
        groups[address.pointer if is_regular else None].append(store)
    return list(groups.values()) if len(groups) <= _MOST_STORE_LOOPS else [list(stores)]
