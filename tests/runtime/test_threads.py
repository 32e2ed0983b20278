"""The host threads that drive programs side by side."""

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar

import jax
import jax.numpy as jnp
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info

from jaxreg._runtime import program, threads
from jaxreg._runtime.threads import side_by_side


@pytest.mark.parametrize("x64", [False, True])
def test_threads_have_the_settings_of_their_caller(x64):
    def settings(_):
        return jnp.zeros(()).dtype.itemsize, jax.config.jax_default_device, variable.get(None)

    device, variable = jax.devices()[-1], ContextVar("variable")
    variable.set("the caller's")
    with jax.enable_x64(x64), jax.default_device(device):
        assert side_by_side(settings, [0, 1]) == [(8 if x64 else 4, device, "the caller's")] * 2


def test_a_thread_ends_at_its_next_program_once_the_caller_has_left():
    left, ended, double = threading.Event(), threading.Event(), program()(lambda x: 2 * x)
    both_run = threading.Barrier(2)

    def job(fails):
        both_run.wait(60)
        if fails:
            raise KeyboardInterrupt
        left.wait(60)
        try:
            double(1.0)
        except CancelledError:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        side_by_side(job, [True, False])
    left.set()
    assert ended.wait(60)


def blas_threads(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads(monkeypatch):
    """On four cores."""
    monkeypatch.setattr(threads, "cores", lambda: 4)
    jnp.linalg.cholesky(jnp.eye(2))  # Loads the LAPACK that JAX uses.
    pools = ThreadpoolController().select(user_api="blas")
    if {pool.get("threading_layer") for pool in pools.info()} != {"pthreads"}:
        pytest.skip("This BLAS has no limit for the whole process.")
    threads._blas.cache_clear()
    # By threads that then end: while one that has set a limit lives, no other can.
    with ThreadPoolExecutor(1) as setter:
        limit = setter.submit(pools.limit, limits=3).result()
    yield
    with ThreadPoolExecutor(1) as setter:
        setter.submit(limit.restore_original_limits).result()


@pytest.mark.usefixtures("three_blas_threads")
@pytest.mark.parametrize(("n_items", "expected"), [(1, 3), (2, 3), (3, 1), (4, 1)])
def test_blas_has_one_thread_only_while_ours_fill_the_cores(n_items, expected):
    assert side_by_side(blas_threads, range(n_items)) == [{expected}] * n_items
    assert blas_threads() == {3}


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_gets_its_threads_back_after_an_error():
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda item: 1 / item, range(4))
    assert blas_threads() == {3}
    assert side_by_side(blas_threads, range(4)) == [{1}] * 4


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_gets_its_threads_back_when_the_first_of_two_callers_leaves_first():
    first_runs, second_runs, first_left = (threading.Event() for _ in range(3))

    def call(runs, until):
        return side_by_side(lambda _: runs.set() or until.wait(60), range(4))

    with ThreadPoolExecutor(2) as callers:
        first = callers.submit(call, first_runs, second_runs)
        assert first_runs.wait(60)
        second = callers.submit(call, second_runs, first_left)
        assert all(first.result())
        first_left.set()
        assert all(second.result())
    assert blas_threads() == {3}
