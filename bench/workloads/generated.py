"""Programs that nobody has tuned: each use of an operation in the tests, and the fuzzer's."""

import ast
import math
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

import numpy as np

from bench.workloads.spec import Args, Array
from tests.frontend import snippets
from tests.fuzz import inputs, program
from tests.fuzz.preconditions import stripped

RANDOM_PROGRAMS = 800  # of which most fail at some other length than their own
LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
}
_OPERANDS = ("a", "b", "t", "s", "v", "w", "p", "big", "n", "m", "i", "k")


class Case(NamedTuple):
    """A module that defines `program`, and how to make its arguments in the module's scope."""

    name: str
    source: str
    arguments: Callable[[dict[str, Any], int, str], Args]  # of about so many elements, in a layout


def operations() -> Iterator[Case]:
    """A case for each expression of the snippets, and for each of NumPy's ufuncs."""
    lines = snippets.COMPILED + snippets.FUSED_WHEN_LARGE + snippets.PARTLY_FUSED
    uses = [use for line in lines for use in _separated(line)]
    for use in dict.fromkeys([*uses, *_ufunc_uses()]):
        names = [name for name in _OPERANDS if re.search(rf"(?<![\w.\"']){name}\b", use)]
        # The snippets' matrices have five rows.
        *statements, last = use.replace("[:5]", "[:rows]").split("; ")
        body = textwrap.indent("\n".join([*statements, f"return {last}"]), "    ")
        source = f"import numpy as np\n\ndef program({', '.join(names)}):\n{body}\n"
        if names:
            yield Case(use, source, partial(_operands, names))


def _separated(line: str) -> list[str]:
    if "; " in line or not isinstance(value := ast.parse(line, mode="eval").body, ast.Tuple):
        return [line]
    return [ast.get_source_segment(line, item) or "" for item in value.elts]


def _ufunc_uses() -> Iterator[str]:
    for name, ufunc in sorted(vars(np).items()):
        if isinstance(ufunc, np.ufunc) and name == ufunc.__name__ and not ufunc.signature:
            takes_floats = any(types.startswith("d" * ufunc.nin) for types in ufunc.types)
            operands = ("a", "b") if takes_floats else ("k", "k")
            yield f"np.{name}({', '.join(operands[: ufunc.nin])})"


def _operands(names: list[str], scope: dict[str, Any], elements: int, layout: str) -> Args:
    """The snippets' arrays, enlarged. Vectors are as long as a row, unless they are alone."""
    rng = np.random.default_rng(0)
    rows = scope["rows"] = max(5, math.isqrt(elements * 5 // (24 if "t" in names else 6)))
    table = rows, rows * 6 // 5
    vector = elements if set(names) <= {"v", "w", "p"} and "p" not in names else table[1]
    shapes = {"t": (4, *table), "s": (rows, rows), "v": vector, "w": vector}
    shapes |= {"p": (elements // 3, 3)}

    def made(name: str) -> Array:
        if name in "ik":
            return rng.integers(0, rows if name == "i" else 5, rows if name == "i" else table)
        array = rng.uniform(-4, 6, shapes.get(name, table))
        if name == "n":
            array[rng.random(table) < 0.01] = np.nan
        return array > 0 if name == "m" else array

    return tuple(LAYOUTS[layout](made(name)) for name in names)


def random_programs() -> Iterator[Case]:
    """The fuzzer's programs, on inputs whose longest axes are stretched. Each has its layouts."""
    for seed in range(RANDOM_PROGRAMS):
        grown = program.generate(seed, most_elements=inputs.USUAL_SIZE, moving=0)
        given = inputs.draw_inputs(Random(seed), inputs.USUAL_SIZE)
        source = "nested = lambda fn: fn\n" + stripped(grown.source())
        yield Case(f"program {seed}", source, partial(_stretched, given, grown.parameters))


def _stretched(
    given: list[inputs.Input], names: tuple[str, ...], scope: dict[str, Any], elements: int, _: str
) -> Args:
    shape = given[0].shape
    longest = max(shape)
    factor = (elements / max(math.prod(shape), 1)) ** (1 / shape.count(longest))
    length = max(2, round(longest * factor))
    longer = [
        replace(x, shape=tuple(length if n == longest else n for n in x.shape)) for x in given
    ]
    exec(inputs.call_source(Random(0), longer, 0), scope)
    return tuple(scope[name] for name in names)
