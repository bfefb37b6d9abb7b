"""Summarise a traced call's inputs, as facts that can be compared and guards on calls like it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import IntEnum

from lazyjit.replay import ir
from lazyjit.replay.builder import ScriptBuilder
from lazyjit.replay.dump import spelled
from lazyjit.replay.ir import Computed, Infix, Literal, Local
from lazyjit.replay.objects import ATOMS, BOOLS, is_constant
from lazyjit.replay.passes import slice_for
from lazyjit.structs import TupleStruct

_SMALL_INTEGER = 1024
_MOST_SIZES, _MOST_FLAGS = 6, 4  # each costs every such call a tenth of a microsecond
_STEPS_READ, _MOST_FACTS, _LONGEST_PATH = 400, 24, 200


class Aspect(IntEnum):
    """What a fact is about. Where several would tell two calls apart, the first is used."""

    TYPE, IDENTITY, INTEGER_BITS, LENGTH, VALUE, DTYPE, SHAPE, SIZE_BITS = range(8)

    def of(self, x: Local) -> ir.Expression:
        def call(function: object, operand: ir.Expression) -> Computed:
            return Computed(Literal(function), (operand,))

        return (
            *(
                call(id, call(type, x)),
                call(id, x),
                call(int.bit_length, call(int, x)),
                call(len, x),
            ),
            *(x, ir.Attribute(x, "dtype"), ir.Attribute(x, "shape")),
            call(int.bit_length, ir.Attribute(x, "size")),
        )[self]


class Fact(TupleStruct):
    """The value of one aspect of a variable."""

    variable: Local
    aspect: Aspect
    value: Hashable
    is_fine: bool = False  # whether there may be no end to its values


FactKey = tuple[Aspect, str]  # with the variable's path


class InputSummary:
    """What the start of a prologue says of its call's inputs. It holds no array."""

    def __init__(self, builder: ScriptBuilder) -> None:
        self._steps = builder.prologue[:_STEPS_READ]
        self._sources = {s.target: s.source for s in self._steps if type(s) is ir.Let}
        self._arrays = [x for x in builder.inputs[:_MOST_SIZES] if x.variable in self._sources]
        self._integers = [x for x in builder.integers[:_MOST_SIZES] if x[0] in self._sources]

    def _paths(self, variables: Iterable[Local]) -> dict[object, str]:
        """How these variables are reached, in terms that all calls share."""
        needed, paths = slice_for(self._steps, set(variables)), dict[object, str]()

        def leaf(value: object) -> str:
            if type(value) is not Literal:
                return paths.get(value) or repr(value)
            return repr(value.value) if type(value.value) in ATOMS else f"@{id(value.value)}"

        for variable, source in self._sources.items():
            if variable in needed:
                path = spelled(source, leaf)
                paths[variable] = path if len(path) <= _LONGEST_PATH else f"#{hash(path)}"
        return paths

    def facts(self, *, of_replay: bool = False) -> dict[FactKey, Fact]:
        """The facts. A replay's leave out the integers, since it also takes other ones."""
        found = []
        for x, shape, size, dtype in self._arrays:
            found.append(Fact(x, Aspect.SIZE_BITS, size.bit_length()))
            found += Fact(x, Aspect.SHAPE, shape, True), Fact(x, Aspect.DTYPE, dtype)
        for x, value in () if of_replay else self._integers:
            found.append(Fact(x, Aspect.INTEGER_BITS, value.bit_length()))
        most = len(found) + _MOST_FACTS
        for step in self._steps:
            if len(found) < most and type(step) is not ir.Let:
                found += self._facts_of(step)
        paths = self._paths(fact.variable for fact in found)
        return {(fact.aspect, paths[fact.variable]): fact for fact in found}

    def _facts_of(self, guard: ir.ReplayStep) -> Iterator[Fact]:
        """What a guard says, if that can be hashed."""
        match guard:
            case ir.TypeIs(Local() as x, kind):
                yield Fact(x, Aspect.TYPE, id(kind.value))
            case ir.FlagIs(Local() as x, flag):
                yield Fact(x, Aspect.TYPE, id(type(flag.value)))
                yield Fact(x, Aspect.IDENTITY, id(flag.value))
            case ir.LengthIs(Local() as x, length):
                yield Fact(x, Aspect.LENGTH, length, is_fine=True)
            case ir.Identical(Local() as x, Literal(value=was)) | ir.Equal(
                Local() as x, Literal(value=was)
            ):
                is_import = type(self._sources[x]) is ir.Global and is_constant(was)
                if type(was) in ATOMS and was == was:
                    yield Fact(x, Aspect.VALUE, was, is_fine=type(was) not in BOOLS)
                elif type(was) not in ATOMS and type(guard) is ir.Identical and not is_import:
                    yield Fact(x, Aspect.IDENTITY, id(was))

    def size_limits(self, growth: int) -> dict[str, ir.Holds]:
        """The guards that no array or integer has grown by more, by their variables' paths."""
        limits: dict[Local, tuple[ir.Expression, int]] = {}
        for x, _, size, _ in self._arrays:
            limits[x] = ir.Attribute(x, "size"), growth * (size + 1)
        for x, value in self._integers:
            limits[x] = x, max(growth * min(value, 2**64), _SMALL_INTEGER)
        paths = self._paths(limits)
        return {
            paths[x]: ir.Holds(Infix("<=", (size, Literal(most))), "has grown", x)
            for x, (size, most) in limits.items()
        }

    def prologue_for(
        self, guards: Sequence[ir.Holds], *, with_arguments: bool, with_flags: bool
    ) -> list[ir.ReplayStep]:
        """These guards, after the steps that fetch their variables safely.

        It may also test the call's arguments, and the truth values that led it where it went.
        """
        arguments = {x for x, source in self._sources.items() if type(source) is ir.CallArgument}
        flags = [s for s in self._steps if with_flags and _is_flag(s) and s[0] not in arguments]
        del flags[_MOST_FLAGS:]
        wanted = {*ir.variables_in((*guards, *flags)), *(arguments if with_arguments else ())}
        needed = slice_for(self._steps, wanted)

        def is_kept(step: ir.ReplayStep) -> bool:
            match step:
                case ir.Signature() | ir.ErrorState():
                    return with_arguments
                case ir.Let(x) | ir.TypeIs(x):
                    return x in needed
                case ir.FlagIs(x) if x in arguments:
                    return x in needed
            return any(step is flag for flag in flags)

        return [*filter(is_kept, self._steps), *guards]


def _is_flag(step: ir.ReplayStep) -> bool:
    match step:
        case ir.Identical(_, Literal(value=expected)):
            return type(expected) in BOOLS
    return type(step) is ir.FlagIs
