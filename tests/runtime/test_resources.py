"""Memory, interruption, threads, and what repeated calls leave behind."""

import gc
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from reference import LOSSES, simulate

import jaxreg
from jaxreg._runtime import hardware
from jaxreg._runtime.programs import dispatch
from jaxreg.sweep import collect


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "lane_bytes"), [("squared", 1), ("logistic", 30_000)])
def test_a_small_budget_splits_the_folds_and_changes_no_answer(monkeypatch, loss, lane_bytes):
    model = simulate(loss, standardize=True, factor=[0, 1, 1, 1, 1, 1], weight=np.arange(1, 61))
    at_once = support.cross_validate(model, 5, keep=True, tol=1e-10)
    batches, sweep = [], collect.sweep

    def watched_sweep(*arguments):
        for solved in sweep(*arguments):
            batches.append(solved.paths)
            yield solved

    monkeypatch.setattr(collect, "sweep", watched_sweep)
    support.tune(monkeypatch, lane_bytes=lane_bytes)
    in_batches = support.cross_validate(model, 5, keep=True, tol=1e-10)
    assert len(batches) >= 3
    assert in_batches.fold_converged.all()
    assert_allclose(in_batches.path.coef, at_once.path.coef, atol=1e-5)
    for name in ("fold_errors", "out_of_fold", "best_index"):
        assert_allclose(getattr(in_batches, name), getattr(at_once, name), atol=1e-5)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("flags\t\t: fpu f16c avx2 avx512f avx512_bf16 gfni", True),
        ("flags\t\t: fpu f16c avx2", False),
        ("Features\t: fp asimd i8mm bf16", True),
        (None, False),
    ],
)
def test_bfloat16_instructions_are_read_from_the_cpus_features(tmp_path, features, expected):
    if features:
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{features}\n")
    assert hardware.has_bfloat16_instructions(tmp_path / "cpuinfo") is expected


def test_kept_predictions_that_cannot_fit_are_refused_with_their_size():
    X = np.arange(1e6)[:, None]
    with support.compilations() as compiled, pytest.raises(ValueError, match=r"8,000\.\d GB"):
        jaxreg.cross_validate(X, X[:, 0], 10**6, folds=2, keep=True)
    assert not compiled


@pytest.mark.slow
@pytest.mark.parametrize(
    ("alpha", "options"),
    [
        (0.1, {}),
        (0, {}),
        (1e3, {"l1_ratio": 0.0}),
        (1e3, {"l1_ratio": 0.0, "lower": 0.0}),
        (0.1, {"loss": "logistic", "l1_ratio": 0.5}),
    ],
    ids=["lasso", "least squares", "ridge", "bounded ridge", "logistic elastic net"],
)
def test_wide_data_builds_no_square_matrix_of_columns(alpha, options):
    model = simulate(n=8, p=200_000, **options)  # That matrix would take 320 GB.
    fit = support.fit(model, alpha)
    assert fit.converged
    assert model.violation(fit.coef, fit.intercept, alpha) < 1e-5


def test_ctrl_c_stops_a_long_call_and_the_next_one_works():
    model = simulate("logistic")
    expected = support.cross_validate(model)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    ctrl_c = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            ctrl_c.start()
            while True:
                support.cross_validate(model.but(y=np.tile(model.y[:, None], 50)))
    finally:
        ctrl_c.cancel()
        signal.signal(signal.SIGINT, previous)
    assert not jax.config.jax_enable_x64
    support.assert_same(support.cross_validate(model), expected)


@pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")
def test_threads_give_the_answers_of_serial_calls():
    def run(seed):
        model = simulate(LOSSES[seed % 3], seed=seed, l1_ratio=(1.0, 0.5)[seed % 2])
        return jaxreg.cross_validate(model.X, model.y, 5, folds=4, seed=seed, **model.keywords)

    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(run, range(24)))
    support.assert_same(threaded, [run(seed) for seed in range(24)])


@pytest.mark.slow
def test_two_hundred_calls_compile_nothing_more_and_hold_no_memory():
    def run(seed):
        rng = np.random.default_rng(seed)
        model = simulate(
            LOSSES[seed % 3],
            n=40 + seed % 50,
            p=3 + seed % 11,
            seed=seed,
            l1_ratio=rng.uniform(0.1, 0.9),
            factor=rng.uniform(0.5, 2),
            lower=-rng.uniform(1, 2),
            standardize=seed % 2 == 0,
        )
        support.cross_validate(model, 5, folds=4, seed=seed, tol=10 ** -rng.uniform(5, 8))

    def held_after(seeds):
        for seed in seeds:
            run(seed)
        gc.collect()
        return len(jax.live_arrays()), tracemalloc.get_traced_memory()[0]

    held_after(range(3))
    with support.compilations() as compiled:
        held_after(range(3, 100))
        tracemalloc.start()
        try:
            # Tracing at first counts the turnover of JAX's bounded caches as growth.
            arrays_before, bytes_before = held_after(range(100, 160))
            arrays_after, bytes_after = held_after(range(160, 200))
        finally:
            tracemalloc.stop()
    assert not compiled
    assert arrays_after <= arrays_before
    assert bytes_after - bytes_before < 40 * 2048  # One padded `X` is 16 kB.


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="counts Linux's memory mappings")
def test_ever_new_shapes_do_not_use_up_memory_mappings(monkeypatch):
    def mappings_after(n_columns):
        support.cross_validate(simulate("squared", n=60, p=n_columns))
        return len(Path("/proc/self/maps").read_bytes().splitlines())

    monkeypatch.setattr(dispatch, "MAX_PROGRAMS", 8)  # About those of one call.
    first, *later = [mappings_after(n_columns) for n_columns in (20, 40, 70, 130, 200, 250)]
    assert max(later) - first < 1500  # Each shape's programs hold about 750.


@pytest.mark.slow
def test_programs_can_be_released_in_the_middle_of_calls_and_traces(monkeypatch):
    model = simulate("logistic")

    def slope(alpha):
        return jax.grad(lambda alpha: support.fit(model, alpha).objective)(alpha)

    expected = support.cross_validate(model), slope(0.03)
    own = jax.jit(lambda x: x + 1)
    own(1.0)
    dispatch.release_beyond(0)
    monkeypatch.setattr(dispatch, "MAX_PROGRAMS", 5)
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(support.cross_validate, model), pool.submit(slope, 0.03)
    support.assert_same(tuple(job.result() for job in running), expected)
    with support.compilations() as compiled:
        own(1.0)
    assert not compiled


def test_the_count_of_compilations_can_see_one():
    with support.compilations() as compiled:
        jax.jit(lambda x: x + 1)(1.0)
    assert len(compiled) == 1
