"""Runs a random program with and without lazyjit, and shrinks one that shows a difference."""

import ast
import tempfile
import textwrap
import traceback
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import combinations, filterfalse
from pathlib import Path

import numpy as np

import lazyjit
from lazyjit import runtime
from lazyjit.frontend import refusals
from lazyjit.frontend.concrete.ndarrays import is_writeable
from tests.frontend.harness import used_strides
from tests.fuzz.hearing import auditing_graphs, is_of_a_sum, listening, using_every_value
from tests.fuzz.inputs import ARGUMENTS, OUTSIDE, USUAL_SIZE
from tests.fuzz.preconditions import stripped, unrounded
from tests.fuzz.program import is_sound, quietly, sums_in_any_order
from tests.fuzz.thresholds import lowered_for
from tests.writes import pages_stored

OPERATIONS = (ast.Call, ast.BinOp, ast.Compare, ast.Subscript, ast.AugAssign)
WARNINGS = "the warnings"
refusals.auditing = True  # also for scripts/fuzz, which has no conftest


def first_difference(program, trace=None):
    """Where lazyjit departs from NumPy in any call, or from itself in an equal call, or None."""
    trace, source = trace or lazyjit.trace, stripped(program.source())
    with tempfile.TemporaryDirectory() as folder, lowered_for(program.paths), quietly():
        path = _saved(source, folder, "random_program")
        found = _against_numpy(program, path, trace)
        if not found and "spread out" in program.trials:
            found = _stray_stores(program, path, trace)
        if not found and "uses every value" in program.trials:
            path = _saved(using_every_value(source), folder, "using_every_value")
            with lowered_for(["never given up"]):
                found = _against_numpy(program, path, trace, uses_all=True)
        if not found and "repeats" in program.trials:
            path = _saved(unrounded(program.source()), folder, "unrounded")
            found = _against_itself(program, path, trace)
    return found


def _saved(source, folder, name):
    path = Path(folder, f"{name}.py")  # tracing reads a function's source
    path.write_text(source)
    return path


def _against_numpy(program, path, trace, uses_all=False):
    plain, traced = (_outcomes(program, path, x) for x in (lambda fn: fn, trace))
    missed = []
    with auditing_graphs(missed):
        for i, (got, want) in enumerate(zip(traced, plain, strict=True)):
            said, due = got.pop(WARNINGS), want.pop(WARNINGS)
            for name, value in want.items():
                if difference := _difference(got[name], value, program.fixes_order):
                    return f"call {i}, {name}: {difference}"
            wrong = said ^ due if uses_all else said - due
            if any(map(is_of_a_sum, wrong)) and not sums_in_any_order(program, program.calls[i]):
                wrong = set(filterfalse(is_of_a_sum, wrong))
            if wrong:
                return f"call {i}, {path.stem} warns of {said & wrong}, and NumPy of {due & wrong}"
            if missed:
                return f"call {i}, the kernels missed {missed[0]}"
    return None


def _stray_stores(program, path, trace):
    """With a page for each element of the arguments, those stored to must be among NumPy's."""

    def stored(decorator):
        scope = _module(path, decorator)

        def call(*arguments):
            with suppress(Exception):
                scope["program"](*arguments)

        for setup in program.calls[:2]:  # the second is replayed
            exec(setup, scope)
            arguments = [scope[name] for name in program.parameters]
            if sum(map(np.size, arguments)) <= USUAL_SIZE:
                yield pages_stored(call, arguments)[1]

    for i, pair in enumerate(zip(stored(trace), stored(lambda fn: fn), strict=True)):
        if count := sum((ours & ~theirs).sum() for ours, theirs in zip(*pair, strict=True)):
            return f"call {i} stores to {count} elements that NumPy leaves alone"
    return None


def _module(path, decorator):
    scope = {"__name__": path.stem, "__file__": str(path), "nested": decorator}
    exec(compile(path.read_text(), path, "exec"), scope)
    scope["program"] = decorator(scope["program"])
    return scope


def _against_itself(program, path, trace):
    """On values that round, the first call must give what it gives after all the others."""
    calls = [call.replace("'round'", "'any'") for call in program.calls]
    outcomes = _outcomes(replace(program, calls=(*calls, calls[0], calls[0])), path, trace)
    first = next(outcomes)
    del first["the previous result"]
    for _ in calls[1:]:
        next(outcomes)
    for threads in (lazyjit.get_option("threads"), 1):
        with lazyjit.options(threads=threads):
            again = next(outcomes)
        for name, value in first.items():
            if difference := _difference(again[name], value, with_order=False):
                return (
                    f"repeated on {threads} threads, {name} (NumPy is the first call): {difference}"
                )
    return None


