"""`print`, logging and `warnings.warn` as steps of a replay.

A replay reads all of its inputs first. So this holds only for streams and handlers that are not the
user's own classes, which cannot be changing what the function reads.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from lazyjit import frontend, lines
from lazyjit.events import Site
from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.concrete.packages import is_installed
from lazyjit.lines import caller_at
from lazyjit.remedies import Remedy
from lazyjit.replay import ir
from lazyjit.replay.codegen import REPLAY_FILE
from lazyjit.replay.ir import Computed, Infix, Literal, Local
from lazyjit.replay.objects import ATOMS, MISSING, is_constant
from lazyjit.tracing.hooks import attributes, printing
from lazyjit.tracing.hooks.containers import as_data, opened, real_type
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state.performer import real_operand
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Conversion, Symbol, read

_TRACER = os.path.dirname(os.path.dirname(__file__))
_OUR_FILES = (os.path.dirname(_TRACER) + os.sep, REPLAY_FILE)
_ROOT_FILE = os.path.join(_TRACER, "traced_call.py")  # the frames past it are the caller's
_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
_AS_IT_IS, _CONVERSIONS = -1, {"s": str, "r": repr, "a": ascii}
_DEEPEST = 3  # of the lists and tuples that are shown


def call(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Make a call that only says something. Gives MISSING for any other, or to leave it foreign."""
    if function is print:
        return _print(session, args, kwargs)
    if function is warnings.warn:
        return _warn(session, args, kwargs)
    inner = function.__func__ if type(function) is MethodType else function
    if type(inner) is FunctionType and inner.__module__ == "logging":
        return _log(session, function, inner, args, kwargs)
    return MISSING


class Template:
    """Starts the tuple that stands for an f-string: each part's value, conversion and format.

    It is made only as an argument of a call that may be one of ours, and is spelled out otherwise.
    """


def template(*parts: tuple[Any, int, str]) -> tuple[Any, ...]:
    return (Template, *chain.from_iterable(parts))


def field(session: Session, value: Any, conversion: int, spec: str) -> tuple[Any, int, str]:
    """One part of a template. A number stays as it is, so that a replay can show another."""
    is_number = type(value) in (Symbol, Conversion, LazyScalar) and not spec.endswith("c")
    if is_number and session.attempt.replayable:
        _text(real_type(value)(), conversion, spec)  # it raises if the format is wrong
        return value, conversion, spec
    return _text(printing.formatted(session, value), conversion, spec), _AS_IT_IS, ""


def _text(value: object, conversion: int, spec: str) -> str:
    return format(value if conversion == _AS_IT_IS else _CONVERSIONS[chr(conversion)](value), spec)


def _is_template(value: Any) -> bool:
    return type(value) is tuple and bool(value) and value[0] is Template


def _joined(value: Any, real: Function = lambda part: part) -> Any:
    if not _is_template(value):
        return value
    return "".join(map(_text, map(real, value[1::3]), value[2::3], value[3::3]))


def spelled(session: Session, value: Any) -> Any:
    """A template's text. Any other value is kept."""
    return _joined(value, partial(printing.formatted, session))


def _is_foreign_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    if kind.__module__ in sys.builtin_module_names:
        return True
    return (file := getattr(module, "__file__", None)) is not None and is_installed(file)


def _is_foreign(part: object) -> bool:
    """Whether calling it, or its methods, runs none of the user's code."""
    if type(part) is FunctionType:
        return is_installed(part.__code__.co_filename)
    if type(part) is MethodType:
        return _is_foreign(part.__func__)
    return type(part) is not partial and _is_foreign_class(
        part if isinstance(part, type) else type(part)
    )


def _stdout_type() -> type:
    return type(sys.stdout)


def _print(session: Session, args: Arguments, kwargs: Keywords) -> Any:
    named = dict(kwargs)
    stream = named.pop("file", None)
    if not _is_foreign_class(type(sys.stdout if stream is None else stream)):
        return MISSING
    if stream is None:
        session.attempt.require_setting(_stdout_type, "prints to another kind of stream")
        return _say(session, print, "print", args, named)
    if type(origin := session.origin(stream)) is not Local:
        return MISSING
    return _say(session, _print_to, "print", args, named, owner=(origin, stream))


