"""How often the debiased lasso's 95% intervals cover the truth, on 100 x 500 data."""

import argparse
import warnings

import numpy as np

import jaxreg
from bench.report import table

ROWS, COLUMNS, EFFECTS = 100, 500, 5
APART = np.abs(np.subtract.outer(np.arange(COLUMNS), np.arange(COLUMNS)))
CORRELATIONS = {
    "0.5 to the distance": 0.5**APART,
    "0.9 to the distance": 0.9**APART,
    "All 0.8": np.where(APART, 0.8, 1),
}


def covered(root: np.ndarray, loss: str, rng: np.random.Generator) -> np.ndarray:
    """For each coefficient, with the effects first. Those are of size 1, as is the noise."""
    X, order = rng.normal(size=(ROWS, COLUMNS)) @ root.T, rng.permutation(COLUMNS)
    truth = np.zeros(COLUMNS)
    truth[order[:EFFECTS]] = rng.choice([-1, 1], EFFECTS)
    eta = X @ truth
    y = eta + rng.normal(size=ROWS) if loss == "squared" else eta + rng.logistic(size=ROWS) > 0
    found = jaxreg.infer(jaxreg.cross_validate(X, y, 30, folds=5, loss=loss), X, y)
    return ((found.lower <= truth) & (truth <= found.upper))[order]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.coverage", description=__doc__)
    parser.add_argument("--sets", type=int, default=100, help="how many data sets for each row")
    count, rng, rows = parser.parse_args().sets, np.random.default_rng(0), []
    warnings.filterwarnings("ignore", ".*The best alpha")
    for loss in ("squared", "logistic"):
        for name, correlation in CORRELATIONS.items():
            root = np.linalg.cholesky(correlation)
            hits = np.array([covered(root, loss, rng) for _ in range(count)])
            shares = {"All coefficients": hits.mean(), "The effects": hits[:, :EFFECTS].mean()}
            rows.append(
                {"Loss": loss, "Correlation": name} | {k: f"{v:.1%}" for k, v in shares.items()}
            )
    print(table(rows))


if __name__ == "__main__":
    main()
