"""Frozen dataclasses that are quick to define, for the modules that every process imports.

`dataclass(frozen=True)` compiles six methods for each class, which took a sixth of a warm start.
A struct's methods are closures, but for `__init__`, which is compiled when it is first called.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def struct(*, slots: bool = False, eq: bool = True, repr: bool = True) -> Callable[[Class], Class]:
    """Like `dataclass(frozen=True, ...)`, without `default_factory` or `__post_init__`."""

    def define(written: Any) -> Any:
        written.__doc__ = written.__doc__ or written.__name__  # or `dataclass` would derive one
        cls = dataclass(init=False, repr=False, eq=False, slots=slots)(written)
        names = [each.name for each in fields(cls)]
        shown = [each.name for each in fields(cls) if each.repr]
        compared = _getter([each.name for each in fields(cls) if each.compare])
        values = _getter(names)

        def first_init(self: Any, /, *args: Any, **kwargs: Any) -> None:
            cls.__init__ = _initialiser(cls)
            cls.__init__(self, *args, **kwargs)

        def equals(self: Any, other: Any) -> Any:
            if type(other) is not type(self):
                return NotImplemented
            return compared(self) == compared(other)

        def text(self: Any) -> str:
            parts = [f"{name}={getattr(self, name)!r}" for name in shown]
            return f"{type(self).__qualname__}({', '.join(parts)})"

        def restore(self: Any, state: list[Any]) -> None:
            for name, value in zip(names, state, strict=True):
                object.__setattr__(self, name, value)

        methods: dict[str, Any] = dict.fromkeys(("__setattr__", "__delattr__"), _refuse)
        methods["__init__"] = first_init
        if eq:
            methods |= {"__eq__": equals, "__hash__": lambda self: hash(compared(self))}
        if repr:
            methods["__repr__"] = text
        if slots:
            methods |= {"__getstate__": lambda self: list(values(self)), "__setstate__": restore}
        for name, method in methods.items():
            if vars(cls).get(name) is None:
                setattr(cls, name, method)
        return cls

    return define


def _getter(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
    get = attrgetter(*names)
    return get if len(names) > 1 else lambda record: (get(record),)


def _refuse(record: object, name: str, *value: object) -> None:
    raise FrozenInstanceError(f"cannot change {type(record).__name__}.{name}")


def _initialiser(cls: Any) -> Any:
    scope: dict[str, Any] = {"_set": object.__setattr__}
    positional, keywords, lines = ["self"], list[str](), []
    for each in fields(cls):
        scope[name := each.name] = each.default
        parameter = name if each.default is MISSING else f"{name}={name}"
        (keywords if each.kw_only else positional).append(parameter)
        lines.append(f"_set(self, {name!r}, {name})")
    parameters = [*positional, "*", *keywords] if keywords else positional
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(lines)}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]
