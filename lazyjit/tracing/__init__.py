"""The decorator: hooks on the user's code, guards and replay."""

from lazyjit.tracing.decorator import Traced, trace

__all__ = ["Traced", "trace"]
