"""Targets and classes that have names are matched by them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import simulate

import jaxreg

pl = pytest.importorskip("polars")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_named_targets_are_matched_by_name(frame, tmp_path):
    model = simulate()
    X, u, v = model.X, model.y, -3 * model.y
    fit = jaxreg.fit(X, frame({"u": u, "v": v}), 0.1, offset=np.zeros(len(u)))
    fit.save(tmp_path / "fit.npz")
    expected = np.mean((np.c_[u, v] - X @ fit.coef.T - fit.intercept) ** 2, 0)
    for own in (fit, jaxreg.load(tmp_path / "fit.npz")):
        assert_allclose(own.error(X, frame({"v": v, "u": u}), offset=0 * u), expected)
    assert_allclose(fit[::-1].error(X, frame({"u": u, "v": v}), offset=0 * u), expected[::-1])
    with pytest.raises(ValueError, match=r"'a', 'b', but the classes or targets are 'u', 'v'"):
        fit.error(X, frame({"a": u, "b": v}), offset=0 * u)


def test_columns_for_each_class_are_matched_by_name():
    fit = jaxreg.Fit(
        np.zeros((2, 1)), np.zeros(2), *np.ones(6), jaxreg.losses.multinomial, None, ("a", "b")
    )
    offset, shares = pd.DataFrame({"b": [np.log(3)], "a": [0]}), pd.DataFrame({"b": [1], "a": [0]})
    assert_allclose(fit.predict([[0]], offset), [[0.25, 0.75]])
    assert_allclose(fit.error([[0]], shares, offset=offset), -2 * np.log(0.75))
