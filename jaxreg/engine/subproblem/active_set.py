"""Minimize elastic-net models exactly, by a primal active-set method on one tableau.

On a basis `B` of coefficients with fixed signs `s`, the rest held at zero or a bound, the minimum
is

    w_B <- w_B - inv(H_BB + diag(l2)) (gradient_B + l2 w_B + l1 s).

A step towards it stops where a coefficient meets zero or a bound, and that one leaves. Otherwise
the worst violator of the KKT conditions comes in, until there is none (Osborne, Presnell and
Turlach, 2000). The tableau holds one ridge term `m` for all lanes, so a lane repeats its solve
until `sum(((l2 - m) d)^2 / (2 l2))`, which bounds what its last move `d` left, is a millionth of
its target.

Lanes are visited in order, each starting from the basis of the one before. So a whole path takes
about one step for each change in its support, however ill-conditioned the columns are.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, safe_divide
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import MAX_WINDOW, Plan, Progress
from jaxreg.engine.subproblem import costs
from jaxreg.engine.subproblem.active_set_steps import Basis, Lane, least_pivot, take_steps
from jaxreg.engine.subproblem.base import Minimizers, Models, Subsolver
from jaxreg.engine.subproblem.tableau import Pending, at, sweep_in

MAX_REFINEMENTS = 40  # With ridge terms within `route.REACH`, each at least halves the error.
PIVOTS_PER_COLUMN = 1.5  # In use: one to sweep it in, and the changes of a typical round.
ROUNDS_PER_GRID = 10
STEPS_PER_COLUMN = 20  # In one lane and round. More than this means cycling on rounding error.


@dataclass(frozen=True)
class ActiveSet(Subsolver):
    serial: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self | None:
        """Where the support is unknown, there is room for the largest."""
        known = not (plan.blind or plan.penalty.is_ridge)
        support = progress.support if known else plan.largest_support()
        return cls.holding(plan, support, progress.slow)

    def cost(self, plan: Plan, progress: Progress) -> float:
        support = plan.support_foreseen(progress)
        k = max(self.working_set or plan.p, support)
        pivot = costs.loop_step(plan) + 4 * k**2
        return costs.hessian_block(plan, k) + PIVOTS_PER_COLUMN * support * pivot

    def window(self, plan: Plan) -> int:
        """A lane costs it little beside a round, so a fine grid takes no more rounds."""
        if not plan.least_squares or plan.stops or plan.costs.per_entry:
            return plan.window
        if plan.penalty.is_lasso and self.working_set is None:
            return MAX_WINDOW
        affordable = plan.tuning.block_bytes // (8 * plan.p)
        return max(plan.window, min(plan.n_alphas // ROUNDS_PER_GRID, affordable, MAX_WINDOW))

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        regularizer, idle = models.regularizer, jnp.diag(jnp.ones_like(models.coef[0]))
        H = lax.cond(models.active.any(), lambda: hessian.block(fold, columns), lambda: idle)
        # The tableau holds a middling ridge term, and refinement makes up each lane's difference.
        strength = models.alphas / models.stiffness
        strongest = jnp.max(strength, where=models.active, initial=0)
        weakest = jnp.min(strength, where=models.active, initial=strongest)
        middle = (strongest + weakest) / 2

        H, scaled, unit = models.with_unit_diagonal(H, middle * regularizer.l2)
        coef, n_steps, suboptimality = _walk_lanes(scaled, H, middle)
        move = coef - scaled.coef
        step_curvature = jnp.sum(dot(move, H) * move, -1)
        return Minimizers(
            coef / unit[None], step_curvature, n_steps, suboptimality * models.stiffness
        )


class _Walk(NamedTuple):
    basis: Basis
    lane: Array
    refinements: Array
    found: tuple[Array, ...]  # Each lane's coefficients, steps and suboptimality.


def _walk_lanes(models: Models, H: Array, middle: Array) -> tuple[Array, ...]:
    """For models of unit stiffness."""
    regularizer, strength, n_lanes = models.regularizer, models.alphas, len(models.alphas)
    unit_l1, unit_l2 = regularizer.l1, regularizer.l2
    places = jnp.where(models.active, jnp.arange(n_lanes, dtype=jnp.int32), n_lanes)
    next_active = jnp.append(lax.cummin(places, reverse=True), jnp.int32(n_lanes))
    limits = jnp.minimum(models.max_steps, STEPS_PER_COLUMN * len(H))
    targets, unexplained = 1e-6 * models.target, models.height

    def visit(settled: Array, walk: _Walk) -> _Walk:
        """Aim from the exact gradient, then take steps until none is due or there is no room."""
        basis, i = walk.basis, walk.lane
        anchor, basic = basis.x, basis.side != 0
        l1, l2 = at(strength, i) * unit_l1, at(strength, i) * unit_l2
        gradient = at(models.gradient, i) + dot(H, anchor - at(models.coef, i)) + l2 * anchor
        size = jnp.sum(jnp.abs(anchor)) + jnp.sqrt(at(unexplained, i))
        lane = Lane(l1, regularizer.lower, regularizer.upper, 16 * epsilon(H) * (size + l1))
        shift = basis.pending.times(settled, jnp.where(basic, gradient + basis.side * l1, 0))
        basis = basis._replace(aim=jnp.where(basic, anchor, -gradient) + shift)
        basis, due = take_steps(settled, basis, lane, at(limits, i))

        leftover = (l2 - middle * unit_l2) * (basis.x - anchor)
        suboptimality = jnp.sum(safe_divide(leftover**2, 2 * l2))
        refined = (suboptimality <= at(targets, i)) | (walk.refinements >= MAX_REFINEMENTS)
        done = jnp.where(due, basis.n_steps >= at(limits, i), refined)
        latest = basis.x, basis.n_steps, jnp.where(due | basis.singular, jnp.inf, suboptimality)
        found = tuple(
            lax.dynamic_update_index_in_dim(old, new, i, 0, allow_negative_indices=False)
            for old, new in zip(walk.found, latest, strict=True)
        )
        basis = basis._replace(n_steps=jnp.where(done, 0, basis.n_steps))
        lane_after = jnp.where(done, at(next_active, i + 1), i)
        return _Walk(basis, lane_after, jnp.where(done, 0, walk.refinements + 1), found)

    def fill_buffer(carry: tuple[Array, _Walk]) -> tuple[Array, _Walk]:
        settled, walk = carry
        walk = lax.while_loop(
            lambda walk: (walk.lane < n_lanes) & walk.basis.pending.has_room,
            lambda walk: visit(settled, walk),
            walk,
        )
        emptied = walk._replace(basis=walk.basis._replace(pending=Pending.empty(H)))
        return walk.basis.pending.applied_to(settled), emptied

    first, zero = next_active[0], jnp.zeros((), jnp.int32)
    x = at(models.coef, first)
    moving = (x != 0) & (x > regularizer.lower) & (x < regularizer.upper) & (first < n_lanes)
    tableau, basic = sweep_in(H + jnp.diag(middle * unit_l2), moving, least_pivot(H))
    basis = Basis(x, jnp.where(basic, jnp.sign(x), 0), x, Pending.empty(H), zero, zero > 0)
    nothing_yet = models.coef, jnp.zeros(n_lanes, jnp.int32), jnp.zeros_like(strength)
    start = tableau, _Walk(basis, first, zero, nothing_yet)
    return lax.while_loop(lambda carry: carry[1].lane < n_lanes, fill_buffer, start)[1].found