def _outcomes(program, path, decorator):
    """For each call: its result or exception, its warnings, and all that it could have changed."""
    scope, result = _module(path, decorator), None
    for call in program.calls:
        previous, said = result, set()
        exec(call, scope)
        names = [name for name in ARGUMENTS + OUTSIDE if f"\n{name} = " in call]
        memory = {f"the memory of {name}": _owner(eval(name, scope)) for name in names}
        try:
            with nullcontext() if "ignores faults" in program.trials else listening(path, said):
                result = eval(program.invocation, scope)
        except Exception as error:
            result = error
        after = {name: eval(name, scope) for name in (*names, "log")}
        arrays = [*(result if type(result) is list else ()), *memory.values()]
        shared = [np.may_share_memory(*pair) for pair in combinations(arrays, 2)]
        others = {"the previous result": previous, "the pairs that share memory": np.array(shared)}
        yield {"the result": result, WARNINGS: said} | after | memory | others


def _owner(array):
    return array.base if isinstance(array.base, np.ndarray) else array


def _difference(got, want, with_order):
    if type(got) is not type(want):
        if isinstance(got, Exception):
            frame = traceback.extract_tb(got.__traceback__)[-1]
            return f"{got!r:.300} from {Path(frame.filename).name}:{frame.lineno}"
        return f"{got!r:.300}, where NumPy gives {want!r:.80}"
    if isinstance(want, list):
        if len(got) != len(want):
            return f"{len(got)} items, where NumPy gives {len(want)}"
        found = (_difference(*pair, with_order) for pair in zip(got, want, strict=True))
        return next((f"item {i}: {text}" for i, text in enumerate(found) if text), None)
    if isinstance(want, set):
        return None if got == want else f"{got}, where NumPy gives {want}"
    if want is None or isinstance(want, Exception):
        return None
    got, want = np.asarray(got), np.asarray(want)
    forms = [(a.dtype, a.shape, "writeable" * is_writeable(a)) for a in (got, want)]
    if forms[0] != forms[1]:
        return f"{forms[0]}, where NumPy gives {forms[1]}"
    if with_order and used_strides(got) != used_strides(want):
        return f"strides {got.strides} for {got.shape}, where NumPy gives {want.strides}"
    wrong = np.flatnonzero(~(_same(got.real, want.real) & _same(got.imag, want.imag)))
    if wrong.size:
        i = wrong[0]
        place = f"{wrong.size} of {want.shape} differ; at {i}"
        return f"{place}, {got.flat[i]!r}, where NumPy gives {want.flat[i]!r}"
    return None


def _same(got, want):
    if want.dtype.kind != "f":
        return np.asarray(got == want)
    return ((got == want) & (np.signbit(got) == np.signbit(want))) | (
        np.isnan(got) & np.isnan(want)
    )


def operation_count(program):
    """The calls, operators and subscripts in its text, each counted once however often it runs."""
    tree = ast.parse(stripped(program.source()))
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    return sum(isinstance(node, OPERATIONS) for f in functions for node in ast.walk(f))


def minimised(program, difference, trace=None):
    """The program without what its failure does not need, and the difference that it showed."""
    while True:
        for smaller in _smaller(program):
            runtime.clear()  # a graph that fails to compile says so only once
            with quietly():
                sound = all(is_sound(smaller, call) for call in smaller.calls)
            if sound and (found := first_difference(smaller, trace)):
                program, difference = smaller, found
                break
        else:
            return program, difference


def _smaller(program):
    if len(program.calls) > 1:
        yield from (replace(program, calls=(call,)) for call in program.calls)
    for end in range(1, len(program.statements)):
        defined = program.statements[end - 1].partition(" = ")[0]
        results = (defined,) if defined.isidentifier() else ()
        yield replace(program, statements=program.statements[:end], results=results)
    for field in ("trials", "paths", "statements", "results", "calls"):
        items = getattr(program, field)
        for i in reversed(range(len(items))) if field != "calls" or items[1:] else ():
            yield replace(program, **{field: items[:i] + items[i + 1 :]})


def report(program, difference, trace=None):
    """The smallest failing form of the program, as a script."""
    program, difference = minimised(program, difference, trace)
    calls = [f"{call}\nprint({program.invocation})" for call in program.calls]
    source = stripped(program.source()).replace("@nested", "@lazyjit.trace")
    source = source.replace("def program", "@lazyjit.trace\ndef program")
    heading = textwrap.indent(difference, "# ")
    if program.paths:
        heading += f"\n# Only within tests.fuzz.thresholds.lowered_for({program.paths})"
    return "\n\n".join([f"{heading}\nimport lazyjit\n{source}", *calls])