def _print_to(stream: Any, /, *args: Any, **kwargs: Any) -> None:
    print(*args, **kwargs, file=stream)


def _warn(session: Session, args: Arguments, kwargs: Keywords) -> Any:
    names = ("message", "category", "stacklevel")
    named = dict(zip(names, args, strict=False)) | kwargs
    level = as_data(session, named.pop("stacklevel", 1))
    is_usual = len(named) == len(args) + len(kwargs) - (len(args) > 2 or "stacklevel" in kwargs)
    if not (is_usual and named.keys() <= set(names) and type(level) is int):
        return MISSING
    said = MISSING
    if _shows_warnings_as_usual():
        session.attempt.require_setting(_shows_warnings_as_usual, "shows warnings in its own way")
        said = _say(session, warnings.warn, "warnings.warn", (), named, level=level)
    if said is MISSING:
        # As foreign code, it would count the tracer's frames among its levels.
        reason = Remedy.PRINT.of("warnings.warn() cannot be traced")
        values = session.hand_over([spelled(session, value) for value in named.values()], reason)
        given = dict(zip(named, values, strict=True))
        said = session.returned(_speak(max(level, 1), warnings.warn, **given))
    return said


def _shows_warnings_as_usual() -> bool:
    show = warnings.showwarning
    is_logged = getattr(show, "__module__", None) == "logging"  # by handlers of any kind
    return not is_logged and _is_foreign(show) and _is_foreign(warnings.formatwarning)


def _has_foreign_handlers(logger: Any) -> bool:
    parts = [sys.modules["logging"].getLogRecordFactory()]
    while logger:
        parts += logger.filters
        for handler in logger.handlers:
            parts += handler, handler.formatter, vars(handler).get("stream"), *handler.filters
        logger = logger.parent
    return all(map(_is_foreign, parts))


def _is_set_up_anew(session: Session) -> bool:
    """Whether a waiting store, such as `logger.disabled = True`, may change what is said."""
    holders = (store.holder for store in session.stores.values())
    return any(
        type(holder) is ModuleType
        or any(base.__module__ in ("logging", "_io") for base in type(holder).__mro__)
        for holder in holders
    )


def _log(
    session: Session, function: Any, inner: FunctionType, args: Arguments, kwargs: Keywords
) -> Any:
    logging, attempt, name = sys.modules["logging"], session.attempt, inner.__name__
    if inner is logging.getLogger and not kwargs and all(type(value) is str for value in args):
        session.require_identity(inner)
        session.as_constant(logger := inner(*args), "a logger")  # it is the same one for good
        return logger
    if function is inner:  # one of the module's, which gives the root a handler if it has none
        logger = logging.root
        if vars(logging).get(name) is not inner or not logger.handlers:
            return MISSING
        origin = session.as_constant(logger, "the root logger")
        attempt.require(ir.Holds(ir.Attribute(origin, "handlers"), "has no handler now", origin))
    else:
        logger = attributes.load(session, function, "__self__")
        attributes.load(session, function, "__func__")
    is_plain = type(logger) in (logging.Logger, logging.RootLogger)
    if _is_set_up_anew(session):
        return MISSING
    if not is_plain or not (name in _LEVELS or (name in ("log", "isEnabledFor") and args)):
        return MISSING
    if type(level := _LEVELS.get(name) or as_data(session, args[0])) is not int:
        return MISSING
    session.require_identity(inner)
    where, is_enabled = session.locate(logger), logger.isEnabledFor(level)
    now = Computed(Literal(logging.Logger.isEnabledFor), (where, Literal(level)))
    attempt.require(
        ir.Holds(now if is_enabled else Infix("not", (now,)), "has another level", where)
    )
    if name == "isEnabledFor" or not is_enabled:
        return is_enabled if name == "isEnabledFor" else None
    named = dict(kwargs)
    depth = as_data(session, named.pop("stacklevel", 1))
    if named or type(depth) is not int or not _has_foreign_handlers(logger):
        return MISSING
    is_same = Computed(Literal(_has_foreign_handlers), (where,))
    attempt.require(ir.Holds(is_same, "has a handler or a filter of the program's own", where))
    method = getattr(logging.Logger, name)
    return _say(session, method, name, args, {}, level=depth, owner=(where, logger))


