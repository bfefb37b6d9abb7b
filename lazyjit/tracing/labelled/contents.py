"""What is known of a labelled object while a call is traced, and how to make the real one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

from lazyjit.frontend import LAZY_TYPES, Lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.ir import Ref
from lazyjit.tracing import probing
from lazyjit.tracing.labelled.schemas import Declined, Frozen, Part, Schema, thaw
from lazyjit.tracing.state.composites import Recipe
from lazyjit.tracing.state.symbols import Symbol

_MOST_CALLERS = 512

Edit = tuple[Function, tuple[Any, ...]]  # changes its first argument, and is given the others


class Fetched(NamedTuple):
    """A real object, and where a replay finds it."""

    value: Any
    origin: Ref | None

    @property
    def recipe(self) -> Recipe:
        return Recipe(tuple, (), self.value, self.origin)


class Entry:
    """The values of a series, a column or a variable. Those of a real one are loaded on use."""

    __slots__ = ("_load", "_values", "is_computed", "is_viewed", "source")

    def __init__(self, values: Lazy | Callable[[], Lazy], *, is_computed: bool = True) -> None:
        is_loaded = type(values) in LAZY_TYPES
        self._values: Any = values if is_loaded else None
        self._load: Any = None if is_loaded else values
        self.is_computed = is_computed
        self.source: tuple[Fetched, Any] | None = None  # a real table that has it, and its key
        self.is_viewed = False  # whether the user has been given an array on the same memory

    @property
    def values(self) -> Lazy:
        if self._values is None:
            self._values, self._load = self._load(), None
        values: Lazy = self._values
        return values


class Contents:
    """One state of a labelled object. An edit makes another, so recipes stay true."""

    kind: type
    recipe: Recipe
    size: int  # roughly how many elements an operation on it has
    fetched: Fetched | None = None  # the real object, if that is in this state
    refers_to_others = False  # whether it would show an edit of another object
    _base: Recipe | None = None
    _edits: Mapping[Hashable, Edit] = {}

    @property
    def schema(self) -> Schema:
        raise Declined(f"an argument is a {self.kind.__name__}")

    @property
    def length(self) -> int:
        """The same for one of its columns or variables."""
        return self.size

    def pin_name(self) -> None:
        """Guard whatever part of the schema has been left free to change between calls."""

    def shares(self, entry: Entry) -> bool:
        """Whether an edit of this variable's attributes might show here."""
        return False

    def edited(self, key: Hashable, edit: Edit) -> Self:
        """A copy that is made by one more edit, which replaces any with the same key."""
        new = copy(self)
        new.fetched, new._base = None, self._base or self.recipe
        new._edits = {**self._edits, key: edit}
        new.recipe = deferred(_edited_copy, new._base, list(new._edits.values()))
        return new

    def remade(self, recipe: Recipe) -> Self:
        """A copy that is made in another way."""
        new = copy(self)
        new.fetched, new._base, new._edits, new.recipe = None, None, {}, recipe
        return new

    def duplicated(self) -> Self:
        """The contents of a shallow copy."""
        if self._base is None:
            return self.remade(deferred(_edited_copy, self.recipe, []))
        new = copy(self)
        new.recipe = Recipe(self.recipe.function, self.recipe.parts)
        return new


def _edited_copy(base: Any, edits: Iterable[Edit]) -> Any:
    new = base.copy(deep=False)
    for function, args in edits:
        function(new, *args)
    return new


class Thawed(NamedTuple):
    """In a deferred call, a constant of which each call gets its own copy."""

    frozen: Frozen


def substituted(value: Any, change: Callable[[Any], Any]) -> Any:
    """New lists, tuples, dicts and slices, with a function applied to all else that they hold."""
    kind = type(value)
    if kind is dict:
        return {key: substituted(item, change) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind([substituted(item, change) for item in value])
    if kind is slice:
        return slice(*map(change, (value.start, value.stop, value.step)))
    return change(value)


def deferred(function: Function, /, *args: Any, **kwargs: Any) -> Recipe:
    """The recipe for a call, whose arguments may hold contents, recipes and lazy values."""
    parts: list[Any] = []

    def placed(value: Any) -> Any:
        value = value.recipe if issubclass(type(value), Contents) else value
        if type(value) not in LAZY_TYPES and type(value) not in (Recipe, Symbol):
            return value
        parts.append(value)
        return Part(len(parts) - 1)

    template = substituted((args, kwargs), placed)
    return Recipe(partial(_call_with_parts, function, template), parts)


@lru_cache(_MOST_CALLERS)
def caller_with_parts(function: Function, template: Frozen) -> Function:
    """A function of a call's parts. Equal calls get the same one, by which a replay is resumed.

    It raises in place of a warning, which a replay could give only out of turn.
    """
    call = partial(_call_with_parts, function, thaw(template))
    return lambda *parts: probing.filtered("error", partial(call, *parts))


def _call_with_parts(function: Function, template: Any, *parts: Any) -> Any:
    def filled(value: Any) -> Any:
        if type(value) is Part:
            return parts[value.position]
        return thaw(value.frozen) if type(value) is Thawed else value

    args, kwargs = substituted(template, filled)
    return function(*args, **kwargs)
