"""Results keep their model, and each type has a table, a file and a view for notebooks."""

import pickle
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import simulate
from support import ALPHAS, cross_validate, fit_path

import jaxreg
from jaxreg.losses import Huber
from jaxreg.penalties import L1, L2, MCP, ElasticNet, GroupLasso

MODEL = simulate()
NAMES = ["<script>a</script>", "$b$ & <i>", *"cdef"]
FRAME = pd.DataFrame(MODEL.X, columns=NAMES)
FILES = Path(__file__).parent / "files"
pytestmark = pytest.mark.filterwarnings("ignore:.*end of the grid", "ignore:The bound on false")


def test_a_fit_keeps_and_prints_its_settings():
    factor, upper = [0, 1, 1, 2, 1, 1], np.full(6, 0.5)
    given = {"standardize": True, "fit_intercept": False, "bounds": (None, upper)}
    path = jaxreg.fit_path(MODEL.X, MODEL.y, ALPHAS, penalty=ElasticNet(0.4, factor), **given)
    upper[:] = 9
    for fit in path, path[2], pickle.loads(pickle.dumps(path)):
        assert type(fit.penalty) is ElasticNet and fit.penalty.l1_ratio == 0.4
        assert fit.penalty.factor.tolist() == factor
        assert fit.bounds[0] == -np.inf and fit.bounds[1].tolist() == [0.5] * 6
        assert "ElasticNet(l1_ratio=0.4, factor=0..2)" in repr(fit)
        assert "standardize=True, fit_intercept=False" in repr(fit)
    found = jaxreg.information_criteria(path, MODEL.X, MODEL.y)
    given |= {"penalty": ElasticNet(0.4, factor), "bounds": (None, 0.5)}
    expected = jaxreg.information_criteria(path._replace(_model=None), MODEL.X, MODEL.y, **given)
    support.assert_same(found, expected)


def test_every_leaf_has_the_leading_axes_and_the_host_holds_one_copy():
    path = fit_path(MODEL, penalty=L1(np.ones(6)))
    assert {leaf.shape[0] for leaf in jax.tree.leaves(path)} == {5}
    assert path._model.spread.strides[0] == 0
    assert_allclose(path._model.spread[0], MODEL.X.std(0))
    assert jax.tree.structure(path) == jax.tree.structure(
        fit_path(MODEL, penalty=L1(np.arange(1, 7)))
    )


def test_the_error_table_has_each_points_parameters():
    cv = cross_validate(MODEL, loss=[Huber(0.5), "squared"], penalty=[L1(), ElasticNet(0.5), L2()])
    table = cv.error_table()
    assert list(table.columns) == [
        *("loss_index", "penalty_index", "index", "loss", "delta", "penalty", "l1_ratio", "alpha"),
        *("mean_error", "std_error", "n_features", "converged"),
    ]
    assert_array_equal(table["delta"], np.repeat([0.5, np.nan], 15))
    assert_array_equal(table["l1_ratio"], np.tile(np.repeat([1, 0.5, 0], 5), 2))
    assert_array_equal(table["mean_error"], cv.mean_error.ravel())
    assert_array_equal(table["n_features"], np.count_nonzero(cv.path.coef, -1).ravel())
    winners = table.loc[table.groupby("loss_index")["mean_error"].idxmin()]
    assert [type(own.best.penalty).__name__ for own in cv] == winners["penalty"].tolist()
    assert [type(own) for own in cv.path.penalty] == [L1, ElasticNet, L2]
    spoiled = cv.fold_converged.copy()
    spoiled[2, 0, 1, 3] = False
    assert np.flatnonzero(~replace(cv, fold_converged=spoiled).error_table()["converged"]) == [8]
    scores = jaxreg.information_criteria(cv.path, MODEL.X, MODEL.y)
    centred = MODEL.X - MODEL.X.mean(0)
    eigenvalues = np.linalg.eigvalsh(centred.T @ centred / 60)
    assert_allclose(scores[1, 2].df, [sum(eigenvalues / (eigenvalues + a)) for a in ALPHAS])


@dataclass
class Shrink:
    """No pytree."""

    size: object

    def value(self, w, alpha):
        return alpha * self.size() * jnp.abs(w).sum()

    def prox(self, w, step, alpha):
        return jnp.sign(w) * jnp.maximum(jnp.abs(w) - step * alpha * self.size(), 0)


