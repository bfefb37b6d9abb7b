"""A random program: its source, its calls, and how a seed grows into one."""

import re
import textwrap
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from tests.fuzz.forms import WRITES
from tests.fuzz.inputs import (
    ARGUMENTS,
    COUNTS,
    THREADED_SIZE,
    aliased,
    call_source,
    disturbed,
    draw_inputs,
)
from tests.fuzz.preconditions import CONDITIONS, ORDERED_FAULTS, UnsoundError
from tests.fuzz.statements import Statements
from tests.fuzz.thresholds import draw_paths

PRELUDE = """\
import copy
import types

import numpy as np
from scipy import special

from tests.fuzz.inputs import make

box, table = types.SimpleNamespace(), {}
"""
STEADY_CALLS = 3  # to be traced, then cached or replayed, on new data and scalars
# The share of the programs whose indices move from call to call, and of those programs' indices.
MOVING, RESTLESSNESS = 0.3, 0.8
MOST_ATTEMPTS = 200
# From this size, an operator of NumPy's may reuse a temporary operand, and so its memory order.
REUSED_BYTES = 256 * 1024
# Each compiles other kernels, so only this share of the programs is put to it.
TRIALS = {"uses every value": 0.3, "repeats": 0.4, "spread out": 0.4, "ignores faults": 0.1}
# Statements. Compiling is most of the cost, and most faults need only two or three.
LENGTHS = [2] * 10 + [3] * 10 + [4] * 5 + [5, 5, 6, 8, 12]


@dataclass(frozen=True)
class Program:
    parameters: tuple[str, ...]
    helpers: tuple[str, ...]
    statements: tuple[str, ...]
    results: tuple[str, ...]
    calls: tuple[str, ...]  # each sets the module's inputs
    paths: tuple[str, ...]  # whose thresholds are lowered
    fixes_order: bool  # whether the contract promises the memory order of its results
    trials: tuple[str, ...] = ()  # which of `TRIALS` it is put to as well

    @property
    def invocation(self):
        return f"program({', '.join(self.parameters)})"

    def source(self):
        """A module, preconditions and all. It expects a decorator called `nested`."""
        lines = ["global G", *self.statements, f"return [{', '.join(self.results)}]"]
        body = textwrap.indent("\n".join(lines), "    ")
        helpers = [h for h in self.helpers if re.search(r"helper\d+\(", h)[0] in body]
        return "\n".join([PRELUDE, *helpers, f"def {self.invocation}:", body])


def rehearsal_scope():
    return CONDITIONS | {"nested": lambda fn: fn}


@contextmanager
def quietly():
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        # What NumPy itself frowns on is left out of programs.
        warnings.simplefilter("error", DeprecationWarning)
        warnings.simplefilter("error", FutureWarning)
        yield


def is_sound(program, call):
    """Whether the contract allows only one outcome of this call. That may be an exception."""
    scope = rehearsal_scope()
    exec(f"{program.source()}\n{call}", scope)
    try:
        eval(program.invocation, scope)
    except (UnsoundError, NameError, Warning):
        return False
    except Exception:
        return True
    return True


def sums_in_any_order(program, call):
    """Whether every sum in this call meets the same faults in whichever order it is taken."""
    ORDERED_FAULTS.clear()
    is_sound(program, call)
    return not ORDERED_FAULTS


def generate(seed, form=None, most_elements=THREADED_SIZE, moving=MOVING):
    """With one of `tests.fuzz.forms`, the program is that one statement, or else empty."""
    random = Random(seed)
    inputs = draw_inputs(random, most_elements)
    calls = [call_source(random, inputs, count) for count in random.sample(COUNTS, STEADY_CALLS)]
    names = [given.name for given in inputs]
    with quietly():
        program = _grow(random, names, calls, form, RESTLESSNESS * (random.random() < moving))
        odd_call = call_source(random, disturbed(random, inputs), random.choice([*COUNTS, -1, 9]))
        if random.random() < 0.6 and is_sound(program, odd_call):
            program = replace(program, calls=(*calls, odd_call, calls[0]))
        for twins in aliased(inputs):
            if is_sound(program, call := call_source(random, twins, random.choice(COUNTS))):
                program = replace(program, calls=(*program.calls, call))
    return program


def _grow(random, names, calls, form, restlessness):
    """Add statements one by one, keeping those that run soundly in every call."""
    statements, length = [], 1 if form else random.choice(LENGTHS)

    def replayed(call, helpers=()):
        scope = rehearsal_scope()
        exec("\n".join([PRELUDE, *helpers, call, *statements]), scope)
        return scope

    scopes = [replayed(call) for call in calls]
    writer = Statements(random, scopes[0], names)
    writer.restlessness = restlessness
    for _ in range(MOST_ATTEMPTS):
        if len(statements) == length:
            break
        name = f"v{len(writer.names)}" if random.random() < 0.5 or not statements else None
        name, known = None if form in WRITES else name, len(writer.helpers)
        try:
            statement = writer.statement(name, form)
        except Exception:
            continue
        try:
            code = compile("\n".join([*writer.helpers[known:], statement]), "<random>", "exec")
            for scope in scopes:
                exec(code, scope)
        except SyntaxError:
            raise
        except Exception:
            if not name:  # it may have written before it failed
                scopes = [replayed(call, writer.helpers) for call in calls]
                writer.scope = scopes[0]
            continue
        statements.append(statement)
        writer.unread = [
            v for v in writer.unread if not re.search(rf"\b{v}\b", statement) or not name
        ]
        if name:
            writer.names.append(name)
            writer.unread.append(name)
    results = [v for v in writer.names if v in writer.unread or random.random() < 0.1]
    parameters = (*(name for name in names if name in ARGUMENTS), "s", "k")
    parts = map(tuple, (parameters, writer.helpers, statements, results, calls))
    paths = draw_paths(random)
    trials = tuple(trial for trial, share in TRIALS.items() if random.random() < share)
    if any("where=" in line for line in statements):  # rare, and only this trial sees its stores
        trials = tuple(dict.fromkeys((*trials, "spread out")))
    return Program(*parts, paths, writer.most_bytes < REUSED_BYTES, trials)
