"""Reverse-mode differentiation, which records the backward pass as more nodes of the same graph."""

from lazyjit.gradients.objective import Calling, Objective
from lazyjit.gradients.tape import confined, is_active, is_confined, without_gradient

__all__ = ["Calling", "Objective", "confined", "is_active", "is_confined", "without_gradient"]
