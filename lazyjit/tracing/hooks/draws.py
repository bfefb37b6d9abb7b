"""Random draws, and new generators, as steps of a replay. NumPy's own generator makes each."""

from __future__ import annotations

import sys
from functools import partial
from time import perf_counter_ns
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit import events, frontend
from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.lines import caller_at
from lazyjit.replay import ir
from lazyjit.replay.ir import Literal
from lazyjit.replay.objects import BOOLS, MISSING
from lazyjit.tracing.hooks.attributes import is_generator
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state.performer import real_operand
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Symbol, read

_METHODS = (MethodType, BuiltinFunctionType)
_MAKERS = "default_rng Generator RandomState PCG64 PCG64DXSM MT19937 Philox SFC64".split()
# What these give or take is a generator's state, or more generators.
_NOT_DRAWS = {"bytes", "get_state", "set_state", "spawn"}
# The methods whose first parameters are often integers that move, and how many they have of those.
_LEADING_VALUES = {"integers": 2, "randint": 2, "choice": 1, "binomial": 1, "poisson": 1, "seed": 1}
_VALUE_KEYWORDS = ("low", "high")


def _is_random(value: object) -> bool:
    return str(type(value).__module__).startswith("numpy.random.")


def call(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Make a draw or a generator. Gives MISSING for any other call."""
    if "numpy.random" not in sys.modules:
        return MISSING
    if type(function) in _METHODS and is_generator(function.__self__):
        return _draw(session, function, function.__self__, function.__name__, args, kwargs)
    if function is np.random.seed:
        return _draw(session, function, np.random.random.__self__, "seed", args, kwargs)  # type: ignore[attr-defined]
    if any(function is getattr(np.random, name) for name in _MAKERS):
        return _make(session, function, args, kwargs)
    return MISSING


def _given(session: Session, args: Arguments, kwargs: Keywords, *, arrays: bool) -> Any:
    values = [
        as_data(session, read(x), arrays=arrays, symbols=True) for x in (*args, *kwargs.values())
    ]
    if any(value is MISSING for value in values):
        return None
    return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))


def _make(session: Session, maker: Function, args: Arguments, kwargs: Keywords) -> Any:
    attempt = session.attempt
    session.require_identity(maker)
    if len(args) == 1 and not kwargs and _is_random(args[0]):
        if maker is np.random.default_rng and type(args[0]) is np.random.Generator:
            return args[0]
        if not isinstance(args[0], np.random.BitGenerator):  # it may come back as it is
            return MISSING
        step, made = ir.Computed(Literal(maker), (session.locate(args[0]),)), partial(maker, *args)
    elif given := _given(session, args, kwargs, arrays=False):
        real_args, real_kwargs = map_leaves(given, real_operand)
        step, made = (
            attempt.call_of(Literal(maker), *given),
            partial(maker, *real_args, **real_kwargs),
        )
    else:
        return MISSING
    if not attempt.replayable:
        return caller_at(sites.site_of("call"))(made)
    variable, generator = attempt.call_simple(step, made, made, is_seen=False)
    session.origins[id(generator)] = variable, generator
    (seed, *_) = (*args, *kwargs.values(), None)
    if session.origin(seed) in attempt.seeded if _is_random(seed) else seed is not None:
        attempt.seeded.add(variable)
    return generator


def _draw(
    session: Session,
    function: Function,
    generator: Any,
    name: str,
    args: Arguments,
    kwargs: Keywords,
) -> Any:
    attempt = session.attempt
    is_draw = name not in _NOT_DRAWS and not name.startswith("_")
    # A list would be a copy, so that shuffling it did nothing.
    is_in_place = name == "shuffle" and not all(type(value) in LAZY_TYPES for value in args[:1])
    given = _given(session, args, kwargs, arrays=True) if is_draw and not is_in_place else None
    if given is None or (name == "shuffle" and not args):
        return MISSING
    if not (origin := session.origin(generator)) or function is np.random.seed:
        session.require_identity(function)  # one of np.random's, or a method that was put aside
        origin = origin or Literal(generator)
        if attempt.replayable and not session.origin(function) and type(origin) is Literal:
            attempt.forbid("it draws from a generator whose origin is unknown")
    session.recorder.raise_pending_errors()
    site, start = sites.site_of(name), perf_counter_ns()

    def rehearse(*args: Any, **kwargs: Any) -> Any:
        return getattr(attempt.rehearsal.generator(generator), name)(*args, **kwargs)

    values = (*given[0], *given[1].values())
    if any(type(x) is list or not LAZY_TYPES.isdisjoint(map(type, leaves(x))) for x in values):
        result = _from_arrays(session, function, origin, name, rehearse, given)
    elif attempt.replayable:
        result = _from_numbers(session, function, origin, name, rehearse, given)
    else:
        real_args, real_kwargs = map_leaves(given, real_operand)
        result = frontend.adopt_new(caller_at(site)(function, *real_args, **real_kwargs))
    if events.listeners and not attempt.is_dry:
        events.emit(events.ForeignCall(site, start, perf_counter_ns()))
    return session.arrive(result) if type(result) is np.ndarray else result


def _from_numbers(
    session: Session, function: Function, origin: ir.Ref, name: str, rehearse: Function, given: Any
) -> Any:
    """A draw that reads no array, so that nothing pending need be computed."""
    attempt = session.attempt
    args, kwargs = map_leaves(given, real_operand)
    callee = Literal(function) if function is np.random.seed else ir.Attribute(origin, name)
    step = attempt.call_of(callee, *given)
    for value in leaves(given):
        if type(value) is Symbol and _may_be_size(value, name, given):
            value.specialise()
    if not attempt.replayable:
        return frontend.adopt_new(function(*args, **kwargs))
    made, rehearsed = (partial(f, *args, **kwargs) for f in (function, rehearse))
    variable, result = attempt.call_simple(step, made, rehearsed, is_seen=_is_seen(session, origin))
    if type(result) is np.ndarray:
        proxy = frontend.adopt_new(result)
        if proxy is result and result.size:
            attempt.forbid(f"{name}() gives an array that kernels cannot read")
        return proxy
    if result is None or type(result) not in SCALAR_TYPES:
        if result is not None:
            attempt.forbid(f"{name}() gives a {type(result).__name__}")
        return result
    session.budget.scalars += 1
    if type(result) in BOOLS:
        attempt.require(ir.Identical(variable, Literal(result)))
        return result
    return Symbol(attempt, variable, result) if attempt.replayable else result


def _is_seen(session: Session, generator: ir.Ref) -> bool:
    return generator not in session.attempt.seeded


def _may_be_size(symbol: Symbol, name: str, given: Any) -> bool:
    """Whether a number could decide the shape of a draw."""
    if not isinstance(symbol.value, int | np.integer):
        return False
    args, kwargs = given
    bounds = args[: _LEADING_VALUES.get(name, 0)]
    others = (args[len(bounds) :], [x for key, x in kwargs.items() if key not in _VALUE_KEYWORDS])
    return any(leaf is symbol for leaf in leaves(others))


def _from_arrays(
    session: Session, function: Function, origin: ir.Ref, name: str, rehearse: Function, given: Any
) -> Any:
    """A draw that is given arrays or lists, whose result's form a replay checks."""
    attempt = session.attempt
    lazies = [leaf for leaf in leaves(given) if type(leaf) in LAZY_TYPES]
    if session.recorder.runner.devices:
        return MISSING
    found = frontend.hand_over(lazies, f"{name}() draws from arrays") if lazies else []
    reals = {
        id(x): real for x, real in zip(lazies, found, strict=True) if type(x) is not LazyScalar
    }
    args, kwargs = map_leaves(given, lambda leaf: reals.get(id(leaf), leaf))
    result = attempt.call_in_numpy(
        rehearse,
        function,
        args,
        kwargs,
        callee=ir.Attribute(origin, name),
        is_seen=_is_seen(session, origin),
    )
    return map_leaves(result, frontend.adopt)
