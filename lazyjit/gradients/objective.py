"""An objective with the arguments in which to differentiate it, and one call of that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lazyjit import backends, events, settings
from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyScalar
from lazyjit.frontend.arrays.symbolic import current_value
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import Recorder, current
from lazyjit.gradients import substitutes, unwinding
from lazyjit.gradients.activity import Source
from lazyjit.gradients.segments import origin
from lazyjit.gradients.tape import Tape
from lazyjit.gradients.terms import filled
from lazyjit.ir.nodes import Node

_DEEPEST = 64  # containers; anything deeper may well be a cycle
_LEAK_REMEDY = (
    "write that step with the operations in docs/gradients.md, or move it to after the result "
    "is computed"
)


class Calling(NamedTuple):
    """How Python's own steps are taken: under a tracer's hooks, or plainly."""

    call: Callable[[Function, Sequence[Any], Mapping[str, Any]], Any]
    items: Callable[[Any], Any]  # of a tuple or list in a new list, or of a dict in a new dict
    number: Callable[[Any], Any]  # a lazy value for a stand-in of one, and any other as it is


_PLAINLY = Calling(
    lambda function, args, kwargs: function(*args, **kwargs),
    lambda items: dict(items) if type(items) is dict else list(items),
    boundary.adopt,
)


class _Variable(NamedTuple):
    """An array or a number among the arguments, and the copy of it that the objective gets."""

    given: Any
    copy: Lazy
    source: Source


class _Container(NamedTuple):
    given: Any
    copy: Any
    parts: dict[Any, _Tree]


_Tree = _Container | _Variable


def _rebuilt(kind: type, items: dict[Any, Any]) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items.values())
    return items if kind is dict else list(items.values())


def _variables(tree: _Tree) -> Iterator[_Variable]:
    if isinstance(tree, _Variable):
        yield tree
    else:
        for part in tree.parts.values():
            yield from _variables(part)


def _described(value: Any) -> str:
    value = current_value(value)
    if isinstance(value, np.ndarray):
        shape = f" and shape {value.shape}" if value.ndim else ""
        kind = "an array" if value.__class__ is np.ndarray else f"a {value.__class__.__name__}"
        return f"{kind} of dtype {value.dtype}{shape}"
    return "None" if value is None else f"of type {value.__class__.__name__}"


@dataclass(frozen=True)
class Objective:
    """The positions of the arguments to differentiate in, and whether the value is wanted too."""

    argnums: int | tuple[int, ...]
    gives_value: bool

    def differentiate(
        self, calling: Calling, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Record a call of the function and then its backward pass, on the current recorder."""
        places = self._places(len(args))
        trees: dict[int, _Tree] = {}
        written: set[Source] = set()
        try:
            with Tape(current.recorder, substitutes.substitute) as tape:
                trees = {k: _taken(tape, calling, args[k], f"argument {k}", 0) for k in places}
                variables = [x for tree in trees.values() for x in _variables(tree)]
                given = [trees[k].copy if k in trees else value for k, value in enumerate(args)]
                try:
                    value = calling.call(function, given, kwargs)
                finally:
                    written = {x.source for x in variables if _is_written(tape, x)}
                gradients = _gradients(tape, calling.number(value), trees)
        except Exception:  # as in NumPy, the writes before an error stay
            _write_back(calling, trees.values(), written)
            raise
        _write_back(calling, trees.values(), written)
        gradient = [gradients[k] for k in places]
        answer = tuple(gradient) if type(self.argnums) is tuple else gradient[0]
        return (value, answer) if self.gives_value else answer

    def without_hooks(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Differentiate a function that sees lazy arrays only through NumPy's protocols."""
        if any(isinstance(leaf, Lazy) for leaf in leaves((tuple(args), dict(kwargs)))):
            return self.differentiate(_PLAINLY, function, args, kwargs)
        options = {} if settings.current().enabled else {"backend": backends.REFERENCE}
        with settings.options(**options), Recorder():
            try:
                result = self.differentiate(_PLAINLY, function, args, kwargs)
                lazies = [leaf for leaf in leaves(result) if isinstance(leaf, Lazy)]
                reals = boundary.hand_over(lazies, "the function returns", final=True)
            except Exception:
                boundary.hand_over([], "the function raises", final=True)
                raise
        by_id = dict(zip(map(id, lazies), reals, strict=True))
        return map_leaves(result, lambda leaf: by_id.get(id(leaf), leaf))

    def _places(self, count: int) -> list[int]:
        numbers = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        if not all(-count <= k < count for k in numbers):
            raise TypeError(
                f"argnums={self.argnums} needs more positional arguments than the {count} given"
            )
        return [k % count for k in numbers]


def _taken(tape: Tape, calling: Calling, value: Any, name: str, depth: int) -> Any:
    """Copy an argument, so that it is a variable of its own even if another has its memory."""
    kind = type(value)
    if kind in (tuple, list, dict) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        if depth > _DEEPEST:
            raise ValueError("a differentiated argument is nested too deeply, or holds itself")
        items = calling.items(value)
        pairs = items.items() if kind is dict else enumerate(items)
        parts = {k: _taken(tape, calling, x, f"{name}[{k!r}]", depth + 1) for k, x in pairs}
        return _Container(value, _rebuilt(kind, {k: x.copy for k, x in parts.items()}), parts)
    lazy = calling.number(value)
    if not isinstance(lazy, Lazy) and isinstance(current_value(lazy), float | np.floating):
        lazy = emit.decayed(as_lazy(lazy))
    if not isinstance(lazy, Lazy) or lazy.dtype.kind != "f":
        is_integer = isinstance(number := current_value(lazy), int | np.integer) or (
            isinstance(number, np.ndarray) and number.dtype.kind in "biu"
        )
        remedy = "convert it to float" if is_integer else "pass floats or plain arrays of floats"
        raise TypeError(f"cannot differentiate in {name}, which is {_described(value)}; {remedy}")
    order = lazy._layout.order
    node, source = tape.variable(emit.node_of(lazy, order))
    copy = emit.fresh(node, order)
    layout = layouts.altered(copy._layout, writeable=lazy._layout.writeable)
    return _Variable(value, type(lazy)(copy._storage, layout), source)


def _scalar(tape: Tape, value: Any) -> Node | None:
    """The node of the objective's value, or None if that is a plain number."""
    if isinstance(value, Lazy):
        is_real = not value.ndim and value.dtype.kind == "f"
    else:
        number = current_value(value)
        is_real = type(number) is int or isinstance(number, float | np.floating)
    if not is_real:
        raise TypeError(
            f"a function must return a real scalar to have a gradient, and its result is "
            f"{_described(value)}; return one float, such as a sum"
        )
    lazy = value if isinstance(value, Lazy) else None
    if tape.leak and tape.may_have_leaked_into(lazy):
        raise NotImplementedError(
            f"cannot differentiate past {events.place(tape.leak.site)}, where a value that depends "
            f"on the differentiated argument leaves the graph ({tape.leak.reason}); {_LEAK_REMEDY}"
        )
    return None if lazy is None else emit.node_of(lazy)


def _is_written(tape: Tape, variable: _Variable) -> bool:
    storage = variable.copy._storage
    is_changed = origin(storage.node, tape.activity) != variable.source.serial
    return type(variable.copy) is LazyArray and (is_changed or storage.exposed)


def _gradient(tree: _Tree, slopes: Mapping[Source, Node | None]) -> Any:
    if isinstance(tree, _Container):
        return _rebuilt(type(tree.given), {k: _gradient(x, slopes) for k, x in tree.parts.items()})
    layout = tree.copy._storage.layout
    slope = emit.fresh(slopes[tree.source] or filled(0, layout.extent, layout.dtype), layout.order)
    return emit.decayed(slope) if type(tree.copy) is LazyScalar else slope


def _gradients(tape: Tape, value: Any, trees: Mapping[int, _Tree]) -> dict[int, Any]:
    result = _scalar(tape, value)
    tape.is_recording = False
    sources = [variable.source for tree in trees.values() for variable in _variables(tree)]
    found = unwinding.cotangents(tape, result, sources) if result else [None] * len(sources)
    slopes = dict(zip(sources, found, strict=True))
    return {place: _gradient(tree, slopes) for place, tree in trees.items()}


def _write_back(calling: Calling, trees: Iterable[_Tree], written: set[Source]) -> None:
    """Do to the arguments what the objective did to their copies."""
    for tree in trees:
        if isinstance(tree, _Container):
            _write_back(calling, tree.parts.values(), written)
            _refill(calling, tree)
        elif tree.source in written and tree.copy._layout.writeable:
            calling.number(tree.given)[...] = tree.copy


def _refill(calling: Calling, tree: _Container) -> None:
    if (kind := type(tree.given)) not in (list, dict):
        return
    originals = {id(part.copy): part.given for part in tree.parts.values()}
    now = calling.items(tree.copy)
    now = now if kind is dict else dict(enumerate(now))
    if list(now) != list(tree.parts) or any(now[k] is not x.copy for k, x in tree.parts.items()):
        items = _rebuilt(kind, {k: originals.get(id(x), x) for k, x in now.items()})
        calling.call(kind.clear, [tree.given], {})
        calling.call(dict.update if kind is dict else list.extend, [tree.given, items], {})
