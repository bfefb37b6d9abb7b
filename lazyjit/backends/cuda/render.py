"""Render a kernel, in one of its forms, as the source of a `numba.cuda` function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile

from lazyjit.backends.cuda import atomics, layout, survey, teams
from lazyjit.backends.cuda.layout import CLAIM, CLEAR, TOTAL, WRITE, Form, stored_type
from lazyjit.backends.cuda.scans import Scans
from lazyjit.backends.cuda.writer import BARRIER, CudaWriter
from lazyjit.backends.interface import CompileError
from lazyjit.backends.pysource.primitives import from_memory, literal, unsigned
from lazyjit.backends.pysource.statements import amount_text, fold_in, initial_state, place_text
from lazyjit.backends.pysource.writer import FunctionText
from lazyjit.ir import loops
from lazyjit.ir.faults import not_finite_part
from lazyjit.ir.loops import Address, Carry, Flag, Fold, Kernel, Loop, Statement, Store
from lazyjit.ir.scalar import DType

EARLY_LOADS = 8  # each holds a register until it is used


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: DType
    is_pointer: bool = False


@dataclass(frozen=True)
class _PointNames:
    """What the statements for one point see: the variables for values and for axes."""

    values: dict[int, str] = field(default_factory=dict)
    axes: dict[int, str] = field(default_factory=dict)
    guards: tuple[str, ...] = ()  # what must hold for it to store

    def guarded(self, guard: str) -> _PointNames:
        return replace(self, guards=(*self.guards, guard))

    def names(self, values: Sequence[int]) -> list[str]:
        return [self.values[value] for value in values]

    def define(self, values: Sequence[int], names: Sequence[str]) -> None:
        self.values.update(zip(values, names, strict=True))


def parameters(kernel: Kernel, form: Form) -> list[Parameter]:
    """In the order of a `LaunchLayout`, and then the launch's scalars."""
    pointers = [(f"p{k}", stored_type(dtype)) for k, dtype in enumerate(kernel.pointers)]
    pointers += [(f"totals{k}", dtype) for k, dtype in enumerate(layout.total_types(kernel))]
    pointers += [(f"tickets{k}", form.index_type) for k in layout.ticketed(kernel, form)]
    result = [Parameter(name, dtype, is_pointer=True) for name, dtype in pointers]
    for k in layout.exchanged(kernel, form):
        result.append(Parameter(f"w{k}", atomics.word_type(kernel.pointers[k]), is_pointer=True))
        result.append(Parameter(f"skew{k}", form.index_type))
    integers = [*(f"n{k}" for k in range(kernel.sizes)), "points"]
    integers += ["segments", "length"] if survey.divisible_scan(kernel) else []
    result += [Parameter(name, form.index_type) for name in [*integers, "phase"]]
    return result + [Parameter(f"s{k}", stored_type(t)) for k, t in enumerate(kernel.scalars)]


def render(kernel: Kernel, form: Form) -> FunctionText:
    renderer = _CudaRenderer(kernel, form)
    renderer.grid()
    names = [parameter.name for parameter in parameters(kernel, form)]
    return renderer.writer.source(f"lazyjit_{kernel.digest[:8]}", names)


def _loads_first(body: Sequence[Statement]) -> list[Statement]:
    """Start the first few loads at once: the compiler moves none up past a division's branch."""
    plain = takewhile(lambda statement: not isinstance(statement, Store | Loop), body)
    early = [s for s in plain if isinstance(s, loops.Load) and not s.address.lookups][:EARLY_LOADS]
    return [*early, *(statement for statement in body if statement not in early)]


