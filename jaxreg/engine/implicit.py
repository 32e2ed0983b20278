"""Derivatives of a fit, from its optimality conditions."""

from jax import Array

from jaxreg.engine.batch import Lanes, Task
from jaxreg.engine.plan import Plan


def differentiable(plan: Plan, task: Task, weights: Array, alphas: Array, lanes: Lanes) -> Lanes:
    return lanes
