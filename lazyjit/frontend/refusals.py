"""How a rule declines a call, which NumPy then runs.

`Unsupported` says that the call cannot be compiled. Any other refusal says that the arguments are
invalid, so if NumPy then accepts them, the rule has a bug.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from traceback import format_exception
from typing import Any, NamedTuple

from lazyjit.frontend.forms import Unsupported

REFUSALS = (Unsupported, TypeError, ValueError, LookupError, AttributeError, ArithmeticError)

auditing = False  # tests turn it on, so that such a bug cannot pass for a fallback


class RuleBug(AssertionError):
    """A rule raised an error for arguments that NumPy accepts."""


class Declined(NamedTuple):
    """What is kept of a rule's exception, whose frames would keep its lazy values alive."""

    reason: str
    blames: bool  # whether it calls the arguments invalid
    traceback: str = ""


def describe(error: Exception) -> Declined:
    blames = not isinstance(error, Unsupported)
    frames = "".join(format_exception(error)) if blames and auditing else ""
    return Declined(str(error) or type(error).__name__, blames, frames)


def audit(name: str, refusal: Declined) -> None:
    """NumPy has accepted a call that its rule refused."""
    if auditing and refusal.blames:
        raise RuleBug(f"NumPy accepts a call of {name} whose rule raised\n{refusal.traceback}")


def clarified(
    error: Exception, rule: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Exception:
    """The error, or `Unsupported` if the rule merely has no parameter for an argument."""
    if not isinstance(error, TypeError):
        return error
    bind = inspect.signature(rule).bind_partial
    attempts: list[tuple[str, Sequence[Any], dict[str, None]]] = [
        ("so many arguments are", args, {})
    ]
    attempts += [(f"the argument {name!r} is", (), {name: None}) for name in kwargs]
    for subject, positional, named in attempts:
        try:
            bind(*positional, **named)
        except TypeError:
            return Unsupported(f"{subject} not supported")
    return error
