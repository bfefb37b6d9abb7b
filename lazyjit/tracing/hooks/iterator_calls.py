"""Stand-ins that make iterators, and that take items from them."""

from __future__ import annotations

import functools
import itertools
from types import GeneratorType
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING, lookup
from lazyjit.tracing.hooks import (
    attributes,
    containers,
    iterators,
    mappings,
    special_methods,
    subscripts,
)
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import concrete
from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.hooks.mappings import is_mapping
from lazyjit.tracing.hooks.special_methods import entered, iterate, truth
from lazyjit.tracing.hooks.stand_ins import CALLS, STREAMS, fits, register
from lazyjit.tracing.state.composites import Composite
from lazyjit.tracing.state.iterators import Resumable
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import (
    STAND_INS,
)
from lazyjit.tracing.state.wrappers import HookedIterator, is_tuple

# These take no item until they are asked for one, so hooked code can keep what they give.
_PATIENT = {
    *(enumerate, filter, iter, map, reversed, zip),
    *(itertools.chain, itertools.chain.from_iterable, itertools.count, itertools.islice),
    *(itertools.repeat, itertools.starmap, itertools.zip_longest),
}
_LIST_ITERATOR = type(iter([0]))


def _is_inert(session: Session, value: Any) -> bool:
    """Whether nobody could tell that an iterator was made from it, and then thrown away."""
    kind = type(value)
    if kind in ATOMS or kind in CONTAINERS or kind is Resumable or kind in STAND_INS:
        return kind is not Composite and not containers.is_bulk(session, value)
    if is_tuple(kind) or is_mapping(kind) or mappings.is_view(session, value):
        return True
    return callable(value) and lookup(kind, "__iter__") is MISSING


def keep(session: Session, invoke: Invoke, function: Any, args: Any, kwargs: Any) -> Any:
    """An iterator for hooked code to hold on to, or MISSING."""
    stand_in = STREAMS[function]
    if function not in _PATIENT or not fits(stand_in, len(args) + 2, tuple(kwargs)):
        return MISSING
    if not all(_is_inert(session, value) for value in (*args, *kwargs.values())):
        return MISSING
    if (items := stand_in(session, invoke, *args, **kwargs)) is MISSING:
        return MISSING
    kind = function if isinstance(function, type) else _LIST_ITERATOR
    return iterators.kept(session, kind, iter(items), (function, args, kwargs))


@register(CALLS, iter)
def _own_iterator(session: Session, invoke: Invoke, source: Any, /) -> Any:
    if type(source) is Resumable:
        return source
    if (example := attributes.example_of(source)) is not MISSING:
        foreseen(iter, example)
    method = entered(session, source, "__iter__")
    return invoke(method, source) if method else MISSING


@register(CALLS, next)
def _next(session: Session, invoke: Invoke, iterator: Any, default: Any = MISSING, /) -> Any:
    if type(iterator) is HookedIterator:
        iterator = iterators.kept(session, GeneratorType, iter(iterator.items), None)
    if type(iterator) is not Resumable and not entered(session, iterator, "__next__"):
        return MISSING
    return special_methods.advance(session, invoke, iterator, default)


@register(CALLS, GeneratorType.send, GeneratorType.__next__)
def _send(session: Session, invoke: Invoke, generator: Any, value: Any = None, /) -> Any:
    is_ours = type(generator) is Resumable
    return iterators.resume(session, generator, "send", value) if is_ours else MISSING


@register(CALLS, GeneratorType.throw)
def _throw(
    session: Session, invoke: Invoke, generator: Any, kind: Any, error: Any = None, _: Any = None, /
) -> Any:
    if type(generator) is not Resumable or not (error is None or type(error) is kind):
        return MISSING
    return iterators.resume(session, generator, "throw", kind if error is None else error)


