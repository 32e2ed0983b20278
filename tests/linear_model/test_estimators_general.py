"""The estimator for any loss and penalty, and its cross-validated twin."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from namesakes import THREE, TWO, WEIGHT, X, Y, converged, y
from numpy.testing import assert_allclose
from sklearn import linear_model as theirs
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_score

from jaxreg import losses, penalties
from jaxreg.linear_model import GeneralizedLinearModel, GeneralizedLinearModelCV

COUNTS = np.random.default_rng(0).poisson(np.exp(y / 5))


def half_square(eta, y):
    return jnp.square(y - eta) / 2


def test_the_default_is_the_lasso_with_a_target_axis_where_y_has_one():
    for target in y, Y:
        model = GeneralizedLinearModel(0.2).fit(X, target, WEIGHT)
        peer = converged("Lasso", X, target, WEIGHT, alpha=0.2)
        assert_allclose(model.coef_, peer.coef_, atol=1e-8, strict=True)
        assert_allclose(model.predict(X), peer.predict(X), atol=1e-8, strict=True)
        assert_allclose(model.score(X, target, WEIGHT), peer.score(X, target, WEIGHT))
    assert is_regressor(model)
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize(("loss", "labels"), [("logistic", TWO), (losses.multinomial, THREE)])
def test_a_loss_for_classes_makes_it_a_classifier(loss, labels):
    model = GeneralizedLinearModel(0.05, loss=loss, penalty="l2").fit(X, labels)
    peer = converged("LogisticRegression", X, labels, C=1 / (0.05 * len(X)))
    assert is_classifier(model)
    assert np.array_equal(model.predict(X), peer.predict(X))
    for name in "coef_", "intercept_":
        assert_allclose(getattr(model, name), getattr(peer, name), atol=1e-6, strict=True)
    for name in "predict_proba", "predict_log_proba", "decision_function":
        assert_allclose(getattr(model, name)(X), getattr(peer, name)(X), atol=1e-5, strict=True)


def test_the_logistic_loss_refuses_a_third_class():
    with pytest.raises(ValueError, match="loss='multinomial'"):
        GeneralizedLinearModel(loss="logistic").fit(X, THREE)


@pytest.mark.slow
def test_counts_with_an_exposure():
    model = GeneralizedLinearModel(0.1, loss="poisson", penalty=penalties.L2())
    model.fit(X, COUNTS, offset=np.log(WEIGHT))
    # The same model, as rates weighted by their exposure.
    peer = converged("PoissonRegressor", X, COUNTS / WEIGHT, WEIGHT, alpha=0.1 / WEIGHT.mean())
    assert_allclose(model.predict(X, np.log(WEIGHT)), WEIGHT * peer.predict(X), rtol=1e-5)
    with pytest.raises(ValueError, match="offset"):
        model.predict(X)


@pytest.mark.slow
def test_a_loss_of_ones_own_and_a_penalty_on_groups():
    own = losses.Loss(half_square, mean=jnp.asarray)
    # Groups of one column make the lasso.
    model = GeneralizedLinearModel(0.2, loss=own, penalty=penalties.GroupLasso(np.arange(6)))
    assert_allclose(
        cross_val_score(model.set_params(tol=1e-10), X, y),
        cross_val_score(converged("Lasso", X, y, alpha=0.2), X, y),
        atol=1e-5,
    )


@pytest.mark.slow
def test_targets_that_share_their_columns():
    model = GeneralizedLinearModel(0.5, penalty=penalties.MultiTask(), tol=1e-12).fit(X, Y)
    peer = theirs.MultiTaskLasso(0.5, tol=1e-12).fit(X, Y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-5, strict=True)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-4, strict=True)


def test_a_frames_names_reach_the_warnings_and_the_result():
    frame = pd.DataFrame(X * [1e4, 1, 1, 1, 1, 1], columns=list("abcdef"))
    with pytest.warns(UserWarning, match="column 'a'.*standardize=True"):
        model = GeneralizedLinearModel(0.2).fit(frame, y)
    assert model.result_.feature_names == tuple("abcdef") == tuple(model.feature_names_in_)
    assert_allclose(model.predict(frame), frame.to_numpy() @ model.coef_ + model.intercept_)


def test_the_twin_chooses_as_lasso_cv_does_on_equal_folds():
    model = GeneralizedLinearModelCV().fit(X[:100], y[:100])
    peer = converged("LassoCV", X[:100], y[:100])
    assert_allclose(model.alphas_, peer.alphas_)
    assert_allclose(model.result_.fold_errors.T, peer.mse_path_, rtol=1e-5)
    assert_allclose(model.alpha_, peer.alpha_)
    assert_allclose(model.coef_, peer.coef_, atol=1e-6)

    errors, best = peer.mse_path_.mean(1), peer.mse_path_.mean(1).argmin()
    within = errors <= errors[best] + peer.mse_path_[best].std(ddof=1) / np.sqrt(5)
    model.set_params(one_standard_error=True).fit(X[:100], y[:100])
    assert_allclose(model.alpha_, peer.alphas_[within].max())
    assert_allclose(model.coef_, converged("Lasso", X[:100], y[:100], alpha=model.alpha_).coef_)


@pytest.mark.slow
def test_the_twin_chooses_among_penalties():
    alphas, ratios = np.geomspace(1, 1e-3, 10), [0.1, 0.5, 0.9]
    candidates = [penalties.ElasticNet(ratio) for ratio in ratios]
    model = GeneralizedLinearModelCV(alphas, penalty=candidates, tol=1e-10).fit(X[:100], y[:100])
    peer = converged("ElasticNetCV", X[:100], y[:100], alphas=alphas, l1_ratio=ratios)
    assert (model.alpha_, model.penalty_.l1_ratio) == (peer.alpha_, peer.l1_ratio_)
    assert_allclose(model.coef_, peer.coef_, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "labels"), [("logistic", TWO), ("multinomial", THREE)])
def test_the_twin_stratifies_classes(loss, labels):
    alphas = np.array([1, 0.1, 0.01, 1e-4])
    model = GeneralizedLinearModelCV(alphas, loss=loss, penalty="l2", cv=3).fit(X, labels)
    for errors, (train, test) in zip(
        model.result_.fold_errors, StratifiedKFold(3).split(X, labels), strict=True
    ):
        for error, C in zip(errors, 1 / (alphas * len(train)), strict=True):
            peer = converged("LogisticRegression", X[train], labels[train], C=C)
            expected = 2 * log_loss(labels[test], peer.predict_proba(X[test]))
            assert_allclose(error, expected, rtol=5e-3)
    assert set(model.predict(X)) == set(labels)


@pytest.mark.slow
def test_the_twin_leaves_one_out():
    alphas = np.geomspace(3, 1e-4, 8)
    model = GeneralizedLinearModelCV(alphas, penalty="l2", cv="loo").fit(X, y)
    peer = converged("RidgeCV", X, y, alphas=alphas * (len(X) - 1))
    assert_allclose(model.alpha_ * (len(X) - 1), peer.alpha_)
    assert_allclose(model.result_.mean_error.min(), -peer.best_score_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"penalty": "elasticnet"}, r"penalties.ElasticNet\(0.5\)"),
        ({"penalty": None}, "alpha=0"),
        ({"penalty": [penalties.L1(), penalties.L2()]}, "GeneralizedLinearModelCV"),
        ({"loss": "hinge"}, "loss"),
        ({"alpha": -1}, "non-negative"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        GeneralizedLinearModel(**parameters).fit(X, y)
