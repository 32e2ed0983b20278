"""The examples in the manual run, and give what it says."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg

MANUAL = Path(__file__).parents[1] / "docs" / "reference.md"


@pytest.mark.slow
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
    assert 0 < np.count_nonzero(names["largest"].coef) <= 3
    assert names["n_distinct"] < 5


def test_every_public_name_and_keyword_is_listed():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", MANUAL.read_text("utf-8")))))
    names = {*jaxreg.__all__, *jaxreg.losses.__all__, *jaxreg.penalties.__all__}
    for function in (jaxreg.fit, jaxreg.fit_path, jaxreg.cross_validate):
        names |= set(inspect.signature(function).parameters)
    for result in (jaxreg.Fit, jaxreg.CrossValidation):
        names |= {name for name in (*dir(result), *result.__dataclass_fields__) if name[0] != "_"}
    assert not names - words
