"""Find the rule for a call that involves labelled objects, or else leave it to their library."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from types import FunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES, recorded_shape
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.remedies import Remedy
from lazyjit.replay.ir import Equal, Literal, Local
from lazyjit.replay.objects import MISSING, lookup, name_of
from lazyjit.tracing.hooks import containers
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.hooks.stand_ins import fits
from lazyjit.tracing.labelled import conversions, early, late
from lazyjit.tracing.labelled.contents import Contents
from lazyjit.tracing.labelled.rules import (
    ARITHMETIC,
    ATTRIBUTES,
    COMPARISONS,
    LOGICAL,
    RULES,
    UNTAKEN,
    Call,
)
from lazyjit.tracing.labelled.schemas import Declined
from lazyjit.tracing.labelled.workspace import OPENERS, Workspace
from lazyjit.tracing.state import budget
from lazyjit.tracing.state.attempt import Engine
from lazyjit.tracing.state.composites import Adapter, Composite
from lazyjit.tracing.state.session import Session

# The first release whose values the rules give, and the first that may differ. pandas 3 brought
# copy-on-write. Labels and dtypes are asked of whichever release is installed.
_RELEASES = {"pandas": ((3, 0), (4, 0)), "xarray": ((2025, 12), (2028, 1))}
_RULE_COST = 4  # of tracing one, with the breaks around it, against one of NumPy's operations
_METHODS = (FunctionType, MethodDescriptorType)
# These take their rule from whichever operand is labelled.
_SYMMETRIC = frozenset({np.ufunc, *ARITHMETIC, *LOGICAL, *COMPARISONS})


def is_known_release(package: str, version: str) -> bool:
    first, end = _RELEASES[package]
    numbers = version.split(".")[:2]
    return all(map(str.isdigit, numbers)) and first <= tuple(map(int, numbers)) < end


@cache
def load_rules(package: str) -> None:
    """Register the rules for a library that has been imported, if they suit its release."""
    if is_known_release(package, str(sys.modules[package].__version__)):
        import_module(f"{__package__}.for_{package}")


def _size(value: Any) -> int:
    if type(value) in LAZY_TYPES:
        return int(np.prod(recorded_shape(value)))
    return value.size if isinstance(value, Contents) else 0


def _is_theirs(function: Any) -> bool:
    """Whether it is a pure function at the top of a library, as `pd.merge` is."""
    name = name_of(function)
    modules = (sys.modules.get(package) for package in _RELEASES)
    return late.is_pure(name) and any(getattr(x, name, None) is function for x in modules)


class Router(Adapter):
    def __init__(self, session: Session, invoke: Function) -> None:
        self._session, self._space = session, Workspace(session, invoke)

    @property
    def is_busy(self) -> bool:
        return self._space.is_busy

    def settle(self, reason: str) -> None:
        self._space.settle(reason)

    def close(self) -> None:
        self._space.clear()

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        session = self._session
        holders = (store.holder for store in session.stores.values())
        if not session.attempt.replayable and dict in map(type, holders):
            # Foreign code may have given out an object's own `attrs` or `encoding`.
            session.hand_over([], "it has assigned to a dict that a labelled object may hold")
        try:
            return self._routed(function, tuple(args), dict(kwargs))
        except Declined as error:
            why = str(error)
        reason = f"{_title(function, args)} is left to its library: {why}"
        session.hand_over([], Remedy.LABELLED.of(reason))
        return MISSING

    def _routed(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        space = self._space
        if type(function) is MethodType:
            if type(function.__self__) is type and function in RULES:  # a class method
                return self._made(None, function, function, args, kwargs)
            owner, name = space.contents_of(function.__self__), name_of(function.__func__)
            if owner is None or lookup(owner.kind, name) is not function.__func__:
                return MISSING
            return self._made(owner, name, function.__func__, (function.__self__, *args), kwargs)
        if function is getattr or function is hasattr:
            is_simple = len(args) == 2 and type(args[1]) is str and not kwargs
            return self._attribute(function, *args) if is_simple else MISSING
        if not conversions.is_plain_callable(function):
            return MISSING
        if function in RULES or (type(function) is FunctionType and _is_theirs(function)):
            return self._made(None, function, function, args, kwargs)
        if function in conversions.OF_ARRAYS or (args and type(args[0]) in LAZY_TYPES):
            result = conversions.on_arrays(space, function, args, kwargs)
            if result is not MISSING:
                return result
        key = np.ufunc if type(function) is np.ufunc else function
        for value in args if key in _SYMMETRIC else args[:1]:
            if (contents := space.contents_of(value)) is not None:
                is_syntax = key is setattr or getattr(operator, name_of(key), None) is key
                is_known = is_syntax or (type(contents), key) in RULES or late.is_pure(key)
                return self._made(contents, key, function, args, kwargs) if is_known else MISSING
        return MISSING

    def _made(
        self, owner: Contents | None, key: Any, function: Any, args: Arguments, kwargs: Keywords
    ) -> Any:
        """Make a call by its rule, or failing that, at the start or the end of the replay."""
        if type(origin := self._session.origin(function)) is Local:
            # A class method is a new object each time that it is read.
            self._session.attempt.require(Equal(origin, Literal(function)))
        try:
            found = RULES.get((type(owner), key) if owner else key)
            return self._by_rule(found, function, args, kwargs)
        except Declined:
            test = owner and early.test_for(owner, key)
            is_pure = late.is_pure(key if owner else name_of(function))
            if not (self._session.attempt.replayable and (test or is_pure)):
                raise
            call = self._call(function, args, kwargs)
            if test and test(call) and early.has_real_operands(call):
                return early.evaluated(call)
            if not is_pure:
                raise
        return late.evaluated(call, name_of(function), owner)

    def _call(self, function: Any, args: Arguments, kwargs: Keywords) -> Call:
        taken = self._space.taken((*args,)), self._space.taken(kwargs)
        self._require_worthwhile(taken)
        return Call(self._space, function, args[0] if args else None, *taken)

    def _by_rule(
        self, found: Function | None, function: Any, args: Arguments, kwargs: Keywords
    ) -> Any:
        if found is None:
            raise Declined("it has no compiled form")
        if not fits(found, 1 + len(args), tuple(kwargs)):
            raise Declined("it has no compiled form with these arguments")
        if found in UNTAKEN:
            call = Call(self._space, function, args[0], args, kwargs)
        else:
            call = self._call(function, args, kwargs)
        return found(call, *call.args, **call.kwargs)

    def _require_worthwhile(self, arguments: Any) -> None:
        """Unless its operands are vast, a rule is quicker than the library only in a replay."""
        attempt = self._session.attempt
        largest = max(map(_size, leaves(arguments)), default=0)
        if largest >= _RULE_COST * budget.large_operation(is_wary=True):
            return
        if attempt.engine is Engine.NUMPY:
            raise Declined("it is small, and the call cannot be replayed")
        if attempt.detacher is not None and not self._session.recorder.tapes:
            attempt.has_entered_library |= attempt.replayable

    def _attribute(self, function: Function, holder: Any, name: str) -> Any:
        if name == "__class__" and (type(holder) is Composite or type(holder) in OPENERS):
            return function is hasattr or containers.real_type(holder)
        if (contents := self._space.contents_of(holder)) is None:
            return MISSING
        defined = lookup(contents.kind, name)
        if type(defined) in _METHODS:
            return function is hasattr or MethodType(defined, holder)
        self._require_worthwhile(contents)
        call = Call(self._space, function, holder, (contents, name))
        if function is hasattr and (type(contents), name) in ATTRIBUTES:
            return True
        if function is hasattr:
            found = RULES.get((type(contents), hasattr)) if defined is MISSING else None
        else:
            found = ATTRIBUTES.get((type(contents), None if defined is MISSING else name))
            if contents.fetched and early.test_for(contents, name):
                found = None
        if found is None and function is getattr and self._session.attempt.replayable:
            if early.test_for(contents, name) and early.has_real_operands(call):
                return early.evaluated(call)
            is_label = defined is MISSING and type(contents) in (late.Unknown, early.Helper)
            if late.is_pure(name) or (is_label and not name.startswith("_")):
                return late.evaluated(call, "getattr", contents)
        if found is None:
            raise Declined("it has no compiled form")
        return found(call, contents, name)


def _title(function: Any, args: Sequence[Any]) -> str:
    """What to call an operation in a reason."""
    if type(function) is MethodType:
        return f"{containers.real_type(function.__self__).__name__}.{name_of(function.__func__)}()"
    kinds = [
        containers.real_type(x) for x in args if type(x) is Composite or hasattr(type(x), "attrs")
    ]
    if function in (getattr, hasattr, setattr) and kinds:
        return f"{kinds[0].__name__}.{args[1]}"
    return name_of(function) + (f" of a {kinds[0].__name__}" if kinds else "()")
