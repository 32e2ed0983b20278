"""What follows from a card's memory and arithmetic, and from its distance from the host."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from multi_output_reference import assert_optimal as assert_optimal_outputs
from multi_output_reference import simulate_outputs
from reference import assert_optimal, simulate

import jaxreg
from jaxreg._runtime import hardware
from jaxreg.design import Rounded
from jaxreg.engine import route
from jaxreg.engine.plan import Plan, Progress
from jaxreg.inputs.matrices import in_memory
from jaxreg.penalties.base import Structure
from jaxreg.sweep import posing

GIGABYTE = 10**9
MODEL = simulate(n=61)


@pytest.mark.parametrize("support_size", [100, 1000, 1600])
@pytest.mark.parametrize("memory", [6 * GIGABYTE, 60 * GIGABYTE])
def test_the_folds_that_go_at_once_fit_the_card(memory, support_size):
    card = hardware.for_card(memory)
    plan = Plan(4000, 4000, 100, False, Structure(l1=True), False, False, card, n_folds=11)
    chosen = route.choose_route(replace(plan, positive=True), Progress(support_size))
    blocks = 8 * chosen.folds_at_once * chosen.subsolver.working_set**2
    assert 6 * blocks <= plan.budget <= memory / 8
    assert chosen.folds_at_once >= 11 or support_size > 100


@pytest.mark.parametrize(("capability", "fast"), [("9.0", True), ("8.9", False), ("", False)])
def test_only_known_cards_count_as_fast_in_float64(capability, fast):
    assert hardware.for_card(GIGABYTE, capability).fast_float64 is fast


def test_running_out_of_device_memory_names_the_remedies(monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9GiB.")

    monkeypatch.setattr(posing, "set_up", exhausted)
    with pytest.raises(MemoryError, match=r"device ran out of memory.*streamed"):
        support.fit_path(MODEL)


@pytest.fixture
def sent(gpu_settings, monkeypatch):
    """The arrays with a column for each of `X`'s that go to the device, in blocks of few rows."""
    gpu_settings()
    monkeypatch.setattr(in_memory, "THREAD_ENTRIES", 1)
    monkeypatch.setattr(in_memory, "SENT_BYTES", 8 * 6 * 16)
    blocks, usual = [], jax.device_put

    def watched(tree, *rest):
        if isinstance(tree, np.ndarray) and tree.shape[1:] == (6,):
            blocks.append(tree)
        return usual(tree, *rest)

    monkeypatch.setattr(jax, "device_put", watched)
    return blocks


@pytest.mark.parametrize(
    ("dtype", "order", "as_sent"), [("f8", "C", "f8"), ("f4", "F", "f4"), (">i8", "C", "f8")]
)
def test_rows_go_to_the_device_once_and_as_they_are(sent, dtype, order, as_sent):
    X = np.array(1000 + 8 * MODEL.X, dtype, order=order)
    X[:, 4] = 7
    assert_optimal(MODEL.but(X=X.astype(float)), support.fit_path(MODEL.but(X=X)))
    assert len(X) <= sum(map(len, sent)) < len(X) + len(sent)
    assert {block.dtype for block in sent} == {np.dtype(as_sent)}
    assert min(block.min(0)[0] for block in sent) > 900  # They are centred there.


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "NaN at row 60, column 2"), (1e200, "Column 2 of X varies on a scale of 1e")],
)
def test_rows_are_checked_on_the_device(sent, value, message):
    X = MODEL.X.copy()
    X[60, 2] = value
    with pytest.raises(ValueError, match=message):
        support.fit_path(MODEL.but(X=X))
    assert sent


def test_a_jax_array_stays_on_its_device(monkeypatch):
    X, fetched, usual = jnp.asarray(simulate(n=200).X).at[:, 4].set(7), [], np.asarray

    def watched(array, *rest, **keywords):
        if isinstance(array, jax.Array) and array.ndim == 2 and len(array) >= len(X):
            fetched.append(array.shape)
        return usual(array, *rest, **keywords)

    monkeypatch.setattr(np, "asarray", watched)
    assert jaxreg.fit(X, simulate(n=200).y, 0.1).predict(X).shape == (200,)
    assert not fetched


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [simulate("logistic"), simulate(n=12, p=16), simulate_outputs(n=150, p=12, outputs=4)],
    ids=["logistic", "wide", "classes"],
)
def test_a_slow_card_multiplies_in_float32_where_tol_allows(
    model, gpu_settings, routes_taken, monkeypatch
):
    gpu_settings(capability="8.9")
    monkeypatch.setattr(route, "SHARED_HESSIAN_MIN_ENTRIES", 0)
    optimal = assert_optimal_outputs if model.loss == "multinomial" else assert_optimal
    optimal(model, support.fit_path(model))
    assert all(own.rounded for own in routes_taken())
    before = len(routes_taken())
    optimal(model, support.fit_path(model, tol=1e-10))
    assert not any(own.rounded for own in routes_taken()[before:])


@pytest.mark.parametrize(("apart", "exact"), [(1, False), (1e-3, True)])
def test_a_gram_matrix_is_summed_in_float32_only_if_that_resolves_it(apart, exact):
    values = np.float32(MODEL.X[:, :1] + apart * MODEL.X)
    with jax.enable_x64(True):
        found = Rounded(jnp.asarray(values), 2**20).gram(jnp.full(61, 1 / 61), jnp.zeros(6))
    expected = np.float64(values).T @ np.float64(values) / 61
    np.testing.assert_allclose(np.linalg.eigvalsh(found), np.linalg.eigvalsh(expected), rtol=1e-4)
    assert np.allclose(found, expected, rtol=1e-12, atol=0) is exact
