"""The routing table, which needs no data, and a subsolver that is added to it."""

import re
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import pytest
import support
from jax import lax
from reference import assert_optimal, simulate

from jaxreg._runtime import hardware
from jaxreg.design import Costs
from jaxreg.engine import route
from jaxreg.engine.hessian.base import ConstantHessian, OwnHessian
from jaxreg.engine.hessian.grams import GramHessian
from jaxreg.engine.hessian.shared import SharedHessian
from jaxreg.engine.plan import Plan, Progress
from jaxreg.engine.route import choose_route, revise_route
from jaxreg.engine.stages import stages
from jaxreg.engine.subproblem.active_set import ActiveSet
from jaxreg.engine.subproblem.base import Minimizers, Subsolver
from jaxreg.engine.subproblem.fista import FISTA
from jaxreg.engine.subproblem.proximal_cg import ProximalCG
from jaxreg.engine.window import RoundSummary
from jaxreg.penalties.base import Structure

LASSO, RIDGE = Structure(l1=True), Structure(quadratic=True)
SPARSE, STREAMED = Costs(per_entry=True), Costs(rereads=True, rows_apart=True)
TALL = Plan(50_000, 500, 100, True, LASSO, False, False, hardware.CPU, positive=True, tall=True)
LOGISTIC = replace(TALL, least_squares=False, folds_alike=True, suits_float32=True)
CLASSES = replace(LOGISTIC, p=2010, outputs=10, n=3000)
LONE = replace(LOGISTIC, n=3000, p=3000, n_alphas=1)


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (TALL, "^proximal Newton by ActiveSet.*None.* on a ConstantHessian, 100 alphas"),
        (replace(TALL, stores_grams=True), "GramHessian"),
        (replace(TALL, n=200, p=10_000), "ActiveSet.*256.*, 10 alphas"),
        (replace(TALL, collinear=True), "QRActiveSet"),
        (replace(TALL, penalty=RIDGE), "^proximal Newton by Spectral.*by_rows=False"),
        (replace(TALL, penalty=RIDGE, n=200), "^one kernel's eigenvectors for all targets"),
        (replace(TALL, penalty=RIDGE, n_targets=2), "^one diagonalized Hessian for all targets"),
        (replace(TALL, n_targets=8, zero_is_free=True), "^ADMM for all targets, or else proximal"),
        (replace(TALL, penalty=Structure(block=4)), "ActiveNewton"),
        (replace(TALL, penalty=Structure()), "FISTA"),
        (replace(TALL, positive=False, unpenalized=True), "^QR$"),
        (replace(TALL, given_solver=True), "^the given solver$"),
        (replace(TALL, p=10**5, costs=SPARSE, entries=10**6), "^screening by ActiveSet.*128"),
        (LOGISTIC, "SharedHessian"),
        (replace(LOGISTIC, folds_alike=False), "OwnHessian"),
        (replace(LOGISTIC, costs=STREAMED), "SharedFusedPass"),
        (replace(LONE, penalty=RIDGE), "ProximalCG.*matrix_free=True"),
        (replace(LONE, penalty=RIDGE, suits_float32=False), "Spectral"),
        (replace(LONE, penalty=RIDGE, n=200, p=20), "Spectral"),
        (replace(LONE, penalty=RIDGE, n=1000, p=50, n_folds=100, n_joined=100), "ProximalCG"),
        (replace(LONE, penalty=RIDGE, bounded=True, n=100), "ProximalCG"),
        (replace(CLASSES, penalty=RIDGE), "KroneckerCG.*PreconditionedHessian, 1 alphas"),
    ],
)
def test_each_kind_of_problem_has_its_route(plan, words):
    assert re.search(words, str(choose_route(plan)))


def after(plan, *summaries):
    found = choose_route(plan)
    for support_size, age, n_steps in summaries:
        found = revise_route(plan, found, RoundSummary(0, support_size, age, n_steps))
    return found


def test_the_working_set_grows_and_never_shrinks():
    wide = replace(TALL, n=5000, p=10_000)
    assert after(wide, (300, 0, 1), (10, 0, 1)).subsolver == ActiveSet(512)
    assert type(after(wide, (2000, 0, 1)).subsolver) is FISTA


def test_a_slow_lane_ends_the_sharing_of_a_hessian_for_good():
    assert after(LOGISTIC, (5, 7, 1)).hessian is SharedHessian
    assert after(LOGISTIC, (5, 8, 1), (5, 0, 1)).hessian is OwnHessian


def test_the_cheaper_of_equal_ranks_is_taken():
    assert type(after(CLASSES, (10, 0, 1)).subsolver) is ActiveSet
    assert type(after(CLASSES, (1500, 0, 1), (1500, 0, 50)).subsolver) is ProximalCG
    assert type(after(CLASSES, (1500, 0, 1), (1500, 0, 2000)).subsolver) is ActiveSet


def test_a_cold_start_is_routed_by_the_columns_that_would_come_in():
    lasso = replace(LONE, least_squares=True)
    assert type(choose_route(lasso, Progress(entering=20)).subsolver) is ActiveSet
    assert type(choose_route(lasso, Progress(entering=2000)).subsolver) is ProximalCG


def test_a_trace_hopes_for_the_routes_of_a_plain_call_and_ends_with_a_safe_one():
    def sources(plan):
        return [own.route.hessian for own in stages(replace(plan, traced=True))]

    assert sources(replace(TALL, stores_grams=True)) == [GramHessian, ConstantHessian]
    assert sources(replace(TALL, least_squares=False, p=100)) == [SharedHessian, OwnHessian]
    assert sources(replace(TALL, n=200, p=20)) == [ConstantHessian]
    first, *_, last = stages(replace(TALL, n=2000, p=2000, traced=True))
    assert (first.route.subsolver, last.route.subsolver) == (ActiveSet(256), ActiveSet(None))
    assert first.most_support < 256


@dataclass(frozen=True)
class ISTA(Subsolver):
    @classmethod
    def sized(cls, plan, progress):
        return cls(None)

    def minimize(self, models, hessian, fold, columns):
        H, start, stiffness = hessian.block(fold, columns), models.coef, models.stiffness[:, None]
        steps = jnp.ones_like(start) / (stiffness * jnp.trace(H))

        def step(_, w):
            descended = w - steps * (models.gradient + stiffness * (w - start) @ H)
            return jax.vmap(models.regularizer.prox)(descended, steps, models.alphas)

        move = lax.fori_loop(0, 2000, step, start) - start
        curvature = jnp.sum(move @ H * move, -1)
        return Minimizers(start + move, curvature, models.limits(2000), 0 * curvature)


def test_a_new_subsolver_is_one_class_and_one_row(monkeypatch, routes):
    row = -1, ISTA, lambda plan, progress: plan.penalty.is_lasso
    monkeypatch.setattr(route, "SUBSOLVERS", [row, *route.SUBSOLVERS])
    model = simulate("logistic")
    assert_optimal(model, support.fit_path(model))
    assert {type(own.subsolver) for own in routes()} == {ISTA}
