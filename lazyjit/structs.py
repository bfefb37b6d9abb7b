"""Frozen dataclasses and named tuples that are quick to define, for what a warm start imports.

The standard library compiles source for each such class, which would take a third of that start.
Here only the constructor is compiled, when it is first called.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast, dataclass_transform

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
    if len(names) > 1:
        return attrgetter(*names)
    if not names:
        return lambda _: ()
    get = attrgetter(names[0])
    return lambda record: (get(record),)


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
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(lines) or 'pass'}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]


_MOST_FIELDS = 24
_SAMPLE = cast(Any, namedtuple)("Sample", [f"f{place}" for place in range(_MOST_FIELDS)])
# These read a place of any tuple, faster than a property could.
_READERS = [getattr(_SAMPLE, name) for name in _SAMPLE._fields]


class _Fields(tuple[Any, ...]):
    """The methods of a named tuple, which `TupleStruct`s share."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]
    _field_defaults: ClassVar[dict[str, Any]]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        owner: Any = next(base for base in cls.__mro__ if "_fields" in vars(base))
        scope = {"_new": tuple.__new__, **cls._field_defaults}
        parameters = (f"{x}={x}" if x in cls._field_defaults else x for x in cls._fields)
        items = "".join(f"{name}, " for name in cls._fields)
        exec(f"def __new__(_cls, {', '.join(parameters)}): return _new(_cls, ({items}))", scope)
        scope["__new__"].__qualname__ = f"{owner.__qualname__}.__new__"
        owner.__new__ = staticmethod(scope["__new__"])
        return owner.__new__(cls, *args, **kwargs)

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Any:
        return cls(*values)

    def _replace(self, /, **changes: Any) -> Any:
        changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {next(iter(changes))!r}")
        return changed

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map('{}={!r}'.format, self._fields, self))})"


class _TupleMaker(type):
    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, namespace)
        made: Any = type(name, (_Fields,), namespace | {"__slots__": ()})
        for attribute in ("_fields", "__match_args__"):
            setattr(made, attribute, tuple(made.__annotations__))
        made._field_defaults = {x: namespace[x] for x in made._fields if x in namespace}
        for place, each in enumerate(made._fields):
            setattr(made, each, _READERS[place])
        return made


if TYPE_CHECKING:
    from typing import NamedTuple as TupleStruct
else:

    class TupleStruct(metaclass=_TupleMaker):
        """A base like `typing.NamedTuple`, which does not compile its fields' annotations."""


__all__ = ["TupleStruct", "struct"]
