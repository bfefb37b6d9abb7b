"""What the user can do about each cause of a fallback or a graph break."""

from __future__ import annotations

from enum import Enum


class Remedy(Enum):
    BRANCH = (
        "choose with np.where(condition, a, b) in place of if, and, or, min and max; test a "
        "loop for convergence only every few turns"
    )
    READ = "keep the value as an array, and convert it after the call or in the return statement"
    PRINT = "print outside the traced function"
    FOREIGN = "nothing fuses across it; call it before or after the traced function if you can"
    LABELLED = (
        "nothing fuses across it; do it before or after the arithmetic, and see docs/labelled.md "
        "for what fuses"
    )
    LONG_LOOP = "trace the body of the long loop, and loop outside it"
    MEMORY = "nothing is needed: it keeps the loop's memory near NumPy's"
    HANDLER = "move the indexing out of the try or with block"
    OVERLAP = "pass one array and slice it inside the function"
    LENGTH = "np.where(mask, a, b) and reductions with where=mask keep the shape known"
    OTHER_BREAK = "nothing fuses across a break; move it to the end of the function, or out of it"
    DTYPE = (
        "convert the array to a bool, integer, float or complex dtype of at most 64 bits a part, "
        "before the call"
    )
    OPERAND = (
        "work on whole arrays in place of a Python callback, and pass plain arrays in place of "
        "subclasses"
    )
    LAYOUT = "pass a copy of the array (array.copy()), which is aligned and contiguous"
    ERRSTATE = "set np.errstate to 'ignore' or 'warn' around this line"
    NO_RULE = (
        "write it with the operations in docs/operations.md, or compute it outside the function "
        "and pass it in"
    )
    OTHER_FALLBACK = (
        "the operation compiles, but not in this form; change that, or compute it outside the "
        "function and pass it in"
    )

    def of(self, text: str) -> Reason:
        reason = Reason(text)
        reason.remedy = self.value
        return reason


class Reason(str):
    """The text of a reason, with its remedy. A plain string gets the general one."""

    remedy: str


def remedy_for(reason: str, otherwise: str) -> str:
    return reason.remedy if isinstance(reason, Reason) else otherwise
