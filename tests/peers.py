"""Models whose fits by other libraries are stored in `peers.json`.

To write that file anew, run this one, with cvxpy, skglm and R's glmnet installed.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
from reference import DELTA, LEVEL, SMOOTHING, Model
from reference_penalties import Concave, Grouped
from scipy.special import expit
from support import ALPHAS

STORED = Path(__file__).with_suffix(".json")
GROUPS = list("bacabdaccdde")

rng = np.random.RandomState(0)  # Its streams are the same in every release of NumPy.
X = rng.normal(size=(60, 12)) + 0.4 * rng.normal(size=(60, 1))
ETA = 0.3 + X[:, :3] @ [0.9, -0.7, 0.4]
NOISY, HEAVY = ETA + 0.6 * rng.normal(size=60), ETA + 0.6 * rng.standard_t(2, size=60)
AMOUNTS, SHARES = rng.gamma(3, np.exp(ETA) / 3), rng.binomial(5, expit(ETA)) / 5
OPTIONS = {"weight": rng.randint(1, 4, 60), "offset": rng.normal(size=60) / 3, "standardize": True}
UNEVEN = X * np.geomspace(0.1, 10, 12)
BY_GROUP = {"groups": GROUPS, "factor": [1, 2, 0.5, 1, 0]}

CASES = {
    "cvxpy: Huber": Model(UNEVEN, HEAVY, "huber", **OPTIONS),
    "cvxpy: quantile": Model(UNEVEN, HEAVY, "quantile", 0.5, **OPTIONS),
    "cvxpy: Tweedie": Model(UNEVEN, AMOUNTS * (SHARES > 0.3), "tweedie", **OPTIONS),
    "cvxpy: group lasso": Grouped(UNEVEN, NOISY, l1_ratio=0, **OPTIONS, **BY_GROUP),
    "cvxpy: sparse group lasso": Grouped(UNEVEN, NOISY, l1_ratio=0.4, **BY_GROUP),
    "cvxpy: logistic groups": Grouped(UNEVEN, SHARES, "logistic", 0.4, **OPTIONS, **BY_GROUP),
    "glmnet: Gamma": Model(UNEVEN, AMOUNTS, "gamma", **OPTIONS),
    "glmnet: proportions": Model(UNEVEN, SHARES, "logistic", 0.5, **OPTIONS),
    # With these gammas the whole objective is convex, so there is one answer to agree on.
    "skglm: MCP": Concave(X, NOISY, name="MCP", gamma=4.0),
    "skglm: SCAD": Concave(X, NOISY, name="SCAD", gamma=5.0),
}


def by_cvxpy(model, alpha):
    import cvxpy as cp
    from reference import POWER

    (X, y, v, offset), w, b = model.live(), cp.Variable(model.X.shape[1]), cp.Variable()
    eta, rise, fall = X @ w + b + offset, 2 - POWER, POWER - 1
    losses = {
        "squared": cp.square(y - eta) / 2,
        "logistic": cp.logistic(eta) - cp.multiply(y, eta),
        "huber": cp.huber(y - eta, DELTA) / 2,
        "quantile": LEVEL * (y - eta) + SMOOTHING * cp.logistic((eta - y) / SMOOTHING),
        "tweedie": cp.multiply(y, cp.exp(-fall * eta)) / fall + cp.exp(rise * eta) / rise,
    }
    if isinstance(model, Grouped):
        u = cp.multiply(model.scale(), w)
        penalty = sum(a * cp.norm1(u[at]) + c * cp.norm2(u[at]) for at, a, c in model.blocks(alpha))
    else:
        l1, l2 = model.strengths(alpha)
        penalty = l1 @ cp.abs(w) + l2 @ cp.square(w) / 2
    problem = cp.Problem(cp.Minimize(v @ losses[model.loss] + penalty))
    problem.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    return [*w.value, float(b.value)]


def by_glmnet(model, alpha):
    def vector(values):
        return f"c({','.join(map(repr, np.ravel(values).tolist()))})"

    y, family = vector(model.y), "Gamma('log')"
    if model.loss == "logistic":
        y, family = f"cbind(1 - {y}, {y})", "'binomial'"
    script = f"""
        glmnet::glmnet.control(epsnr = 1e-14, mxitnr = 1000)
        fit <- glmnet::glmnet(matrix({vector(model.X.T)}, 60), {y}, {family},
            {vector(model.weight)}, {vector(model.offset)},
            alpha = {model.l1_ratio}, lambda = {alpha}, thresh = 1e-20)
        cat(format(c(as.numeric(fit$beta), fit$a0), digits = 17))
    """
    found = subprocess.run(["Rscript", "-"], input=script, text=True, capture_output=True)
    assert found.returncode == 0, found.stderr
    return [float(number) for number in found.stdout.split()]


def by_skglm(model, alpha):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    penalty = {"MCP": penalties.MCPenalty, "SCAD": penalties.SCAD}[model.name](alpha, model.gamma)
    solver = solvers.AndersonCD(tol=1e-13, max_iter=1000)
    peer = GeneralizedLinearEstimator(datafits.Quadratic(), penalty, solver).fit(model.X, model.y)
    return [*peer.coef_, float(peer.intercept_)]


if __name__ == "__main__":
    peers = {"cvxpy": by_cvxpy, "glmnet": by_glmnet, "skglm": by_skglm}
    lines = []
    for name, model in CASES.items():
        fits = [peers[name.split(":")[0]](model, alpha) for alpha in ALPHAS]
        lines.append(f'"{name}": {json.dumps(np.round(fits, 11).tolist())}')
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
