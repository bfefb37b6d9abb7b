"""Record operations on pandas and xarray objects as operations on their arrays."""

from __future__ import annotations

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.tracing.state.composites import Adapter
from lazyjit.tracing.state.session import Session


def adapter_for(session: Session, invoke: Function) -> Adapter:
    return Adapter()
