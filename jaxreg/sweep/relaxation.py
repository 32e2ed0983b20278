"""The relaxed lasso: blend each fit with an unpenalized refit on the columns that it uses."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import program, to_host
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.single_output import Point
from jaxreg.engine.paths.proximal_newton import Rounds
from jaxreg.engine.paths.solve import unpenalized
from jaxreg.inputs.arrays import as_real
from jaxreg.inputs.placement import to_device
from jaxreg.penalties import ElasticNet
from jaxreg.sweep.groups import Solved
from jaxreg.sweep.request import Request


def as_gammas(gamma: Any, request: Request) -> np.ndarray | None:
    """None, one number, or a vector of them."""
    if gamma is None:
        return None
    if request.container.traced:
        raise TypeError(
            "gamma does not work under jit, vmap or grad. Call this function plainly, or refit "
            "with alpha=0 and bounds of (0, 0) on the columns that the penalized fit left out."
        )
    if request.outputs is not None:
        raise ValueError(
            "gamma does not serve multinomial or multi-task models. Drop it, and to undo the "
            "shrinkage, fit the selected columns again with a small alpha."
        )
    gammas = np.array(as_real("gamma", gamma), np.float64)
    if gammas.ndim > 1 or not gammas.size or not np.all((gammas >= 0) & (gammas <= 1)):
        raise ValueError(
            f"gamma is {gamma!r}. Give a number in [0, 1], or a list of them: 1 is the penalized "
            "fit, and 0 the unpenalized refit on its columns."
        )
    return gammas


def relax(request: Request, solved: Solved, gammas: np.ndarray | None) -> list[Solved]:
    """The batch as each gamma blends it. One refit serves them all."""
    if gammas is None or np.all(gammas == 1):
        return [solved] * (1 if gammas is None else gammas.size)
    penalized = to_host(solved.lanes)
    refit = _refit(request, solved, penalized)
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
        return replace(solved, lanes=to_device(lanes, request.container), blended=True)

    return [blended(gamma) for gamma in gammas.ravel()]


def _refit(request: Request, solved: Solved, penalized: Lanes) -> Lanes:
    """One alpha at a time, in all folds at once, with bounds that hold other columns at zero."""
    batch = solved.batch
    plan, goal = unpenalized(request.plan, batch, batch.regularizer, request.limits)
    moments = None if plan.collinear else solved.moments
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
            pinned, start = _on_support(batch, moments, found.coef, found.intercept)
            rounds = Rounds(plan, batch, goal._replace(regularizer=pinned), moments)
            _, lanes = rounds.run(start, jax.device_put(to_host(batch.has_minimum) & ~known))
            found = jax.tree.map(lambda leaf: leaf[:, 0], to_host(lanes))
        refits.append(_select(known, refits[-1], found) if refits else found)
        solved_on = np.where(known[:, None], solved_on, support)
    return jax.tree.map(lambda *leaves: np.stack(leaves, 1), *refits)


def _select(by_fold: np.ndarray, chosen: Lanes, other: Lanes) -> Lanes:
    return jax.tree.map(lambda a, b: np.where(by_fold, a.T, b.T).T, chosen, other)


@program()
def _on_support(
    batch: Batch, moments: Moments | None, coef: Array, intercept: Array
) -> tuple[Regularizer, Point]:
    """A regularizer under which zeros stay zeros, and the penalized fits as a start."""
    given, ones = batch.regularizer, jnp.ones_like(coef)
    lower, upper = (jnp.where(coef != 0, bound, 0) for bound in (given.lower, given.upper))
    smooth = batch.problem if moments is None else moments
    start = smooth.evaluate(coef[:, None], intercept[:, None])
    return Regularizer(ElasticNet(ones[:, 0], ones), given.scale, lower, upper), start
