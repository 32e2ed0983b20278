"""A cross-validated lasso on the diabetes data (Efron, Hastie, Johnstone and Tibshirani, 2004)."""

from sklearn.datasets import load_diabetes

import jaxreg

diabetes = load_diabetes()
cv = jaxreg.cross_validate(diabetes.data, diabetes.target)

print(f"{cv.fold_converged.sum()} of {cv.fold_converged.size} fits to the folds converged.")
for title, fit in (("Least error", cv.best), ("Simplest within one standard error", cv.best_1se)):
    print(f"\n{title}: alpha = {fit.alpha:.4g}")
    for name, coef in zip(diabetes.feature_names, fit.coef, strict=True):
        if coef != 0:
            print(f"  {name:<4}{coef:10.2f}")
    print(f"  converged: {fit.converged}; residual: {fit.residual:.1e}")
    print(f"  objective: {fit.objective:.4f}, proven within {fit.gap:.1e} of the minimum")
