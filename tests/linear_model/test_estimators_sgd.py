"""`SGDRegressor` takes scikit-learn's steps, and goes at least as far."""

import pickle

import numpy as np
import pytest
from namesakes import WEIGHT, X, compare, y
from numpy.testing import assert_allclose
from sklearn import linear_model as theirs
from sklearn.exceptions import ConvergenceWarning

from jaxreg import linear_model as ours

IN_ORDER = {"shuffle": False, "tol": None, "max_iter": 4}


def test_one_update_is_a_step_down_that_rows_gradient():
    model = ours.SGDRegressor(alpha=0, eta0=0.1).partial_fit([[1.0, 2.0]], [3.0])
    assert_allclose(model.coef_, [0.3, 0.6])
    assert_allclose(model.intercept_, [0.3])


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"penalty": None, "fit_intercept": False, "power_t": 0.5},
        {"penalty": "l1", "alpha": 0.3},
        {"penalty": "elasticnet", "alpha": 0.3, "l1_ratio": 0.6},
        {"learning_rate": "constant", "eta0": 0.002, "alpha": 0.5},
        {"learning_rate": "optimal", "alpha": 2.0, "loss": "huber"},
        {"average": True, "alpha": 0.1},
        {"average": 150},
        {"average": 10**6},
        {"loss": "huber", "epsilon": 1.5},
        {"loss": "epsilon_insensitive", "epsilon": 0.5},
        {"loss": "squared_epsilon_insensitive", "epsilon": 0.5, "eta0": 0.003},
        {"loss": "epsilon_insensitive", "learning_rate": "pa1", "penalty": None},
        {"loss": "epsilon_insensitive", "learning_rate": "pa2"},
    ],
    ids=str,
)
def test_rows_in_order_give_scikit_learns_very_steps(parameters):
    model = compare("SGDRegressor", X, y, WEIGHT / 2, atol=1e-10, **IN_ORDER | parameters)
    assert model.n_iter_ == 4


@pytest.mark.parametrize("parameters", [{}, {"average": 50}, {"penalty": "l1", "alpha": 0.2}])
def test_partial_fit_resumes_the_schedule(parameters):
    mine, peer = (module.SGDRegressor(shuffle=False, **parameters) for module in (ours, theirs))
    for rows in np.array_split(np.arange(len(X)), 4):
        mine = pickle.loads(pickle.dumps(mine.partial_fit(X[rows], y[rows], WEIGHT[rows])))
        peer.partial_fit(X[rows], y[rows], WEIGHT[rows])
        assert_allclose(mine.coef_, peer.coef_, atol=1e-10)
        assert_allclose(mine.intercept_, peer.intercept_, atol=1e-10)
        assert (mine.t_, mine.n_iter_) == (peer.t_, peer.n_iter_)
    with pytest.raises(ValueError, match="expecting 6 features"):
        mine.partial_fit(X[:, :2], y)


def test_a_start_is_given_or_kept():
    mine, peer = (module.SGDRegressor(warm_start=True, **IN_ORDER) for module in (ours, theirs))
    for model in mine, peer:
        model.fit(X, y, coef_init=np.ones(6), intercept_init=[2.0]).fit(X, y)
    assert_allclose(mine.coef_, peer.coef_, atol=1e-10)
    with pytest.raises(ValueError, match="coef_init 6 finite numbers"):
        mine.fit(X, y, coef_init=[1.0])


@pytest.mark.parametrize("seed", range(10))
def test_it_comes_at_least_as_close_to_least_squares_as_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    x = 2 * rng.random((100, 1))
    y = 4 + 3 * x[:, 0] + rng.normal(size=100)
    exact = np.polyfit(x[:, 0], y, 1)

    def distance(module):
        model = module.SGDRegressor(penalty="l2", alpha=0, l1_ratio=0, random_state=seed).fit(x, y)
        assert model.coef_.shape == model.intercept_.shape == (1,)
        return np.abs(np.append(model.coef_, model.intercept_) - exact).max()

    assert 0 < distance(ours) <= min(distance(theirs), 0.03)


def test_random_state_decides_the_order_of_the_rows():
    first, again, other = (ours.SGDRegressor(random_state=s).fit(X, y).coef_ for s in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_an_adaptive_rate_shrinks_until_it_reaches_the_minimum():
    model = ours.SGDRegressor(learning_rate="adaptive", alpha=0.1, random_state=0).fit(X, y)
    assert_allclose(model.coef_, theirs.Ridge(0.1 * len(X)).fit(X, y).coef_, atol=5e-3)


def test_early_stopping_does_not_train_on_the_rows_that_it_holds_out():
    def fit(y):
        model = ours.SGDRegressor(early_stopping=True, validation_fraction=0.3, random_state=0)
        return model.set_params(max_iter=1, tol=None).fit(X[:10], y).coef_

    unseen = [np.array_equal(fit(y[:10]), fit(y[:10] + nudge)) for nudge in np.eye(10)]
    assert sum(unseen) == 3
    early = ours.SGDRegressor(early_stopping=True, random_state=0).fit(X, y)
    assert 5 < early.n_iter_ < ours.SGDRegressor(random_state=0).fit(X, y).n_iter_


def test_running_out_of_passes_or_diverging_draws_a_warning():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        ours.SGDRegressor(max_iter=2).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="diverged.*StandardScaler"):
        ours.SGDRegressor(random_state=0).fit(100 * X, y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"learning_rate": "optimal", "alpha": 0}, "divides by alpha"),
        ({"learning_rate": "pa1"}, "epsilon_insensitive"),
        ({"penalty": "elasticnet", "l1_ratio": None}, "needs an l1_ratio"),
        ({"early_stopping": True}, "one pass"),
        ({"eta0": 1e300}, "overflowed"),
    ],
)
def test_what_cannot_be_honoured_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        ours.SGDRegressor(**parameters).partial_fit(X, y)
