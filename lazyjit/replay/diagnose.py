"""Say why a call failed a replay's guards, in the user's own names."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from operator import attrgetter
from typing import Any

import numpy as np

from lazyjit.frontend.concrete.ndarrays import WRITEABLE, is_same_dtype
from lazyjit.replay import ir
from lazyjit.replay.codegen import ReplayWriter
from lazyjit.replay.objects import ATOMS, all_atoms, name_of
from lazyjit.structs import TupleStruct

_LONGEST_LABEL = 80


class GuardFailure(TupleStruct):
    passed: float  # how many steps the call got through
    reason: str


def short_text(value: object) -> str:
    """A short text for a value, which runs none of the user's code."""
    if isinstance(value, np.dtype | np.number | np.bool):
        return str(value)
    is_sequence = type(value) is tuple or type(value) is list
    is_data = type(value) in ATOMS or (is_sequence and all_atoms(value))  # type: ignore[arg-type]
    return reprlib.repr(value) if is_data else name_of(value)


class UserNames:
    """How the user would write the values of a prologue."""

    def __init__(self, steps: Iterable[ir.ReplayStep]) -> None:
        self._known: dict[ir.Local, str] = {}
        for step in steps:
            if type(step) is ir.Let:
                label = self.of(step.shown_as or step.source)
                is_long = len(label) > _LONGEST_LABEL
                self._known[step.target] = (
                    f"...{label[-_LONGEST_LABEL // 2 :]}" if is_long else label
                )

    def of(self, node: ir.Expression | None) -> str:
        match node:
            case ir.Local():
                return self._known.get(node, "a computed value")
            case ir.Literal():
                return node.label or short_text(node.value)
            case ir.CallArgument(name=name) | ir.Cell(name=name):
                return name
            case ir.Global(name=name):
                return f"global {name}"
            case ir.Attribute(holder, name):
                return f"{self.of(holder)}.{name}"
            case ir.Item(container, key):
                return f"{self.of(container)}[{self.of(key)}]"
            case ir.Computed(function, operands):
                return f"{self.of(function)}({', '.join(map(self.of, operands))})"
            case ir.Infix(sign, operands):
                return f"({sign * (len(operands) == 1)}{f' {sign} '.join(map(self.of, operands))})"
        return "the function"


def first_failure(
    prologue: Sequence[ir.ReplayStep], args: Sequence[object], kwargs: Mapping[str, object]
) -> GuardFailure | None:
    """Run a prologue one step at a time, up to the step that a call does not pass."""
    writer = ReplayWriter()
    writer.scope.update(args=args, kwargs=kwargs)
    for passed, step in enumerate(prologue):
        try:
            if not isinstance(step, ir.Guard):
                with np.errstate(all="raise") if getattr(step, "may_warn", 0) else nullcontext():
                    exec(writer.statement(step), writer.scope)
            elif not eval(writer.condition(step), writer.scope):
                progress, reason = _explained(step, writer, UserNames(prologue[:passed]))
                return GuardFailure(passed + progress, reason)
        except Exception as error:
            subject = step.target if type(step) is ir.Let else getattr(step, "subject", None)
            label = UserNames(prologue[: passed + 1]).of(subject)
            return GuardFailure(passed, f"{label} now gives {type(error).__name__}")
    return None


def _explained(guard: ir.Guard, writer: ReplayWriter, labels: UserNames) -> GuardFailure:
    """What a failed guard found, and what share of its tests passed."""

    def now(node: ir.Expression) -> Any:
        return eval(writer.expression(node), writer.scope)

    def changed(label: str, was: object, found: object, remark: str = "") -> str:
        return (
            f"{label} was {short_text(was)}, now {short_text(found)}{', ' * bool(remark)}{remark}"
        )

    match guard:
        case ir.Signature():
            reason = "the call has other arguments"
        case ir.ErrorState():
            reason = "the call is made under another np.errstate"
        case ir.Overlaps():
            reason = "the function writes to an array that overlaps the others in another way"
        case ir.TypeIs(x, kind):
            reason = changed(f"type({labels.of(x)})", kind.value, type(now(x)))
        case ir.Defines(x, name):
            reason = f"{labels.of(x)} defines {name} differently now"
        case ir.LengthIs(x, length):
            reason = changed(f"len({labels.of(x)})", length, len(now(x)))
        case ir.Identical(x, first) if isinstance(first, ir.Local) or first.label:
            reason = f"{labels.of(x)} is no longer {labels.of(first)}"
        case ir.FlagIs(x, expected) | ir.Identical(x, expected):
            reason = changed(labels.of(x), now(expected), now(x))
        case ir.Distinct(x, other):
            reason = f"{labels.of(x)} is the same as {labels.of(other)} now"
        case ir.Equal(y, was, remark) | ir.Holds(_, remark, y, ir.Literal() as was) if y:
            reason = changed(labels.of(y), was.value, now(y), remark)
        case ir.Holds(_, complaint, subject):
            reason = f"{labels.of(subject)} {complaint}"
        case ir.ArrayLayout(x, dtype, shape, strides, access):
            array = now(x)
            is_like = is_same_dtype(array.dtype, dtype.value), array.shape == shape
            stage = (*is_like, array.strides == strides, False).index(False)
            name = ("dtype", "shape", "strides", "flags.writeable")[stage]
            before = (dtype.value, shape, strides, access == WRITEABLE)[stage]
            reason = changed(f"{labels.of(x)}.{name}", before, attrgetter(name)(array))
            return GuardFailure(stage / 4, reason)
    return GuardFailure(0, reason)
