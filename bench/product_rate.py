"""Print the GFLOP/s of large matrix products on JAX's default device: the ceiling for jaxreg."""

import json
import time

import jax
import jax.numpy as jnp


def gigaflops(dtype: str) -> float:
    size = 2048 if jax.default_backend() == "cpu" else 8192
    multiply = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest"))
    with jax.enable_x64(True):
        a, b = jax.random.normal(jax.random.key(0), (2, size, size), dtype)
        seconds = []
        for _ in range(6):
            started = time.perf_counter()
            multiply(a, b).block_until_ready()
            seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds) / 1e9


if __name__ == "__main__":
    print(json.dumps({dtype: gigaflops(dtype) for dtype in ("float32", "float64")}))
