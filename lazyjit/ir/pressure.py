"""Ordering straight-line code so that few values are alive at once.

The CPU backend keeps a routine's order and runs it on four registers at a time, so each live value
beyond the first three or so is spilled.
"""

from __future__ import annotations

from collections.abc import Sequence


def evaluation_order(operands: Sequence[Sequence[int]], results: Sequence[int]) -> list[int]:
    """A new order for instructions, each of which is given as the earlier ones that it reads.

    The deepest operand comes first, and an instruction that ends a value's life runs when it can.
    """
    depths: list[int] = []
    readers: list[set[int]] = [set() for _ in operands]  # that have yet to run
    for step, read in enumerate(operands):
        depths.append(1 + max((depths[k] for k in read), default=-1))
        for k in read:
            readers[k].add(step)
    done = dict.fromkeys(step for step, read in enumerate(operands) if not read)

    def frees_a_register(step: int) -> bool:
        is_ready = all(k in done for k in operands[step])
        return is_ready and any(depths[k] and readers[k] == {step} for k in operands[step])

    stack = list(reversed(results))
    while stack:
        step = stack[-1]
        if waiting := [k for k in operands[step] if k not in done]:
            stack.append(max(waiting, key=depths.__getitem__))
        elif stack.pop() not in done:
            done[step] = None
            for k in operands[step]:
                readers[k].discard(step)
            last = [min(readers[k]) for k in operands[step] if len(readers[k]) == 1]
            stack += filter(frees_a_register, [*sorted(readers[step], reverse=True), *last])
    return list(done)
