"""Cox models whose fits by R's survival and glmnet are stored in `cox_peers.json`.

To write that file anew, run this one, with an Rscript that has both.
"""

import json
import subprocess
from pathlib import Path

import numpy as np

STORED = Path(__file__).with_suffix(".json")
N, ALPHAS, TIMES = 100, [0.3, 0.1, 0.03, 0.01, 0.003], [0.5, 2, 4.5, 1e3]

rng = np.random.RandomState(0)  # Its streams are the same in every release of NumPy.
X = rng.normal(size=(N, 5)) * [1, 3, 1, 0.5, 1] + [0, 10, 0, 0, 0]
TIME = np.ceil(rng.exponential(4 * np.exp(-X[:, 0] + 0.5 * X[:, 2])))  # With many ties.
EVENT, START = rng.random_sample(N) < 0.7, np.floor(TIME * rng.random_sample(N) ** 2)
STRATA, CLUSTER, FOLD = (
    np.array(list("ba"))[rng.randint(2, size=N)],
    np.arange(N) % 23,
    np.arange(N) % 4,
)
WEIGHT, OFFSET = rng.randint(1, 4, N), rng.normal(size=N) / 3

# The rule for ties, and whether there are starts, strata, and weights with offsets.
CASES = {
    "efron": ("efron", False, False, False),
    "breslow": ("breslow", False, False, False),
    "starts": ("efron", True, False, False),
    "efron with everything": ("efron", True, True, True),
    "breslow with everything": ("breslow", True, True, True),
}


def in_r(script):
    """What it passes to `show`, by name."""
    script = f"""
        suppressMessages({{library(survival); library(glmnet)}})
        show <- function(name, value) cat(name, format(as.numeric(value), digits = 15), "\\n")
        {script}
    """
    found = subprocess.run(["Rscript", "-"], input=script, text=True, capture_output=True)
    assert found.returncode == 0, found.stderr
    lines = map(str.split, found.stdout.splitlines())
    return {name: [float(own) for own in numbers] for name, *numbers in lines}


def by_r(ties, starts, strata, weighted):
    def vector(values):
        return f"c({','.join(map(repr, np.ravel(values).tolist()))})"

    return in_r(f"""
        X <- matrix({vector(X.T)}, {N}); g <- {vector(CLUSTER)}; fold <- {vector(FOLD + 1)}
        y <- Surv({f"{vector(START)}," * starts} {vector(TIME)}, {vector(1 * EVENT)})
        s <- {vector(STRATA if strata else ["a"] * N)}
        w <- {vector(WEIGHT**weighted)}; o <- {vector(OFFSET * weighted)}
        tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13)
        f <- coxph(y ~ X + offset(o) {"+ strata(s)" * strata}, weights = w, ties = "{ties}",
            control = tight, cluster = g)
        show("coef", coef(f)); show("std_error", sqrt(diag(f$naive.var)))
        show("clustered", sqrt(diag(f$var))); show("concordance", concordance(f)$concordance)
        for (i in 1:3) {{
            row <- data.frame(X = I(X[i, , drop = FALSE]), o = o[i], s = s[i])
            curve <- survfit(f, row, se.fit = FALSE)
            show(paste0("curve", i), stepfun(curve$time, c(1, curve$surv))({vector(TIMES)}))
        }}
        {"y <- stratifySurv(y, s)" * strata}
        cv <- cv.glmnet(X, y, w, o, lambda = {vector(ALPHAS)}, foldid = fold, family = "cox",
            standardize = FALSE, cox.ties = "{ties}", control = list(thresh = 1e-16))
        show("path", cv$glmnet.fit$beta); show("errors", cv$cvm)
    """)


if __name__ == "__main__":
    lines = (f'"{name}": {json.dumps(by_r(*case))}' for name, case in CASES.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
