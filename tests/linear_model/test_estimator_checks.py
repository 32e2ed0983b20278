"""scikit-learn's own checks of what an estimator must do."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxreg import linear_model as ours

pytestmark = [
    pytest.mark.slow,
    # The checks provoke warnings, and one that expects a warning sets its own filter.
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

# Short grids and descents, as the checks are about the interface.
ESTIMATORS = [
    ours.LinearRegression(),
    ours.Ridge(),
    ours.Lasso(),
    ours.ElasticNet(),
    ours.LogisticRegression(),
    ours.LogisticRegression(solver="liblinear"),
    ours.SGDRegressor(max_iter=30),
    ours.RidgeCV(),
    ours.RidgeCV(cv=3),
    ours.LassoCV(alphas=5, cv=3),
    ours.ElasticNetCV(alphas=5, cv=3),
    ours.LogisticRegressionCV(Cs=3, cv=3),
    ours.GeneralizedLinearModel(0.01),
    ours.GeneralizedLinearModel(0.01, loss="logistic", penalty="l2"),
    ours.GeneralizedLinearModel(0.01, loss="multinomial", penalty="l2"),
    ours.GeneralizedLinearModelCV(5, cv=3),
]


def expected_failures(estimator):
    """scikit-learn's own `SGDRegressor` fails these two as well."""
    if not isinstance(estimator, ours.SGDRegressor):
        return {}
    reason = "One update of weight two is not two updates."
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_check(estimator, check):
    check(estimator)


def test_every_estimator_is_checked():
    assert {type(estimator).__name__ for estimator in ESTIMATORS} == set(ours.__all__)
