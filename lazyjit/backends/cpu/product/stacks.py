"""Render the kernel for stacks of small matrices, with the right one's extents compiled in."""

from __future__ import annotations

from itertools import count

from lazyjit.backends.cpu.builder import WORD, Module, Value
from lazyjit.backends.cpu.primitives import element_of
from lazyjit.backends.cpu.product import BATCH_AXES, SmallRight
from lazyjit.backends.cpu.product.screen import ResultScreen
from lazyjit.backends.cpu.target import Target


def render(form: SmallRight, target: Target) -> str:
    module = Module()
    code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
    arguments, cells, begin, end = code.parameters
    words = (arguments.at(k).load() for k in count())
    m, block, blocks, _, middle, length = (next(words) for _ in range(3 + BATCH_AXES))
    strides = [[next(words) for _ in range(BATCH_AXES + 2)] for _ in range(3)]
    pointers = [cells.at(next(words)).load("ptr").at(next(words), "i8") for _ in strides]
    lanes = min(target.register_bytes // form.dtype.itemsize, 1 << form.columns.bit_length() - 1)
    screen = ResultScreen(code.constant(0, element_of(form.dtype), lanes), is_wanted=form.screens)
    with code.loop(begin, end) as unit:
        stack = unit // blocks
        outer, first = stack // middle, (unit - stack * blocks) * block
        with code.loop(first, code.minimum(first + block, length)) as number:
            batch = outer, stack - outer * middle, number
            matrices = [
                (pointer.at(sum(map(Value.__mul__, batch, steps)), "i8"), *steps[-2:])
                for pointer, steps in zip(pointers, strides, strict=True)
            ]
            _multiply(form, lanes, screen, m, *matrices)
    screen.finish(cells, words)
    code.leave()
    module.define_strip(1)
    return str(module)


def _multiply(
    form: SmallRight, lanes: int, screen: ResultScreen, m: Value, *matrices: tuple[Value, ...]
) -> None:
    """Each matrix is its first element's address, and its strides down and across."""
    (out, out_down, _), (left, left_down, left_across), (right, down, across) = matrices
    code, element, n = m.code, element_of(form.dtype), form.columns
    # The last register of a row overlaps the one before it, and so needs no mask.
    starts = [min(start, n - lanes) for start in range(0, n, lanes)]

    def register(row: Value, start: int) -> Value:
        if form.has_dense_rows or lanes == 1:
            return row.at(across * start, "i8").load(element, lanes)
        places = (row.at(across * k, "i8") for k in range(start, start + lanes))
        return code.vector((place.load(element) for place in places), lanes)

    rows = [[register(right.at(down * k, "i8"), x) for x in starts] for k in range(form.depth)]
    with code.loop(0, m) as i:
        totals = [code.constant(0, element, lanes) for _ in starts]
        for k, row in enumerate(rows):
            place = left.at(i * left_down, "i8").at(left_across * k, "i8")
            scale = code.splat(place.load(element), lanes)
            pairs = zip(row, totals, strict=True)
            totals = [code.intrinsic("fmuladd", scale, *pair) for pair in pairs]
        for start, total in zip(starts, totals, strict=True):
            out.at(i * out_down, "i8").at(start, element).store(total)
        screen.add(totals)
