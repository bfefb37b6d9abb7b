"""The labelled objects of one traced call: its composites, and what it has read of real ones."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from lazyjit.frontend import LAZY_TYPES, Lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Infix, Literal
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import containers
from lazyjit.tracing.labelled.contents import Contents, Edit, Entry, Fetched, deferred
from lazyjit.tracing.labelled.schemas import Declined, freeze
from lazyjit.tracing.state.composites import Composite, Recipe, settled
from lazyjit.tracing.state.session import PendingStore, Session
from lazyjit.tracing.state.symbols import Symbol

Opener = Callable[["Workspace", Fetched], Contents]
OPENERS: dict[type, Opener] = {}  # by exact class: a subclass may do anything
_DEEPEST_ARGUMENT = 8


class Link(NamedTuple):
    """How to get a part of another object, when the two must stay joined as they become real."""

    holder: Any
    function: Function
    key: Any


def _size(value: Any) -> int:
    return int(prod(value.shape if hasattr(type(value), "shape") else value.sizes.values()))


class Workspace:
    def __init__(self, session: Session, invoke: Function) -> None:
        self.session, self.invoke = session, invoke
        self.links: WeakKeyDictionary[Composite, Link | None] = WeakKeyDictionary()  # oldest first
        self.has_shared_attrs = False  # whether two objects have been given one dict
        self._opened: dict[int, tuple[Any, Contents]] = {}
        self._fetched: dict[Hashable, tuple[Any, Any]] = {}  # with the object whose id is the key

    @property
    def is_busy(self) -> bool:
        return bool(self.links or self._opened)

    def new(self, contents: Contents, link: Link | None = None) -> Composite:
        composite = Composite(contents.kind, contents.recipe, contents)
        self.links[composite] = link
        return composite

    def contents_of(self, value: Any) -> Contents | None:
        """The present state of a composite or of a real object, if it is of a known class."""
        value = settled(value)
        if type(value) is Composite:
            return value.contents if isinstance(value.contents, Contents) else None
        if id(value) not in self._opened:
            if (opener := OPENERS.get(type(value))) is None:
                return None
            origin = self.session.locate(value)
            # A bail-out covers calls until an integer that was loaded has grown.
            source = Computed(Literal(_size), (origin,)) if self.session.origin(value) else None
            self.session.load((id(value), _size), _size(value), source)
            self._opened[id(value)] = value, opener(self, Fetched(value, source and origin))
        return self._opened[id(value)][1]

    def everything(self) -> Iterator[tuple[Any, Contents]]:
        """Each labelled object that hooked code may hold, with its contents."""
        yield from ((composite, composite.contents) for composite in list(self.links))
        yield from self._opened.values()

    def taken(self, value: Any, depth: int = 0) -> Any:
        """An argument as rules see it: plain data, lazy values, symbols and contents."""
        session, kind = self.session, type(value)
        if (contents := self.contents_of(value)) is not None:
            return contents
        if kind is OrderedDict and value not in session.outside:
            value, kind = dict(value), dict
        if kind in (dict, list, tuple) and depth < _DEEPEST_ARGUMENT:
            if containers.is_bulk(session, value):
                raise Declined("an argument is a long list")
            items = containers.opened(session, value)
            if kind is dict:
                return {key: self.taken(item, depth + 1) for key, item in items.items()}
            return kind([self.taken(item, depth + 1) for item in items])
        data = containers.as_data(session, value, arrays=True, symbols=True)
        if data is MISSING:
            raise Declined(f"an argument is a {containers.real_type(value).__name__}")
        return data

    def _source(self, function: Function, operands: tuple[Any, ...]) -> Computed | None:
        origins: list[Any] = [
            x.origin if type(x) is Fetched else x.variable if type(x) is Symbol else Literal(x)
            for x in operands
        ]
        is_known = self.session.attempt.replayable and None not in origins
        return Computed(Literal(function), tuple(origins)) if is_known else None

    def _once(self, step: Function, function: Function, *operands: Any) -> Any:
        key = (
            step.__name__,
            function,
            *(id(x.value) if type(x) is Fetched else freeze(x) for x in operands),
        )
        if key not in self._fetched:
            self._fetched[key] = step(function, *operands), operands
        return self._fetched[key][0]

    def evaluate(self, function: Function, *operands: Any) -> Fetched:
        """Call a pure function on real objects, symbols and constants, as a replay will."""
        value = function(*(x.value if type(x) in (Fetched, Symbol) else x for x in operands))
        source = self._source(function, operands)
        return Fetched(value, source and self.session.attempt.define(source))

    def fetch(self, function: Function, *operands: Any) -> Fetched:
        """The same, for a result that is only read, and so can be shared."""
        fetched: Fetched = self._once(self.evaluate, function, *operands)
        return fetched

    def fact(self, complaint: str, function: Function, *operands: Any) -> Any:
        """What a pure function says of real objects, guarded to stay so."""

        def guarded(function: Function, *operands: Any) -> Any:
            function = _answering(function)
            found = function(*(x.value if type(x) is Fetched else x for x in operands))
            if source := self._source(function, operands):
                subject = operands[0].origin if operands else None
                is_same = Infix("==", (source, Literal(found)))
                self.session.attempt.require(ir.Holds(is_same, complaint, subject))
            return found

        if type(found := self._once(guarded, function, *operands)) is _Refusal:
            raise Declined(found.reason)
        return found

    def arrived(self, fetched: Fetched) -> Any:
        """What hooked code holds for an array or a number that was fetched."""
        source = fetched.origin and Computed(Literal(_itself), (fetched.origin,))
        return self.session.load((id(fetched.value), _itself), fetched.value, source)

    def entry(self, function: Function, holder: Fetched, *keys: Any) -> Entry:
        """The entry of an array that a real object holds."""

        def load() -> Lazy:
            values = self._once(self._array, function, holder, *keys)
            if type(values) not in LAZY_TYPES:
                raise Declined("its values are not in a NumPy array of numbers")
            return values  # type: ignore[no-any-return]

        return Entry(load, is_computed=False)

    def _array(self, function: Function, *operands: Any) -> Any:
        return self.arrived(self.evaluate(function, *operands))

    def require_unwritten(self) -> None:
        """Decline to let the library read data early, as a replay would, if some was written."""
        if self.session.recorder.writes.written or not self.session.attempt.read_early():
            raise Declined("the function has written to an array, which it might read")

    def require_editable(self) -> None:
        if any(composite.contents.refers_to_others for composite in self.links):
            raise Declined("another of the library's objects might see the change")

    def replace(self, holder: Any, contents: Contents) -> None:
        """Give a composite new contents. A real object is changed only by `edit`."""
        self.require_editable()
        if type(settled(holder)) is not Composite:
            raise Declined("it is changed in place, and other objects may share its memory")
        holder.contents, holder.recipe = contents, contents.recipe

    def edit(self, holder: Any, contents: Contents, key: Hashable, edit: Edit) -> None:
        """Note an edit that has given these contents. To a real object, it is a waiting store."""
        holder = settled(holder)
        if type(holder) is Composite:
            self.replace(holder, contents)
            return
        self.require_editable()
        function, args = edit
        origin, change = self.session.locate(holder), partial(_apply, function)

        def step(arguments: ir.Expression) -> ir.ReplayStep:
            return ir.HostCall(Computed(Literal(change), (origin, arguments)))

        store = PendingStore(holder, partial(change, holder), step, deferred(tuple, args))
        self.session.store((id(holder), (_apply, key)), store)
        self._opened[id(holder)] = holder, contents

    def settle(self, reason: str) -> None:
        if links := list(self.links.items()):
            roots = [composite for composite, link in links if link is None]
            self.session.commit(self.session.compute(roots, reason), roots)
            for composite, link in links:
                real = composite.recipe.made
                if link is not None:
                    real = link.function(settled(link.holder), link.key)
                composite.recipe, composite.contents = Recipe(tuple, (), real), None
        self.clear()

    def clear(self) -> None:
        self.has_shared_attrs = False
        for table in (self.links, self._opened, self._fetched):
            table.clear()


class _Refusal(NamedTuple):
    reason: str


@cache
def _answering(function: Function) -> Function:
    """The function, with a refusal as one more answer that can be guarded."""

    def answer(*operands: Any) -> Any:
        try:
            return function(*operands)
        except Declined as error:
            return _Refusal(str(error))

    return answer


def _itself(value: Any) -> Any:
    return value


def _apply(function: Function, holder: Any, args: tuple[Any, ...]) -> None:
    function(holder, *args)
