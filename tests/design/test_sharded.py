"""Rows spread over four simulated devices, and over two real processes."""

import json
import math
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import jax
import numpy as np
import pytest
import support
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from reference import Model, assert_optimal, pairs_of
from storages import WEIGHT, N, awkward

import jaxreg
from examples import two_processes
from jaxreg.inputs.sharding import row_axes

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")
COLLECTIVE = r" = (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\S*\("


def shapes_that_cross(compiled):
    """Of all that the devices send each other."""
    results = " ".join(re.findall(COLLECTIVE, compiled.as_text()))
    return [tuple(map(int, shape.split(","))) for shape in re.findall(r"\[([\d,]+)\]", results)]


def on_mesh(axis_type, *arrays):
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    return mesh, *jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("data")))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_only_statistics_of_columns_cross_devices(loss, monkeypatch):
    model, crossing = awkward(loss, n=8003), {}

    def record(name, traced):
        if name not in crossing:
            crossing[name] = shapes_that_cross(traced().lower().compile())

    support.watch_programs(monkeypatch, record)
    cv = support.cross_validate(model.but(X=jaxreg.shard_rows(model.X, jax.devices("cpu"))))
    assert_optimal(model, cv.path)
    assert all(crossing[name] for name in ("_set_up", "score_in_one_pass"))
    # Less than even one number for each row of one device.
    assert max(math.prod(shape) for shapes in crossing.values() for shape in shapes) < 2000


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("mesh_is_set", [False, True])
def test_a_sharded_jax_array_gives_results_on_its_devices(axis_type, mesh_is_set):
    model = awkward(n=204)
    with jax.enable_x64(True):
        mesh, X, y = on_mesh(axis_type, model.X, model.y)
        with jax.set_mesh(mesh) if mesh_is_set else nullcontext():
            path = support.fit_path(model.but(X=X, y=y))
            assert_allclose(path.predict(X)[0], X @ path.coef[0] + path.intercept[0], atol=1e-9)
    assert path.coef.devices() == X.devices()
    assert_optimal(model, jax.device_get(path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "axis_type", [AxisType.Explicit, pytest.param(AxisType.Auto, marks=pytest.mark.slow)]
)
def test_a_jitted_cross_validation_never_gathers_x(axis_type):
    model = awkward(n=2000)
    errors = jax.jit(
        lambda X, y: support.cross_validate(model.but(X=X, y=y), tol=1e-10).fold_errors
    )
    with jax.enable_x64(True):
        _, *data = on_mesh(axis_type, model.X, model.y)
        compiled = errors.lower(*data).compile()
        found = compiled(*data)
    expected = model.fold_errors(support.ALPHAS, pairs_of(support.fold_ids(2000)))
    assert_allclose(found, expected, rtol=1e-4)
    assert max(math.prod(shape) for shape in shapes_that_cross(compiled)) <= 2000


@pytest.mark.slow
def test_under_jit_an_outlier_costs_the_folds_without_it_no_digits():
    model, pairs = awkward(n=200), [(np.arange(20, 120), np.arange(120, 200))]
    X = model.X.copy()
    X[0, 0] = 1e18
    errors = jax.jit(lambda X: support.cross_validate(model.but(X=X), folds=pairs).fold_errors)
    with jax.enable_x64(True):
        found = errors(on_mesh(AxisType.Auto, X)[1])
    assert_allclose(found, model.fold_errors(support.ALPHAS, pairs), rtol=1e-4)


def test_every_argument_by_row_may_be_sharded():
    model = awkward(weight=WEIGHT, offset=np.sin(np.arange(N)))
    parts = {
        name: jaxreg.shard_rows(getattr(model, name)) for name in ("X", "y", "weight", "offset")
    }
    ids = support.fold_ids(N)
    cv = support.cross_validate(model.but(**parts), folds=jaxreg.shard_rows(ids), tol=1e-10)
    assert_allclose(cv.fold_errors, model.fold_errors(support.ALPHAS, pairs_of(ids)), rtol=1e-4)


def test_rows_are_spread_under_jit_unless_vmap_maps_over_data_sets():
    _, X, data_sets = on_mesh(AxisType.Auto, np.ones((8, 2)), np.ones((4, 8, 2)))
    seen = []

    def look(X):
        seen.append(row_axes(X))
        return X.sum()

    jax.jit(look)(X)
    jax.jit(jax.grad(look))(X)
    jax.jit(jax.vmap(look))(data_sets)
    jax.jit(jax.vmap(jax.grad(look)))(data_sets)
    assert seen == [("data",), ("data",), (), ()]


def test_a_device_may_have_no_row():
    model = awkward(n=3, l1_ratio=0.0)
    assert_optimal(model, support.fit_path(model.but(X=jaxreg.shard_rows(model.X))))


@pytest.mark.parametrize("devices", [[], [0, 1], "twice"])
def test_bad_devices_are_refused(devices):
    devices = jax.devices()[:1] * 2 if devices == "twice" else devices
    with pytest.raises(ValueError, match="devices is"):
        jaxreg.shard_rows(np.ones((4, 2)), devices)


@pytest.mark.slow
def test_two_processes_get_the_answer_of_one_device():
    script = Path(two_processes.__file__)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    found = json.loads(re.findall(r"{.*}", done.stdout)[0])
    X, y = map(np.concatenate, zip(*map(two_processes.own_rows, (0, 1)), strict=True))
    alone = jaxreg.cross_validate(X, y, alphas=20, folds=5)
    assert_allclose(found["mean_error"], alone.mean_error, rtol=1e-10)
    assert_allclose(found["error"], alone.best.error(X, y), rtol=1e-10)
    assert_allclose(found["coef"], Model(X, y).solve(found["alpha"])[0], atol=1e-8)


@pytest.mark.slow
def test_leave_one_out_gathers_rows_from_an_explicit_mesh():
    model, ridge = awkward(n=204), {"penalty": jaxreg.penalties.L2(), "folds": "loo"}
    with jax.enable_x64(True):
        _, *spread = on_mesh(AxisType.Explicit, model.X, model.y)
        found = jaxreg.cross_validate(*spread, 3, **ridge)
    assert_allclose(
        found.mean_error, jaxreg.cross_validate(model.X, model.y, 3, **ridge).mean_error
    )


@pytest.mark.slow
def test_nested_cross_validation_takes_sharded_fold_ids():
    model, ids = awkward(), support.fold_ids(N)
    found, plain = (
        jaxreg.nested_cross_validate(model.X, model.y, 3, outer_folds=2, folds=folds)
        for folds in (jaxreg.shard_rows(ids), ids)
    )
    assert_allclose(found.fold_errors, plain.fold_errors)
