"""The interface through which a gradient's tape follows a recorder across its syncs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.concrete.addresses import AddressRange
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.ir.nodes import Node


class Follower(Protocol):
    """It hears of every way in which a pending value can come to be read from memory."""

    def follows(self, node: Node) -> bool:
        """Whether the node depends on what is being differentiated."""

    def is_asked(self, wanted: Sequence[Storage], reason: str, flush: bool) -> None:
        """Somebody is about to read these storages. After a flush, that may be any code at all."""

    def meets(self, addresses: AddressRange) -> None:
        """This memory is about to be read, under a new name."""

    def ends_a_stretch(self) -> bool:
        """Whether to compute all that is pending, at the start of this turn of a loop."""

    def protect(self, stored: Sequence[Storage]) -> list[Storage]:
        """More storages for a sync to compute beside these."""

    def will_run(self, stored: Sequence[Storage]) -> None:
        """A graph is about to compute these storages."""

    def has_run(self) -> None:
        """That graph has run, or failed."""

    def hide(self) -> None:
        """The sync is over, and every follower has heard so."""

    def fall_back(
        self,
        run: Function,
        name: str,
        function: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Make a call that has no rule. `run(function, args, kwargs)` leaves one to NumPy."""
