"""The snippets' calls, each with one argument added or spelled in another way."""

import ast
import inspect
from copy import deepcopy

import numpy as np

from tests.frontend.snippets import COMPILED

SPELLINGS = """
    None; ...; True; False; np.True_; np.False_; 0; 1; -1; 2; 2.0; 1.5; 1j; np.nan; np.uint8(1)
    np.array(1); np.array(1, 'u1'); np.array(0, 'u8'); np.array(True); np.array(2.0); k[0, 0]
    []; (); [1]; (0,); [0, 1]; (1, 0); [True]; [1.0]; range(2); np.array([1]); np.array([0, 1])
    'c'; 'f'; 'a'; 'k'; 'C'; 'F'; 'A'; 'K'; b'F'; ''; 'x'; float; 'q'; w; m; b
""".replace("\n", "; ").split("; ")
SPELLINGS = [text.strip() for text in SPELLINGS if text.strip()]
_OUTS = ["None", "...", "()", "(None,)", "(b,)", "[1]", "1", "w", "m", "b"]  # 0-d ones crash cumsum
# With these, NumPy leaves elements of the result unset, or reads outside the array.
_UNDEFINED = ("empty", "as_strided")


def _callee(call):
    """What a call calls, and whether that is a function and not a method."""
    path = ast.unparse(call.func)
    is_function = path.startswith("np.") and path.replace(".", "").isidentifier()
    return eval(path) if is_function else getattr(np.ndarray, call.func.attr), is_function


def by_keyword(source):
    """The call with its positional arguments named, from each one on."""
    call = CALLS[source]
    function, is_function = _callee(call)
    try:
        parameters = list(inspect.signature(function).parameters.values())[not is_function :]
    except ValueError:
        return
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    for first in range(len(call.args) if len(call.args) <= len(names) else 0):
        named = [ast.keyword(*pair) for pair in zip(names[first:], call.args[first:], strict=False)]
        yield ast.unparse(ast.Call(call.func, call.args[:first], named + call.keywords))


def _keywords(call):
    """The names of the parameters that a call leaves to their defaults."""
    function, is_function = _callee(call)
    if isinstance(function, np.ufunc):
        return ["out", "dtype", "casting", "order", "subok"]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # older versions of NumPy give none for what is written in C
        return ["axis", "dtype", "order", "copy", "out", "keepdims"]
    rest = parameters[len(call.args) + (not is_function) :]
    rest += [p for p in parameters if p.kind is p.KEYWORD_ONLY and p not in rest]
    return [p.name for p in rest if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _calls():
    """Each call that names only the harness's arrays, once for each function and arity."""
    found = {}
    for node in ast.walk(ast.parse("\n".join(COMPILED))):
        if type(node) is ast.Call and type(node.func) is ast.Attribute:
            names = {x.id for x in ast.walk(node) if type(x) is ast.Name}
            source = ast.unparse(node).replace("(y, ", "(a, ")
            if names.isdisjoint("qzgr") and not any(word in source for word in _UNDEFINED):
                call = ast.parse(source).body[0].value
                if all(x.id != "y" for x in ast.walk(call) if type(x) is ast.Name):
                    key = ast.unparse(call.func), len(call.args), *(k.arg for k in call.keywords)
                    found.setdefault(key, call)
    return list(found.values())


def _variants(call):
    for place, argument in enumerate(call.args):
        own = ast.unparse(argument)
        respelled = [f"np.asarray({own})", f"np.asarray({own}).tolist()", f"np.asarray({own}).T"]
        for text in SPELLINGS + respelled:
            variant = deepcopy(call)
            variant.args[place] = ast.Name(text)
            yield ast.unparse(variant)
    for name in dict.fromkeys([*_keywords(call), *(k.arg for k in call.keywords)]):
        for text in _OUTS if name == "out" else SPELLINGS:
            others = [k for k in call.keywords if k.arg != name]
            keywords = [*others, ast.keyword(name, ast.Name(text))]
            yield ast.unparse(ast.Call(call.func, call.args, keywords))


CALLS = {ast.unparse(call): call for call in _calls()}


def variants(source):
    # These leave the operand, or what the mask leaves out, undefined.
    undefined = ("overwrite_input", ", None, where=")
    return [text for text in _variants(CALLS[source]) if not any(x in text for x in undefined)]
