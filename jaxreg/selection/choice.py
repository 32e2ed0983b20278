"""Summarize the folds' errors, and choose an alpha by them."""

from typing import NamedTuple

import numpy as np

from jaxreg._jax import AnyArray, namespace

# Errors this close are a tie, which fits that differ only by rounding would break at random.
TIE_IN_EPSILONS = 16


class Choice(NamedTuple):
    mean_error: AnyArray
    std_error: AnyArray
    best: AnyArray
    best_1se: AnyArray


def choose(alphas: AnyArray, fold_errors: AnyArray, fold_weights: AnyArray) -> Choice:
    xp = namespace(alphas, fold_errors, fold_weights)
    share = (fold_weights / fold_weights.sum())[:, None]
    errors = xp.where(share > 0, fold_errors, 0)
    with np.errstate(invalid="ignore", over="ignore"):  # A held-out row may overflow its loss.
        mean = xp.sum(share * errors, axis=0)
        variance = xp.sum(share * (errors - mean[None]) ** 2, axis=0)
    variance /= xp.maximum(xp.sum(share > 0) - 1, 1)
    # The root of zero has no derivative.
    std = xp.where(variance == 0, 0, xp.sqrt(xp.where(variance == 0, 1, variance)))
    ranked = xp.where(xp.isnan(mean), np.inf, mean)

    def simplest_within(limit: AnyArray) -> AnyArray:
        return xp.argmax(xp.where(ranked <= limit, alphas, -1))

    least = ranked.min()
    tied = least + TIE_IN_EPSILONS * np.finfo(mean.dtype).eps * xp.abs(least)
    best = simplest_within(tied)
    return Choice(mean, std, best, simplest_within(xp.fmax(least + std[best], tied)))


def doubt_about(choice: Choice, alphas: np.ndarray, is_null: bool) -> str | None:
    """Why the best alpha may not be. Nothing lies beyond zero, or beyond the null model."""
    if not np.isfinite(choice.mean_error).any():
        return (
            "The held-out error is NaN or infinite at every alpha, so the choice of alpha means "
            "nothing. Look at fold_errors, and check the metric and the held-out rows."
        )
    best = alphas[choice.best]
    if 0 < best == alphas.min() < alphas.max():
        end, remedy = "smallest", "Pass smaller alphas, or a smaller alpha_ratio"
    elif best == alphas.max() > alphas.min() and not is_null:
        end, remedy = "largest", "Pass larger alphas"
    else:
        return None
    return (
        f"The best alpha, {best:.4g}, is the {end} one: at the end of the grid, so a better one "
        f"may lie beyond it. {remedy}."
    )
