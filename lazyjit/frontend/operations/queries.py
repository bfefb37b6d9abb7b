"""Questions about shapes and dtypes, which need no values."""

from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyScalar
from lazyjit.frontend.arrays.symbolic import current_value
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.frontend.operations.views import as_given
from lazyjit.frontend.refusals import unless_it_warns
from lazyjit.frontend.routing.table import operation


def _register_query(function: Function) -> None:
    """Register a function that looks only at shapes and dtypes. It runs on stand-ins."""

    def stand_in(value: object) -> Any:
        if not isinstance(value, Lazy):
            return current_value(value)
        zero = value.dtype.type(0)
        shape = value.shape if function in (np.shape, np.size) else (1,) * value.ndim
        return zero if type(value) is LazyScalar else np.broadcast_to(zero, shape)

    @operation(function, is_view=True)
    def rule(a: object, *args: object, **kwargs: object) -> object:
        if function is np.size:
            return function(map_leaves(a, stand_in), *map_leaves(args, as_given), **kwargs)
        return unless_it_warns(function, *map_leaves((a, *args), stand_in), **kwargs)


for _query in (
    np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj,
    np.common_type,
):  # fmt: skip
    _register_query(_query)
