"""The rules of the table of operations. Importing a module registers its rules.

A module is imported when one of its operations is first looked up, by way of the catalogue.
"""

from __future__ import annotations

from importlib import import_module

from lazyjit.frontend.operations.catalogue import NAMES
from lazyjit.frontend.routing.table import OPERATIONS, Operation, OperationKey
from lazyjit.runtime.cache import COMPILING

_MODULES: dict[str, list[str]] = {}  # by name, which functions of different modules may share
for _module, _names in NAMES.items():
    for _name in _names.split():
        _MODULES.setdefault(_name, []).append(f"{__name__}.{_module}")

# Unlike `OPERATIONS`, this has no rule of a module that another thread is still importing.
_found: dict[OperationKey, Operation] = {}
_imported: set[str] = set()


def find(key: OperationKey) -> Operation | None:
    """The table's entry for a function or for the name of a method, if it has one."""
    if found := _found.get(key):
        return found
    modules = _MODULES.get(key if isinstance(key, str) else key.__name__, ())
    for module in modules:
        if module not in _imported:
            with COMPILING:  # a fork waits, or its child would find it locked
                import_module(module)
            _imported.add(module)
    if modules and key in OPERATIONS:
        return _found.setdefault(key, OPERATIONS[key])
    return None


def whole_table() -> dict[OperationKey, Operation]:
    """Every entry, for the tests and the docs."""
    for module in NAMES:
        import_module(f"{__name__}.{module}")
    return OPERATIONS
