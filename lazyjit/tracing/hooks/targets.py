"""Assignment targets. Rewritten code assigns to and deletes their items, whatever it wrote."""

from __future__ import annotations

from typing import Any, NamedTuple

from lazyjit.replay.objects import name_of
from lazyjit.tracing.hooks import attributes, containers, variables
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.state.session import Session


class AttributeTarget(NamedTuple):
    session: Session
    invoke: Invoke
    holder: Any

    def __getitem__(self, name: str) -> Any:  # type: ignore[override]
        return attributes.attribute(self.session, self.invoke, self.holder, name)

    def __setitem__(self, name: str, value: Any) -> None:
        attributes.set_attribute(self.session, self.holder, name, value)

    def __delitem__(self, name: str) -> None:
        self.session.foreign(
            delattr, f"it deletes {name_of(self.holder)}.{name}", self.holder, name
        )


class ItemTarget(NamedTuple):
    session: Session
    holder: Any

    def __getitem__(self, key: Any) -> Any:
        return containers.item(self.session, self.holder, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        containers.set_item(self.session, self.holder, key, value)

    def __delitem__(self, key: Any) -> None:
        containers.delete_item(self.session, self.holder, key)


class GlobalTarget(NamedTuple):
    session: Session
    namespace: dict[str, Any]

    def __setitem__(self, name: str, value: Any) -> None:
        variables.set_global(self.session, self.namespace, name, value)


class CellTarget(NamedTuple):
    session: Session
    closure: Any

    def __setitem__(self, _: str, value: Any) -> None:
        variables.set_cell(self.session, self.closure, value)
