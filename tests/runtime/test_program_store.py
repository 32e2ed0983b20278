"""The store of compiled programs, as real processes use it."""

import json
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="reads permissions")]

SECRET = 1234.56789
X = SECRET + np.arange(12.0).reshape(4, 3) ** 2
Y, COEF = np.arange(4.0), np.array([1.0, 0, -1])
RESIDUALS = X @ COEF - Y
SCRIPT = """
import json, jax, jax.numpy as jnp, numpy as np, jaxreg
from jaxreg._runtime.programs import keys, store
X, y = np.array({X}), np.array({y})
lowered, settings = [], dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **more: lowered.append(event.endswith("to_mlir_module_duration")))
def objective(loss="squared"):
    return jaxreg.objective(np.array([1.0, 0, -1]), 0.0, X, y, 0.0, loss=loss)
{before}
found = {call}
assert settings == dict(jax.config.values)
print(json.dumps([np.asarray(found).tolist(), sum(lowered)]))
"""
SQUARED = np.mean(RESIDUALS**2) / 2


def compiles(folder, before="", call="objective()", expected=SQUARED, **variables):
    """Whether a new process had to. Its answer must be right either way."""
    script = SCRIPT.format(X=X.tolist(), y=Y.tolist(), before=before, call=call)
    given = {"JAXREG_CACHE": str(folder), "JAX_ENABLE_COMPILATION_CACHE": "false"} | variables
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], env=os.environ | given, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    found, lowered = json.loads(done.stdout)
    assert_allclose(found, expected, rtol=1e-8)
    return lowered > 0


def entries(folder):
    return sorted((folder / "programs").iterdir())


@pytest.fixture(scope="module")
def first_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache") / "store"
    assert compiles(folder, "import os; os.umask(0)")
    return folder


@pytest.fixture
def filled(first_store, tmp_path):
    return shutil.copytree(first_store, tmp_path / "store")


def test_a_second_process_compiles_nothing_and_the_store_is_private(filled):
    assert not compiles(filled)
    modes = {stat.S_IMODE(own.stat().st_mode) for own in [filled, *filled.rglob("*")]}
    assert modes == {0o700, 0o600}


@pytest.mark.skipif(sys.platform != "linux", reason="moves Linux's cache folder")
def test_it_is_in_the_users_cache_folder_unless_it_is_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert compiles("off", XDG_CACHE_HOME=str(tmp_path))
    assert not list(tmp_path.iterdir())
    assert compiles("", XDG_CACHE_HOME=str(tmp_path))
    assert entries(tmp_path / "jaxreg")


def test_a_stored_factorization_runs_in_a_process_that_has_compiled_none(tmp_path):
    centred = X - X.mean(0)
    coef = np.linalg.solve(centred.T @ centred / 4 + np.eye(3), centred.T @ Y / 4)
    call = "jaxreg.fit(X, y, 1.0, penalty=jaxreg.penalties.L2()).coef"
    assert compiles(tmp_path, call=call, expected=coef)
    written = {own: own.stat().st_ino for own in entries(tmp_path)}
    compiles(tmp_path, call=call, expected=coef)  # It lowers one factorization, to link LAPACK.
    assert {own: own.stat().st_ino for own in entries(tmp_path)} == written


@pytest.mark.parametrize("opened", [".", "programs", "programs/*"])
def test_what_others_can_write_to_is_not_used(filled, opened):
    for own in [filled] if opened == "." else filled.glob(opened):
        own.chmod(own.stat().st_mode | stat.S_IWGRP)
    assert compiles(filled)


def test_another_users_folder_is_neither_read_nor_written(filled):
    before = [own.stat().st_ino for own in entries(filled)]
    assert compiles(filled, "import os; os.geteuid = lambda: 54321")
    assert [own.stat().st_ino for own in entries(filled)] == before


