"""Stability selection (Meinshausen and Buhlmann, 2010): every half of the rows is a lane."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray, to_host
from jaxreg.api.fitting import LASSO
from jaxreg.inputs.arrays import as_real
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import is_count, many_alphas
from jaxreg.inputs.placement import check_fits_in_memory
from jaxreg.losses import Loss, RowFunction
from jaxreg.penalties import Penalty
from jaxreg.results import Stability
from jaxreg.selection.folds import Scheme, as_splits, group_numbers
from jaxreg.selection.shuffling import as_seed, independent_seeds
from jaxreg.sweep import reporting
from jaxreg.sweep.driver import sweep_target
from jaxreg.sweep.groups import PathGroup, Solved
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import Request, prepare

# Only the top of a path can meet a useful bound, so the default grid is shorter than `fit_path`'s.
DEFAULT_ALPHA_RATIO = 1e-2


def stability_selection(
    X: Any,
    y: Any,
    alphas: Any = 50,
    *,
    alpha_ratio: float | None = None,
    subsamples: int = 200,
    groups: Any = None,
    seed: Any = 0,
    threshold: float = 0.75,
    max_false: float = 1.0,
    loss: str | Loss | RowFunction = "squared",
    penalty: Penalty | Any = LASSO,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    missing: str = "error",
    fit_intercept: bool = True,
    standardize: bool | None = None,
    bounds: tuple[Any, Any] | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> Stability:
    """Fit a path to many halves of the rows, and keep the columns that most of them select.

    If a half selects `q` of `p` penalized columns on average anywhere on a stretch of the path,
    then at most `q^2 / ((2 * threshold - 1) * p)` false selections are expected there. This
    assumes that the noise columns are all as likely to be selected, and no likelier than the rest.

    Args:
        alpha_ratio: As in `fit_path`, but None is 1e-2.
        subsamples: How many halves. They come in complementary pairs, so it is even.
        groups: A label for each row. Halves then take whole groups, as the bound needs if the rows
            of a group are alike.
        seed: An int or a JAX key, which shuffles the rows.
        threshold: The frequency that a column must reach, above 0.5.
        max_false: The path is followed down for as long as the bound stays within this.

    The other arguments are those of `fit_path` and `fit`. It does not work under `jit`.
    """
    container = Container.of(X)
    if container.traced:
        raise TypeError(
            "stability_selection does not work under jit, vmap or grad. Call it plainly."
        )
    check_rows_agree(X, y=y, groups=groups)
    _check_settings(subsamples, threshold, max_false)
    ratio = DEFAULT_ALPHA_RATIO if alpha_ratio is None and is_count(alphas) else alpha_ratio
    options = Options.of(locals())
    with container.scope():
        request = prepare(X, y, many_alphas(alphas, ratio), options, container)
        _check_model(request)
        rows = request.targets[0].y, request.weight, request.loss._traits.has_many_labels
        drawn = halves(subsamples, seed, *rows, group_numbers(groups, request.shape[0]))
        alpha, frequency, q, p = _count(request, drawn)
        bound = q**2 / ((2 * threshold - 1) * p)
        used = np.sum(bound <= max_false)
        # Once a half uses a column for every other row, smaller alphas add few.
        may_grow = q[-1] < np.count_nonzero(request.weight) / 4
        _warn_of_stretch(bound, int(used), max_false, bool(may_grow))
        score = frequency[:used].max(0, initial=0)
        found = alpha, frequency, bound, used, score, score >= threshold, np.float64(threshold)
        return container.deliver(Stability(*found, request.feature_names))


@dataclass(frozen=True)
class _Halves:
    """Subsamples `2k` and `2k + 1` are the two sides of split `k`."""

    sides: list[np.ndarray]

    def __len__(self) -> int:
        return 2 * len(self.sides)

    def training_counts(self, fold: int) -> np.ndarray:
        return self.sides[fold // 2] == fold % 2

    def held_out(self, weight: AnyArray) -> None:
        return None


def halves(
    count: int,
    seed: Any,
    y: np.ndarray,
    weight: np.ndarray,
    many_labels: bool,
    groups: np.ndarray | None = None,
) -> _Halves:
    """Stratified as folds are, so that no half lacks a class."""
    check_fits_in_memory("the subsamples", count * len(weight) // 16, "subsamples")
    seeds, units = (
        independent_seeds(as_seed(seed), count // 2),
        "rows" if groups is None else "groups",
    )
    n_live = np.count_nonzero(weight if groups is None else np.bincount(groups, weight))
    if n_live < 4:
        raise ValueError(
            f"X has {n_live} {units} of positive weight. Each half needs at least two."
        )
    splits = (as_splits(2, own, y, weight, many_labels, Scheme(groups)) for own in seeds)
    return _Halves([split.fold_of == 1 for split in splits])


def _count(request: Request, drawn: _Halves) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The alphas, the frequencies, the `q` of the stretch down to each alpha, and `p`."""
    n_alphas, p = request.grid.size, request.shape[1]
    counts, met = np.zeros((n_alphas, p)), np.zeros((n_alphas, p))
    alphas, candidates, statuses = np.zeros(0), np.zeros(p, bool), []
    n_fits = (len(drawn) + 1) * n_alphas
    with reporting.progress_bar(request.options.progress, n_fits, request.matrix) as report:
        for solved in sweep_target([PathGroup(request, drawn)], 0, report):
            if on_all_rows := solved.paths.start == 0:
                alphas = np.asarray(solved.alphas)[:n_alphas]
                candidates = _candidates(request, solved)
            wanted = np.s_[int(on_all_rows) : len(solved.paths), :n_alphas]
            coef, status = (a[wanted] for a in to_host((solved.fitted.coef, solved.lanes.status)))
            # In a multi-output model, a column counts if any output uses it.
            in_use = np.any(coef[..., :p] != 0, axis=tuple(range(2, coef.ndim - 1)))
            counts += in_use.sum(0)
            met += np.logical_or.accumulate(in_use, 1).sum(0)
            statuses.append(status)
    reporting.warn_if_unconverged(np.concatenate(statuses))
    mean_size = met[:, candidates].sum(1) / len(drawn)
    return alphas, counts / len(drawn), mean_size, max(int(candidates.sum()), 1)


