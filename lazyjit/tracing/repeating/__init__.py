"""Repeat a loop's turns: trace its body once, as a function of its variables, and replay that."""

from lazyjit.tracing.repeating.repeater import Repeater

__all__ = ["Repeater"]
