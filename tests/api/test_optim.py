"""The proximal optimizers reach the minimum of the penalized objective, with exact zeros."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet

from jaxreg import optim, penalties

rng = np.random.default_rng(0)
X = (rng.normal(size=(60, 6)) + 0.3 * rng.normal(size=(60, 1))) * np.linspace(0.6, 1.5, 6)
Y = X[:, [0, 4]] @ [1.5, -1.0] + 2 + rng.normal(size=60) / 2
START = {"b": np.float32(0), "w": np.full((2, 3), 0.5, np.float32)}
WEIGHTS = {"b": False, "w": True}
STEPS, ALPHA = 3000, 0.3
DECAYING = optax.exponential_decay(0.05, STEPS, 1e-2)


def cost(params):
    return jnp.mean((X @ params["w"].ravel() + params["b"] - Y) ** 2) / 2


def train(optimizer, steps=STEPS):
    def step(_, carry):
        params, state = carry
        updates, state = optimizer.update(jax.grad(cost)(params), state, params)
        return optax.apply_updates(params, updates), state

    run = jax.jit(lambda start: jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start))))
    return jax.device_get(run(START)[0])


def assert_solves(params, l1_ratio=1.0, factor=1.0):
    reference = ElasticNet(ALPHA, l1_ratio=l1_ratio, tol=1e-12).fit(X / factor, Y)
    assert 0 < np.count_nonzero(reference.coef_) < 6
    assert_array_equal(params["w"].ravel() == 0, reference.coef_ == 0)
    assert_allclose(params["w"].ravel(), reference.coef_ / factor, atol=1e-3)
    assert_allclose(params["b"], reference.intercept_, atol=1e-3)


@pytest.mark.parametrize(
    ("build", "rate", "options"),
    [
        (optim.proximal_sgd, 0.1, {}),
        (optim.proximal_sgd, DECAYING, {"momentum": 0.9}),
        (optim.proximal_adam, DECAYING, {}),
    ],
    ids=["sgd", "momentum", "adam"],
)
def test_reaches_the_lasso_with_exact_zeros(build, rate, options):
    assert_solves(train(build(rate, ALPHA, penalty=penalties.L1(), where=WEIGHTS, **options)))


def test_adam_with_a_factor_for_each_entry_and_a_function_for_a_mask():
    factor = np.linspace(0.5, 2, 6)
    optimizer = optim.proximal_adam(
        DECAYING,
        ALPHA,
        penalty=penalties.L1(factor),
        where=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params),
    )
    assert_solves(train(optimizer), factor=factor)


def test_a_schedule_for_alpha_inside_a_chain_and_injected_hyperparameters():
    def build(learning_rate):
        warm_up, penalty = optax.linear_schedule(0, ALPHA, 500), penalties.ElasticNet(0.7)
        last = optim.proximal_adam(learning_rate, warm_up, penalty=penalty, where=WEIGHTS)
        return optax.chain(optax.clip_by_global_norm(5), last)

    assert_solves(train(optax.inject_hyperparams(build)(DECAYING)), l1_ratio=0.7)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [(optim.proximal_sgd, optax.sgd, {"momentum": 0.8}), (optim.proximal_adam, optax.adam, {})],
)
def test_takes_the_steps_of_optax_when_alpha_is_zero(ours, theirs, options):
    found = train(ours(DECAYING, 0, penalty=penalties.L1(), **options), 7)
    expected = train(theirs(DECAYING, **options), 7)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), found, expected)


def test_a_penalty_that_is_not_separable_spans_all_marked_leaves():
    optimizer = optim.proximal_sgd(0.5, 0.2, penalty=penalties.L2Ball())
    params = np.array([6.0]), np.array([[0.0]])
    gradient = jnp.array([0.0]), jnp.array([[-16.0]])
    updates, _ = optimizer.update(gradient, optimizer.init(params), params)
    assert_allclose([updates[0][0], updates[1][0, 0]], [3 - 6, 4], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"penalty": penalties.L1Ball()}, ValueError, "separable"),
        ({"penalty": "l1"}, TypeError, "penalty is"),
        ({"penalty": penalties.L1(np.ones(3))}, ValueError, "factor"),
        ({"alpha": -1}, ValueError, "alpha"),
        ({"learning_rate": np.nan}, ValueError, "learning_rate"),
        ({"b2": 1.0}, ValueError, "b2"),
        ({"where": {"w": True}}, ValueError, "structure"),
    ],
)
def test_refuses_bad_settings(change, error, words):
    settings = {"learning_rate": 0.1, "alpha": 0.1, "penalty": penalties.L1()} | change
    with pytest.raises(error, match=words):
        optim.proximal_adam(**settings).init(START)


def test_update_needs_the_parameters():
    optimizer = optim.proximal_sgd(0.1, 0.1, penalty=penalties.L1())
    with pytest.raises(ValueError, match=r"update\(grads, state, params\)"):
        optimizer.update(START, optimizer.init(START))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize(
    ("build", "penalty", "expected"),
    [
        (optim.proximal_sgd, penalties.L1(), [0.5, -1.5, 0]),
        (optim.proximal_sgd, penalties.L2(), np.array([1, -2, 0.25]) / 1.0001**5000),
        # Without a gradient, Adam's step is the rate over `eps`.
        (partial(optim.proximal_adam, eps=1.0), penalties.L1(), [0.5, -1.5, 0]),
    ],
)
def test_steps_too_small_for_half_precision_add_up(dtype, build, penalty, expected):
    optimizer = build(0.001, 0.1, penalty=penalty)
    start = {"half": jnp.array([1, -2, 0.25], dtype), "full": jnp.array([1, -2, 0.25], "float32")}

    def step(_, carry):
        params, state = carry
        updates, state = optimizer.update(jax.tree.map(jnp.zeros_like, params), state, params)
        return optax.apply_updates(params, updates), state

    params, _ = jax.lax.fori_loop(0, 5000, step, (start, optimizer.init(start)))
    assert params["half"].dtype == dtype
    for leaf in params.values():
        assert_allclose(np.asarray(leaf, float), expected, rtol=float(jnp.finfo(dtype).eps))
