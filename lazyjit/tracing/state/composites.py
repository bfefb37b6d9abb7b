"""Stand-ins for a library's objects that hold lazy arrays, and the adapter that works on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, final

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.ir import Ref
from lazyjit.replay.objects import MISSING


@final
class Recipe:
    """A call that makes a real object, put off until that object leaves the trace.

    The function has no effect and holds only constants. The parts are what hooked code may hold,
    or other recipes. A replay makes the same call, unless it can fetch the object from `origin`.
    """

    __slots__ = ("function", "made", "origin", "parts")

    def __init__(
        self,
        function: Function,
        parts: Sequence[Any] = (),
        made: Any = MISSING,
        origin: Ref | None = None,
    ) -> None:
        self.function, self.parts, self.made, self.origin = function, parts, made, origin


@final
class Composite:
    """What hooked code holds in place of such an object. Only its adapter reads `contents`."""

    __slots__ = ("__weakref__", "contents", "kind", "part_of", "recipe")

    def __init__(self, kind: type, recipe: Recipe, contents: Any) -> None:
        self.kind, self.recipe, self.contents = kind, recipe, contents
        # Another, and its key there. If both leave the trace, this is taken from that one.
        self.part_of: tuple[Composite, Any] | None = None

    def __bool__(self) -> bool:  # having this tells the hooks that it is not simply true
        raise TypeError("a stand-in has no truth value")


def settled(value: Any) -> Any:
    """The real object that a composite has become, or else the value itself."""
    return value.recipe.made if type(value) is Composite and value.contents is None else value


class Adapter:
    """Records operations on one family of objects, which would otherwise be foreign code."""

    @property
    def is_busy(self) -> bool:
        """Whether `settle` has anything to do."""
        return False

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result of a call, or MISSING to leave it to the hooks.

        Attributes, subscripts, operators and loops come as `getattr`, `operator.add`, `iter`, etc.
        """
        return MISSING

    def settle(self, reason: str) -> None:
        """Make every composite real, before code runs that could change what they are made from."""

    def close(self) -> None:
        """Drop every reference to the call's data."""
