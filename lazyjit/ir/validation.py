"""The switch for the checks that graphs, plans and replays are well formed, and their error.

They look for faults in lazyjit and cost compile time, so only the tests and the fuzzer run them.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

enabled = os.environ.get("LAZYJIT_VALIDATE_IR") == "1"


class InvalidIR(AssertionError):
    """A pass made something that breaks a rule of its IR."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidIR(message)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Have an error inside say which part of the IR it is in."""
    try:
        yield
    except InvalidIR as error:
        raise InvalidIR(f"{where}: {error}") from None
