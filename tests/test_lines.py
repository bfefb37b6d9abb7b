import traceback
import warnings

import numpy as np
import pytest

from lazyjit.lines import caller_at


def test_a_warning_names_the_line_and_is_filtered_by_its_module():
    call = caller_at(("log", __file__, 3))
    with pytest.warns(RuntimeWarning, match="divide by zero") as heard:
        assert call(np.log, 0.0) == -np.inf
    assert [(w.filename, w.lineno) for w in heard] == [(__file__, 3)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", module=__name__)
        call(np.log, 0.0)


def test_a_line_warns_once_by_default():
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("default")
        for line in (5, 5, 6, 5):
            caller_at(("log", __file__, line))(np.log, 0.0)
    assert [w.lineno for w in heard] == [5, 6]


def test_an_error_has_the_line_in_its_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        caller_at(("divide", __file__, 2))(divmod, 1, 0)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.lineno, last.colno) == (__file__, 2, None)
