import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError
from cutaway.engine.inputs.schemas.numbers import to_numbers


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-0.25", "1e3"],
        ["1234,5", "−0,25", "1,0E3"],
        ["1.234,5", "-,25", "1.000"],
        ["１２３４．５", "(0.25)", "1000"],
        ["1234.5", "0.25-", "1\u202f000"],
        ["1,234.5", "-.25", "1 000"],
    ],
)
def test_one_decimal_mark_serves_the_table(cells):
    values, other_text = to_numbers(pd.DataFrame({"a": cells, "b": [1, 2, 3], "c": ["NA", "cat", "-inf"]}), "t")
    np.testing.assert_array_equal(values, [[1234.5, 1, np.nan], [-0.25, 2, np.nan], [1000, 3, -np.inf]])
    assert np.argwhere(other_text).tolist() == [[1, 2]]


@pytest.mark.parametrize("cells", [["1,234", "7"], ["1,5", "2.5"]])
def test_an_ambiguous_comma_is_refused(cells):
    with pytest.raises(CutawayError, match="Set decimal to"):
        to_numbers(pd.DataFrame({"a": cells}), "t")
