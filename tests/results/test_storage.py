"""A saved result comes back bit for bit, and a file that is not one gets a clear error."""

import io
import json
import os
import pickle
import zipfile
from dataclasses import fields, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_array_equal
from reference import simulate

import jaxreg
from jaxreg import losses
from jaxreg.results.files import fits, layouts

rng = np.random.default_rng(0)


def fit_of(axes=(), outputs=(), **given):
    def draw(*more):
        return rng.normal(size=(*axes, *more))[()]

    counts, flags, gap = np.abs(9 * draw()).astype(np.int32), draw() > 0, draw() + np.inf
    arrays = draw(*outputs, 3), draw(*outputs), draw(), draw(), counts, flags, draw(), gap
    return jaxreg.Fit(*arrays, **{"loss": losses.squared} | given)


def pseudo_huber(eta, y):
    return jnp.sqrt(1 + (y - eta) ** 2) - 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(result, path, **keywords):
    result.save(path)
    loaded = jaxreg.load(path, **keywords)
    support.assert_same(loaded, result)
    assert list(path.parent.iterdir()) == [path]
    return loaded


def rewrite(path, change):
    """`change` edits the header and the arrays in place."""
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("jaxreg").item())
    change(header, arrays)
    np.savez(path, jaxreg=json.dumps(header), **arrays)


@pytest.mark.parametrize(
    "fit",
    [
        fit_of(),
        fit_of(feature_names=("größe", 'a "b"\n', "\0\udc80"), _has_offset=True),
        fit_of((4,), history=np.full((4, 7), np.nan)),
        fit_of((2, 4, 1), _has_penalties=True, _has_targets=True),
        fit_of((2,), _has_penalties=True),
        fit_of((4,), (3,), loss=losses.multinomial, classes=("a", "b", "c")),
        fit_of((), (2,)),
        fit_of((4,))[:0],
    ],
)
def test_every_kind_of_fit_comes_back(fit, path):
    assert type(reloaded(fit, path).alpha) is type(fit.alpha)


@pytest.mark.parametrize(
    "classes",
    [(False, True), (0, 1), (-1.0, 0.1), (3, 2**70), ("0", "1"), ("", "é"), (b"\0", b"\xff")],
)
def test_labels_keep_their_type(classes, path):
    loaded = reloaded(fit_of(loss=losses.logistic, classes=classes), path)
    assert repr(loaded.classes) == repr(classes)


@pytest.mark.parametrize(
    "loss",
    [
        # The others hold estimates, so their own tests save real fits.
        *(loss for loss in losses.BY_NAME.values() if not loss.known.coupled),
        *(losses.Huber(0.1), losses.Quantile(1 / 3, 0.1), losses.Tweedie(1.7)),
        losses.NegativeBinomial(1 / 3),
    ],
    ids=repr,
)
def test_a_built_in_loss_comes_back_with_its_parameters(loss, path):
    assert repr(reloaded(fit_of(loss=loss), path).loss) == repr(loss)
    assert jaxreg.load(path, loss=loss).loss == loss
    with pytest.raises(ValueError, match="only for a custom one"):
        jaxreg.load(path, loss=pseudo_huber)


def test_a_custom_loss_is_passed_again(path):
    reloaded(support.fit(simulate(), 0.1, loss=pseudo_huber), path, loss=pseudo_huber)
    with_mean = losses.Loss(pseudo_huber, mean=jnp.exp)
    reloaded(support.fit(simulate(), 0.1, loss=with_mean), path, loss=with_mean)
    for wrong in (None, "squared", losses.squared, losses.Huber):
        with pytest.raises(ValueError, match=r"'pseudo_huber'.*load\(path, loss=\.\.\.\)"):
            jaxreg.load(path, loss=wrong)


