"""Wide multi-task models, by Newton's method on the weights of a ridge."""

import numpy as np
import pytest
import support
from multi_output_reference import assert_optimal, simulate_outputs

from jaxreg.engine.subproblem.reweighted import Reweighted

TASKS = simulate_outputs("squared", n=20, p=70, tied=True)
ALPHAS = np.geomspace(8, 0.2, 5)
RNG = np.random.default_rng(3)


@pytest.mark.parametrize(
    "model",
    [
        TASKS,
        TASKS.but(l1_ratio=0.5, standardize=True, weight=RNG.integers(0, 4, 20) / 1),
        TASKS.but(l1_ratio=0.02, factor=RNG.uniform(0.5, 2, 70), offset=RNG.normal(size=(20, 3))),
        TASKS.but(fit_intercept=False, X=TASKS.X - 2),
        TASKS.but(X=np.tile(TASKS.X[:, :35], 2)),
    ],
    ids=["lasso", "weighted", "nearly ridge", "no intercept", "twins"],
)
def test_it_reaches_the_minimum(model, routes):
    assert_optimal(model, support.fit_path(model, ALPHAS))
    assert {type(route.subsolver) for route in routes()} == {Reweighted}


def test_a_constant_column_stays_at_zero():
    X = np.where(np.arange(70) == 5, 7.0, TASKS.X)
    path = support.fit_path(TASKS.but(X=X), ALPHAS)
    without = TASKS.but(X=np.delete(X, 5, 1))
    assert not path.coef[..., 5].any()
    assert path.objective[-1] == pytest.approx(without.objective(*without.solve(0.2), 0.2), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"l1_ratio": 0.0}, {"factor": 1.0 * (np.arange(70) > 0)}])
def test_columns_without_a_kink_take_another_route(change, routes):
    assert_optimal(TASKS.but(**change), support.fit_path(TASKS.but(**change), ALPHAS[:2]))
    assert Reweighted not in {type(route.subsolver) for route in routes()}
