"""Calls that are known by their callee: builtins, NumPy's, and the standard library's."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.replay.objects import (
    ATOMS,
    MISSING,
    all_atoms,
    lookup,
)
from lazyjit.tracing.hooks import (
    attributes,
    builtin_calls,
    container_calls,  # noqa: F401 - it adds stand-ins
    containers,
    handlers,
    introspection,  # noqa: F401 - it adds stand-ins
    iterator_calls,
    library,
    mappings,
)
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.hooks.contexts import OpenContexts
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.hooks.stand_ins import CALLS, STREAMS, StandIns, fits
from lazyjit.tracing.probing import probe
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import ArrayMethod, HookedIterator

_SETTINGS = (np.seterr, warnings.simplefilter, warnings.filterwarnings)
_COPY_MODES = dict(zip(np._CopyMode, (True, False, None), strict=True))
# These are a hundred times quicker on a long run of numbers than their stand-ins.
_ITERATING = {all, any, list, max, min, sorted, sum, tuple}


class Natives:
    """Makes such calls for one session. Each method gives the result, or else MISSING."""

    def __init__(self, session: Session, contexts: OpenContexts) -> None:
        self._session, self._contexts = session, contexts

    def call(
        self, invoke: Invoke, function: Any, args: Arguments, kwargs: Keywords, streams: bool
    ) -> Any:
        """If it `streams`, the result is about to be iterated, and has no other use."""
        session = self._session

        def by_stand_in(table: StandIns) -> Any:
            stand_in = table.get(function)
            if stand_in is None or not fits(stand_in, len(args) + 2, tuple(kwargs)):
                return MISSING
            return stand_in(session, invoke, *args, **kwargs)

        if library.is_math(function) or function in _ITERATING:
            is_of_vector = len(args) == 1 and type(args[0]) in LAZY_TYPES and args[0].ndim == 1
            if is_of_vector and not kwargs:
                found = builtin_calls.of_elements(session, function, args[0])
                if found is not MISSING:
                    return found
            if any(containers.is_bulk(session, value) for value in args):
                return MISSING
        if streams and (items := by_stand_in(STREAMS)) is not MISSING:
            return HookedIterator(iter(items))
        is_listed = function in CALLS
        if is_listed and (result := by_stand_in(CALLS)) is not MISSING:
            return result
        if function in STREAMS:
            return iterator_calls.keep(session, invoke, function, args, kwargs)
        if type(kwargs.get("copy")) is np._CopyMode:
            kwargs = kwargs | {"copy": _COPY_MODES[kwargs["copy"]]}
        if handler := library.handler(function, args, kwargs):
            return self._handled(handler, function, args, kwargs)
        is_method = type(function) in attributes.C_METHODS and args
        if is_method and (result := self._method(function, args, kwargs)) is not MISSING:
            return result
        if function in _SETTINGS:
            return self._change_setting(function, args, kwargs)
        if is_listed:
            return MISSING
        from lazyjit.tracing.hooks import standard_library  # kept out of a warm start

        standard_library.note_imports()
        return by_stand_in(CALLS)

    def _handled(self, handler: Any, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        """The result of one of `library`'s handlers, whose errors on plain data are foreseen."""
        session = self._session
        try:
            return handler(session, function, args, kwargs)
        except (TypeError, ValueError, OverflowError) as error:
            is_caught = session.attempt.replayable and session.recorder.is_in_handler
            if not is_caught or as_data(session, [*args, *kwargs.values()]) is MISSING:
                raise
            handlers.as_foreseen(error)

    def _method(self, method: Any, args: Arguments, kwargs: Keywords) -> Any:
        """The result of a method that is written in C, or MISSING."""
        session, (owner, *rest), name = self._session, args, method.__name__
        if type(owner) in LAZY_TYPES:
            is_own = lookup(owner.__class__, name) is method and not name.startswith("__")
            bound = ArrayMethod(owner, name)
            return library.call_method(session, bound, tuple(rest), kwargs) if is_own else MISSING
        if not isinstance(owner, np.generic | np.dtype) or type(owner) not in ATOMS:
            return mappings.call_method(session, method, owner, rest, kwargs)
        given = library.as_plain_arguments(session, args, kwargs, arrays=False)
        if given is None or name in ("dump", "tofile"):
            return MISSING
        result, warns = probe(method, *given)
        return result if not warns and all_atoms(leaves(result)) else MISSING

    def _change_setting(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Set NumPy's error modes, or add a warnings filter in a block of this call's own."""
        given = library.as_plain_arguments(self._session, args, kwargs, arrays=False)
        if given is None:
            return MISSING
        if function is np.seterr:
            return MISSING if args else self._contexts.set_error_modes(given[1])
        if (block := self._contexts.filter_block) is None:
            return MISSING
        return self._contexts.change_filters(partial(function, *given[0], **given[1]), block)
