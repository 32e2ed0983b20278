"""An `X` that gives only its products is fitted as its matrix is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import convolution_matrix
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.linear_model import Lasso
from sklearn.model_selection import KFold

import jaxreg
from jaxreg import penalties

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")

P, KERNEL = 40, np.array([0.2, 0.7, 1, 0.5, 0.1])
rng = np.random.default_rng(0)
X = convolution_matrix(KERNEL, P)
Y = X @ (3 * (rng.random(P) < 0.15)) + rng.normal(size=len(X)) / 5
OPERATORS = {
    "scipy": LinearOperator(
        X.shape, lambda w: np.convolve(w, KERNEL), lambda r: np.correlate(r, KERNEL)
    ),
    "jax": jaxreg.linear_operator(lambda w: jnp.convolve(w, KERNEL), P),
}
both = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


@both
def test_a_deconvolution_is_scikit_learns_lasso(operator):
    fit, peer = jaxreg.fit(operator, Y, 0.005), Lasso(0.005, tol=1e-14, max_iter=10**5).fit(X, Y)
    assert fit.converged and fit.gap < 1e-8
    assert_allclose(fit.coef, peer.coef_, atol=1e-7)
    assert_allclose(fit.predict(operator), peer.predict(X), atol=1e-7)


def validated(X, y=Y, **keywords):
    cv = jaxreg.cross_validate(
        X, y, [0.03, 0.01, 0.003], folds=3, tol=1e-10, standardize=False, **keywords
    )
    return cv.path.objective, cv.fold_errors, cv.fold_converged


def gradient(X):
    with jax.enable_x64(True):
        return jax.jit(jax.grad(lambda y: jaxreg.fit(X, y, 0.005).coef.sum()))(Y)


CALLS = {
    "bounded": lambda X: validated(X, bounds=(0, None), sample_weight=np.arange(len(Y)) % 3),
    "logistic ridge": lambda X: validated(X, Y > 1, loss="logistic", penalty=penalties.L2()),
    "least squares": lambda X: jaxreg.fit(X, Y, 0).coef,
    "gradient": gradient,
}


@pytest.mark.slow
@both
@pytest.mark.parametrize("call", CALLS)
def test_every_kind_of_call_equals_the_dense_one(operator, call):
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, atol=1e-6), CALLS[call](operator), CALLS[call](X)
    )


@pytest.mark.slow
def test_compressed_sensing_recovers_a_signal_from_few_frequencies():
    p, rng = 1024, np.random.default_rng(1)
    kept, signal = rng.choice(p, 128, replace=False), np.zeros(p)
    signal[rng.choice(p, 8, replace=False)] = 1

    def measure(w):
        spectrum = jnp.fft.fft(w)[kept]
        return jnp.concatenate([spectrum.real, spectrum.imag])

    path = jaxreg.fit_path(jaxreg.linear_operator(measure, p), np.asarray(measure(signal)), 10)
    assert path.converged.all()
    assert_array_equal(path.coef[-1] != 0, signal != 0)
    waves = np.fft.fft(np.eye(p)[signal != 0])[:, kept].T
    columns = np.r_[waves.real, waves.imag]
    bias = np.linalg.solve(np.cov(columns.T, bias=True), np.full(8, path.alpha[-1]))
    assert_allclose(path.coef[-1, signal != 0], 1 - bias, atol=1e-4)


@pytest.mark.parametrize(
    ("operator", "keywords", "message"),
    [
        (OPERATORS["scipy"], {"standardize": True}, "needs the entries"),
        (lambda w: w, {}, "linear_operator"),
        (LinearOperator(X.shape, lambda w: X @ w), {}, "without rmatvec"),
        (
            LinearOperator(X.shape, lambda w: X @ w, lambda r: X.T @ r[::-1]),
            {},
            "not the transpose",
        ),
        (aslinearoperator(X * 1j), {}, "real part"),
        (jaxreg.linear_operator(lambda w: X @ w + 1, P), {}, "not linear"),
    ],
)
def test_slips_are_refused(operator, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxreg.fit(operator, Y, 0.1, **keywords)


def test_a_splitter_may_count_the_rows_but_not_read_them():
    class Reader(KFold):
        def split(self, X, y=None, groups=None):
            return super().split(np.asarray(X))

    def errors(X, folds):
        return jaxreg.cross_validate(X, Y, [0.01], folds=folds, standardize=False).fold_errors

    assert_allclose(errors(OPERATORS["jax"], KFold(3)), errors(X, KFold(3)), rtol=1e-4)
    with pytest.raises(TypeError, match="operator gives only its products"):
        errors(OPERATORS["jax"], Reader(3))
