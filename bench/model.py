"""A problem's model in jaxreg's terms."""

import numpy as np

from bench.problem import Problem, Record
from jaxreg import penalties


def jaxreg_model(problem: Problem) -> Record:
    groups = np.arange(problem.X.shape[-1]) // problem.group_size
    penalty = {
        "lasso": penalties.L1,
        "ridge": penalties.L2,
        "net": lambda: penalties.ElasticNet(problem.l1_ratio),
        "multi-task": penalties.MultiTask,
        "group": lambda: penalties.GroupLasso(groups),
    }[problem.penalty]()
    model = {"loss": problem.loss, "penalty": penalty, "standardize": problem.standardize}
    model |= {"fit_intercept": problem.fit_intercept}
    return model | ({"bounds": (0, None)} if problem.positive else {})
