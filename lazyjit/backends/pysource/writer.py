"""The text of one generated Python function, and the routines that it calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count
from typing import Any, ClassVar

import numpy as np

from lazyjit.backends.diskcache import code_digest
from lazyjit.backends.pysource.primitives import Dialect, literal
from lazyjit.ir.routine import Code, Routine
from lazyjit.ir.scalar import DType

# Numba's compile time follows the length of a function, and each function has a fixed cost. A
# longer routine is a function of its own, compiled once and inlined by LLVM where it is called.
LONGEST_INLINED = 16


@dataclass(frozen=True)
class FunctionText:
    """A function's definition, and the globals that it needs beside the intrinsics."""

    name: str
    text: str
    routines: dict[str, Routine]
    constants: dict[str, Any]

    @property
    def digest(self) -> str:
        """Changes with the text, and with the routines and tables that the text only names."""
        codes = code_digest(routine.code for routine in self.routines.values())
        tables = [x.tobytes() if isinstance(x, np.ndarray) else x for x in self.constants.values()]
        return blake2b(repr((self.text, codes, tables)).encode(), digest_size=16).hexdigest()


class Writer:
    """Collects a function's lines. Each target has a subclass, which names its dialect."""

    dialect: ClassVar[Dialect]

    def __init__(self, **constants: Any) -> None:
        self._declarations: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = count()
        self._routines: dict[Routine, str] = {}
        self._constants = constants

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def ends_with(self, text: str) -> bool:
        """Whether this is the last line so far of the current block."""
        return self._lines[-1:] == ["    " * self._depth + text]

    def bookmark(self) -> Callable[[str], None]:
        """A function that adds a line at this place, however much has been written since."""
        place, indent = len(self._lines), "    " * self._depth
        self._lines.append("")

        def add(text: str) -> None:
            self._lines[place] = f"{self._lines[place]}\n{indent}{text}".lstrip("\n")

        return add

    def declare(self, text: str) -> None:
        """Put a line at the top of the function, once."""
        if f"    {text}" not in self._declarations:
            self._declarations.append(f"    {text}")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def when(self, conditions: Sequence[str]) -> Iterator[None]:
        if conditions:
            with self.block(f"if {' and '.join(conditions)}"):
                yield
        else:
            yield

    def fresh(self, stem: str = "v") -> str:
        return f"{stem}{next(self._numbers)}"

    def let(self, expression: str, stem: str = "v") -> str:
        """A new variable. Each has one type, which Numba would otherwise silently widen."""
        name = self.fresh(stem)
        self.line(f"{name} = {expression}")
        return name

    def constant(self, bits: bytes, dtype: DType) -> str:
        """A name for the value that has these bits."""
        return self.let(literal(bits, dtype))

    def assign(self, targets: Sequence[str], values: Sequence[str]) -> None:
        self.line(f"{', '.join(targets)} = {', '.join(values)}")

    def apply(self, routine: Routine, operands: Sequence[str]) -> list[str]:
        """The variables that hold the routine's results."""
        if len(routine.code.instructions) - len(operands) <= LONGEST_INLINED:
            return self.inline(routine, operands)
        return self.call(routine, operands)

    def call(self, routine: Routine, operands: Sequence[str]) -> list[str]:
        function = self._routines.setdefault(routine, function_name(routine))
        results = [self.fresh() for _ in routine.outputs]
        self.assign(results, [f"{function}({', '.join(operands)})"])
        return results

    def inline(self, routine: Routine, operands: Sequence[str]) -> list[str]:
        return self._run(routine.code, operands)

    def _loop(self, body: Code, operands: Sequence[str]) -> list[str]:
        """The variables that hold its state when it has ended."""
        state = [self.let(operand) for operand in operands[: len(body.results)]]
        with self.block(f"while {state[0]}"):
            self.assign(state, self._run(body, [*state, *operands[len(state) :]]))
        return state

    def _run(self, code: Code, operands: Sequence[str]) -> list[str]:
        instructions, results = code
        names: list[str] = []
        finals: dict[int, list[str]] = {}  # of each loop, by its position
        for instruction in instructions:
            op, dtype, sources, detail = instruction
            if op in ("input", "final"):
                assert isinstance(detail, int)
                names.append((finals[sources[0]] if sources else operands)[detail])
                continue
            if isinstance(detail, Code):
                finals[len(names)] = self._loop(detail, [names[k] for k in sources])
                names.append(finals[len(names)][0])
                continue
            if op == "const":
                assert isinstance(detail, bytes)
                names.append(self.constant(detail, dtype))
                continue
            out = self.fresh()
            if op == "lookup":
                assert isinstance(detail, bytes)
                self._constants[f"table_{out}"] = np.frombuffer(detail, dtype)
            dtypes = [instructions[k].dtype for k in sources]
            given = [names[k] for k in sources]
            for line in self.dialect.assignment(out, instruction, given, dtypes):
                self.line(line)
            names.append(out)
        return [names[k] for k in results]

    def source(self, name: str, parameters: Sequence[str]) -> FunctionText:
        header = f"def {name}({', '.join(parameters)}):"
        text = "\n".join([header, *self._declarations, *filter(None, self._lines), ""])
        routines = {function: routine for routine, function in self._routines.items()}
        return FunctionText(name, text, routines, self._constants)

    @classmethod
    def of_routine(cls, routine: Routine) -> FunctionText:
        writer = cls()
        parameters = [f"a{k}" for k in range(len(routine.inputs))]
        writer.line(f"return {', '.join(writer.inline(routine, parameters))}")
        return writer.source(function_name(routine), parameters)

    @classmethod
    def listing(cls, source: FunctionText) -> str:
        """A function's text, after that of the routines that it calls."""
        texts = [cls.of_routine(routine).text for routine in source.routines.values()]
        return "\n\n".join([*texts, source.text])


def function_name(routine: Routine) -> str:
    """An identifier that reads like the routine's name, and that no other routine has."""
    stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in routine.name[:24])
    return f"f_{stem.strip('_')}_{blake2b(routine.name.encode(), digest_size=6).hexdigest()}"