class _CudaRenderer:
    def __init__(self, kernel: Kernel, form: Form) -> None:
        self.kernel, self.form = kernel, form
        self.writer = CudaWriter(
            index=form.index_type.type, unsigned=unsigned(form.index_type).type
        )
        self.segmented = survey.divisible_scan(kernel) is not None
        self.ticketed = bool(layout.ticketed(kernel, form))
        self.dtypes = survey.value_types(kernel)
        self.writes = 0  # scattered stores so far, which number their tickets

    def grid(self) -> None:
        """The loop in which threads stride over the points."""
        writer, outer = self.writer, _PointNames()
        *hoisted, innermost = self.kernel.levels
        constant = hoisted[0] if hoisted else ()
        # Many loads are better repeated from the cache than held in registers throughout.
        repeats = len(survey.find(loops.Load, constant)) > EARLY_LOADS and not self.kernel.ordered
        self.statements(() if repeats else constant, [outer])
        if self.form.team:
            writer.line("lane, lanes = index(cuda.threadIdx.y), index(cuda.blockDim.y)")
            writer.line("pitch = index(cuda.blockDim.x)")
            writer.line("bench = index(cuda.threadIdx.x + pitch * lanes * cuda.threadIdx.z)")
            writer.line("seat = index(bench + pitch * lane)")
            writer.line("team = index(cuda.threadIdx.x + pitch * cuda.threadIdx.z)")
            writer.line("teams = index(pitch * cuda.blockDim.z)")
            writer.line("first = index(cuda.blockIdx.x * teams)")
            writer.line("stride = index(cuda.gridDim.x * teams)")
            offsets = ["team"]
        else:
            writer.line("first = index(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)")
            writer.line("stride = index(cuda.gridDim.x * cuda.blockDim.x)")
            offsets = [f"{k} * stride" for k in range(layout.batch(self.kernel))]
        writer.line(f"end = {'index(points * segments)' if self.segmented else 'points'}")
        body = [*chain(*hoisted[1:]), *innermost]
        with writer.block("while first < end"):
            self.statements(constant if repeats else (), [outer])
            scopes = [self.point(outer, offset) for offset in offsets]
            self.statements(_loads_first(body), scopes, together=self.form.team)
            writer.line(f"first = index(first + {len(offsets)} * stride)")

    def point(self, outer: _PointNames, offset: str) -> _PointNames:
        """Find the positions of point `first + offset`."""
        writer, scope = self.writer, _PointNames(dict(outer.values))
        point = "first"
        if offset != "0 * stride":
            # Past the end, repeat a point without storing: loads stay valid and barriers met.
            point = writer.let(f"index(first + {offset})", "point")
            scope = scope.guarded(writer.let(f"{point} < end", "live"))
            writer.line(f"{point} = ptx.selp({scope.guards[-1]}, {point}, first)")
        if self.segmented:
            writer.line(f"segment = index(unsigned({point}) // unsigned(points))")
            writer.line(f"column = index({point} - segment * points)")
            point = "column"
        if self.segmented or self.ticketed:
            scope = scope.guarded(f"phase == {WRITE}")
        for axis in range(len(self.kernel.grid) - 1, 0, -1):
            extent = amount_text(self.kernel.grid[axis])
            rest = writer.let(f"index(unsigned({point}) // unsigned({extent}))", "point")
            scope.axes[axis] = writer.let(f"index({point} - {rest} * {extent})", "i")
            point = rest
        if self.kernel.grid:
            scope.axes[0] = point
        return scope

    def statements(
        self,
        body: Sequence[Statement],
        scopes: Sequence[_PointNames],
        together: bool = False,
        partial: Sequence[Fold] = (),
    ) -> None:
        """Each statement for every scope in turn, so that a batch loads before it stores.

        `together`, a whole team runs them alike, and the `partial` folds stay with each lane.
        """
        for statement in body:
            # Other lanes may have yet to load what is overwritten, or be about to load it.
            fenced = together and bool(survey.find(Store, [statement]))
            if fenced:
                self.writer.line(BARRIER)
            for scope in scopes:
                if isinstance(statement, Loop):
                    self.loop(statement, scope, partial)
                elif isinstance(statement, Store):
                    self.store(statement, scope.guarded("lane == 0") if together else scope)
                elif isinstance(statement, Flag):
                    self.flag(statement, scope.names(statement.operands), scope)
                elif isinstance(statement, loops.Screen):
                    with self.writer.when([*scope.guards, self.suspect([statement.value], scope)]):
                        self.set_flag(statement.address)
                elif isinstance(statement, loops.Recheck):
                    with self.writer.when([self.suspect(statement.values, scope)]):
                        self.statements(statement.body, [scope])
                else:
                    self.compute(statement, scope)
            if fenced:
                self.writer.line(BARRIER)

    def compute(self, statement: Statement, scope: _PointNames) -> None:
        match statement:
            case loops.Apply(outs, routine, operands):
                scope.define(outs, self.writer.apply(routine, scope.names(operands)))
                return
            case loops.Constant(out, dtype, bits):
                expression = literal(bits, dtype)
            case loops.Argument(out, dtype, number):
                expression = from_memory(f"s{number}", dtype)
            case loops.Position(out, terms, offset):
                products = [f"int64({scope.axes[axis]}) * {amount_text(n)}" for axis, n in terms]
                expression = f"int64({' + '.join([*products, amount_text(offset)])})"
            case loops.Load(out, dtype, address):
                place = self.place(address, scope)
                expression = from_memory(f"p{address.pointer}[{place}]", dtype)
            case _:
                raise CompileError(f"a CUDA kernel cannot hold a {type(statement).__name__}")
        scope.values[out] = self.writer.let(expression)

    def suspect(self, values: Sequence[int], scope: _PointNames) -> str:
        """Whether any of these values is not finite."""
        tests = [(not_finite_part(self.dtypes[k]), scope.names([k])) for k in values]
        return f"({' | '.join(self.writer.apply(*test)[0] for test in tests)})"

    def flag(self, flag: Flag, operands: Sequence[str], scope: _PointNames) -> None:
        for number, truth in enumerate(self.writer.apply(flag.routine, operands)):
            with self.writer.when([*scope.guards, truth]):
                self.set_flag(flag.address, number)

    def set_flag(self, address: Address, number: int = 0) -> None:
        self.writer.line(f"p{address.pointer}[index({address.offset + number})] = uint8(1)")

    def place(self, address: Address, scope: _PointNames) -> str:
        factors = [(scope.axes[axis], amount) for axis, amount in address.terms]
        factors += [(scope.values[value], amount) for value, amount in address.lookups]
        return f"index({place_text(factors, address.offset)})"

    def store(self, store: Store, scope: _PointNames) -> None:
        writer, pointer = self.writer, store.address.pointer
        dtype = self.kernel.pointers[pointer]
        place = writer.let(self.place(store.address, scope), "place")
        values = scope.names(store.values)
        if self.ticketed and store.address.lookups:
            scope = scope.guarded(self.claim(f"tickets{pointer}", place))
        if store.mask is not None:
            scope = scope.guarded(scope.values[store.mask])
        with writer.when(scope.guards):
            if store.combine and self.kernel.ordered and not self.form.serial:
                old = atomics.combine_into(writer, pointer, place, values, store.combine)
                if store.flag:
                    new = writer.apply(store.combine, old + values)
                    self.flag(store.flag, old + values + new, _PointNames())
                return
            cells = [f"p{pointer}[{place}]"]
            cells += [f"p{pointer}[index({place} + {part})]" for part in range(1, len(values))]
            if store.combine:
                old = [writer.let(from_memory(cell, dtype)) for cell in cells]
                operands, values = old + values, writer.apply(store.combine, old + values)
                if store.flag:
                    self.flag(store.flag, operands + values, _PointNames())
            for cell, value in zip(cells, values, strict=True):
                writer.line(f"{cell} = {value}")

    def claim(self, tickets: str, place: str) -> str:
        """The first two passes of a scatter that assigns; and the test for being the last write."""
        writer = self.writer
        per_point = len(survey.scattered(self.kernel))
        ticket = writer.let(f"index(first * {per_point} + {self.writes})", "ticket")
        self.writes += 1
        with writer.block(f"if phase == {CLEAR}"):
            writer.line(f"{tickets}[{place}] = index(0)")
        with writer.block(f"if phase == {CLAIM}"):
            writer.line(f"cuda.atomic.max({atomics.as_array(tickets)}, int64({place}), {ticket})")
        return f"{tickets}[{place}] == {ticket}"

    def loop(self, loop: Loop, scope: _PointNames, partial: Sequence[Fold]) -> None:
        writer = self.writer
        spread = self.form.team and survey.is_innermost(loop)
        start, stop = self.bounds(loop, scope)
        states = [
            [writer.let(literal(*x), "acc") for x in initial_state(fold)] for fold in loop.folds
        ]
        scans = Scans(writer, survey.carries(loop), self.segmented)
        handed_on = _handed_on(loop) if self.form.team and not spread else {}
        in_step = spread and bool(scans.carries)  # its barriers need all lanes in every round
        if spread:
            left = f"{stop} - {start} + lanes - 1" + ("" if in_step else " - lane")
            rounds = writer.let(f"index(unsigned({left}) // unsigned(lanes))", "rounds")
        else:
            rounds = writer.let(f"index({stop} - {start})", "rounds")
        turn = writer.let("index(0)", "turn")
        with writer.block(f"while {turn} < {rounds}"):
            inner, last = scope, None
            position = f"{start} + {turn} * lanes + lane" if spread else f"{start} + {turn}"
            if in_step:
                last = writer.let(f"index(min({stop} - {start} - {turn} * lanes, lanes) - 1)")
                inner = scope.guarded(f"lane <= {last}")
                position = f"{start} + {turn} * lanes + min(lane, {last})"
            inner.axes[loop.axis] = writer.let(f"index({position})", "i")
            for statement in loop.body:
                if isinstance(statement, Carry):
                    running = scans.advance(statement, inner.names(statement.operands), last)
                    inner.define(statement.outs, running)
                else:
                    together = self.form.team and not spread
                    self.statements([statement], [inner], together, list(handed_on.values()))
            with writer.when(inner.guards[-1:] if in_step and loop.folds else ()):
                for fold, state in zip(loop.folds, states, strict=True):
                    fold_in(writer, fold, state, inner.names(fold.operands))
            scans.end_round()
            writer.line(f"{turn} = index({turn} + 1)")
        if self.segmented:
            leader = ["lane == 0", *scope.guards[:1]] if self.form.team else []
            with writer.when([f"phase == {TOTAL}", *leader]):
                scans.save_totals()
        results = [(f, state[: len(f.outs)]) for f, state in zip(loop.folds, states, strict=True)]
        by_lane = [(f, names) for f, names in results if spread or f in handed_on]
        teams.fold(writer, [(f.combine, names) for f, names in by_lane if f not in partial])
        for fold, names in results:
            scope.define(fold.outs, names)

    def bounds(self, loop: Loop, scope: _PointNames) -> tuple[str, str]:
        extent = amount_text(loop.extent)
        if self.segmented:
            outer, length = "segment", "length"
        elif loop.block:
            outer, length = scope.axes[loop.block[0]], amount_text(loop.block[1])
        else:
            return "0", extent
        start = self.writer.let(f"index(min({outer} * {length}, {extent}))", "start")
        return start, self.writer.let(f"index(min({start} + {length}, {extent}))", "stop")


def _handed_on(loop: Loop) -> dict[Fold, Fold]:
    """For each fold of a loop, the innermost loop's fold that it alone continues, if any.

    Then the lanes need not meet until the outer loop ends.
    """
    uses = Counter(value for s in loops.walk([loop]) for value in loops.reads(s))
    inner = {
        (fold.outs, fold.combine): fold
        for child in loop.body
        if isinstance(child, Loop) and survey.is_innermost(child)
        for fold in child.folds
        if all(uses[value] == 1 for value in fold.outs)
    }
    return {f: inner[key] for f in loop.folds if (key := (f.operands, f.combine)) in inner}
