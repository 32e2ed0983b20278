"""A penalty for each leaf, bounds, aux and modules, in `minimize` and in the optimizers."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.penalties import L1, L2, GroupsAlong, L2Ball

rng = np.random.default_rng(0)
TARGET = {
    "kernel": rng.normal(size=(4, 3)) * [2, 0.2, 1],
    "bias": np.array([1.0, -0.2, -2]),
    "free": np.array([0.3]),
}
ZEROS = jax.tree.map(np.zeros_like, TARGET)
EACH = {"kernel": GroupsAlong(0), "bias": L1(2.0), "free": None}


def distance(params):
    return sum(jnp.sum((params[name] - own) ** 2) / 2 for name, own in TARGET.items())


def shrunk(alpha):
    kernel, bias = TARGET["kernel"], TARGET["bias"]
    kept = np.maximum(1 - alpha * np.sqrt(4) / np.linalg.norm(kernel, axis=0), 0)
    return TARGET | {
        "kernel": kernel * kept,
        "bias": np.sign(bias) * np.maximum(abs(bias) - 2 * alpha, 0),
    }


def assert_close(found, expected, atol):
    for name, own in expected.items():
        assert_allclose(found[name], own, atol=atol)
        assert_array_equal(found[name] == 0, own == 0)


@jax.enable_x64(True)
def test_each_leaf_has_its_own_penalty_and_the_result_is_indexed():
    def cost(params):
        return distance(params), {"sum": params["bias"].sum()}

    found = jaxreg.minimize(cost, ZEROS, [0.05, 0.4], penalty=EACH, has_aux=True)
    for own, alpha in zip(found, (0.05, 0.4), strict=True):
        assert_close(own.params, shrunk(alpha), 1e-7)
        assert_allclose(own.aux["sum"], shrunk(alpha)["bias"].sum(), atol=1e-7)
    assert found[1].table().set_index("parameter")["nonzero"].to_dict() == {
        "['bias']": 2,
        "['free']": 1,
        "['kernel']": 8,
    }


@pytest.mark.parametrize("optimizer", [jaxreg.optim.proximal_adam, jaxreg.optim.proximal_sgd])
def test_the_optimizers_rest_at_the_minimum_with_whole_neurons_pruned(optimizer):
    def by_shape(params):
        return {name: EACH[name] for name in params}

    optimizer = optimizer(optax.cosine_decay_schedule(0.1, 1500), 0.4, penalty=by_shape)

    def step(carry, _):
        updates, state = optimizer.update(jax.grad(distance)(carry[0]), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    start = jax.tree.map(lambda own: jnp.ones(own.shape), ZEROS)
    (params, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=1500)
    assert not shrunk(0.4)["kernel"][:, 1].any()
    assert_close(params, shrunk(0.4), 1e-3)


def test_groups_may_run_along_several_axes():
    w, penalty = rng.normal(size=(2, 3, 4)), GroupsAlong((0, -1), l1_ratio=0.25, factor=2.0)
    lengths = np.sqrt((w**2).sum((0, 2)))
    assert_allclose(
        penalty.value(w, 0.5), 0.25 * abs(w).sum() + 0.75 * 8**0.5 * lengths.sum(), rtol=1e-6
    )


@jax.enable_x64(True)
def test_bounds_are_met_exactly_and_have_derivatives():
    def solve(upper):
        bounds = (
            {"kernel": None, "bias": np.array([0, 0, -1.0]), "free": 0.5},
            {"kernel": None, "bias": upper, "free": None},
        )
        return jaxreg.minimize(distance, ZEROS, 0.05, penalty=EACH, bounds=bounds).params

    found = solve(0.7)
    assert found["bias"].tolist() == [0.7, 0, -1] and found["free"] == 0.5
    assert_allclose(found["kernel"], shrunk(0.05)["kernel"], atol=1e-7)
    assert_allclose(jax.jit(jax.jacobian(solve))(0.7)["bias"], [1, 0, 0], atol=1e-8)


@jax.enable_x64(True)
def test_the_cost_need_not_exist_beyond_the_bounds():
    def cost(w):
        return jnp.sum(jnp.array([5, 0.2]) * w + jnp.where(w >= 0.01, -1e-3 * jnp.log(w), jnp.nan))

    found = jaxreg.minimize(cost, np.array([30.0, -1]), 0.0, penalty=L2(), bounds=(0.01, None))
    assert found.converged and found.params.tolist() == [0.01, 0.01]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layer:
    """As equinox has them: its settings are leaves."""

    weight: object
    activation: object = jnp.negative
    rate: float = 0.5
    width: int = 3
    count: object = None

    def __call__(self):
        return self.activation(self.weight) * self.rate


def test_what_a_module_holds_beside_floats_is_left_alone(tmp_path):
    model = Layer(jnp.zeros(3), count=jnp.array(7))
    found = jaxreg.minimize(lambda m: jnp.sum((m() - 1) ** 2), model, [0.0, 0.5], penalty=L1())
    found.save(tmp_path / "saved")
    for result in found, jaxreg.load(tmp_path / "saved", like=model):
        layer = result[1].params
        assert (layer.activation, layer.rate, layer.width, layer.count) == (jnp.negative, 0.5, 3, 7)
        assert_allclose(layer.weight, -1, atol=1e-3)
    assert list(jaxreg.load(tmp_path / "saved").params) == [".weight", ".count"]
    with pytest.raises(ValueError, match=r"only one of them has \.count"):
        jaxreg.load(tmp_path / "saved", like=replace(model, count=None))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"penalty": {"kernel": L1()}}, "penalty has the structure"),
        ({"penalty": GroupsAlong(0)}, r"all of params\['bias'\]"),
        ({"penalty": EACH | {"kernel": GroupsAlong(2)}}, r"axis=2.*\(4, 3\)"),
        ({"penalty": EACH | {"bias": L1(-1.0)}}, r"For params\['bias'\].*factor"),
        ({"penalty": EACH | {"bias": "l1"}}, r"For params\['bias'\]"),
        ({"penalty": dict.fromkeys(EACH)}, "marks no parameter"),
        ({"bounds": (0, None)}, r"bounds on params\['kernel'\]"),
        ({"bounds": (1, 0), "penalty": L1()}, "no value"),
        ({"bounds": (np.zeros(2), None), "penalty": L1()}, "do not fit"),
        ({"bounds": (0, 1), "penalty": L2(), "solver": jaxreg.solvers.LBFGS()}, "within bounds"),
        ({"has_aux": True}, "must return a pair"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxreg.minimize(distance, ZEROS, 0.1, **{"penalty": EACH} | keywords)


def test_adam_refuses_a_leafs_penalty_that_needs_one_step():
    with pytest.raises(ValueError, match="separable or a group"):
        jaxreg.optim.proximal_adam(0.1, 0.1, penalty=EACH | {"free": L2Ball()}).init(ZEROS)
