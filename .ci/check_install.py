"""Use an installed jaxreg that has only its core dependencies. Run it outside the checkout."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np

import jaxreg


def import_error_of(action: Callable[[], object]) -> str:
    try:
        action()
    except ImportError as error:
        return str(error)
    raise AssertionError("No ImportError was raised.")


package = Path(jaxreg.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not an installed copy."
assert (package / "py.typed").exists()
extras = [name for name in ("sklearn", "matplotlib", "pandas", "polars") if find_spec(name)]
assert not extras, f"The environment has more than the core dependencies: {extras}"

rng = np.random.default_rng(0)
X, truth = rng.normal(size=(100, 8)), np.array([2, -1, 0, 0, 0, 0, 0, 0])
cv = jaxreg.cross_validate(X, X @ truth + rng.normal(size=100) / 10)
assert cv.fold_converged.all()
np.testing.assert_allclose(cv.best.coef, truth, atol=0.05)

with TemporaryDirectory() as folder:
    cv.save(Path(folder, "cv.npz"))
    loaded = jaxreg.load(Path(folder, "cv.npz"))
np.testing.assert_array_equal(loaded.best.predict(X), cv.best.predict(X))

assert "pip install matplotlib" in import_error_of(lambda: jaxreg.plot)
assert "pip install scikit-learn" in import_error_of(lambda: jaxreg.linear_model)
assert "pip install pandas" in import_error_of(cv.table)
print(f"The installed package works, on Python {sys.version.split()[0]} and jax {jax.__version__}.")
