"""Cross-validate a lasso on rows that are split between two processes.

    python examples/two_processes.py

starts both on this machine, each with two simulated devices. On a cluster, start one process on
each host, call `jax.distributed.initialize` as that cluster needs, and then do as `work` does.
"""

import json
import os
import socket
import subprocess
import sys
from functools import partial

import jax
import numpy as np

import jaxreg

ROWS = (1_001, 1_234)  # Of each process. They need not be equal, or divide evenly.
LOOPBACK = "127.0.0.1"


def own_rows(process: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands in for reading this host's files."""
    random = np.random.default_rng(process)
    X = random.normal(loc=process, size=(ROWS[process], 20))
    return X, X[:, :3] @ [2.0, -1.0, 0.5] + random.normal(size=len(X))


def work(process: int) -> None:
    """Every process makes the same calls, and gets the whole result."""
    X, y = map(jaxreg.shard_rows, own_rows(process))
    cv = jaxreg.cross_validate(X, y, alphas=20, folds=5)
    found = {"rows": len(X), "alpha": cv.best.alpha, "error": cv.best.error(X, y)}
    found |= {"coef": cv.best.coef.tolist(), "mean_error": cv.mean_error.tolist()}
    if process == 0:
        print(json.dumps(found))


def join(process: int, port: str) -> None:
    """Every socket stays on this machine, and no cluster is looked for."""
    from jax._src.lib import _jax

    # JAX has no setting for this, and would listen at the address of the host's name.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname=LOOPBACK)
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        coordinator_address=f"{LOOPBACK}:{port}",
        coordinator_bind_address=f"{LOOPBACK}:{port}",
        num_processes=len(ROWS),
        process_id=process,
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )


def launch(script: str) -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = str(probe.getsockname()[1])
    settings = os.environ | {"JAX_PLATFORMS": "cpu"}
    commands = [[sys.executable, script, str(process), port] for process in range(len(ROWS))]
    processes = [subprocess.Popen(command, env=settings) for command in commands]
    try:
        return max(abs(process.wait()) for process in processes)
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(launch(__file__))
    join(int(sys.argv[1]), sys.argv[2])
    work(int(sys.argv[1]))
