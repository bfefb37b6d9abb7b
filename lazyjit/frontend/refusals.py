"""How a rule declines a call, which NumPy then runs.

`Unsupported` says that the call cannot be compiled, and `Unusual` that it may be invalid too. Any
other exception says that it is invalid, so if NumPy then accepts it, the rule has a bug.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from lazyjit.structs import TupleStruct


class Unsupported(Exception):
    """The operation has to run in NumPy. The message tells the user why."""

    def __str__(self) -> str:
        return self.args[0]  # type: ignore[no-any-return]  # the very object, with any remedy


class Unusual(Unsupported):
    """A refusal of an argument whose spelling the rule does not know, and NumPy too may refuse."""


REFUSALS = (Unsupported, TypeError, ValueError, LookupError, AttributeError, ArithmeticError)

_CALL = (lambda function, args, kwargs: function(*args, **kwargs)).__code__

auditing = False  # tests turn it on, so that such a bug cannot pass for a fallback


class RuleBug(AssertionError):
    """A rule raised an error for arguments that NumPy accepts."""


class RuleFailure(TupleStruct):
    """The facts of a rule's exception, kept in its place: its frames hold lazy values."""

    reason: str
    maybe_invalid: bool
    accusation: str  # under audit, the traceback of an exception that calls the arguments invalid


def _traceback_of(error: BaseException) -> str:
    from traceback import format_exception  # only an audit pays for the import

    return "".join(format_exception(error))


def describe(error: Exception) -> RuleFailure:
    accuses = not isinstance(error, Unsupported)
    accusation = _traceback_of(error) if accuses and auditing else ""
    return RuleFailure(str(error), accuses or isinstance(error, Unusual), accusation)


def audit(name: str, declined: RuleFailure) -> None:
    """Raise `RuleBug` if NumPy has accepted a call that its rule took to be invalid."""
    if declined.accusation:
        raise RuleBug(f"NumPy accepts a call of {name} whose rule raised\n{declined.accusation}")


def clarified(
    error: Exception, rule: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]
) -> Exception:
    """The error, or `Unusual` if the rule merely has no parameter for an argument."""
    if not isinstance(error, TypeError):
        return error
    signature = inspect.signature(rule)
    subject = "so many arguments are"
    try:
        signature.bind_partial(*args)
        for name in kwargs:
            subject = f"the argument {name!r} is"
            signature.bind_partial(**{name: None})
        if kwargs:  # a rule that several functions share has one name for their operands
            subject = "these keywords are"
            signature.bind(*args, **kwargs)
    except TypeError:
        return Unusual(f"{subject} not supported")
    return error


def call_muted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, bool]:
    """The result of a call, and whether it tried to warn its caller.

    Python drops a warning whose module is None, after making that module's registry. Unlike
    `catch_warnings`, this changes nothing for other threads.
    """
    namespace = {"__name__": None, "__builtins__": __builtins__}  # C code imports through these
    result = FunctionType(_CALL, namespace)(function, args, kwargs)
    return result, "__warningregistry__" in namespace


def unless_it_warns(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Call NumPy from a rule, and refuse if it warns: a replay would not repeat the warning."""
    result, warned = call_muted(function, *args, **kwargs)
    if warned:
        raise Unsupported("NumPy warns of these arguments")
    return result
