"""Plain loops over scikit-learn's estimators, for the jobs that have no folds."""

from collections.abc import Callable

import numpy as np
from sklearn.linear_model import Lasso, LogisticRegression

from bench.problem import Answer, Problem


def prepare(problem: Problem, variant: str) -> Callable[..., Answer]:
    """The variant is `each set`, or else the solver of a warm-started multinomial ridge path."""

    def each_set(tolerance: float, _: int | None) -> Answer:
        sets = zip(problem.X, problem.y.T, strict=True)
        fits = [Lasso(problem.alphas[0], tol=tolerance).fit(*data) for data in sets]
        coef, intercept = zip(*((fit.coef_, fit.intercept_) for fit in fits), strict=True)
        return Answer(np.array([[coef]]), np.array([[intercept]]))

    def each_alpha(tolerance: float, _: int | None) -> Answer:
        model = LogisticRegression(warm_start=True, solver=variant, tol=tolerance, max_iter=10**5)
        coef, intercept = [], []
        for alpha in problem.alphas:
            model.set_params(C=1 / (alpha * len(problem.y))).fit(problem.X, problem.y)
            coef.append(model.coef_.copy())
            intercept.append(model.intercept_.copy())
        return Answer(np.array([coef]), np.array([intercept]))

    return each_set if variant == "each set" else each_alpha
