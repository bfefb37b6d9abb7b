"""The hook that reads an attribute, as Python's rules for descriptors and `__getattr__` say."""

from __future__ import annotations

import threading
from contextlib import suppress
from enum import Enum, EnumType
from functools import cached_property
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES, Lazy, LazyFlags
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function
from lazyjit.frontend.concrete.packages import is_entered
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Infix, Literal
from lazyjit.replay.objects import ATOMS, CONTAINERS, LIMITS, MISSING, is_constant, lookup, name_of
from lazyjit.tracing.hooks import containers, fields, subscripts
from lazyjit.tracing.hooks.fields import CachedFunction, is_data_descriptor, is_waiting
from lazyjit.tracing.hooks.fields import is_ordinary as is_ordinary
from lazyjit.tracing.hooks.fields import load as load
from lazyjit.tracing.hooks.handlers import HandledBlock, as_foreseen, foreseen
from lazyjit.tracing.hooks.variables import from_global
from lazyjit.tracing.state.composites import Composite
from lazyjit.tracing.state.iterators import Resumable
from lazyjit.tracing.state.made import Enclosure
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import STAND_INS, Conversion, Symbol
from lazyjit.tracing.state.wrappers import ArrayMethod, HookedIterator, TracedBase, is_tuple

Invoke = Function  # makes a whole call under hooks, as reading a property must

C_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_BINDING = (FunctionType, CachedFunction, *C_METHODS)
_OF_THE_CLASS = (classmethod, staticmethod, ClassMethodDescriptorType)
_FIELD = type(vars(ArrayMethod)["name"])  # of a named tuple
_OBJECTS_CLASS = vars(object)["__class__"]
_OF_THE_TYPE = ("dtype", "ndim", "shape", "size")  # a scalar's value does not decide these
_OPAQUE = (Composite, ArrayMethod, HookedIterator)  # their attributes are not the real ones'
_FLAGS = {"contiguous": "c_contiguous", "fortran": "f_contiguous"}
_LABELS = ("__name__", "__qualname__", "__module__", "__doc__")
# What a function that the trace made shares with code outside it.
_SHARED_BY_FUNCTIONS = ("__builtins__", "__closure__", "__code__", "__globals__")


def is_generator(value: Any) -> bool:
    """Whether it is one of NumPy's random generators, whose methods `draws` calls."""
    is_random = str(type(value).__module__).startswith("numpy.random.")
    return is_random and type(value) in (np.random.Generator, np.random.RandomState)


def example_of(value: Any) -> Any:
    """A real object that has the same attributes as an atom or a stand-in, or MISSING."""
    if type(value) not in STAND_INS:
        return value if type(value) in ATOMS else MISSING
    kind = containers.real_type(value)
    if kind is np.ndarray:
        return np.empty((0,) * value.ndim, value.dtype)
    return kind() if kind in SCALAR_TYPES and kind is not np.void else MISSING


def attribute(session: Session, invoke: Invoke, holder: Any, name: str) -> Any:
    kind = type(holder)
    if name == "__class__" and kind in STAND_INS:
        return containers.real_type(holder)
    if kind in LAZY_TYPES:
        value = session.adapter.apply(getattr, (holder, name), {}) if name == "flat" else MISSING
        value = _of_lazy(holder, name) if value is MISSING else value
    elif session.is_over:
        value = MISSING
    elif kind is ModuleType or (issubclass(kind, ModuleType) and _is_variable(holder, name)):
        value = _of_module(session, invoke, holder, name)
    elif (value := session.adapter.apply(getattr, (holder, name), {})) is not MISSING:
        return value
    elif kind in _OPAQUE or (issubclass(kind, Enclosure) and kind is not Resumable):
        pass
    elif kind is LazyFlags:
        value = getattr(holder, _FLAGS.get(name, name))
    elif kind is Symbol and name in _OF_THE_TYPE:
        value = foreseen(getattr, holder.value, name)
    elif kind is Symbol or kind is Conversion:
        _raise_if_lacking(holder, name)
        value = getattr(containers.as_data(session, holder), name)
    elif kind in CONTAINERS and name.startswith("__") and name != "__class__":
        # Python's own bound special method would take the container away unseen.
        found = foreseen(getattr, kind(), name) and lookup(kind, name)
        value = MethodType(found, holder) if type(found) in C_METHODS else MISSING
    elif kind is np.ufunc and (id(getattr(holder, "__dict__", None)), name) in session.stores:
        value = MISSING
    elif kind in ATOMS or kind in CONTAINERS or kind in LIMITS or kind in (slice, np.ufunc):
        value = _unshared(foreseen(getattr, holder, name))
    elif kind is super:
        value = _of_super(session, invoke, holder, name)
    elif issubclass(kind, type):
        value = _of_type(session, invoke, holder, name)
    elif issubclass(kind, Enum) and name in ("name", "value"):
        value = load(session, holder, f"_{name}_")
    elif kind is MethodType:
        value = _of_method(session, invoke, holder, name)
    elif kind is Resumable:
        found = lookup(holder.kind, name) if holder.kind is GeneratorType else MISSING
        value = MethodType(found, holder) if type(found) in C_METHODS else MISSING
    elif name in _LABELS and is_constant(holder) and not isinstance(holder, ModuleType | Enum):
        value = foreseen(getattr, holder, name)
    elif issubclass(kind, threading.local):
        value = _of_thread(session, invoke, holder, name)
    else:
        value = _of_instance(session, invoke, holder, name)
    if value is MISSING:
        return session.foreign(getattr, f"it reads {name_of(holder)}.{name}", holder, name)
    return value


