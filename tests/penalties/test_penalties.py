"""One contract for every penalty, and the fits that Lp and the balls give."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import jaxreg
from jaxreg import penalties, solvers
from jaxreg.inputs.model import as_penalty
from jaxreg.penalties import (
    L1,
    L2,
    MCP,
    SCAD,
    SLOPE,
    ElasticNet,
    FusedLasso,
    GroupLasso,
    GroupsAlong,
    L1Ball,
    L2Ball,
    Lp,
    Monotone,
    MultiTask,
    Quadratic,
    SparseGroupLasso,
)
from jaxreg.penalties.parts import Parts
from jaxreg.penalties.structured.quadratic import WithQuadratic

FACTOR = np.array([1, 0, 2, 0.5, 1, 3])
GROUPS = list("bacabb")
STEPS = np.diff(np.eye(6), axis=0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TwoTasks(penalties.Penalty):
    """A `MultiTask` on three columns, laid out as one vector."""

    inner: MultiTask

    def value(self, w, alpha):
        return self.inner.value(w.reshape(2, 3), alpha)

    def prox(self, w, step, alpha):
        return self.inner.prox(w.reshape(2, 3), step, alpha).ravel()

    def conjugate(self, slope, alpha):
        return self.inner.conjugate(slope.reshape(2, 3), alpha)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Kernel(penalties.Penalty):
    """A `GroupsAlong` on a matrix, laid out as one vector."""

    groups: GroupsAlong
    inner = property(lambda self: self.groups)
    _takes_many_steps = True

    def value(self, w, alpha):
        return self.inner.value(w.reshape(2, 3), alpha)

    def prox(self, w, step, alpha):
        steps = jnp.broadcast_to(step, w.shape).reshape(2, 3)
        return self.inner.prox(w.reshape(2, 3), steps, alpha).ravel()


SELECTIVE = [
    GroupLasso(GROUPS),
    SparseGroupLasso(GROUPS, 0.3, [2, 0.5, 0]),
    MCP(1.5, FACTOR),
    SCAD(3.7, FACTOR),
]
PENALTIES = [
    L1(),
    L1(FACTOR),
    L2(),
    L2(FACTOR),
    ElasticNet(0.3, FACTOR),
    *map(Lp, (1.0, 1.001, 1.5, 2.0, 3.0, 12.0)),
    L1Ball(),
    L2Ball(),
    *SELECTIVE,
    TwoTasks(MultiTask(0.6, FACTOR[:3])),
    Kernel(GroupsAlong(0, 0.3, 2.0)),
    FusedLasso(0.3),
    SLOPE(0.2),
    Quadratic(STEPS.T @ STEPS),
    Monotone(increasing=False),
    as_penalty(L1() + Quadratic(STEPS.T @ STEPS), 6),
    as_penalty(FusedLasso().on([0, 1, 2]) + L1().on([3, 4, 5]), 6),
]
W = np.array([-3, -0.4, 0, 0.05, 1.5, 1.5])
ALPHAS = np.array([3, 1, 0.3, 0.1, 0.03])

rng = np.random.default_rng(2)
X = rng.normal(size=(60, 6)) + 0.7 * rng.normal(size=(60, 1))
Y = X @ [4, -3, 0, 0, 1, 0] + 2 + rng.normal(size=60)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@jax.jit
def prox(penalty, w, step, alpha):
    return penalty.prox(w, step, alpha)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, None))
def values(penalty, w, alpha):
    return penalty.value(w, alpha)


def test_every_exported_penalty_is_under_contract():
    exported = {getattr(penalties, name) for name in penalties.__all__}
    covered = {type(getattr(penalty, "inner", penalty)) for penalty in PENALTIES}
    assert exported <= covered | {penalties.Penalty}


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
class TestContract:
    def test_no_other_point_beats_prox(self, penalty):
        nudges = np.vstack([np.eye(6), -np.eye(6), np.random.default_rng(0).normal(size=(500, 6))])
        steps = [0.1, 2.0, *([np.linspace(0.1, 3, 6)] if penalty._takes_many_steps else [])]
        if isinstance(penalty, Parts):  # The columns of a part that couples them share a step.
            steps[-1] = np.asarray(penalty._even_out(jnp.asarray(steps[-1])))
        for step in steps:
            for alpha in (0.0, 0.05, 0.7, 20.0):
                best = np.asarray(prox(penalty, W, step, alpha))
                # A ball's surface has a thickness, which a rival must not profit from.
                margin = alpha * (1 if penalty.separable else 1 + 2e-6)
                for size in (1e-4, 1e-2, 1):
                    rivals = best[None] + size * nudges
                    points = np.vstack([best, rivals[1:]])
                    distance = np.sum((points - W) ** 2 / (2 * step), 1)
                    least = np.asarray(values(penalty, points, alpha))[0] + distance[0]
                    others = np.asarray(values(penalty, points, margin))[1:] + distance[1:]
                    assert np.isfinite(least) and least <= others.min() + 1e-13

    def test_alpha_zero_is_no_penalty(self, penalty):
        if isinstance(penalty, Monotone):  # It holds at any alpha, and `W` rises throughout.
            return np.testing.assert_allclose(prox(penalty, W, 1.0, 0.0), W.mean())
        np.testing.assert_array_equal(prox(penalty, W, 1.0, 0.0), W)
        assert penalty.value(jnp.asarray(W), 0.0) == 0

    def test_a_larger_alpha_is_a_simpler_model(self, penalty):
        sizes = [np.linalg.norm(prox(penalty, W, 1.0, alpha)) for alpha in ALPHAS]
        assert np.all(np.diff(sizes) >= 0)
        assert (sizes[0] < sizes[-1]) != isinstance(penalty, Monotone)

    def test_a_conjugate_meets_fenchels_equality_at_prox(self, penalty):
        best = prox(penalty, W, 1.0, 0.7)
        # The fused dual norm is found by iteration, so its ball keeps a wider margin.
        slope = (W - best) * (1 - (1e-11 if isinstance(penalty, FusedLasso) else 1e-14))
        conjugate = jax.jit(type(penalty).conjugate)(penalty, slope, 0.7)
        if isinstance(penalty, L1 | L2 | ElasticNet):
            assert conjugate is None  # The engine has its own, which also knows of bounds.
        elif isinstance(
            penalty, MCP | SCAD | Kernel | Quadratic | Monotone | WithQuadratic | Parts
        ):
            assert conjugate is None
        else:
            np.testing.assert_allclose(
                conjugate + penalty.value(best, 0.7), slope @ best, rtol=1e-9
            )

    def test_prox_has_the_derivatives_of_finite_differences(self, penalty):
        def total(point):
            return jnp.sum(prox(penalty, point[1:], 0.5, point[0]) * np.arange(1.0, 7))

        point = np.array([0.7, -3, -0.6, 0.2, 0.05, 1.5, 1.4])
        expected = [(total(point + h) - total(point - h)) / 2e-6 for h in 1e-6 * np.eye(7)]
        np.testing.assert_allclose(gradient_of_prox(penalty, point), expected, atol=1e-7)
        assert np.isfinite(gradient_of_prox(penalty, np.zeros(7))).all()


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("penalty", SELECTIVE, ids=repr)
def test_what_the_engine_is_told_of_a_selective_penalty_follows_from_its_value_and_prox(penalty):
    @jax.jit
    def differences(full, w, gradient):
        landed = full.prox(w - 0.5 * gradient, 0.5, 0.7)
        balanced = (landed - w) / 0.5 + gradient
        diagonal, radial = full._curvature(w, 0.7)
        tied = jnp.asarray(full._blocks)[:, None] == jnp.asarray(full._blocks)[None]
        told = jnp.diag(diagonal) - tied * jnp.outer(radial, radial)
        moves = full.prox(-0.5 * gradient, 0.5, 0.7) != 0
        return (
            full._violation(landed, balanced, 0.7),
            full._violation(w, gradient, 0.7) - gradient - jax.grad(full.value)(w, 0.7),
            told - jax.hessian(full.value)(w, 0.7),
            moves != (full._scores(0 * w, gradient, 0.7) > 1),
            moves != (full._thresholds(gradient) > 0.7),
        )

    for w, gradient in np.random.default_rng(0).normal(size=(50, 2, 6)):
        for difference in differences(as_penalty(penalty, 6), w, gradient):
            np.testing.assert_allclose(difference, 0, atol=1e-12)


@jax.jit
@partial(jax.grad, argnums=1)
def gradient_of_prox(penalty, point):
    return jnp.sum(penalty.prox(point[1:], 0.5, point[0]) * np.arange(1.0, 7))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("p", [1 + 1e-6, 1.1, 2.0, 5.0, 40.0])
def test_lp_prox_solves_its_equation_at_any_scale(p):
    w = np.array([1e-6, 1e-2, 0.9, 1.1, 1e2, 1e6])
    for strength in (1e-7, 1.0, 1e5):
        found = np.asarray(prox(Lp(p), w, 1.0, strength))
        for u, a in zip(found, w, strict=True):
            root = brentq(
                lambda u, a=a, s=strength: u + s * u ** (p - 1) - a, 0, a, xtol=1e-300, maxiter=3000
            )
            assert abs(u - root) <= 1e-12 * a


@pytest.mark.parametrize("ball", [L1Ball(), L2Ball()], ids=repr)
def test_a_projection_from_far_away_is_inside_in_float32(ball):
    w = np.float32(1e4 + W)
    assert ball.value(prox(ball, w, 1.0, 0.3), 0.3) == 0
    assert ball.value(jnp.asarray(w), 0.3) == np.inf


@pytest.mark.parametrize(("penalty", "ball", "order"), [(L1(), L1Ball(), 1), (L2(), L2Ball(), 2)])
def test_the_penalized_and_constrained_forms_meet(penalty, ball, order):
    penalized = jaxreg.fit_path(X, Y, ALPHAS, penalty=penalty, tol=1e-10)
    radii = np.linalg.norm(penalized.coef, order, axis=1)
    constrained = jaxreg.fit_path(X, Y, 1 / radii, penalty=ball, tol=1e-10)
    np.testing.assert_allclose(constrained.coef, penalized.coef, atol=1e-7)
    assert np.all(constrained.gap < 1e-7)


@pytest.mark.parametrize("p", [1.0, 1.5, 2.0, 4.0])
def test_lp_fits_meet_their_optimality_conditions(p):
    path = jaxreg.fit_path(X, Y, ALPHAS, penalty=Lp(p), tol=1e-10)
    pull = (Y - path.predict(X)) @ X / len(Y) / ALPHAS[:, None]
    slope = np.sign(path.coef) * np.abs(path.coef) ** (p - 1)
    zero = path.coef == 0
    assert zero.any() == (p == 1) and np.all(np.abs(pull[zero]) <= 1)
    np.testing.assert_allclose(pull[~zero], slope[~zero], atol=1e-6)
    assert np.all(path.gap < 1e-7)


@pytest.mark.parametrize("penalty", [Lp(1.0), Lp(1.5), Lp(4.0), L1Ball(), L2Ball()], ids=repr)
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_default_grid_runs_from_almost_nothing_to_almost_least_squares(penalty, unit):
    path = jaxreg.fit_path(X * unit, Y, 5, penalty=penalty)
    free = np.linalg.lstsq(X - X.mean(0), Y)[0]
    assert np.linalg.norm(path.coef[0] * unit) < 0.03 * np.linalg.norm(free)
    assert np.linalg.norm(path.coef[-1] * unit - free) < 0.03 * np.linalg.norm(free)


@pytest.mark.parametrize("p", [0.5, np.nan, np.inf, "2", [1, 2]])
def test_a_bad_power_is_refused(p):
    with pytest.raises(ValueError, match=r"p is .* at least 1"):
        jaxreg.fit(X, Y, 0.1, penalty=Lp(p))


@pytest.mark.parametrize(
    "pair", [(L1(), L2()), (L1Ball(), L2Ball()), (solvers.GradientDescent(), solvers.Subgradient())]
)
def test_classes_with_the_same_fields_cannot_be_mistaken_by_jit(pair):
    """If their structures compare equal, jit now and then runs one's program for the other."""
    assert jax.tree.structure(pair[0]) != jax.tree.structure(pair[1])


@pytest.mark.parametrize("base", [object, penalties.Penalty])
def test_two_penalties_of_a_user_cannot_be_mistaken_by_jit(base):
    def structure(inner):
        @jax.tree_util.register_dataclass
        @dataclass(frozen=True)
        class Own(base):
            def value(self, w, alpha):
                return inner.value(w, alpha)

            def prox(self, w, step, alpha):
                return inner.prox(w, step, alpha)

        return jax.tree.structure(as_penalty(Own(), 6))

    assert structure(L1()) != structure(L2())
