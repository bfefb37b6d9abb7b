"""A much-used shortcut as the function's own entry, for calls that take about a microsecond.

It does without the dispatcher, checks globals and options in compiled code, launches without
timing, and counts once where a shortcut counts five times.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from lazyjit import events, metrics, settings
from lazyjit.frontend.concrete.addresses import are_mapped_apart
from lazyjit.frontend.concrete.ndarrays import ERROR_STATE
from lazyjit.metrics import registry
from lazyjit.metrics.registry import Counter
from lazyjit.tracing.shortcut import Shortcut, fresh, generate, mentioned
from lazyjit.tracing.tape import ERRSTATE, Entry, Step, Tape

Dispatch = Callable[[Any, Any], Any]  # given `args` and `kwargs`

_EAGER_CALLS = metrics.counter("EagerCall")
_tallies: set[_Tally] = set()


class _Tally(Counter):
    """A count of calls, each of which is owed to several counters."""

    __slots__ = ("_shares",)

    def __init__(self, shares: dict[Counter, int]) -> None:
        super().__init__()
        self._shares = shares
        _tallies.add(self)

    def pay(self) -> None:
        calls, self.value = self.value, 0
        for counter, share in self._shares.items():
            counter.value += calls * share

    def close(self) -> None:
        _tallies.discard(self)
        self.pay()


def update_counters() -> None:
    for tally in list(_tallies):
        tally.pay()


registry.BEFORE_READING.append(update_counters)


class Arrays(NamedTuple):
    """A replay's inputs, as the compiled guard takes them."""

    names: list[str]
    forms: list[Any]
    written: list[int]

    def guard(self, entries: Sequence[Entry] = (), variables: Sequence[Any] = ()) -> Any:
        from lazyjit.backends.cpu import native  # kept out of `import lazyjit`

        rows = [(table, key, found[0] if found else native.ABSENT) for table, key, found in entries]
        are_apart = partial(are_mapped_apart, self.written)
        return native.array_guard(self.forms, self.written, rows, variables, are_apart)

    def test(self, guard: str) -> Step:
        return Step.test(f"{guard}({', '.join(self.names)})")


class Express:
    """What it takes to generate the entry, once the shortcut has been used enough."""

    def __init__(
        self, tape: Tape, shortcut: Shortcut, guards: Sequence[Step], body: Sequence[str]
    ) -> None:
        self._options = shortcut.options
        quiet = Step.test(f"not {tape.literal(events.listeners)}")
        self.guards, self.body = [quiet, *fresh(tape, shortcut), *guards], body
        self.constants = mentioned(tape, [*(step.code for step in self.guards), *body])

    def entry(self, dispatch: Dispatch, rivals: Sequence[Shortcut]) -> Callable[..., Any]:
        """For calls under the options and the error state of this moment, that fit no rival."""
        raise NotImplementedError

    def _generate(
        self, dispatch: Dispatch, rivals: Sequence[Shortcut], **constants: Any
    ) -> Callable[..., Any]:
        constants |= self.constants | {"dispatch": dispatch, "options": self._options}
        constants |= {f"rival{n}": rival.run for n, rival in enumerate(rivals)}
        tests = [Step.test(f"rival{n}(options, args, kwargs) is MISS") for n in range(len(rivals))]
        otherwise = "dispatch(args, kwargs)"
        return generate("*args, **kwargs", self.guards + tests, self.body, otherwise, constants)


class EagerExpress(Express):
    def __init__(self, tape: Tape, shortcut: Shortcut, function: Any) -> None:
        current, options = tape.literal(settings.current), tape.literal(shortcut.options)
        body = [f"{tape.literal(counter)}.value += 1" for counter in (shortcut.hits, _EAGER_CALLS)]
        body.append(f"return {tape.literal(function)}(*args, **kwargs)")
        guards = [Step.test(f"{current}() is {options}"), *shortcut.steps]
        super().__init__(tape, shortcut, guards, body)

    def entry(self, dispatch: Dispatch, rivals: Sequence[Shortcut]) -> Callable[..., Any]:
        return self._generate(dispatch, rivals)


class ReplayExpress(Express):
    """For a replay whose graphs all have direct entries, which read no option."""

    def __init__(
        self,
        tape: Tape,
        shortcut: Shortcut,
        guards: Sequence[Step],
        arrays: Arrays,
        body: Sequence[str],
    ) -> None:
        compiled = {ERRSTATE.name, *tape.entries}
        guards = [step for step in guards if step.variable.name not in compiled]
        super().__init__(
            tape, shortcut, [*guards, arrays.test("guard")], ["tally.value += 1", *body]
        )
        self._arrays = arrays
        self._entries = [entry for entries in tape.entries.values() for entry in entries]
        programs: list[Any] = [graph.cached.program for graph in tape.graphs]
        self._shares = {
            shortcut.hits: 1,
            metrics.counter("Replay"): 1,
            metrics.counter("CachedCompile"): len(programs),
            metrics.counter("Sync"): len(programs),
            metrics.counter("KernelLaunch"): sum(program.launches for program in programs),
        }

    def entry(self, dispatch: Dispatch, rivals: Sequence[Shortcut]) -> Callable[..., Any]:
        table, key, layer = settings.whereabouts()
        variables = [(variable, variable.get()) for variable in (layer, ERROR_STATE)]
        entries, tally = [*self._entries, (table, key, (table[key],))], _Tally(self._shares)
        guard = self._arrays.guard(entries, variables)
        function = self._generate(dispatch, rivals, guard=guard, tally=tally)
        weakref.finalize(function, tally.close).atexit = False
        return function
