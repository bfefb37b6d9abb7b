"""The callable that a gradient function traces, which hooks know by its class."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from lazyjit.frontend.concrete.ndarrays import Function

if TYPE_CHECKING:
    from lazyjit.gradients import Objective

MAKERS: list[Function] = []  # `grad` and its kin, once they have been imported


class Differentiated:
    """A function's gradient. Under hooks, `gradient_calls` makes its calls instead."""

    __slots__ = ("__dict__", "__weakref__", "is_shared", "objective")
    __wrapped__: Function

    def __init__(
        self, function: Function, objective: Objective, *, is_shared: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.objective = objective
        self.is_shared = is_shared  # then the first argument stands for the function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, *given = args if self.is_shared else (self.__wrapped__, *args)
        return self.objective.without_hooks(function, given, kwargs)

    def __reduce__(self) -> Any:
        return Differentiated, (self.__wrapped__, self.objective)

    def __repr__(self) -> str:
        name = "value_and_grad" if self.objective.gives_value else "grad"
        return f"{name}({self.__wrapped__!r}, argnums={self.objective.argnums})"