def _shown(session: Session, value: Any, depth: int = 0) -> Any:
    """A copy of a value whose text needs none of the user's code, or MISSING."""
    kind = type(value)
    if kind in ATOMS or kind in LAZY_TYPES or kind is Symbol or kind is Conversion:
        return read(value)
    if is_constant(value):
        return as_data(session, value)
    if kind not in (list, tuple) or depth >= _DEEPEST:
        return MISSING
    items = [_shown(session, item, depth + 1) for item in opened(session, value)]
    return MISSING if any(item is MISSING for item in items) else kind(items)


def _callers() -> Iterator[tuple[Site, bool]]:
    """The program's frames, innermost first, and whether each is outside the traced call."""
    frame: FrameType | None = sys._getframe()
    is_outside = False
    while frame:
        code = frame.f_code
        is_outside |= code.co_filename == _ROOT_FILE
        # What `caller_at` calls only stands for a line further out.
        is_stand_in = frame.f_back is not None and frame.f_back.f_code.co_filename == lines.__file__
        if not (is_stand_in or code.co_filename.startswith(_OUR_FILES)):
            yield Site(code.co_name, code.co_filename, frame.f_lineno), is_outside
        frame = frame.f_back


def _speak(place: Site | int | None, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Make a call from a line, or from the frame at a level, not counting ours."""
    if isinstance(place, int):
        *_, (place, _) = islice(_callers(), place)
    call = partial(function, *map(_joined, args), **{key: _joined(x) for key, x in kwargs.items()})
    return caller_at(place)(call) if place else call()


def _say(
    session: Session,
    function: Function,
    name: str,
    args: Arguments,
    kwargs: Keywords,
    *,
    level: int | None = None,
    owner: tuple[ir.Ref, Any] | None = None,
) -> Any:
    """Make the call, from the frame at a `level` if it looks at one, and on an `owner` if any."""
    attempt = session.attempt
    values = [_shown(session, value) for value in (*args, *kwargs.values())]
    if (
        any(x is MISSING for x in values)
        or not attempt.replayable
        or _is_set_up_anew(session)
        or session.recorder.runner.devices
    ):
        return MISSING
    lazies = [leaf for leaf in leaves(values) if type(leaf) in LAZY_TYPES]
    # Everything is computed, since NumPy's warnings so far must come first.
    found = frontend.hand_over(
        lazies, Remedy.PRINT.of(f"{name}() must come after the work before it")
    )
    reals = {
        id(x): real for x, real in zip(lazies, found, strict=True) if type(x) is not LazyScalar
    }
    values = map_leaves(values, lambda leaf: reals.get(id(leaf), leaf))
    frames = [] if level is None else list(islice(_callers(), max(level, 1)))
    site, outside = frames[-1][0] if frames else None, sum(is_out for _, is_out in frames)
    now, later = (partial(_speak, place, function) for place in (site, outside or site))
    first, real_first = ([part] for part in owner) if owner else ([], [])

    def split(first: list[Any], values: list[Any]) -> tuple[list[Any], Keywords]:
        return [*first, *values[: len(args)]], dict(zip(kwargs, values[len(args) :], strict=True))

    step = attempt.call_of(Literal(later), *split(first, values))
    real_args, real_kwargs = split(real_first, map_leaves(values, real_operand))
    made = partial(now, *real_args, **real_kwargs)
    return attempt.call_simple(step, made, type(None))[1] if attempt.replayable else made()
