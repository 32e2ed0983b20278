"""What can be checked of the GPU route on a CPU: its settings, and its programs as lowered."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from reference import Model, respond
from support import watch_programs

import jaxreg
from jaxreg import penalties
from jaxreg._runtime import hardware

ALPHAS = np.geomspace(0.3, 0.003, 5)


def draw(loss, n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, respond(loss, X[:, 0] - X[:, 1] / 2, rng)


@pytest.fixture
def accelerator_settings(gpu_settings):
    gpu_settings()


@pytest.fixture
def lowered(monkeypatch):
    """The CUDA text of each block that a call runs from the host, by name."""
    texts = {}

    def record(name, traced):
        if name not in texts:  # A host callback would make this lowering raise.
            texts[name] = traced().lower(lowering_platforms=("cuda",)).as_text()

    watch_programs(monkeypatch, record)
    return texts


def assert_fit_for_a_gpu(text):
    assert "callback" not in text
    for line in text.splitlines():
        if "dot_general" in line:
            assert "HIGHEST" in line, line


CASES = {
    "ADMM on a working set": ("logistic", (40, 300), 1.0, penalties.L1()),
    "closed form": ("squared", (60, 8), 0.0, penalties.L2()),
    "FISTA": ("squared", (60, 8), 0.0, penalties.Lp(2.0)),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize("case", CASES)
def test_gpu_settings_give_right_answers_from_gpu_ready_blocks(case, accelerator_settings, lowered):
    loss, shape, l1_ratio, penalty = CASES[case]
    X, y = draw(loss, *shape)
    cv = jaxreg.cross_validate(X, y, ALPHAS, loss=loss, penalty=penalty, folds=4)

    model = Model(X, y, loss, l1_ratio)
    assert cv.fold_converged.all()
    for fit in cv.path:
        least = model.objective(*model.solve(fit.alpha), fit.alpha)
        assert model.objective(fit.coef, fit.intercept, fit.alpha) <= least * (1 + 1e-6)
    assert {"_set_up", "propose", "advance", "certify", "score_folds"} <= set(lowered)
    for text in lowered.values():
        assert_fit_for_a_gpu(text)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize(
    ("loss", "block"), [("logistic", "_shared_hessian"), ("squared", "_from_held_out")]
)
def test_routes_for_tall_data_are_right_and_gpu_ready(loss, block, lowered):
    X, y = draw(loss, 25_000, 20)
    folds = np.arange(len(y)) % 4
    cv = jaxreg.cross_validate(X, y, ALPHAS, loss=loss, folds=folds)

    assert block in lowered
    for text in lowered.values():
        assert_fit_for_a_gpu(text)
    coef, intercept = Model(X, y, loss, 1.0).rows(folds != 2).solve(ALPHAS[-1])
    eta, held_out = X[folds == 2] @ coef + intercept, y[folds == 2]
    losses = (
        np.logaddexp(0, eta) - held_out * eta if loss == "logistic" else (held_out - eta) ** 2 / 2
    )
    assert cv.fold_errors[2, -1] == pytest.approx(2 * losses.mean(), rel=1e-4)
    assert cv.fold_converged.all()


@pytest.mark.slow
def test_a_differentiated_float32_program_has_no_tf32_products(accelerator_settings):
    X, y = (array.astype(np.float32) for array in draw("logistic", 60, 8))

    def error(X):
        return jaxreg.cross_validate(X, y, ALPHAS, loss="logistic", folds=4).mean_error.sum()

    traced = jax.jit(jax.value_and_grad(jax.jit(error))).trace(X)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "dot_general" in text
    assert_fit_for_a_gpu(text)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*The best alpha")
@pytest.mark.parametrize(
    ("shape", "l1_ratio", "block"),
    [((60, 8), 1.0, "descend"), ((60, 8), 0.0, "by_columns"), ((24, 300), 0.0, "by_rows")],
)
def test_routes_for_many_targets_are_right_and_gpu_ready(
    shape, l1_ratio, block, accelerator_settings, lowered
):
    X, y = draw("squared", *shape)
    Y = y[:, None] + np.random.default_rng(1).normal(size=(len(y), 64))
    cv = jaxreg.cross_validate(X, Y, ALPHAS, penalty=penalties.ElasticNet(l1_ratio), folds=4)

    assert {block, "certify_targets", "score_targets"} <= set(lowered)
    for text in lowered.values():
        assert_fit_for_a_gpu(text)
    model, fit = Model(X, Y[:, -1], "squared", l1_ratio), cv.best[-1]
    assert model.violation(fit.coef, fit.intercept, fit.alpha) < 1e-3


@pytest.mark.parametrize("by_name", [False, True])
def test_the_settings_follow_the_default_device(monkeypatch, by_name):
    cpu = jax.devices("cpu")[0]
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 12345})
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [cpu if backend else gpu])
    assert hardware.for_array(np.ones(3)).memory == 12345
    with jax.default_device("cpu" if by_name else cpu):
        assert hardware.for_array(np.ones(3)) is hardware.CPU
