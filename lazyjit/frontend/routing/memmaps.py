"""Which results have the class `np.memmap`. NumPy gives it to many copies, which map no file."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lazyjit.frontend.arrays.proxies import LazyArray
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.sliding import SlidingViewer
from lazyjit.frontend.refusals import Unsupported

# Their new array has the class of their first operand.
_INHERITING = frozenset(
    "argmax argmin argpartition argsort astype copy empty_like flatten full_like nan_to_num "
    "nanargmax nanargmin ones_like partition ravel repeat reshape roll sort take tile "
    "unpackbits zeros_like".split()
)
# With these it depends on more than that.
_IRREGULAR = frozenset(
    "around choose convolve correlate dot gradient imag inner meshgrid multi_dot round "
    "tensordot".split()
)


def is_memmap(value: object) -> bool:
    """Whether a lazy or real array is of that class."""
    if type(value) is not LazyArray:
        return type(value) is np.memmap
    storage = value._storage
    if not storage.is_memmap:
        return False
    _, viewers = boundary.derivation(value)
    array = storage.base
    if type(array) is not np.memmap:
        layout = storage.layout
        array = as_strided(np.empty(1, layout.dtype), layout.shape, layout.strides)
        array = array.view(np.memmap)  # it is never read
    for viewer in viewers:
        array = viewer.at(array, 0) if type(viewer) is SlidingViewer else viewer(array)
    return type(array) is np.memmap


def classify(name: str, function: Function, arguments: object, outcome: object) -> None:
    """Give a rule's new arrays the class that NumPy would, or else refuse."""
    operands = list(leaves(arguments))
    if (name not in _INHERITING and name not in _IRREGULAR) or not any(map(is_memmap, operands)):
        return
    given = [x._storage for x in operands if type(x) is LazyArray]
    for result in leaves(outcome):
        if type(result) is LazyArray and result._storage not in given:
            if name in _IRREGULAR:
                raise Unsupported("the result may be a memmap")
            result._storage.is_memmap = function is not np.copy and is_memmap(operands[0])
