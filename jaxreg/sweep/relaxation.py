"""The relaxed lasso (Meinshausen, 2007; as in Hastie, Tibshirani and Tibshirani, 2020).

w = gamma w_penalized + (1 - gamma) w_refit,        for an unpenalized refit on the columns in use
"""

from dataclasses import replace

import jax
import numpy as np
from jax import Array

from jaxreg._runtime import pick, program, to_host
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Point
from jaxreg.engine.paths.solve import unpenalized
from jaxreg.inputs.placement import to_device
from jaxreg.sweep.axes import stack
from jaxreg.sweep.groups import Solved
from jaxreg.sweep.request import Request


def relax(solved: Solved) -> list[Solved]:
    """The batch as each gamma blends it. One refit serves them all."""
    if (gammas := (request := solved.group.request).gammas) is None:
        return [solved]
    penalized = to_host(solved.lanes)
    refit = penalized if np.all(gammas == 1) else _refit(request, solved, penalized)
    status = np.where(refit.status == Status.CONVERGED, penalized.status, refit.status)

    def blended(gamma: float) -> Solved:
        if gamma == 1:
            return solved
        coef, intercept = (
            np.where(new == old, old, gamma * old + (1 - gamma) * new)  # Bounds stay exact.
            for old, new in ((penalized.coef, refit.coef), (penalized.intercept, refit.intercept))
        )
        n_iter = penalized.n_iter + refit.n_iter
        lanes = penalized._replace(coef=coef, intercept=intercept, n_iter=n_iter, status=status)
        lanes = to_device(lanes, request.container)
        return replace(solved, lanes=lanes, certificate=None, relaxed=True)

    return [replace(blended(gamma), blend=place) for place, gamma in enumerate(gammas.ravel())]


def _refit(request: Request, solved: Solved, penalized: Lanes) -> Lanes:
    """One alpha at a time, in all folds at once, with bounds that hold other columns at zero."""
    batch = solved.batch
    rounds = unpenalized(request.plan, batch, batch.regularizer, request.limits, solved.moments)
    refits: list[Lanes] = []
    solved_on = np.zeros_like(penalized.coef[:, 0], bool)
    for lane in range(len(solved.alphas)):
        found = Lanes(*(field[:, lane] for field in penalized[:4]))
        support, known = found.coef != 0, np.zeros(len(solved_on), bool)
        if refits:
            # Columns that separate the classes still do so when others join them.
            separated = (refits[-1].status == Status.NO_MINIMUM) & np.all(solved_on <= support, 1)
            known = separated | np.all(support == solved_on, 1)
        if not known.all():
            pinned, start = _on_support(batch, rounds.moments, found.coef, found.intercept)
            wanted = jax.device_put(to_host(batch.has_minimum) & ~known)
            found = pick(to_host(rounds.within(pinned).run(start, wanted)[1]), np.s_[:, 0])
        refits.append(_select(known, refits[-1], found) if refits else found)
        solved_on = np.where(known[:, None], solved_on, support)
    return stack(refits, 1)


def _select(by_fold: np.ndarray, chosen: Lanes, other: Lanes) -> Lanes:
    return jax.tree.map(lambda a, b: np.where(by_fold, a.T, b.T).T, chosen, other)


@program()
def _on_support(
    batch: Batch, moments: Moments | None, coef: Array, intercept: Array
) -> tuple[Regularizer, Point]:
    """A regularizer under which zeros stay zeros, and the penalized fits as a start."""
    smooth = batch.problem if moments is None else moments
    start = smooth.evaluate(coef[:, None], intercept[:, None])
    return jax.vmap(Regularizer.holding)(batch.regularizer, coef != 0, 0 * coef), start