def _raise_if_lacking(stand_in: Any, name: str) -> None:
    is_lacking = lookup(containers.real_type(stand_in), name) is MISSING
    if is_lacking and (example := example_of(stand_in)) is not MISSING:
        foreseen(getattr, example, name)


def _of_lazy(array: Lazy, name: str) -> Any:
    found = getattr(array.__class__, name, MISSING)
    if found is MISSING:
        _raise_if_lacking(array, name)
    elif not name.startswith("__"):
        is_method = type(found) in C_METHODS
        return ArrayMethod(array, name) if is_method else _unshared(getattr(array, name))
    elif name == "__array_namespace__":
        return MethodType(found, array)
    return MISSING


def _unshared(value: Any) -> Any:
    """Copy a tuple: inputs are known by id, and NumPy's own `shape` tuple could be one."""
    return (*value,) if type(value) is tuple else value


def _is_variable(module: ModuleType, name: str) -> bool:
    """Whether a module of a class of its own gives one of its global variables under a name."""
    kind = type(module)
    is_plain = lookup(kind, "__getattribute__") is vars(ModuleType)["__getattribute__"]
    return is_plain and lookup(kind, name) is MISSING and name in vars(module)


def _of_module(session: Session, invoke: Invoke, module: ModuleType, name: str) -> Any:
    namespace = vars(module)
    found = namespace.get(name, MISSING)
    if (place := (id(namespace), name)) in session.stores:
        found = session.stores[place].value
    if found is not MISSING:
        return from_global(session, found, namespace, name)
    if hasattr(ModuleType, name):
        return ModuleType if name == "__class__" else MISSING
    fallback = namespace.get("__getattr__")
    if fallback and module.__name__.partition(".")[0] == "numpy":
        with suppress(AttributeError):  # it imports a submodule on first use
            if getattr(module, name) is namespace.get(name):
                return from_global(session, namespace[name], namespace, name)
            return MISSING
    elif fallback and not is_entered(fallback):
        return MISSING
    for lacking in (name, "__getattr__")[: 1 if fallback else 2]:
        is_absent = Infix("not in", (Literal(lacking), Literal(namespace)))
        session.attempt.require(ir.Holds(is_absent, f"has gained {lacking}", Literal(module)))
    if is_entered(fallback):
        return invoke(from_global(session, fallback, namespace, "__getattr__"), name)
    try:
        return getattr(module, name)
    except AttributeError as error:
        as_foreseen(error)


def _of_method(session: Session, invoke: Invoke, method: MethodType, name: str) -> Any:
    if name in ("__func__", "__self__"):
        return load(session, method, name)
    if name != "__doc__" and lookup(MethodType, name) is not MISSING:
        return MethodType if name == "__class__" else MISSING
    return attribute(session, invoke, load(session, method, "__func__"), name)


