"""Make a plan's library call."""

from collections.abc import Sequence
from typing import Any

from lazyjit.ir.faults import Found
from lazyjit.ir.nodes import Call
from lazyjit.ir.plan import LibraryCall


def run_call(call: Call, positions: tuple[int, ...], arrays: Sequence[Any]) -> list[Found]:
    return LibraryCall(call, None, (), (), positions).run(arrays)  # type: ignore[arg-type]