def test_a_loaded_cross_validation_predicts_by_name_and_starts_a_fit(path):
    pl, model = pytest.importorskip("polars"), simulate("logistic")
    frame, y = pl.DataFrame(model.X, list("abcdef")), np.where(model.y, "spam", "ham")
    cv = support.cross_validate(model.but(X=frame, y=y), keep=True)
    loaded = reloaded(cv, path)
    assert repr(loaded) == repr(cv) and loaded.table().equals(cv.table())
    assert_array_equal(loaded.best.classify(frame[:, ::-1]), cv.best.classify(model.X))
    assert support.fit_path(model, init=loaded.path).converged.all()


def test_the_choice_among_penalties_comes_back_as_a_pair(path):
    every, index = fit_of((2, 4, 3), _has_penalties=True, _has_targets=True), np.arange(3) % 2
    errors, best = rng.random((5, 2, 4, 3)), every[1, 2]
    cv = jaxreg.CrossValidation(
        every, errors, errors > 0.5, errors[0], errors[1], best, best, (index, index + 2)
    )
    reloaded(cv, path)


def test_jax_arrays_come_back_as_numpy_of_the_same_dtype(path):
    loaded = reloaded(jax.device_put(fit_of((2,))), path)
    assert isinstance(loaded.coef, np.ndarray) and loaded.coef.dtype == np.float32


def as_saved_in_version_1():
    """What the files in `tests/files` hold. They are never written again."""

    def fit(axes, outputs=(), **given):
        alpha, coef = counting(*axes), counting(*axes, *outputs, 2)
        return jaxreg.Fit(
            coef=coef,
            intercept=-counting(*axes, *outputs),
            alpha=alpha,
            objective=alpha + 10,
            n_iter=(alpha + 20).astype(np.int32),
            converged=alpha % 2 == 1,
            residual=alpha + 30,
            gap=alpha * np.inf,
            feature_names=("age", "größe"),
            **given,
        )

    shared = {"loss": losses.Huber(0.5), "_has_offset": True, "_has_targets": True}
    path = fit((2, 3, 1), history=counting(2, 3, 1, 4), _has_penalties=True, **shared)
    errors = counting(4, 2, 3, 1)
    cv = jaxreg.CrossValidation(
        path=path,
        fold_errors=errors,
        fold_converged=errors > 2,
        mean_error=errors[1],
        std_error=errors[2],
        best=path[1, 2]._replace(_has_alphas=True),  # Version 1 does not say.
        best_1se=path[1, 0]._replace(_has_alphas=True),
        best_index=(np.array([1], np.int32), np.array([2], np.int32)),
        out_of_fold=counting(2, 3, 5, 1),
    )
    return {"fit": fit((), (3,), loss=losses.multinomial, classes=("a", "b", "c")), "cv": cv}


def counting(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)[()]


def test_files_of_version_1_stay_readable():
    folder = Path(__file__).parent / "files"
    fit, cv = (jaxreg.load(folder / f"version_1_{name}.npz") for name in ("fit", "cv"))
    support.assert_same({"fit": fit, "cv": cv}, as_saved_in_version_1())
    rows = pd.DataFrame({"größe": [1, 0], "age": [0, -1]})
    assert fit.classify(rows).tolist() == ["c", "a"]
    assert cv.best.predict(rows, offset=[0, 100]).tolist() == [[6], [83]]


def test_the_format_covers_every_field():
    statics = {"loss", "classes", "feature_names", *(f"_{flag}" for flag in fits.FLAGS)}
    arrays = {*fits.FIT_ARRAYS, *fits.PRIVATE_ARRAYS.values(), "_model", "_losses", "_encoding"}
    assert {field.name for field in fields(jaxreg.Fit)} == {*arrays, *statics, "_output_names"}
    others = {
        "CrossValidation": {"best_index", "metric", "by_metric"},
        "NestedCrossValidation": {"inner", "choice", "by_metric"},
        "Criteria": {"_axes"},
        "Stability": {"feature_names"},
        "Tuned": {"penalty"},
        "Minimum": {"params", "aux"},
    }
    for name, own in others.items():
        stored = {*layouts.RESULT_ARRAYS[name], *layouts.RESULT_FITS.get(name, ()), *own}
        assert {field.name for field in fields(getattr(jaxreg, name))} == stored


