"""Derivatives in weights of zero, of wide ridge, and of many targets."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import simulate

import jaxreg
from jaxreg import penalties

rng = np.random.default_rng(0)
WIDE, WIDE_Y = rng.normal(size=(20, 60)), rng.normal(size=20)
slow = pytest.mark.slow


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "l1_ratio", "p", "penalty"),
    [
        ("poisson", 0.5, 6, None),
        pytest.param("logistic", 0, 80, None, marks=slow),
        pytest.param("squared", 1, 6, penalties.GroupLasso(np.arange(6)), marks=slow),
    ],
)
def test_the_derivative_in_a_weight_of_zero_is_what_adding_the_row_does(loss, l1_ratio, p, penalty):
    model = simulate(loss, p=p, l1_ratio=l1_ratio, standardize=True)
    weight, mix = (np.arange(60) >= 2) * 1.0, rng.normal(size=p)

    def reference(weight):
        own = model.but(weight=weight)
        coef, intercept = own.solve(0.05)
        return np.array(
            [coef @ mix, own.objective(coef, intercept, 0.05), own.deviance(coef, intercept)]
        )

    def ours(weight):
        keywords = model.keywords | {"sample_weight": weight, "bounds": None}
        keywords |= {} if penalty is None else {"penalty": penalty}
        fit = jaxreg.fit(model.X, model.y, 0.05, tol=1e-12, **keywords)
        keywords.pop("fit_intercept")
        objective = jaxreg.objective(fit.coef, fit.intercept, model.X, model.y, 0.05, **keywords)
        error = fit.error(model.X, model.y, sample_weight=weight)
        return jnp.stack([fit.coef @ mix, (fit.objective + objective) / 2, error])

    with jax.enable_x64(True):
        found = jax.jit(jax.jacrev(ours))(weight)
    for row, step in enumerate(1e-3 * np.eye(60)[:2]):
        near, far = (reference(weight + k * step) - reference(weight) for k in (1, 2))
        assert_allclose(found[:, row], (4 * near - far) / 2e-3, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalty", [penalties.L2(), pytest.param(penalties.L2(np.arange(60) > 1), marks=slow)]
)
def test_wide_ridge_has_accurate_derivatives_in_float32(penalty):
    def coef(alpha):
        return jaxreg.fit(WIDE, WIDE_Y, alpha, penalty=penalty).coef

    Z, factor = WIDE - WIDE.mean(0), np.diag(np.broadcast_to(penalty.factor, 60) * 1.0)
    derivative = jax.jit(jax.jacfwd(coef))
    for alpha in (1.0, 1e-3, 1e-4):
        inverse = np.linalg.inv(Z.T @ Z / 20 + alpha * factor)
        expected = -inverse @ factor @ inverse @ Z.T @ WIDE_Y / 20
        assert np.linalg.norm(derivative(alpha) - expected) < 2e-3 * np.linalg.norm(expected)


@slow
def test_so_has_a_wide_elastic_net_that_uses_more_columns_than_rows():
    found, coef = jax.jacfwd(
        lambda a: (jaxreg.fit(WIDE, WIDE_Y, a, penalty=penalties.ElasticNet(0.02)).coef,) * 2,
        has_aux=True,
    )(1e-3)
    used, signs = np.flatnonzero(coef), np.sign(coef[coef != 0])
    Z = (WIDE - WIDE.mean(0))[:, used]
    inverse = np.linalg.inv(Z.T @ Z / 20 + 1e-3 * 0.98 * np.eye(len(used)))
    expected = -inverse @ (0.02 * signs + 0.98 * inverse @ (Z.T @ WIDE_Y / 20 - 2e-5 * signs))
    assert len(used) > 20
    assert np.linalg.norm(found[used] - expected) < 1e-3 * np.linalg.norm(expected)


def ridge_head(H, Y):
    return (jaxreg.fit(H, Y, 0.1, penalty=penalties.L2()).coef ** 2).sum()


@pytest.mark.slow
def test_targets_share_factorizations_and_a_cpu_gets_no_batch_of_them():
    def kernels(n_targets):
        given = jnp.zeros((3, 20, 300)), jnp.zeros((3, 20, n_targets))
        text = jax.jit(jax.grad(lambda *both: jax.vmap(ridge_head)(*both).sum())).lower(*given)
        return re.findall(r"custom_call @lapack.*num_batch_dims = \"(\d+)\"", text.as_text())

    assert kernels(2) == kernels(7) and set(kernels(7)) == {"0"}


@slow
def test_the_gradient_of_many_ridge_heads_is_the_closed_forms():
    H, Y = rng.normal(size=(3, 20, 60)), rng.normal(size=(3, 20, 4))

    def closed_form(H, Y):
        Z = H - H.mean(0, keepdims=True)
        return ((Z.T @ jnp.linalg.solve(Z @ Z.T + 2 * jnp.eye(20), Y)) ** 2).sum()

    found = jax.jit(jax.grad(lambda H: jax.vmap(ridge_head)(H, Y).sum()))(H)
    assert_allclose(
        found, [jax.grad(closed_form)(*own) for own in zip(H, Y, strict=True)], atol=1e-4
    )
