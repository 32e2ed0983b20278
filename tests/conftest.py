import gc
import importlib
import os
import sys
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

# The tests' data is tiny, so nearly all their time would go into optimizing compiled code.
FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
]
if version("jaxlib").startswith("0.10."):  # As jaxreg does, for the tests' own jit.
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
if find_spec("jax_plugins") and os.environ.get("JAX_PLATFORMS") != "cpu":
    FLAGS = ["--xla_gpu_autotune_level=0"]  # On a GPU the time goes into trying kernels.
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share one GPU.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle ones spin on other workers' cores.
# Work goes to the first of them, unless a test shards it.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# Workers and subprocesses share what they compile, for the length of one run.
COMPILED = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ.setdefault("JAXREG_CACHE", str(Path(COMPILED.name, "store")))
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", COMPILED.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
gc.set_threshold(100_000)  # Tracing makes many objects, and few cycles.

MAPPINGS, MOST_MAPPINGS = Path("/proc/self/maps"), 40_000
SHARED = Path(os.environ.get("JAXREG_SHARED", Path(__file__).parents[2] / "shared"))


def pytest_addoption(parser):
    parser.addoption("--gpu-settings", action="store_true", help="route as on a GPU, without one")


@pytest.fixture(scope="session", autouse=True)
def settings(request):
    from jaxreg._runtime import hardware

    usual = hardware.CPU
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--gpu-settings"):
            patch.setattr(hardware, "CPU", hardware.for_card(hardware.CPU.memory, "9.0"))
        yield usual


@pytest.fixture
def cpu_settings(settings, monkeypatch):
    """For a test of a route that a CPU takes. A GPU then takes it too."""
    from jaxreg._runtime import hardware

    monkeypatch.setattr(hardware, "CPU", settings)
    monkeypatch.setattr(hardware, "for_card", lambda *_: hardware.CPU)


@pytest.fixture(scope="session", autouse=True)
def strict_jax():
    import jax

    jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def programs_are_released_between_tests(monkeypatch):
    """Only when they must be, and never within a test, where that would look like a fault."""
    from jaxreg._runtime.programs import dispatch
    from jaxreg.sweep import room

    if not MAPPINGS.exists() or MAPPINGS.read_bytes().count(b"\n") > MOST_MAPPINGS:
        dispatch.release_beyond(dispatch.MAX_PROGRAMS // 2)
    room._rooms_chosen.cache_clear()  # Or a batch's size would depend on the order of the tests.
    monkeypatch.setattr(dispatch, "MAX_PROGRAMS", sys.maxsize)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data, which is not part of the project."""
    if not (SHARED / "data" / "published.json").exists():
        pytest.skip("needs the reference data: set JAXREG_SHARED to the folder that holds it")
    sys.path.append(str(SHARED))
    return SHARED


@pytest.fixture(scope="session")
def catalog(shared):
    return importlib.import_module("hard_cases")


@pytest.fixture
def gpu_settings(monkeypatch):
    """A function that gives every call the settings of a card, on whichever platform."""
    from jaxreg._runtime import hardware

    for_card = hardware.for_card

    def use(memory=60 * 10**9, capability="9.0"):
        monkeypatch.setattr(hardware, "CPU", for_card(memory, capability))
        monkeypatch.setattr(hardware, "for_card", lambda *_: hardware.CPU)

    return use


@pytest.fixture
def routes(cpu_settings, routes_taken):
    return routes_taken


@pytest.fixture
def routes_taken(caplog):
    """A function that lists the route of each round so far."""
    caplog.set_level("DEBUG", "jaxreg")
    return lambda: [record.args[1] for record in caplog.records if record.name == "jaxreg"]
