"""Importing jaxreg leaves the process as it found it."""

import subprocess
import sys
from pathlib import Path

import pytest

import jaxreg

# No backend of this name exists, so starting one would raise.
SCRIPT = """
import os, sys
import jax, numpy

jax.config.update("jax_platforms", "absent")

def settings():
    return dict(jax.config.values), dict(os.environ), numpy.geterr()

before = settings()
import jaxreg
assert settings() == before
loaded = {"sklearn", "matplotlib", "pandas", "optax"} & set(sys.modules)
assert not loaded, loaded
try:
    jax.devices()
except RuntimeError:
    pass
else:
    raise AssertionError("a backend started, so the import may have started it")
assert jaxreg.plot.__name__ == "jaxreg.plot"
"""


@pytest.mark.slow
def test_import_starts_no_backend_changes_no_setting_and_loads_no_extras():
    root = Path(jaxreg.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_public_names_exist_and_others_do_not():
    assert all(hasattr(jaxreg, name) for name in jaxreg.__all__)
    assert {"linear_model", "plot"} <= set(jaxreg.__all__)
    with pytest.raises(AttributeError, match="plots"):
        _ = jaxreg.plots