def test_the_file_has_the_given_name_and_keeps_its_mode_and_links(tmp_path):
    target, link = tmp_path / "model.v2", tmp_path / "latest"
    fit_of().save(str(target))
    target.chmod(0o640)
    link.symlink_to(target)
    (fit := fit_of()).save(link)
    assert sorted(tmp_path.iterdir()) == [link, target] and link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    support.assert_same(jaxreg.load(target), fit)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch, error):
    fit_of().save(path)
    before = path.read_bytes()

    def fail_midway(file, **arrays):
        file.write(b"PK half")
        raise error

    monkeypatch.setattr(np, "savez", fail_midway)
    with pytest.raises(type(error)):
        fit_of().save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_what_cannot_be_saved_is_refused_before_anything_is_written(path):
    with pytest.raises(FileNotFoundError, match=r"absent.model\.npz"):
        fit_of().save(path.parent / "absent" / path.name)
    with pytest.raises(IsADirectoryError, match="name of a file"):
        fit_of().save(path.parent)
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda fit: fit.save(path))(fit_of())
    with pytest.raises(ValueError, match=r"intercept has shape \(2,\)"):
        replace(fit_of(), intercept=np.zeros(2)).save(path)
    assert not list(path.parent.iterdir())
    os.mkfifo(path)
    with pytest.raises(ValueError, match="not an ordinary file"):
        fit_of().save(path)


def test_a_file_that_is_cut_anywhere_is_refused(path):
    fit_of().save(path)
    whole = path.read_bytes()
    for length in [0, 1, 4, *range(5, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.npz is truncated or damaged"):
            jaxreg.load(path)


def test_a_changed_byte_is_refused_or_does_not_matter(path):
    (fit := fit_of((2,), history=np.ones((2, 2)))).save(path)
    whole, refusals = path.read_bytes(), []
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x0D]) + whole[place + 1 :])
        try:
            support.assert_same(jaxreg.load(path), fit)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > len(whole) / 6
    assert all("damaged" in text or "not a jaxreg file" in text for text in refusals)


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "text")
    return buffer.getvalue()


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"a,b\n1,2\n"),
        lambda file: file.write(zipped("model.npz")),
        lambda file: file.write(zipped("jaxreg")),
        lambda file: pickle.dump(np.ones(3), file),
        lambda file: np.save(file, np.ones(3)),
        lambda file: np.savez(file, coef=np.ones(3)),
        lambda file: np.savez(file, jaxreg=np.ones(3)),
        lambda file: np.savez(file, jaxreg="[1]"),
    ],
)
def test_a_foreign_file_is_refused(path, write):
    with path.open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=r"model\.npz is not a jaxreg file"):
        jaxreg.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, a: h.update(version=3, fits=None), "version 3, from a newer jaxreg.*Upgrade"),
        (lambda h, a: h.update(version="1"), "damaged.*version"),
        (lambda h, a: h.update(type="Forest"), "damaged.*'Forest'"),
        (lambda h, a: h["fits"]["fit"]["loss"].update(name="beta"), "'beta'.*later release"),
        (lambda h, a: h["fits"]["fit"].update(feature_names=["a"]), "damaged.*one name each"),
        (lambda h, a: h["fits"]["fit"].update(has_targets=True), "damaged.*lacks an axis"),
        (lambda h, a: h["fits"]["fit"].pop("has_offset"), "damaged.*'has_offset'"),
        (lambda h, a: a.pop("fit.gap"), "damaged.*arrays"),
        (lambda h, a: a.update({"fit.gap": np.ones(2)}), "damaged.*gap has shape"),
        (lambda h, a: a.update({"fit.coef": np.array(list("abc"))}), "damaged.*dtype"),
        (lambda h, a: a.update({"fit.coef": np.ones(3, object)}), "damaged.*Object arrays"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused(path, change, message):
    fit_of().save(path)
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        jaxreg.load(path)
