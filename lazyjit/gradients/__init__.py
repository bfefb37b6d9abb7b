"""Reverse-mode differentiation, which records the backward pass as more nodes of the same graph."""

from lazyjit.gradients.objective import Calling, Objective
from lazyjit.gradients.tape import (
    confined,
    has_made_text,
    is_active,
    is_confined,
    note_leak,
    note_text,
    without_gradient,
)

__all__ = [
    "Calling",
    "Objective",
    "confined",
    "has_made_text",
    "is_active",
    "is_confined",
    "note_leak",
    "note_text",
    "without_gradient",
]