def _of_type(session: Session, invoke: Invoke, kind: type, name: str) -> Any:
    meta = type(kind)
    if isinstance(kind, EnumType) and name in kind.__members__:
        return kind.__members__[name]
    if name in ("__name__", "__qualname__", "__module__", "__mro__", "__bases__", "__class__"):
        is_types = lookup(meta, name) is lookup(type, name) or name == "__module__"
        return _unshared(getattr(kind, name)) if is_types else MISSING
    if lookup(meta, "__getattribute__") is not type.__getattribute__:
        return MISSING
    if name == "__dict__":  # a new proxy each time, which shows every change
        session.as_constant(proxy := vars(kind), f"vars({kind.__name__})")
        return proxy
    found = lookup(kind, name)
    if name == "__doc__" and (found is None or type(found) is str):
        return load(session, kind, name)
    if is_data_descriptor(lookup(meta, name)):
        return MISSING
    if found is MISSING:
        if lookup(meta, name) is not MISSING or lookup(meta, "__getattr__") is not MISSING:
            return MISSING
        fields.require_definition(session, kind, name)
        return foreseen(getattr, kind, name)
    if is_entered(lookup(type(found), "__get__")) and not isinstance(found, TracedBase):
        descriptor = fields.definition(session, kind, name)
        return invoke(load(session, type(found), "__get__"), descriptor, None, kind)
    is_simple = type(found) in (*_BINDING, *_OF_THE_CLASS, property, MemberDescriptorType)
    if is_simple or isinstance(found, TracedBase) or not hasattr(type(found), "__get__"):
        return load(session, kind, name)
    return MISSING


def _of_thread(session: Session, invoke: Invoke, holder: Any, name: str) -> Any:
    """An attribute of a `threading.local`, which a replay reads in its own thread."""
    kind, place = type(holder), (id(holder), name)
    if not is_per_thread(kind, name):
        return kind if name == "__class__" else MISSING
    if place in session.stores:
        return session.stored(place, holder)
    origin = session.locate(holder)
    if (value := getattr(holder, name, MISSING)) is MISSING:
        containers.require_hasattr(session, origin, name, False, f"has gained {name}")
        return foreseen(getattr, holder, name)
    held = session.recall(place, value)
    return session.load(place, value, ir.Attribute(origin, name)) if held is MISSING else held


def is_per_thread(kind: type, name: str) -> bool:
    """Whether an attribute of a `threading.local` is only a stored value."""
    own = ("__getattribute__", "__setattr__", "__getattr__")
    is_plain = all(lookup(kind, method) is lookup(threading.local, method) for method in own)
    return is_plain and name != "__dict__" and not hasattr(type(lookup(kind, name)), "__get__")


def _of_instance(session: Session, invoke: Invoke, holder: Any, name: str) -> Any:
    kind = type(holder)
    if not is_ordinary(kind):
        is_entering = is_entered(lookup(kind, "__getattribute__"))
        if not is_entering or lookup(kind, "__getattr__") is not MISSING:
            return MISSING
        return invoke(load(session, kind, "__getattribute__"), holder, name)
    if (fallback := lookup(kind, "__getattr__")) is MISSING:
        return of_object(session, invoke, holder, name)
    found = lookup(kind, name)
    is_stored = name in fields.namespace_of(holder) or is_waiting(session, holder, name)
    if not is_entered(fallback):  # it must be sure not to be asked
        is_sure = type(found) in (*_BINDING, *_OF_THE_CLASS) or found is _OBJECTS_CLASS
        is_sure |= found is not MISSING and not hasattr(type(found), "__get__")
        is_sure |= is_stored and not is_data_descriptor(found)
        return of_object(session, invoke, holder, name) if is_sure else MISSING
    if found is MISSING and not is_stored:  # the usual case needs no handler
        require_absent(session, holder, name)
        return invoke(load(session, kind, "__getattr__"), holder, name)
    session.recorder.raise_pending_errors()
    with suppress(AttributeError), HandledBlock(session):
        return of_object(session, invoke, holder, name)
    return invoke(load(session, kind, "__getattr__"), holder, name)


def require_absent(session: Session, holder: Any, name: str) -> None:
    fields.require_definition(session, type(holder), name)
    if type(holder).__dictoffset__ and holder in session.outside:
        session.locate(holder)
    fields.require_lacking(session, holder, name)


def of_object(session: Session, invoke: Invoke, holder: Any, name: str) -> Any:
    """What `object.__getattribute__` gives, or MISSING if it would run foreign code."""
    kind = type(holder)
    found = lookup(kind, name)
    if found is _OBJECTS_CLASS:
        return kind
    if issubclass(kind, np.ndarray) and callable(found):
        subscripts.count_left_to_numpy(name, holder)
    if is_generator(holder) and callable(found):
        return getattr(holder, name)
    if type(found) is _FIELD and is_tuple(kind):
        return containers.element(session, holder, kind._fields.index(name))
    is_own = fields.is_own(session, holder)
    if type(found) in (MemberDescriptorType, GetSetDescriptorType):
        is_stored = type(found) is MemberDescriptorType or name == "__dict__"
        if kind is FunctionType:
            is_stored = not (is_own and name in _SHARED_BY_FUNCTIONS)
        if is_stored and (is_waiting(session, holder, name) or _has_field(found, holder)):
            return load(session, holder, name)
        return foreseen(object.__getattribute__, holder, name) if is_stored and is_own else MISSING
    if is_data_descriptor(found) and not hasattr(type(found), "__get__"):
        return MISSING  # a validator, which leaves reading to the object's own dict
    if not is_data_descriptor(found):
        if name in fields.namespace_of(holder) or is_waiting(session, holder, name):
            return load(session, holder, name)
        if found is MISSING:
            require_absent(session, holder, name)
            fields.require_definition(session, kind, "__getattr__")
            return foreseen(object.__getattribute__, holder, name)
        fields.require_lacking(session, holder, name)
    return _of_class(session, invoke, holder, name)


