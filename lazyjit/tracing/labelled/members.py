"""Rules that pandas and xarray share: attributes that are objects, such as `attrs` and `index`."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import ATOMS
from lazyjit.tracing.labelled.contents import Contents, Edit, Thawed, substituted
from lazyjit.tracing.labelled.rules import Call, constant, rule
from lazyjit.tracing.labelled.schemas import Declined, Frozen, freeze, thaw
from lazyjit.tracing.labelled.workspace import Link, Workspace
from lazyjit.tracing.state.composites import Composite, Recipe, settled


class Member(Contents):
    """An attribute that follows its holder's changes, as `loc` and `coords` do."""

    def __init__(self, space: Workspace, link: Link, kind: type) -> None:
        self.space, self.holder, self.kind = space, link.holder, kind
        self.recipe = Recipe(partial(_taken_from, link.function, link.key), (link.holder,))
        self.size = self.owner.size

    @classmethod
    def of(cls, call: Call, key: Any, kind: type, take: Function = getattr) -> Composite:
        link = Link(settled(call.subject), take, key)
        return call.space.new(cls(call.space, link, kind), link)

    def snapshot(self) -> Recipe:
        """The recipe for this member of the holder as it is now."""
        return Recipe(self.recipe.function, (self.owner.recipe,))

    @property
    def owner(self) -> Any:
        """The holder's present contents."""
        return self.space.contents_of(self.holder)


def _taken_from(take: Function, key: Any, holder: Any) -> Any:
    return take(holder, key)


class Keyed(Member):
    """A member that is a mapping."""

    def labels(self) -> list[Any]:
        raise NotImplementedError


class Attrs(Keyed):
    """The `attrs` of an object."""

    def labels(self) -> list[Any]:
        return list(self.mapping())

    def mapping(self) -> dict[Any, Any]:
        mapping: dict[Any, Any] = thaw(self.owner.attrs)
        return mapping


def frozen_attrs(value: Any) -> Frozen:
    """What an object's attributes become when it is given this mapping."""
    mapping = value.mapping() if type(value) is Attrs else value
    if type(mapping) is not dict:
        raise Declined("its attributes are not given as a dict")
    return freeze(substituted(mapping, constant))


def register_keyed(*kinds: type[Keyed]) -> None:
    rule(kinds, len)(lambda call, member: len(member.labels()))
    rule(kinds, bool)(lambda call, member: bool(member.labels()))
    rule(kinds, operator.contains)(lambda call, member, key: label(key) in member.labels())


def label(key: Any) -> Any:
    """A key, if it is one that names a single column, variable or attribute."""
    key = constant(key)
    if type(key) is not str and type(key) is not int:
        raise Declined("the key is not a single label")
    return key


register_keyed(Attrs)


@rule((Attrs,), operator.getitem, "get")
def _attribute_value(call: Call, attrs: Attrs, key: Any, default: Any = None, /) -> Any:
    mapping = attrs.mapping()
    if label(key) not in mapping and call.function is operator.getitem:
        raise Declined("it has no such attribute")
    value = mapping.get(label(key), default)
    if type(value) not in ATOMS:
        raise Declined("the attribute is an object that can change")
    return value


@rule((Attrs,), operator.setitem)
def _set_attribute_value(call: Call, attrs: Attrs, key: Any, value: Any, /) -> None:
    _update(call, attrs, {label(key): value})


@rule((Attrs,), "update")
def _update(call: Call, attrs: Attrs, _mapping: Any = None, /, **more: Any) -> None:
    changes = {
        **thaw(frozen_attrs({} if _mapping is None else _mapping)),
        **thaw(frozen_attrs(more)),
    }
    attrs.owner.set_attrs(attrs.holder, freeze(attrs.mapping() | changes), freeze(changes))


def attrs_edit(attrs: Frozen, changes: Frozen | None) -> Edit:
    """The edit that gives an object a new dict of attributes, or makes changes in its own."""
    return (_update_attrs, (Thawed(changes),)) if changes else (setattr, ("attrs", Thawed(attrs)))


def _update_attrs(labelled: Any, attrs: dict[Any, Any]) -> None:
    labelled.attrs.update(attrs)
