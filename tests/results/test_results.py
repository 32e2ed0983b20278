"""What a result offers: predictions, labels, indexing, printing, pickling and containers."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, assert_optimal, deviance, mean_response, simulate

import jaxreg


@pytest.fixture(scope="module")
def two_targets():
    model = simulate()
    model = model.but(y=np.column_stack([model.y, model.y[::-1]]))
    return model, support.fit_path(model)


@pytest.mark.parametrize("loss", LOSSES)
def test_predictions_follow_the_formula(loss):
    model, new = simulate(loss, offset=np.sin(np.arange(60))), simulate(loss, n=7, seed=1)
    path, offset = support.fit_path(model), np.arange(7) / 7
    eta = path.coef @ new.X.T + path.intercept[:, None] + offset
    assert_allclose(path.linear_predictor(new.X, offset), eta)
    assert_allclose(path.predict(new.X, offset), mean_response(loss, eta))
    assert_allclose(path[3].predict(new.X, offset=offset), mean_response(loss, eta[3]))
    expected = [deviance(loss, lane, new.y) for lane in eta]
    assert_allclose(path.error(new.X, new.y, offset=offset), expected)
    with pytest.raises(ValueError, match="fitted with an offset"):
        path.predict(new.X)


def test_targets_come_last_in_predictions_and_errors(two_targets):
    model, path = two_targets
    eta = np.einsum("atp,np->ant", path.coef, model.X) + path.intercept[:, None]
    assert_allclose(path.predict(model.X), eta)
    assert_allclose(path.error(model.X, model.y), np.mean((eta - model.y) ** 2, 1))


@pytest.mark.parametrize(
    ("index", "as_for_predictions"),
    [
        (2, 2),
        (np.s_[-2:], np.s_[-2:]),
        ([4, 0], [4, 0]),
        (np.arange(5) > 2, np.arange(5) > 2),
        (jnp.array(1), 1),
        (..., ...),
        ((), ()),
        (np.s_[1, ...], 1),
        (np.s_[:, 1], np.s_[..., 1]),
        (np.s_[..., np.int64(0)], np.s_[..., 0]),
        (np.s_[3, 1], np.s_[3, :, 1]),
        (np.s_[3, 1, ...], np.s_[3, :, 1]),
        (np.s_[3, :1], np.s_[3, :, :1]),
        (np.s_[:, [1, 0]], np.s_[..., [1, 0]]),
    ],
    ids=str,
)
def test_indexing_picks_lanes_and_tracks_the_target_axis(two_targets, index, as_for_predictions):
    model, path = two_targets
    picked = path[index]
    assert_array_equal(picked.objective, path.objective[index], strict=True)
    assert_allclose(picked.predict(model.X), path.predict(model.X)[as_for_predictions])


def made_up_fit(outputs=(), has_targets=True):
    """Two penalties, three alphas and two targets."""
    rng, axes = np.random.default_rng(0), (2, 3, 2) if has_targets else (2, 3)
    lanes = np.arange(np.prod(axes), dtype=float).reshape(axes)
    return jaxreg.Fit(
        rng.normal(size=(*axes, *outputs, 4)),
        rng.normal(size=(*axes, *outputs)),
        *[lanes] * 3,
        lanes >= 0,
        *[lanes] * 2,
        loss=jaxreg.losses.squared,
        _has_penalties=True,
        _has_targets=has_targets,
    )


@pytest.mark.parametrize(
    ("index", "axes"),
    [
        (..., "penalty index target"),
        (1, "index target"),
        (np.s_[:, 1], "penalty target"),
        (np.s_[..., 0], "penalty index"),
        (np.s_[:, 0, 0], "penalty"),
        (np.s_[1, :, 0], "index"),
        (np.s_[1, 2], "target"),
        (np.s_[:1, 1:], "penalty index target"),
        ([1, 0], "penalty index target"),
        (np.array([False, True]), "penalty index target"),
        (np.s_[[1, 0], :, 1], "penalty index"),
        (np.s_[:, [2, 0], [0, 1]], "penalty target"),
        (np.s_[[1, 0], [2, 0], [0, 1]], "target"),
        (np.s_[[1, 0], [2, 0]], "index target"),
        (np.eye(2, 3, dtype=bool), "index target"),
        (np.ones((2, 3, 2), bool), "index"),
        (np.s_[0, :, [1, 0]], "batch_0 index"),  # NumPy puts the targets first.
    ],
    ids=lambda value: " ".join(str(value).split()),
)
def test_indexing_tracks_the_axes_of_penalties_and_targets(index, axes):
    path, X = made_up_fit(), np.arange(20.0).reshape(5, 4)
    picked = path[index]
    assert list(picked.table().columns) == [*axes.split(), "alpha", "feature", "coef"]
    assert_array_equal(picked.alpha, path.alpha[index], strict=True)
    eta = (path.coef @ X.T + path.intercept[..., None])[*np.index_exp[index], :]
    assert_allclose(picked.predict(X), eta.swapaxes(-1, -2) if "target" in axes else eta)
    assert f"shape={picked.alpha.shape}" in repr(picked)


def test_similar_counts_of_rows_share_the_inverse_link():
    path = dataclasses.replace(made_up_fit(), loss=jaxreg.losses.poisson)
    X = np.sin(np.arange(20.0)).reshape(5, 4)
    path.predict(X[:4])
    with support.compilations() as compiled:
        means = path.predict(X)
    assert not compiled
    assert_allclose(means, np.exp(X @ path.coef.swapaxes(-1, -2) + path.intercept[:, :, None]))


def test_axes_are_tracked_under_jit_and_vmap():
    path = made_up_fit()
    chosen = jax.jit(lambda path, k: path[k, 2 * k, jnp.arange(2)])(path, jnp.array([1, 0]))
    assert list(chosen.table().columns[:2]) == ["target", "alpha"]
    assert chosen.alpha.tolist() == [10, 1]
    batch = jax.vmap(lambda _: path)(jnp.arange(4))
    assert list(batch.table().columns[:4]) == ["batch_0", "penalty", "index", "target"]
    assert list(batch[3].table().columns[:3]) == ["penalty", "index", "target"]


@pytest.mark.parametrize("joint", [False, True])
def test_predictions_and_errors_keep_the_axis_of_penalties(joint):
    path = made_up_fit((2,), has_targets=False) if joint else made_up_fit()
    X, y = np.arange(20.0).reshape(5, 4), np.arange(10.0).reshape(5, 2)
    eta = np.einsum("katp,np->kant", path.coef, X) + path.intercept[:, :, None]
    assert_allclose(path.predict(X), eta)
    assert_allclose(path.error(X, y), np.mean((eta - y) ** 2, (2, 3) if joint else 2))
    assert_allclose(path[1, 2].predict(X), eta[1, 2])


def test_a_path_is_a_sequence_of_fits(two_targets):
    _, path = two_targets
    assert len(path) == 5
    assert [fit.alpha for fit in path[:, 0]] == list(support.ALPHAS)
    support.assert_same(path[2][1], path[2, 1])
    assert path[2, 1]
    for index in (5, (0, 0, 0), None, True):
        with pytest.raises(IndexError):
            path[index]
    with pytest.raises(IndexError, match="single fit"):
        path[2, 1][0]
    with pytest.raises(TypeError, match="single fit"):
        len(path[2, 1])


@pytest.mark.parametrize(
    ("classes", "convert"),
    [
        ((0, 1), np.array),
        ((0.0, 1.0), np.array),
        ((-1, 1), np.array),
        ((-1.0, 1.0), jnp.array),
        ((1, 2), list),
        ((False, True), np.array),
        ((False, True), lambda y: np.array(y, object)),
        (("ham", "spam"), np.array),
        (("ham", "spam"), lambda y: np.array(y, np.dtypes.StringDType())),
        ((b"no", b"yes"), list),
        (("ham", "spam"), pd.Series),
        (("ham", "spam"), pd.Categorical),
        ((3, 7), lambda y: pd.array(y, "Int64")),
    ],
)
def test_labels_of_every_kind_give_one_fit_and_come_back(classes, convert):
    model = simulate("logistic")
    labels = [classes[int(value)] for value in model.y]
    expected = support.cross_validate(model, folds=4)
    cv = support.cross_validate(model.but(y=convert(labels)), folds=4)
    assert_array_equal(cv.fold_errors, expected.fold_errors)
    assert_array_equal(cv.path.coef, expected.path.coef)
    assert repr(cv.best.classes) == repr(classes)
    likelier = [classes[int(share > 0.5)] for share in cv.best.predict(model.X)]
    assert repr(cv.best.classify(model.X).tolist()) == repr(likelier)
    wrong = np.mean(np.array(likelier) != np.array(labels))
    assert cv.best.error(model.X, convert(labels), "misclassification") == pytest.approx(wrong)


def test_new_rows_of_one_class_are_scored_against_the_fitted_labels():
    model = simulate("logistic")
    fit = support.fit(model.but(y=np.where(model.y, "b", "a")), 0.01)
    eta = fit.linear_predictor(model.X)
    for value, label in enumerate("ab"):
        assert fit.error(model.X, [label] * 60) == pytest.approx(deviance("logistic", eta, value))


@pytest.mark.parametrize("dtype", [float, object])
def test_proportions_are_fitted_as_they_are(dtype):
    model = simulate("logistic", weight=np.arange(1, 61))
    model = model.but(y=np.round(mean_response("logistic", simulate().y), 1))
    fit = support.fit(model.but(y=model.y.astype(dtype)), 0.01)
    assert_optimal(model, fit)
    assert fit.classes is None
    found = fit.error(model.X, model.y, sample_weight=model.weight)
    assert found == pytest.approx(model.deviance(fit.coef, fit.intercept))


def test_results_print_a_summary():
    cv = support.cross_validate(simulate("poisson"))
    fit = cv.path[1]
    assert repr(fit).startswith(
        "Fit(loss=poisson, penalty=ElasticNet(l1_ratio=1), "
        f"alpha=0.1, nonzero={np.count_nonzero(fit.coef)} of 6, "
        f"objective={fit.objective:.6g}, converged=True, gap="
    )
    assert "shape=(5,), alpha=0.003..0.3" in repr(cv.path)
    assert "converged=0 of 0" in repr(cv.path[:0])
    assert "20 of 20 converged" in repr(cv)
    assert f"best: {cv.best!r}" in repr(cv)
    assert "(5, 6)" in repr(jax.tree.map(np.shape, cv))


def test_results_are_frozen_and_survive_pickling():
    model = simulate("logistic")
    cv = support.cross_validate(model.but(y=np.where(model.y, "b", "a")), keep=True)
    restored = pickle.loads(pickle.dumps(cv))
    support.assert_same(restored, cv)
    assert_array_equal(restored.best.classify(model.X), cv.best.classify(model.X))
    assert hash(jax.tree.structure(restored)) == hash(jax.tree.structure(cv))
    with pytest.raises(dataclasses.FrozenInstanceError):
        cv.best.coef = None


def float_dtypes(tree):
    return {leaf.dtype for leaf in jax.tree.leaves(tree) if leaf.dtype.kind == "f"}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("convert", [np.float32, pd.DataFrame])
def test_host_data_gives_numpy_float64_whatever_the_flag(convert, x64):
    model = simulate("logistic")
    with jax.enable_x64(x64):
        X = convert(model.X)
        cv = support.cross_validate(model.but(X=X, y=jnp.asarray(model.y)), keep=True)
        results = cv, cv.best.predict(X), cv.path.error(X, model.y)
        assert jax.config.jax_enable_x64 == x64
    assert all(isinstance(leaf, np.ndarray | np.generic) for leaf in jax.tree.leaves(results))
    assert float_dtypes(results) == {np.dtype(np.float64)}
    assert cv.path.coef.flags.writeable


def test_a_data_frame_of_mixed_dtypes_is_fitted_as_numbers():
    model = simulate(p=3)
    frame = pd.DataFrame(model.X).assign(flag=model.y > 1, count=pd.array(range(60), "Int64"))
    fit = jaxreg.fit(frame, pd.Series(model.y), 0.01)
    assert_optimal(model.but(X=frame.to_numpy(float)), fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "x64", "expected"),
    [
        ("float32", False, "float32"),
        ("float32", True, "float32"),
        ("bfloat16", False, "float32"),
        ("float64", True, "float64"),
        ("int32", False, "float32"),
        ("int32", True, "float64"),
    ],
)
def test_a_jax_array_gives_jax_arrays_of_its_dtype(given, x64, expected):
    model = simulate("logistic", weight=np.linspace(1, 2, 60))
    model = model.but(X=np.round(4 * model.X))  # Exact in every dtype.
    on_host = support.cross_validate(model, keep=True)
    with jax.enable_x64(x64):
        X = jnp.asarray(model.X, given)
        cv = support.cross_validate(model.but(X=X), keep=True)
        best = cv.path[cv.best_index]
        value = jaxreg.objective(best.coef, best.intercept, X, model.y, 0.1, loss="logistic")
        results = cv, best.predict(X), best.classify(X) > 0, cv.path.error(X, model.y), value
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(results))
        assert float_dtypes(results) == {np.dtype(expected)}
        assert_allclose(cv.fold_errors, on_host.fold_errors, rtol=1e-6)
        assert_allclose(best.predict(X), on_host.best.predict(model.X), rtol=1e-5)
        assert best.predict(model.X).dtype == np.float64