def _has_field(descriptor: Any, holder: Any) -> bool:
    with suppress(AttributeError):
        descriptor.__get__(holder)
        return True
    return False


def _of_super(session: Session, invoke: Invoke, proxy: Any, name: str) -> Any:
    holder, after, kind = proxy.__self__, proxy.__thisclass__, proxy.__self_class__
    if kind is None or name == "__class__" or not (kind is holder or kind is type(holder)):
        return MISSING
    if (found := lookup(kind, name, after)) is MISSING:
        fields.definition(session, kind, name, after)
        return foreseen(getattr, super(after, kind), name)
    if kind is not holder:
        return _of_class(session, invoke, holder, name, after)
    is_simple = type(found) in (*_BINDING, *_OF_THE_CLASS, BuiltinFunctionType)
    return _inherited(session, kind, name, after) if is_simple else MISSING


def _inherited(session: Session, kind: type, name: str, after: type) -> Any:
    origin, raw = session.origin(kind), getattr(super(after, kind), name)
    source = origin and ir.Attribute(Computed(Literal(super), (Literal(after), origin)), name)
    place = id(after), (id(kind), name)
    held = session.recall(place, raw)
    return session.load(place, raw, source) if held is MISSING else held


def _of_class(
    session: Session, invoke: Invoke, holder: Any, name: str, after: type | None = None
) -> Any:
    """An attribute that an object gets from its class, or from the bases that follow `after`."""
    kind = type(holder)
    found = lookup(kind, name, after)
    binds = type(found) in _BINDING or isinstance(found, TracedBase)
    if type(found) is cached_property and after is None:
        if not fields.can_store(kind, name) or found.attrname != name:
            return MISSING
        value = invoke(load(session, fields.definition(session, kind, name), "func"), holder)
        fields.store(session, holder, name, value)
        return value
    if not binds and is_entered(lookup(type(found), "__get__")):
        descriptor = fields.definition(session, kind, name, after)
        return invoke(load(session, type(found), "__get__"), descriptor, holder, kind)
    is_simple = type(found) in (property, *_OF_THE_CLASS)
    if not (binds or is_simple or not hasattr(type(found), "__get__")):
        return MISSING
    if is_data_descriptor(lookup(type(kind), name)):  # as for `__doc__` and `__module__`
        is_plain = not hasattr(type(found), "__get__")
        return fields.definition(session, kind, name, after) if is_plain else MISSING
    if after is None:
        value = load(session, kind, name)
        if binds or type(found) is staticmethod:  # read from the class, the two look alike
            fields.require_definition(session, kind, name)
    else:
        value = _inherited(session, kind, name, after)
    if type(found) is property:
        getter = load(session, value, "fget")
        return MISSING if getter is None else invoke(getter, holder)
    return MethodType(value, holder) if binds else value


def has_attribute(session: Session, holder: Any, name: str) -> Any:
    """Whether an object has an attribute, or MISSING if only reading it can tell."""
    kind = type(holder)
    if kind in ATOMS or kind in CONTAINERS:
        return hasattr(holder, name)
    if kind in STAND_INS:
        real = containers.real_type(holder)
        is_open = real is np.memmap or kind is Composite
        return MISSING if is_open else lookup(real, name) is not MISSING
    if kind is Resumable:
        return lookup(holder.kind, name) is not MISSING
    found = lookup(kind, name)
    if kind in _OPAQUE or issubclass(kind, Enclosure):
        return MISSING
    if not is_ordinary(kind) or lookup(kind, "__getattr__") is not MISSING:
        return MISSING
    if hasattr(type(found), "__get__") and type(found) not in (*_BINDING, MemberDescriptorType):
        return MISSING
    if is_waiting(session, holder, name):
        return True
    outcome = hasattr(holder, name)
    if holder in session.outside or session.origin(holder):
        complaint = f"has {'lost' if outcome else 'gained'} {name}"
        containers.require_hasattr(session, session.locate(holder), name, outcome, complaint)
    else:
        fields.require_definition(session, kind, name)
    return outcome
