"""Run a function plainly and with its loops compiled, and compare all that a caller could see."""

import hashlib
import linecache
import traceback
import warnings
from collections import deque
from contextlib import ExitStack, contextmanager
from itertools import combinations
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from lazyjit.loops import handover, lessons, running, sharing, sites, versions
from lazyjit.replay.builder import Obstacle
from lazyjit.tracing.rewrite import repeats
from lazyjit.tracing.rewrite.looping import with_loops
from lazyjit.tracing.state.budget import Budget


@contextmanager
def always_hot(steps_between_pauses=handover.STEPS_BETWEEN_PAUSES, entry_cost=0, **habits):
    """Compile every loop at its first turn, however short it is. `habits` are for `lessons`."""
    settings = [
        (sites, "HOT_TURNS", 0),
        (sites, "IMPORT_TURNS", 0),
        (sites, "FEWEST_NODES", 0),
        (running, "ENTRY_COST", entry_cost),
        (sites, "_VISITS_UNWATCHED", 0),
        (repeats, "_FIRST_STRETCHES", (1, 1)),
        (sharing, "FEWEST_STEPS", 0),
        (sharing, "STEPS_FOR_A_BYTE", 0),
        (sharing.threads, "count", lambda: 2),
        (versions, "DELEGATION_COST", 0),
        (sharing, "in_order", reversed),  # so that a piece which stops has later ones to undo
        (running, "SAMPLED_TURNS", 1),
        *((lessons, *x) for x in ({"PATIENCE": 1, "MOST_DETOURS": 0} | habits).items()),
        (handover, "STEPS_BETWEEN_PAUSES", steps_between_pauses),
    ]
    with ExitStack() as stack:
        for setting in settings:
            stack.enter_context(patch.object(*setting))
        yield


def bailing_out(after):
    """Have a trace give up at one of its first turns."""

    def turn(budget):
        budget.turns += 1
        return Obstacle(None, "the test says so") if budget.turns > after else None

    return patch.object(Budget, "turn", turn)


def defined(text):
    """The namespace of a module with this source."""
    filename = f"loop_{hashlib.sha1(text.encode()).hexdigest()[:12]}.py"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    namespace = {"__name__": "loop_program"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        exec(compile(text, filename, "exec"), namespace)
    return namespace


def described(value, seen=None):
    """Plain data that is equal only for equal types, bits and sharing. All NaNs are alike."""
    seen = {} if seen is None else seen
    if isinstance(value, np.ndarray) and not value.flags.owndata:
        seen.setdefault("views", []).append(value)
    elif isinstance(value, np.ndarray | list | dict | set):
        if id(value) in seen:
            return "same as", seen[id(value)][0]
        seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray):
        strides = [s for s, n in zip(value.strides, value.shape, strict=True) if n > 1]
        layout = value.dtype.name, value.shape, strides * bool(value.size), value.flags.writeable
        return *layout, value.flags.owndata, repr(value.tolist())
    if isinstance(value, list | tuple | set | deque | dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, [described(item, seen) for item in items]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return repr(value.normal(size=3).tolist())
    if isinstance(value, BaseException):
        lines = traceback.extract_tb(value.__traceback__)
        own = [frame for frame in lines if "lazyjit/" not in frame.filename.replace("\\", "/")]
        # Python 3.11 may blame the line before for a variable that has no value.
        return type(value).__name__, str(value), isinstance(value, NameError) or own[-1].lineno
    if isinstance(value, SimpleNamespace) or type(value).__module__ == "loop_program":
        return [(name, described(item, seen)) for name, item in sorted(vars(value).items())]
    if callable(value):
        return value.__name__
    if type(value) is int:
        return "int", hex(value)
    return type(value).__name__, repr(value.item() if isinstance(value, np.generic) else value)


def observed(function, args, modes=None):
    with warnings.catch_warnings(record=True) as caught, np.errstate(**modes or {}):
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except Exception as error:
            result = error
    said = [(w.category.__name__, str(w.message), w.lineno) for w in caught]
    seen = {}
    found = {"result": described(result, seen), "arguments": described(args, seen)}
    pairs = list(combinations(enumerate(seen.get("views", [])), 2))
    found["overlapping views"] = [(i, j) for (i, a), (j, b) in pairs if np.may_share_memory(a, b)]
    found["identical views"] = {(i, j) for (i, a), (j, b) in pairs if a is b}
    return found | {"warnings": said}


def difference(function, make_args, modes=None, compiled=None):
    """How the two runs differ, or None."""
    expected = observed(function, make_args(), modes)
    found = observed(compiled or with_loops(function), make_args(), modes)
    # Two views of the same elements may become one object, as the docs say, but not the reverse.
    found["identical views"] &= expected["identical views"]
    for aspect, value in expected.items():
        if found[aspect] != value:
            return f"{aspect}: {_first_mismatch(value, found[aspect])}"
    return None


def _first_mismatch(expected, found):
    if isinstance(expected, list | tuple) and isinstance(found, list | tuple):
        for position, (a, b) in enumerate(zip(expected, found, strict=False)):
            if a != b and isinstance(a, list | tuple):
                return f"[{position}]{_first_mismatch(a, b)}"
    return f" expected {str(expected)[:600]}, found {str(found)[:600]}"
