"""Call functions that were made by `exec`, have no source, and only move their arguments about.

Such are the constructors of named tuples and other records, and parsers of arguments. One is run as
it is, on tokens that stand for its arguments. If it looks at any, it is called as foreign code.
"""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple, NoReturn

from lazyjit.replay import ir
from lazyjit.replay.ir import Infix, Literal
from lazyjit.replay.objects import ATOMS, MISSING, lookup
from lazyjit.tracing.hooks import fields, variables
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state import made
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import is_tuple

_REACHING_OUT = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_", "MAKE_", "YIELD", "RETURN_GENERATOR")
_BUILDERS = ("__new__", "__init__", "__setattr__")  # these get their first argument itself


class _Looked(Exception):
    pass


class _Token:
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def _refuse(self, *_: object) -> NoReturn:
        raise _Looked

    __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __format__ = __getattribute__ = _refuse


_TOKENS_VALUE = vars(_Token)["value"]


class _Names(NamedTuple):
    of_globals: frozenset[str]
    read: frozenset[str]  # attributes
    written: frozenset[str]


@lru_cache(256)
def _names_in(code: CodeType) -> _Names | None:
    """None if the code could have an effect, or catch a token's refusal."""
    steps = list(dis.get_instructions(code))
    if code.co_exceptiontable or code.co_freevars:
        return None
    if any(step.opname.startswith(_REACHING_OUT) for step in steps):
        return None

    def named(*operations: str) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in operations)

    return _Names(
        named("LOAD_GLOBAL"), named("LOAD_ATTR", "LOAD_METHOD"), named("STORE_ATTR", "DELETE_ATTR")
    )


def _is_harmless(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, Exception) and value.__module__ == "builtins"
    return value is tuple.__new__ or value is object.__setattr__


def _runs_no_code(session: Session, subject: Any, names: _Names) -> bool:
    """Whether the attributes that are used of a class, or of a new object, are plain data."""
    is_class = isinstance(subject, type)
    kind = subject if is_class else type(subject)
    if is_class:
        return not (names.read or names.written) and is_tuple(kind)
    if subject in session.outside or not fields.is_ordinary(kind):
        return False
    if names.written and kind.__setattr__ is not object.__setattr__:
        return False
    for name in (names.read | names.written) - {"__class__", "__dict__"}:
        fields.require_definition(session, kind, name)
        found = lookup(kind, name)
        is_data = name in names.read and type(found) not in (MemberDescriptorType, object)
        if is_data and as_data(session, fields.load(session, kind, name)) is MISSING:
            return False
        if not is_data and found is not MISSING and type(found) is not MemberDescriptorType:
            return False
    return lookup(kind, "__getattr__") is MISSING


def call(session: Session, function: FunctionType, args: Arguments, kwargs: Keywords) -> Any:
    """The function's result, or MISSING if it may do more than move its arguments."""
    if (names := _names_in(function.__code__)) is None:
        return MISSING
    namespace = function.__globals__
    try:
        if not all(_is_harmless(variables.read_global(session, namespace, n)) for n in names[0]):
            return MISSING
    except NameError:
        return MISSING
    subject = args[0] if args and function.__name__ in _BUILDERS else MISSING
    if subject is not MISSING and not _runs_no_code(session, subject, names):
        return MISSING
    origin = session.locate(function)
    for name in ("__code__", "__defaults__", "__kwdefaults__"):
        is_same = Infix("is", (ir.Attribute(origin, name), Literal(getattr(function, name))))
        session.attempt.require(ir.Holds(is_same, "is another function now", origin))
    if function.__kwdefaults__:
        return MISSING
    tokens: dict[int, _Token] = {}

    def hide(value: Any) -> Any:
        is_shown = type(value) in ATOMS or value is subject
        return value if is_shown else tokens.setdefault(id(value), _Token(value))

    # A default that is not an atom has no origin, so it must not end up in the result.
    defaults = tuple(
        x if type(x) in ATOMS else _Token(MISSING) for x in function.__defaults__ or ()
    )
    copy = FunctionType(function.__code__, namespace, None, defaults)
    is_instance = subject is not MISSING and not isinstance(subject, type)
    state = made.replace_attributes(subject, hide) if is_instance else None
    try:
        result = copy(*map(hide, args), **{name: hide(value) for name, value in kwargs.items()})
        if is_instance:
            made.replace_attributes(subject, _revealed)
        return _revealed(result)
    except Exception:
        if state is not None:
            made.restore_attributes(subject, state)
        return MISSING


def _revealed(value: Any) -> Any:
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is _Token and (hidden := _TOKENS_VALUE.__get__(value)) is not MISSING:
        return hidden
    if kind is dict:
        return {key: _revealed(item) for key, item in value.items()}
    if kind is list:
        return list(map(_revealed, value))
    if is_tuple(kind):
        return made.tuple_like(value, list(map(_revealed, tuple.__iter__(value))))
    raise _Looked