def _candidates(request: Request, solved: Solved) -> np.ndarray:
    """The columns that the penalty chooses among. Counting any other would flatter the bound."""
    lower, upper = to_host(request.bounds)
    variance = to_host(solved.batch.variance)[0, : request.shape[1]]
    candidates = (lower <= 0) & (upper >= 0) & (lower < upper) & (variance > 0)
    candidates[request.free_columns] = False
    return candidates


def _check_settings(subsamples: Any, threshold: Any, max_false: Any) -> None:
    if not is_count(subsamples) or subsamples < 2 or subsamples % 2:
        raise ValueError(
            f"subsamples is {subsamples!r}. Give an even count, such as 200: each half of the "
            "rows is paired with the other half."
        )
    if as_real("threshold", threshold).ndim or not 0.5 < threshold <= 1:
        raise ValueError(
            f"threshold is {threshold!r}. Give a number above 0.5 and at most 1: "
            "there is no bound on false selections for a lower one."
        )
    if as_real("max_false", max_false).ndim or not max_false > 0:
        raise ValueError(f"max_false is {max_false!r}. Give a positive number, such as 1.")


def _check_model(request: Request) -> None:
    if request.has_targets:
        raise ValueError(
            "y has an axis of targets, but stability_selection selects one set of columns. "
            "Pass one target at a time, or penalty=penalties.MultiTask() to select for all at once."
        )
    penalty = request.task.penalty
    if request.plan.penalty.is_ridge or penalty.smooth or not penalty._responds_to_alpha:
        raise ValueError(
            "This penalty sets no coefficient to zero, so it selects nothing. "
            "Use one that does, such as penalties.L1() or penalties.ElasticNet(0.5)."
        )


def _warn_of_stretch(bound: np.ndarray, used: int, max_false: float, may_grow: bool) -> None:
    if used == 0:
        reporting.warn(
            f"Nothing is selected, as the largest alpha alone allows {bound[0]:.3g} false "
            f"selections, above max_false={max_false:.3g}. Pass larger alphas as an array, or "
            "raise max_false or threshold."
        )
    elif may_grow and bound[-1] < max_false / 2 and np.isfinite(max_false):
        reporting.warn(
            f"The bound on false selections is only {bound[-1]:.3g} at the end of the grid, so "
            "weaker columns may be missed. Pass smaller alphas, or a smaller alpha_ratio."
        )
