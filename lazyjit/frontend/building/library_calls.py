"""Pure NumPy calls whose results have known shapes, as steps of the plan and not graph breaks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from functools import lru_cache, partial
from itertools import accumulate
from math import prod
from typing import Any, TypeVar

import numpy as np

from lazyjit.backends import threads
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS, Axes
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.arrays.symbolic import specialised
from lazyjit.frontend.building import checks, emit, watches
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function, supported
from lazyjit.frontend.pending import folding
from lazyjit.frontend.refusals import Unsupported, unless_it_warns
from lazyjit.ir import builder
from lazyjit.ir.faults import Watch
from lazyjit.ir.nodes import Call, Primitive, Shape
from lazyjit.ir.scalar import DType
from lazyjit.structs import TupleStruct

T = TypeVar("T")

# With fewer elements than this, a step costs less than recording and compiling its long formula.
FEWEST_FUSED = 1024
# Sorting or transforming this many elements takes several times as long as starting a thread.
FEWEST_PER_THREAD = 1 << 16


class Invocation(TupleStruct):
    """A NumPy function with its keyword arguments."""

    function: Function
    options: tuple[tuple[str, Hashable], ...]
    spelling: str  # tells apart options that compare equal, as 1 and 1.0 do

    @property
    def name(self) -> str:
        return self.function.__name__.lstrip("_")

    def __call__(self, *arrays: np.ndarray, **more: Any) -> Any:
        return self.function(*arrays, **dict(self.options), **more)


def constant(value: Any) -> Any:
    if type(value) in (list, tuple, range):
        return tuple(map(constant, value))
    value = specialised(value)
    if isinstance(value, Lazy) and (known := folding.folded(value)) is not None:
        return tuple(known) if known.ndim == 1 else constant(known[()])
    if value is not None and type(value) is not str and type(value) not in SCALAR_TYPES:
        raise Unsupported("an option must be a constant")
    return value


def invocation(function: Function, **options: object) -> Invocation:
    items = tuple((name, constant(value)) for name, value in options.items())
    return Invocation(function, items, repr(items))


@lru_cache(CACHED_LAYOUTS)
def _trial(call: Invocation, *operands: tuple[DType, int]) -> Any:
    ones = (np.ones((1,) * rank, dtype) for dtype, rank in operands)
    with np.errstate(all="ignore"):
        return unless_it_warns(call.function, *ones, **dict(call.options))


def trial(call: Invocation, arrays: Sequence[Lazy]) -> Any:
    """The result for single elements of these dtypes and ranks. NumPy also vets the options."""
    if not all(array.size for array in arrays):
        raise Unsupported("an operand is empty")
    return _trial(call, *((array.dtype, array.ndim) for array in arrays))


def _copy_in(target: np.ndarray, call: Invocation, *operands: np.ndarray) -> None:
    target[...] = call(*operands)


def with_out(target: np.ndarray, call: Invocation, *operands: np.ndarray) -> None:
    call(*operands, out=target)


def in_place(target: np.ndarray, call: Invocation, operand: np.ndarray) -> None:
    """For a function whose method of the same name works in place."""
    target[...] = operand
    getattr(target, call.function.__name__)(**dict(call.options))


def _run(out: np.ndarray, *rest: Any) -> None:
    *operands, call, fill, axes, free = rest
    target, count = out.transpose(axes), 1
    if free is not None:
        count = min(threads.count(), target.shape[free], operands[0].size // FEWEST_PER_THREAD)
    if count < 2:
        fill(target, call, *operands)
        return
    targets, parts = (np.array_split(array, count, free) for array in (target, *operands))
    in_threads([partial(fill, x, call, part) for x, part in zip(targets, parts, strict=True)])


def in_threads(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Run jobs that release the GIL side by side, the first on this thread."""
    if len(jobs) == 1:
        return [jobs[0]()]
    from concurrent.futures import ThreadPoolExecutor  # it imports `logging`

    with ThreadPoolExecutor(len(jobs) - 1) as pool:
        # Each in this thread's error state, which is what collects the faults.
        others = [pool.submit(copy_context().run, job) for job in jobs[1:]]
        return [jobs[0](), *(other.result() for other in others)]


def _watch(call: Invocation, arrays: Sequence[Lazy]) -> Watch | None:
    return watches.of_call(call.name) if any(x.dtype.kind in "fc" for x in arrays) else None


def step(
    call: Invocation,
    arrays: Sequence[Lazy],
    shape: Shape,
    order: Axes | None = None,
    *,
    tried: Invocation | None = None,
    fill: Callable[..., None] = _copy_in,
    along: Axes | None = None,
    **properties: bool,
) -> Any:
    """Record a call that cannot fail. `tried` stands in for it on single elements.

    If it works only `along` some axes of its one operand, and keeps them all, threads share it.
    The `properties` are those of its `Primitive`.
    """
    dtype = supported(trial(tried or call, arrays).dtype)
    order, first = order or layouts.c_order(len(shape)), arrays[0]
    others = [k for k in first._layout.order if along and k not in along and first.shape[k] > 1]
    is_shared = bool(others) and first.size >= 2 * FEWEST_PER_THREAD
    free = others[0] - first.ndim if is_shared else None
    reuses = fill is in_place and order == layouts.c_order(len(shape))
    primitive = Primitive(call.name, _run, uses_threads=is_shared, **properties)
    op = Call(primitive, (call, fill, layouts.inverse(order), free), _watch(call, arrays), reuses)
    node = builder.node(op, tuple(map(emit.node_of, arrays)), layouts.permute(shape, order), dtype)
    return emit.decayed(emit.fresh(node, order))


def _pack_or_flag(out: np.ndarray, *rest: Any) -> None:
    """Pack the results into `out`, and then whether the call succeeded: a plan cannot stop."""
    *operands, call = rest
    try:
        results = call(*operands)
    except ValueError:  # LinAlgError is one
        out[:] = 0
    else:
        np.concatenate(results if isinstance(results, tuple) else [results], None, out[:-1])
        out[-1] = 1


def fallible(call: Invocation, arrays: Sequence[Lazy], error: Exception, *shapes: Shape) -> Any:
    """Record a call that may raise this error. It gives one result, or a named tuple of them."""
    example = trial(call, arrays)
    examples = example if isinstance(example, tuple) else (example,)
    dtypes = [supported(result.dtype) for result in examples]
    starts = [0, *accumulate(map(prod, shapes))]
    op = Call(Primitive(call.name, _pack_or_flag), (call,), _watch(call, arrays))
    operands, widest = tuple(map(emit.node_of, arrays)), np.result_type(*dtypes)
    packed = emit.fresh(builder.node(op, operands, (starts[-1] + 1,), widest))
    checks.require(packed[-1] != 0, type(error), str(error))
    results = []
    for start, shape, dtype in zip(starts, shapes, dtypes, strict=False):
        part = packed[start : start + prod(shape)].reshape(shape)
        results.append(emit.decayed((part if dtype == widest else part.real).copy()))
    return type(example)(*results) if isinstance(example, tuple) else results[0]
