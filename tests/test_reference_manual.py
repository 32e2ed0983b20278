"""The examples in the manual run, and give what it says."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

MANUAL = Path(__file__).parents[1] / "docs" / "reference.md"


@pytest.mark.filterwarnings("ignore:.*end of the grid")
def test_the_examples_run():
    names = {"__name__": __name__}
    for example in re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert np.mean((names["labels"] == "up") == (names["y"] > 0)) > 0.8
    assert_allclose(np.mean(np.exp(names["y"] / 2) / names["means"], 1), 1, atol=1e-3)
    in_use = names["grouped"].coef.reshape(5, 4, 3) != 0
    assert np.array_equal(in_use.any(2), in_use.all(2))
    assert in_use[1].any(1).tolist() == [True, False, False, False]
