"""A way past tracing: generated code that tests a call and, if it fits, does what a trace did."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyjit.frontend.concrete.ndarrays import ERROR_STATE
from lazyjit.metrics.registry import Counter
from lazyjit.runtime.cache import Cached
from lazyjit.settings import Options
from lazyjit.tracing.probing import strict_state
from lazyjit.tracing.tape import FLAG, Obstacle, Step, Tape
from lazyjit.tracing.values import ATOMS, all_atoms, name_of

if TYPE_CHECKING:
    from lazyjit.tracing.express import Express

MISS: Any = object()  # what a shortcut gives for a call that it does not fit
EAGER: Any = object()  # and for one that is to be left to NumPy

REPLAY_FILE = "<lazyjit replay>"
_CONSTANT = re.compile(r"\bk\d+\b")


def mentioned(tape: Tape, texts: Iterable[str]) -> dict[str, Any]:
    """The constants that this code names. Any other might keep the user's data alive."""
    names = _CONSTANT.findall("\n".join(texts))
    return {name: tape.constants[name] for name in names if name in tape.constants}


def generate(
    parameters: str,
    guards: Iterable[Step],
    body: Iterable[str],
    otherwise: str,
    constants: dict[str, Any],
) -> Callable[..., Any]:
    """A function that runs its body if the guards pass without error."""
    lines = [
        f"def shortcut({parameters}):",
        " while True:",
        "  try:",
        *(f"   {line}" for line in _statements(list(guards))),
        "  except Exception: break",
        *(f"  {line}" for line in body),
        f" return {otherwise}",
    ]
    scope: dict[str, Any] = constants | {
        "MISS": MISS,
        "EAGER": EAGER,
        "STATE": ERROR_STATE,
        "strict": strict_state,
    }
    exec(compile("\n".join(lines), REPLAY_FILE, "exec"), scope)
    function: Callable[..., Any] = scope.pop("shortcut")  # no cycle keeps its constants alive
    return function


def _statements(steps: list[Step]) -> list[str]:
    """A step that would warn fails instead, and a trace then warns on the user's line."""
    lines = list(map(_statement, steps))
    if risky := [index for index, step in enumerate(steps) if step.may_warn]:
        first, end = risky[0], risky[-1] + 1
        enter = ["token = STATE.set(strict(STATE.get()))", "try:"]
        block = [f" {line}" for line in lines[first:end]]
        lines[first:end] = *enter, *block, "finally: STATE.reset(token)"
    return lines


def _statement(step: Step) -> str:
    return f"if not ({step.code}): break" if step.is_test else f"{step.variable.name} = {step.code}"


class Shortcut:
    """`run(options, args, kwargs)` gives a result, MISS or EAGER."""

    __slots__ = ("_constants", "express", "graphs", "hits", "obstacle", "options", "run", "steps")

    def __init__(
        self,
        tape: Tape,
        options: Options,
        steps: Sequence[Step],
        guards: Sequence[Step],
        body: Sequence[str],
        obstacle: Obstacle | None = None,
    ) -> None:
        """The `guards` decide as the `steps` do, but quicker, and cannot say what has changed."""
        self.options, self.steps = options, steps
        self.obstacle = obstacle  # why such calls are left to NumPy
        self.graphs: set[Cached] = set() if obstacle else {graph.cached for graph in tape.graphs}
        self.hits = Counter()
        self.express: Express | None = None
        name = tape.literal(options)
        same = f"options is {name} or options == {name}" if obstacle else f"options is {name}"
        guards = [Step.test(same), *fresh(tape, self), *guards]
        body = [f"{tape.literal(self.hits)}.value += 1", *body]
        self._constants = mentioned(tape, [*(step.code for step in (*steps, *guards)), *body])
        self.run = generate("options, args, kwargs", guards, body, "MISS", self._constants)

    @property
    def is_stale(self) -> bool:
        return any(cached.evicted for cached in self.graphs)

    def diagnose(self, options: Options, args: Any, kwargs: Any) -> tuple[int, str]:
        """How many steps a call passes, and what has changed."""
        for name, was, now in zip(Options._fields, self.options, options, strict=True):
            if was != now:
                return 0, f"option {name} was {was!r}, now {now!r}"
        scope = self._constants | {"args": args, "kwargs": kwargs}
        for passed, step in enumerate(self.steps):
            try:
                with np.errstate(all="raise") if step.may_warn else nullcontext():
                    value = eval(step.code, scope)
                if step.is_test and not value:
                    return passed, _change(step, scope)
            except Exception as error:
                return passed, f"{step.variable.label} now gives {type(error).__name__}"
            if not step.is_test:
                scope[step.variable.name] = value
        return len(self.steps), "its graph has left the cache"


def fresh(tape: Tape, shortcut: Shortcut) -> list[Step]:
    """The tests that a shortcut is not stale."""
    return [Step.test(f"not {tape.literal(cached)}.evicted") for cached in shortcut.graphs]


def _shown(value: Any) -> str:
    if isinstance(value, np.dtype | np.number | np.bool):
        return str(value)
    is_data = type(value) in ATOMS or (type(value) in (tuple, list) and all_atoms(value))
    return reprlib.repr(value) if is_data else name_of(value)


def _change(step: Step, scope: dict[str, Any]) -> str:
    name, label = step.variable.name, step.variable.label
    if not step.aspect:
        return f"{label} {step.remark}"
    now = eval(step.aspect.format(name), scope)
    subject = label if step.aspect == FLAG else step.aspect.format(label)
    remark = f", {step.remark}" if step.remark else ""
    return f"{subject} was {_shown(step.was)}, now {_shown(now)}{remark}"
