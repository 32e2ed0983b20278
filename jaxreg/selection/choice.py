"""Choose an alpha by the folds' errors."""

import numpy as np

from jaxreg._runtime import AnyArray, namespace

# Errors this close are a tie, which fits that differ only by rounding would break at random.
TIE_IN_EPSILONS = 16


def choose_lanes(alphas: AnyArray, mean: AnyArray, std: AnyArray) -> tuple[AnyArray, ...]:
    """For each target: the best penalty, and in its path the places of `best` and `best_1se`.

    The arguments have the axes `(penalties, alphas, targets)`.
    """
    xp, (_, n_alphas, n_targets) = namespace(alphas, mean), mean.shape
    alphas, ranked = xp.asarray(alphas), xp.where(xp.isnan(mean), np.inf, mean)
    least, targets = ranked.min((0, 1)), np.arange(n_targets)
    with np.errstate(invalid="ignore"):
        tied = least + TIE_IN_EPSILONS * np.finfo(mean.dtype).eps * xp.abs(least)
    contenders = xp.where(ranked <= tied[None, None], alphas, -1).reshape(-1, n_targets)
    penalty, best = xp.divmod(xp.argmax(contenders, 0), n_alphas)
    limit = xp.fmax(least + std[penalty, best, targets], tied)
    near = xp.where(ranked <= limit[None, None], alphas, -1)
    return penalty, best, xp.argmax(near[penalty, :, targets], 1)


def doubt_about(
    alphas: np.ndarray, mean_error: np.ndarray, place: int, is_null: bool, stopped: bool
) -> str | None:
    """Why the best alpha may not be. Nothing lies beyond zero, the null model or `max_features`."""
    if not np.isfinite(mean_error).any():
        return (
            "The held-out error is NaN or infinite at every alpha, so the choice of alpha means "
            "nothing. Look at fold_errors, and check the metric and the held-out rows."
        )
    best = alphas[place]
    if 0 < best == alphas.min() < alphas.max() and not stopped:
        end, remedy = "smallest", "Pass smaller alphas, or a smaller alpha_ratio"
    elif best == alphas.max() > alphas.min() and not is_null:
        end, remedy = "largest", "Pass larger alphas"
    else:
        return None
    return (
        f"The best alpha, {best:.4g}, is the {end} one: at the end of the grid, so a better one "
        f"may lie beyond it. {remedy}."
    )