def test_it_holds_no_data_and_a_changed_function_gets_no_stale_program(tmp_path):
    def run(formula, expected):
        return compiles(tmp_path, call=f"objective(lambda eta, y: {formula})", expected=expected)

    assert run(f"{SECRET} * (eta - y) ** 2", SECRET * np.mean(RESIDUALS**2))
    assert not run("7.25 * (eta - y) ** 2", 7.25 * np.mean(RESIDUALS**2))
    assert run(f"{SECRET} * (eta - y) ** 4", SECRET * np.mean(RESIDUALS**4))
    stored = entries(tmp_path)
    assert run("X[:, 0] * (eta - y) ** 2", np.mean(X[:, 0] * RESIDUALS**2))
    assert entries(tmp_path) == stored
    contents = b"".join(own.read_bytes() for own in stored)
    for form in np.float64(SECRET).tobytes(), np.float32(SECRET).tobytes(), b"1234.5":
        assert form not in contents


@pytest.mark.parametrize(
    ("before", "variables"),
    [
        ("jax.__version__ += '.1'", {}),
        ("import jaxlib.version; jaxlib.version.__version__ += '.1'", {}),
        ("keys.CPUINFO = keys.Path('/proc/version')", {}),
        ("", {"XLA_FLAGS": "--xla_cpu_enable_fast_min_max=true"}),
        ("", {"JAX_DEFAULT_MATMUL_PRECISION": "float32"}),
    ],
    ids=["jax", "jaxlib", "CPU", "compiler flag", "setting"],
)
def test_a_changed_environment_gets_no_stale_program(filled, before, variables):
    assert compiles(filled, before, **variables)


def test_another_device_gets_a_program_of_its_own(tmp_path):
    for device in 0, 1:
        placed = f"with jax.enable_x64(): X = jax.device_put(X, jax.devices()[{device}])"
        compiles(tmp_path, placed, JAX_NUM_CPU_DEVICES="2")
        if device == 0:
            count = len(entries(tmp_path))
    assert len(entries(tmp_path)) == 2 * count > 0


def test_a_changed_source_gets_no_stale_program(filled, tmp_path):
    package = shutil.copytree(Path(jaxreg.__file__).parent, tmp_path / "copy" / "jaxreg")
    assert not compiles(filled, PYTHONPATH=str(package.parent))
    with (package / "losses" / "residual.py").open("a") as file:
        file.write("# An edit.\n")
    assert compiles(filled, PYTHONPATH=str(package.parent))


@pytest.mark.parametrize(
    "damage", [lambda own: own[: len(own) // 2], lambda own: own[:-99] + b"?" + own[-98:]]
)
def test_a_damaged_entry_is_compiled_again(filled, damage):
    for own in entries(filled):
        own.write_bytes(damage(own.read_bytes()))
    assert compiles(filled)
    assert not compiles(filled)


def test_many_processes_fill_one_store_at_once(tmp_path, first_store):
    with ThreadPoolExecutor(3) as pool:
        assert any(list(pool.map(compiles, [tmp_path] * 3)))
    assert [own.name for own in entries(tmp_path)] == [own.name for own in entries(first_store)]
    assert not compiles(tmp_path)


def test_a_full_or_unusable_disk_only_costs_time(tmp_path):
    assert compiles(tmp_path, "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100))")
    assert not entries(tmp_path)
    (tmp_path / "file").touch()
    assert compiles(tmp_path / "file" / "store")


def test_a_read_only_store_is_still_read(filled):
    refuse = "def refuse(*_, **__): raise OSError(30, 'Read-only file system')\n"
    refuse += "store.os.utime = store.tempfile.mkstemp = refuse"  # Permissions do not bind root.
    assert not compiles(filled, refuse)
    assert compiles(filled, refuse, "objective(lambda eta, y: (eta - y) ** 2)", 2 * SQUARED)


def test_the_least_recently_used_entries_go_and_no_other_file(tmp_path):
    (tmp_path / "programs").mkdir(0o700)
    oldest, newer, other = (tmp_path / "programs" / name for name in ("a" * 64, "b" * 64, "notes"))
    for age, file in enumerate([other, oldest, newer]):
        with file.open("wb") as opened:
            opened.truncate(200 * 2**20)
        os.utime(file, (age, age))
    assert compiles(tmp_path)
    assert [own.exists() for own in (oldest, newer, other)] == [False, True, True]


def test_it_works_beside_the_persistent_cache_of_jax(tmp_path):
    both = {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    for store in "first", "second", "second":
        compiles(tmp_path / store, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0", **both)
    assert not compiles(tmp_path / "first", **both)
