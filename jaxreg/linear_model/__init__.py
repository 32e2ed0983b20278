"""Estimators with scikit-learn's names, parameters and attributes, fitted by jaxreg."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        "jaxreg.linear_model needs scikit-learn. Install it: pip install scikit-learn"
    ) from error

from jaxreg.linear_model._elastic_net_cv import ElasticNetCV, LassoCV
from jaxreg.linear_model._general import GeneralizedLinearModel, GeneralizedLinearModelCV
from jaxreg.linear_model._least_squares import ElasticNet, Lasso, LinearRegression, Ridge
from jaxreg.linear_model._logistic import LogisticRegression
from jaxreg.linear_model._logistic_cv import LogisticRegressionCV
from jaxreg.linear_model._ridge_cv import RidgeCV
from jaxreg.linear_model._sgd import SGDRegressor

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GeneralizedLinearModel",
    "GeneralizedLinearModelCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Ridge",
    "RidgeCV",
    "SGDRegressor",
]

# Pickles name a class by its module, so they must not depend on how this package is split.
for _name in __all__:
    globals()[_name].__module__ = __name__