def test_a_penalty_of_ones_own_is_kept_and_never_stops_a_save(tmp_path):
    fit = jaxreg.fit(MODEL.X, MODEL.y, 0.1, penalty=(own := Shrink(lambda: 2)))
    assert fit.penalty is own
    fit.save(tmp_path / "own")
    for copy in jaxreg.load(tmp_path / "own"), pickle.loads(pickle.dumps(fit)):
        assert copy.penalty is None and "penalty=Shrink" in repr(copy)
        with pytest.raises(ValueError, match="Pass it as penalty"):
            jaxreg.information_criteria(copy, MODEL.X, MODEL.y)


def soft(eta, y):
    return jnp.hypot(1, eta - y)


def minimum():
    def cost(params):
        return jnp.sum((params[NAMES[0]][0] - 1) ** 2), {"sum": params[NAMES[0]][0].sum()}

    params = {NAMES[0]: (np.zeros(3), None)}
    return jaxreg.minimize(cost, params, [0.1, 5], penalty=L1(), has_aux=True)


GIVEN = FRAME, MODEL.y, ALPHAS
RESULTS = {
    "fit": lambda: jaxreg.fit(FRAME, MODEL.y, 0.1, bounds=(0, None)),
    "cv": lambda: cross_validate(
        MODEL.but(X=FRAME),
        loss=[Huber(), soft],
        penalty=[L1(), L2()],
        gamma=[1, 1],
        metric=["deviance"],
    ),
    "groups": lambda: jaxreg.fit_path(
        *GIVEN, penalty=[GroupLasso(list("aabbcc"), {"a": 2}), MCP()]
    ),
    "criteria": lambda: jaxreg.information_criteria(jaxreg.fit_path(*GIVEN), FRAME, MODEL.y),
    "stability": lambda: jaxreg.stability_selection(*GIVEN, subsamples=4, max_false=9),
    "nested": lambda: jaxreg.nested_cross_validate(
        *GIVEN, outer_folds=3, folds=3, choice="best_1se"
    ),
    "tuned": lambda: jaxreg.tune(FRAME, MODEL.y, 0.1, folds=3, steps=2),
    "minimum": minimum,
}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


SLOW = "cv", "groups", "tuned"


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[pytest.mark.slow] * (k in SLOW)) for k in RESULTS]
)
def test_every_result_has_a_file_a_table_and_a_view(name, tmp_path):
    result = RESULTS[name]()
    result.save(tmp_path / "saved")
    loaded = jaxreg.load(tmp_path / "saved", loss=[Huber(), soft] if name == "cv" else None)
    support.assert_same(loaded, result)
    assert repr(loaded) == repr(result) and len(result.table()) > 1
    pd.testing.assert_frame_equal(loaded.table(), result.table())
    page = Page(result._repr_html_())
    assert page.tags <= {"div", "b", "table", "tr", "th", "td", "small"}
    assert (NAMES[0] in page.text) == (name not in ("criteria", "nested"))


def test_files_of_version_2_stay_readable():
    """They are never written again. The fits are ridge's, whose coefficients have a formula."""
    X, y = np.array([[1.0, 0], [0, 2], [-1, 0], [0, -2]] * 3), np.array([3.0, 4, -1, 0] * 3)
    cv = jaxreg.load(FILES / "version_2_cv.npz")
    assert cv.path.loss == [jaxreg.losses.squared, Huber(50.0)] and cv.metric == ("deviance", "mae")
    assert [type(own) for own in cv.path.penalty] == [L2, ElasticNet]
    assert cv.path.penalty[1].factor.tolist() == [2, 1] and cv.path.bounds == (-9, 9)
    assert cv.path.alpha.shape == (2, 2, 1, 2) and cv.by_metric["mae"].fold_errors.shape[0] == 3
    assert_allclose(cv.path.coef[0, 0, 0], [[1 / 1.5, 2 / 3], [1 / 0.6, 2 / 2.1]])
    assert_allclose(
        cv.path[1, 1, 0, 0].predict(pd.DataFrame({"b": [0], "größe": [1]})), 1.5 + 1 / 2.5
    )
    assert_allclose(jaxreg.information_criteria(cv.path[0, 0], X, y).df[0, 0], 0.5 / 1.5 + 2 / 3)
    others = {
        name: jaxreg.load(FILES / f"version_2_{name}.npz")
        for name in ("nested", "stability", "criteria", "tuned", "minimum")
    }
    assert len(others["nested"].inner) == 3 and others["nested"].choice == "best_1se"
    assert others["stability"].feature_names == ("größe", "b")
    assert_allclose(others["criteria"].df[0], 0.5 / 1.5 + 2 / 3)
    assert type(others["tuned"].penalty) is L2 and len(others["tuned"].history) == 3
    assert_allclose(others["minimum"].params["w"][0], [[0.75, 0.75], [0, 0]], atol=1e-4)
