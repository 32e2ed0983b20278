"""Every estimator makes the checks that `fit` makes, and uses only scikit-learn's public names."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import support
from namesakes import TWO, WEIGHT, X, Y, y
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, cross_val_score

import jaxreg
from jaxreg import linear_model

FRAME = pd.DataFrame(X, columns=list("fedcba"))
ROW_3 = np.arange(len(y)) == 3
NAMES = [name for name in linear_model.__all__ if hasattr(getattr(linear_model, name), "fit")]
SEARCHES = {
    "RidgeCV": {},
    "LassoCV": {"alphas": 5},
    "ElasticNetCV": {"alphas": 5},
    "LogisticRegressionCV": {"Cs": 2},
    "GeneralizedLinearModelCV": {"alphas": [99, 0]},
}


def shuffled(values):
    return pd.Series(values).sample(frac=1, random_state=0)


def built(name, **parameters):
    model = getattr(linear_model, name)(**parameters)
    return model, TWO if is_classifier(model) else y


@pytest.mark.parametrize("name", NAMES)
def test_rows_out_of_order_and_masked_values_are_refused(name):
    model, b = built(name)
    masked_x = np.ma.array(X, mask=np.outer(ROW_3, np.ones(6, bool)))
    mistakes = [
        ("X and y have different indexes", FRAME, shuffled(b), None),
        ("X and sample_weight have different indexes", FRAME, b, shuffled(WEIGHT)),
        ("y and sample_weight have different indexes", X, pd.Series(b), shuffled(WEIGHT)),
        ("X is masked at row 3", masked_x, b, None),
        ("y is masked at row 3", X, np.ma.array(b, mask=ROW_3), None),
        ("sample_weight is masked at row 3", X, b, np.ma.array(WEIGHT, mask=ROW_3)),
        ("y has None at row 3", X, np.where(ROW_3, None, b), None),
    ]
    for message, *data, weight in mistakes:
        with support.compilations() as compiled, pytest.raises(ValueError, match=message):
            model.fit(*data, sample_weight=weight)
        assert not compiled


@pytest.mark.parametrize("name", ["Lasso", "LogisticRegression", "GeneralizedLinearModel"])
def test_new_rows_are_checked_too(name):
    model, b = built(name)
    model.fit(FRAME, b)
    with pytest.raises(ValueError, match="X and y have different indexes"):
        model.score(FRAME, shuffled(b))
    with pytest.raises(ValueError, match="X is masked at row 0"):
        model.predict(np.ma.masked_equal(X, X[0, 0]))


def test_an_offset_out_of_order_is_refused():
    with pytest.raises(ValueError, match="X and offset have different indexes"):
        linear_model.GeneralizedLinearModel().fit(FRAME, y, offset=shuffled(y))


def test_folds_of_a_dated_frame_and_a_numbered_series_are_paired_by_position():
    dated = FRAME.set_axis(pd.date_range("2020", periods=len(y)))
    scores = [
        cross_val_score(linear_model.Lasso(), *data, error_score="raise")
        for data in ((dated, pd.Series(y)), (X, y))
    ]
    assert_allclose(*scores)
    with pytest.raises(ValueError, match="different indexes"):
        linear_model.Lasso().fit(dated, shuffled(y))


def test_columns_and_targets_are_matched_by_name():
    frame, targets = pd.DataFrame(X), pd.DataFrame(Y, columns=list("uvw"))
    model = linear_model.Ridge().fit(frame, targets)
    assert_allclose(model.predict(frame.iloc[:, ::-1]), X @ model.coef_.T + model.intercept_)
    assert model.score(frame, targets[list("wuv")]) == pytest.approx(model.score(X, Y))


@pytest.mark.slow
@pytest.mark.parametrize("name", SEARCHES)
def test_metadata_routing_with_and_without_metadata(name):
    groups = np.arange(len(y)) % 5
    pairs = list(GroupKFold().split(X, y, groups))
    model, b = built(name, cv=pairs, **SEARCHES[name])
    expected = model.fit(X, b).coef_
    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(model.fit(X, b).coef_, expected)
        model.score(X, b)
        model.set_params(cv=GroupKFold())
        assert_array_equal(model.fit(X, b, groups=groups).coef_, expected)
        with pytest.raises(ValueError, match="X and groups have different indexes"):
            model.fit(FRAME, b, groups=shuffled(groups))
        with pytest.raises(ValueError, match="groups has nan at row 3"):
            model.fit(X, b, groups=[np.nan if row == 3 else str(row % 5) for row in range(len(y))])


def test_a_splitter_is_handed_the_users_frame():
    class ByColumn:
        def get_n_splits(self):
            return 1

        def split(self, X, y):
            assert X is FRAME
            return [np.split(np.argsort(X["d"].to_numpy()), [80])]

    found, expected = (
        linear_model.RidgeCV(cv=cv).fit(FRAME, y).best_score_
        for cv in (ByColumn(), ByColumn().split(FRAME, y))
    )
    assert found == expected


def test_no_private_name_of_scikit_learn_is_imported():
    imports = re.compile(r"from sklearn\S* import (?:\([^)]*\)|.*)")
    for file in Path(jaxreg.__file__).parent.rglob("*.py"):
        for statement in imports.findall(file.read_text()):
            assert not re.search(r"\b_", statement), file