@register(CALLS, GeneratorType.close)
def _close(session: Session, invoke: Invoke, generator: Any, /) -> Any:
    if type(generator) is not Resumable or generator.shared is not None:
        return MISSING
    generator.call = None
    return generator.items.close()  # type: ignore[attr-defined]


@register(STREAMS, iter)
def _iter(session: Session, invoke: Invoke, source: Any, /) -> Any:
    return iterate(session, invoke, source)


@register(STREAMS, enumerate)
def _enumerate(session: Session, invoke: Invoke, iterable: Any, start: Any = 0) -> Any:
    return enumerate(iterate(session, invoke, iterable), concrete(session, start))


@register(STREAMS, zip)
def _zip(session: Session, invoke: Invoke, *sources: Any, strict: Any = False) -> Any:
    iterables = [iterate(session, invoke, source) for source in sources]
    return zip(*iterables, strict=truth(session, invoke, strict))


@register(STREAMS, map)
def _map(session: Session, invoke: Invoke, function: object, first: Any, /, *rest: Any) -> Any:
    iterables = [iterate(session, invoke, source) for source in (first, *rest)]
    return map(functools.partial(invoke, function), *iterables)


@register(STREAMS, reversed)
def _reversed(session: Session, invoke: Invoke, sequence: Any, /) -> Any:
    kind = type(sequence)
    if kind is range:
        return reversed(sequence)
    if not (kind is list or is_tuple(kind) or (kind in LAZY_TYPES and sequence.ndim)):
        return MISSING
    positions = reversed(range(special_methods.length(session, invoke, sequence)))
    return (subscripts.item(session, sequence, position) for position in positions)


@register(STREAMS, filter)
def _filter(session: Session, invoke: Invoke, test: Any, source: Any, /) -> Any:
    def passes(item: Any) -> bool:
        return truth(session, invoke, item if test is None else invoke(test, item))

    return filter(passes, iterate(session, invoke, source))


@register(STREAMS, itertools.starmap)
def _starmap(session: Session, invoke: Invoke, function: Any, source: Any, /) -> Any:
    rows = iterate(session, invoke, source)
    return map(lambda row: invoke(function, *iterate(session, invoke, row)), rows)  # noqa: C417


@register(STREAMS, itertools.chain.from_iterable)
def _flatten(session: Session, invoke: Invoke, sources: Any, /) -> Any:
    each = map(functools.partial(iterate, session, invoke), iterate(session, invoke, sources))
    return itertools.chain.from_iterable(each)


@register(STREAMS, itertools.zip_longest)
def _zip_longest(session: Session, invoke: Invoke, *sources: Any, fillvalue: Any = None) -> Any:
    iterables = [iterate(session, invoke, source) for source in sources]
    return itertools.zip_longest(*iterables, fillvalue=fillvalue)


@register(STREAMS, itertools.repeat)
def _repeat(session: Session, invoke: Invoke, value: Any, /, *times: Any) -> Any:
    return itertools.repeat(value, *(concrete(session, count) for count in times))


@register(STREAMS, np.ndindex)
def _ndindex(session: Session, invoke: Invoke, *shape: Any) -> Any:
    return np.ndindex(*(concrete(session, extent) for extent in shape))


def _combine(
    tool: Function,
    sources: int | None,
    session: Session,
    invoke: Invoke,
    /,
    *args: Any,
    **counts: Any,
) -> Any:
    """One of the itertools whose first so many arguments are iterables, and the rest counts."""
    given: list[Any] = [iterate(session, invoke, source) for source in args[:sources]]
    given += [concrete(session, count) for count in args[len(given) :]]
    return tool(*given, **{name: concrete(session, count) for name, count in counts.items()})


for _sources, _names in (
    (0, "count"),
    (1, "combinations combinations_with_replacement islice pairwise permutations"),
    (None, "chain product"),
):
    for _tool in map(vars(itertools).__getitem__, _names.split()):
        STREAMS[_tool] = functools.partial(_combine, _tool, _sources)
