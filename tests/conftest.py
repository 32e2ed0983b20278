import importlib
import os
import sys
from pathlib import Path

import pytest

# The tests' data is tiny, so nearly all their time would go into optimizing compiled code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Work goes to the first of them, unless a test shards it.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")

SHARED = Path(os.environ.get("JAXREG_SHARED", Path(__file__).parents[2] / "shared"))


@pytest.fixture(scope="session", autouse=True)
def strict_jax():
    import jax

    jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def programs_are_released_between_tests(monkeypatch):
    """And never within one, where that would look like a needless compilation."""
    from jaxreg._runtime import programs

    programs.make_room()
    monkeypatch.setattr(programs, "MAX_PROGRAMS", sys.maxsize)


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
def routes(caplog):
    """A function that lists the route of each round so far."""
    caplog.set_level("DEBUG", "jaxreg")
    return lambda: [record.args[1] for record in caplog.records if record.name == "jaxreg"]
