"""The host threads that drive programs side by side."""

import threading
from concurrent.futures import CancelledError

import jax
import jax.numpy as jnp
import pytest

from jaxreg._jax import program
from jaxreg._threads import side_by_side
from jaxreg.engine import work


@pytest.mark.parametrize("x64", [False, True])
def test_threads_have_the_settings_of_their_caller(x64):
    def settings(_):
        work.count_product(1, 2, 3)
        return jnp.zeros(()).dtype.itemsize, jax.config.jax_default_device

    device = jax.devices()[-1]
    with jax.enable_x64(x64), jax.default_device(device), work.counting() as counted:
        assert side_by_side(settings, [0, 1]) == [(8 if x64 else 4, device)] * 2
    assert counted.flops == 24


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
