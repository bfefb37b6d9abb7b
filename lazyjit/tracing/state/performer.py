"""Do a trace's work and put it in the script: for real, as a dry run, or from a replay's log."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from operator import getitem
from typing import Any, NoReturn

import numpy as np

from lazyjit.frontend import Executor, LazyScalar, Symbolic, memory_of, scalar_on, specialised
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.ir.faults import ERROR_STATE
from lazyjit.ir.graph import Capture
from lazyjit.ir.nodes import Node
from lazyjit.replay import ir
from lazyjit.replay.builder import ScalarInput, ScriptBuilder
from lazyjit.replay.ir import Computed, Infix, Literal, Local
from lazyjit.replay.objects import ATOMS, all_atoms, is_constant
from lazyjit.replay.paths import Event
from lazyjit.replay.results import ResultForm, Undescribable, layout_of
from lazyjit.runtime import Compiled
from lazyjit.runtime.warn import Said
from lazyjit.tracing import probing
from lazyjit.tracing.state.rehearsal import MOST_ELEMENTS, Rehearsal, blanks, quietly
from lazyjit.tracing.state.resumption import Resumption

Surrounding = Callable[[], AbstractContextManager[object]]


def _applied(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return function(*args, **kwargs)


def _within(
    state: object, surroundings: Sequence[Surrounding], function: Function, /, *args: Any
) -> Any:
    token = ERROR_STATE.set(state)
    try:
        with ExitStack() as stack:
            for surrounding in surroundings:
                stack.enter_context(surrounding())
            return function(*args)
    finally:
        ERROR_STATE.reset(token)


def real_operand(value: Any) -> Any:
    """An operand of a step as the function gets it. A lazy scalar must be in memory."""
    if type(value) is LazyScalar:
        return memory_of(value)[()]
    return value.value if isinstance(value, Symbolic) else value


def _is_integer(value: Any) -> bool:
    return isinstance(value, Symbolic) and isinstance(value.value, int | np.integer)


class Performer(ScriptBuilder, Executor):
    """Runs graphs, reads their results and makes calls, each as an event of the script."""

    def __init__(self, resumption: Resumption | None) -> None:
        super().__init__()
        self.rehearsal = Rehearsal()
        self.is_dry = False  # whether it has skipped an effect, and so has no true values
        self.late_branches = 0  # on data, after an effect
        self.resumption = resumption
        # Whether the caller could tell that it has run. Until then the call can start again.
        self.has_shown = bool(resumption and resumption.serves)
        self.seeded: set[ir.Ref] = set()  # the generators that a new start would make just the same
        self.said: Said = {}  # the recorder's
        # Blocks that the trace is inside, and that a replay must enter around each call.
        self.surroundings: list[Surrounding] = []

    def _may_act(self) -> bool:
        """Whether to run an effect now, and not just to rehearse it."""
        raise NotImplementedError

    def diverge(self) -> NoReturn:
        """Give up, for the trace does not follow the replay that it is resuming."""
        raise NotImplementedError

    @property
    def is_resuming(self) -> bool:
        """Whether a replay has already done the next piece of work."""
        position = len(self.body.journal.events)
        return self.resumption is not None and self.resumption.is_pending(position)

    def _logged(self, kind: Compiled | str) -> tuple[Event, list[Any]]:
        """The replay's next event, and those of its results that are still alive."""
        resumption, position = self.resumption, len(self.body.journal.events)
        assert resumption is not None
        if position == resumption.junction.position:  # this one raises
            self.resumption = None
        event = resumption.event(position, kind) or self.diverge()
        values = list(map(resumption.values.get, event.variables))
        if position + 1 == resumption.junction.position:
            resumption.release()
        return event, values

    def define(
        self, source: ir.Source, shown_as: ir.Expression | None = None, *, may_warn: bool = False
    ) -> Local:
        variable = super().define(source, shown_as, may_warn=may_warn)
        if self.resumption and self.is_resuming:
            self.resumption.defined(variable, source)
        return variable

    def as_loaded(self, source: ir.Source, value: Any) -> Any:
        """The value of a load, which while resuming is the one that the replay read."""
        return (
            self.resumption.loaded(source, value) if self.resumption and self.is_resuming else value
        )

    def _is_callers(self, array: object) -> bool:
        return not self.replayable or self.base_of(array) not in self.body.late

    def rehearse(self, captured: Capture) -> list[Any] | None:
        return None if self._may_act() else self.rehearsal.run(captured)

    def run(self, compiled: Compiled, captured: Capture) -> list[Any]:
        if self.resumption:
            self.resumption.share_sites(len(self.body.journal.events), compiled)
        if not (self.resumption and self.is_resuming):
            targets = (
                captured.nodes[x.target] for x in captured.graph.results if x.target is not None
            )
            self.has_shown |= any(self._is_callers(node.value) for node in targets)
            results = super().run(compiled, captured)
            self.has_shown |= len(results) > len(captured.graph.results)  # faults follow them
            return results
        self.said.update(self.resumption.said)
        pairs = zip(self._logged(compiled)[1], blanks(captured), strict=True)
        return [blank if value is None else value for value, blank in pairs]

    def derive(self, function: Function, source: Any, *parameters: Node) -> Any:
        value, numbers = None, [node.value for node in parameters]
        if self.is_resuming:
            for value in self._logged("derive")[1]:
                value = function(source, *numbers) if value is None else value
        elif not self.is_dry:
            value = function(source, *numbers)
        else:
            with suppress(*[Exception] * self.rehearsal.is_guessing):
                value = quietly(partial(function, self.rehearsal.current(source), *numbers))
        return self._derived(value, function, source, *parameters)

    def branch(self, truth: bool) -> bool:
        """The way to go at a branch on a computed value."""
        self.late_branches += self.body.has_acted
        return truth

    def tested(self, array: np.ndarray, *, by_truth: bool) -> np.ndarray:
        if not self.replayable:
            return array
        variable, is_logged = self.value_of(array), self.is_resuming
        contents: np.ndarray = (
            self._logged("test")[0].recorded if is_logged else self.rehearsal.current(array)
        ).copy("K")
        if by_truth:
            if self.branch(truth := bool(contents)) != truth:
                contents[...] = not truth
            self.test(ir.Holds(variable if contents else Infix("not", (variable,))))
        else:
            found = Computed(Literal(np.ndarray.tobytes), (variable,))
            self.test(ir.Equal(found, Literal(contents.tobytes())))
        self.body.note(Event("test", (), contents.copy("K")))
        return contents

    def number(self, memory: np.ndarray, convert: Function | None) -> tuple[Local, Any]:
        """Read a computed scalar, as a number that a replay computes anew."""
        source: ir.Source = ir.Item(self.value_of(memory), Literal(()))
        if self.is_resuming:
            (value,) = self._logged("number")[1]
        else:
            value = self.rehearsal.current(memory)[()]
            value = convert(value) if convert else value
        variable = Local()
        self.test(ir.Let(variable, Computed(Literal(convert), (source,)) if convert else source))
        self.body.note(Event("number", (variable,)), [value])
        return variable, value

    def operand(self, value: Any) -> ir.Expression:
        """How a replay gets an argument of a call. Any array in it is one that the script has."""
        kind = type(value)
        if kind is Local or kind is Literal:
            return value  # type: ignore[no-any-return]
        if issubclass(kind, np.ndarray):
            return self.value_of(value)
        if kind is LazyScalar:
            return ir.Item(self.value_of(memory_of(value)), Literal(()))
        if isinstance(value, ScalarInput):
            return value.variable
        if kind in ATOMS or is_constant(value) or (kind is tuple and all_atoms(value)):
            return Literal(value)
        if kind is list and all_atoms(value):
            return Computed(Literal(list), (Literal(tuple(value)),))
        if kind is list or kind is tuple:
            return ir.Build(kind, tuple(map(self.operand, value)))
        if kind is dict and all_atoms(value):
            return ir.Build(dict, tuple(self.operand(x) for pair in value.items() for x in pair))
        if kind is slice:
            return Computed(Literal(slice), tuple(map(self.operand, leaves(value))))
        self.forbid(f"a call in NumPy is given a {kind.__name__}", "pass arrays and numbers")
        return Literal(None)

    def call_of(
        self, function: ir.Expression, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Computed:
        """The expression of a call, made under the error state and in the blocks of this line."""
        operands = tuple(map(self.operand, args))
        if kwargs:
            operands = function, ir.Build(tuple, operands), self.operand(dict(kwargs))
            function = Literal(_applied)
        if self.is_in_errstate() or self.surroundings:
            operands = function, *operands
            function = Literal(partial(_within, ERROR_STATE.get(), tuple(self.surroundings)))
        return Computed(function, operands)

    def _call(
        self, call: Computed, perform: Callable[[], Any], rehearse: Callable[[], Any], is_seen: bool
    ) -> tuple[Local, Any, list[Any]]:
        """Make a call as a step. Gives its variable and its result, or else the logged values."""
        self.body.steps()
        variable, exit = Local(), self.exit()
        result, logged = None, []
        if self.is_resuming:
            logged = self._logged("call")[1]
            result = logged[0]
        elif self._may_act():
            was_shown, self.has_shown = self.has_shown, True  # in case it raises
            result, has_warned = probing.heard(perform)
            self.has_shown = was_shown or is_seen or has_warned
        else:
            result = quietly(rehearse)
        self.body.work(ir.HostCall(call, variable, exit))
        self.body.has_acted = True
        self.body.host_calls += 1
        return variable, result, logged

    def call_simple(
        self,
        call: Computed,
        perform: Callable[[], Any],
        rehearse: Callable[[], Any],
        *,
        is_seen: bool = True,
    ) -> tuple[Local, Any]:
        """Make a call whose arguments decide its result's type and layout, so that none is guarded.

        An array that it gives must be new. Unless it `is_seen`, making it twice would do no harm.
        """
        position, resumption = len(self.body.journal.events), self.resumption
        variable, result, logged = self._call(call, perform, rehearse, is_seen)
        if logged and result is None and resumption:
            layout = resumption.junction.journal.events[position].recorded
            result = layout and layout.blank()
        is_array = type(result) is np.ndarray
        if is_array:
            self.name_array(variable, result)
        self.body.note(
            Event("call", (variable,), layout_of(result) if is_array else None), [result]
        )
        return variable, result

    def call_in_numpy(
        self,
        function: Function,
        perform: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        callee: ir.Expression | None = None,
        is_seen: bool = False,
    ) -> Any:
        """With a `callee` for a replay to call, the arguments decide the result's form."""
        # An integer may decide the result's shape, so a new one had better miss at the start.
        args, kwargs = map_leaves(
            (tuple(args), dict(kwargs)), lambda x: specialised(x) if _is_integer(x) else x
        )
        given = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, np.ndarray)]
        real_args, real_kwargs = map_leaves((args, kwargs), real_operand)
        call = self.call_of(callee or Literal(perform), args, kwargs) if self.replayable else None
        if self.is_dry and any(array.size > MOST_ELEMENTS for array in given):
            self.forbid("a small operation on a large array runs in NumPy")
        if call is None or not self.replayable:
            return perform(*real_args, **real_kwargs)
        seen, layouts = list(given), list(map(layout_of, given))

        def rehearse() -> Any:
            copied_args, copied_kwargs = self.rehearsal.copies((real_args, real_kwargs))
            seen[:] = map(self.rehearsal.current, given)
            return function(*copied_args, **copied_kwargs)

        position, resumption = len(self.body.journal.events), self.resumption
        self.note_touched(given)
        made = partial(perform, *real_args, **real_kwargs)
        variable, result, logged = self._call(call, made, rehearse, is_seen)
        may_write = result is None or any(x is y for x in leaves(result) for y in given)
        self.has_shown |= not self.is_dry and may_write and any(map(self._is_callers, given))
        event = resumption.junction.journal.events[position] if logged and resumption else None
        if event and resumption and event.variables[0] not in resumption.junction.live:
            form = event.recorded
            result = form.built(form.filled(logged[1:]), given, lambda array: array[()])
        try:
            form = ResultForm(result, seen)
            if layouts != list(map(layout_of, given)):
                raise Undescribable("it changes an array's shape or flags")
        except Undescribable as error:
            self.body.note(Event("call"))
            self.forbid(f"a call in NumPy cannot be repeated: {error}")
            return result
        arrays = form.take_arrays()
        self._guard_result(variable, form, arrays, given)
        self.body.has_open_tests |= callee is None
        return form.built(arrays, given, scalar_on)

    def _guard_result(
        self, result: Local, form: ResultForm, arrays: list[np.ndarray], given: list[np.ndarray]
    ) -> None:
        variables = [Local() for _ in arrays]
        self.body.note(Event("call", (result, *variables), form))
        checked, operands = Local(), (result, *map(self.value_of, given))
        self.test(ir.Let(checked, Computed(Literal(form.checked), operands)), also=[result])
        for index, (variable, array) in enumerate(zip(variables, arrays, strict=True)):
            self.test(ir.Let(variable, Computed(Literal(getitem), (checked, Literal(index)))))
            self.name_array(variable, array)
            self.body.follow(variable, array)
        for own, other, _ in form.shared:  # a blank would not overlap as it does
            self.body.keep(variables[own], arrays[own])
            if other >= len(arrays):
                self.note_view(variables[own], self.value_of(given[other - len(arrays)]))
