"""Progress bars and warnings, for calls made outside any trace."""

import inspect
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray
from jaxreg._runtime.programs.compiling import on_compiling
from jaxreg.engine.objective.batch import Status
from jaxreg.inputs.arrays import as_flag
from jaxreg.inputs.frames import column_label
from jaxreg.inputs.matrices import Matrix

PROGRESS_DELAY_SECONDS = 2.0  # About when a wait is noticed.
MAX_SPREAD_RATIO = 100  # Two of the default grid's three decades.

Report = Callable[[int], None]  # Is told how many more fits are done.


class ConvergenceWarning(UserWarning):
    """Some fits are not known to be within `tol` of their minimum."""


# Lets a caller reword or recategorize the warnings of its own thread, or drop one with None.
rewrite: ContextVar[Callable[[Warning], Warning | None]] = ContextVar(
    "rewrite", default=lambda warning: warning
)

_CAUSES = {
    Status.OUT_OF_STEPS: "reached max_iter. Raise max_iter, loosen tol, or try standardize=True",
    Status.NO_MINIMUM: (
        "have no minimum: the intercept or unpenalized columns separate the classes, or the "
        "training rows hold only one class or only zero counts. Use a positive alpha, penalize "
        "those columns, or choose folds that each hold every outcome. MCP and SCAD leave large "
        "coefficients unpenalized, so their small alphas can do this too. With gamma, it may be "
        "only the unpenalized refit that has none"
    ),
    Status.STALLED: (
        "stopped making progress, as the columns are too nearly dependent for this penalty or the "
        "loss is not smooth. Replace one of two nearly equal columns by their difference, or try "
        "standardize=True, a larger alpha or a looser tol"
    ),
    Status.DIVERGED: (
        "diverged: the objective grew, or became NaN or infinite. Lower any learning rate, and "
        "check that the loss and the penalty are finite on this data"
    ),
}


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Attributed to the first caller outside this package."""
    if (warning := rewrite.get()(category(message))) is None:
        return
    package, frame, level = str(Path(__file__).parents[1]), inspect.currentframe(), 1
    while frame is not None and (
        Path(frame.f_code.co_filename).is_relative_to(package)
        or frame.f_globals.get("__name__") == "contextlib"  # A context used as a decorator.
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def warn_if_unconverged(status: AnyArray, causes: dict[Status, str] = _CAUSES) -> None:
    failed = np.count_nonzero(status != Status.CONVERGED)
    if failed:
        counts = {cause: np.count_nonzero(status == code) for code, cause in causes.items()}
        reasons = " ".join(f"{count} {cause}." for cause, count in counts.items() if count)
        warn(f"{failed} of {status.size} fits did not converge. {reasons}", ConvergenceWarning)


def warn_if_scales_differ(
    variance: np.ndarray, penalized: np.ndarray, names: tuple[str, ...] | None = None
) -> None:
    columns = np.flatnonzero(penalized & (variance > 0))
    spread = np.sqrt(variance[columns])
    if columns.size and spread.max() > MAX_SPREAD_RATIO * spread.min():
        widest, narrowest = (
            column_label(columns[place], names) for place in (spread.argmax(), spread.argmin())
        )
        warn(
            f"The spread of column {widest} is {spread.max() / spread.min():.3g} "
            f"times that of column {narrowest}, so the penalty treats them very "
            "unequally. Pass standardize=True, or standardize=False if that is intended."
        )


@cache
def _bar_type() -> Any:
    """tqdm looks for a notebook when imported. Without its widgets a text bar does as well."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm


@contextmanager
def progress_bar(
    wanted: bool | None, n_fits: int, matrix: Matrix | None = None
) -> Iterator[Report]:
    """It tells of a long wait for the compiler, and follows a streamed `matrix`'s passes."""
    if wanted is not None and not as_flag("progress", wanted):
        yield lambda more: None
        return
    tqdm, automatic = _bar_type(), wanted is None
    delay, disable = (PROGRESS_DELAY_SECONDS, None) if automatic else (0, False)
    shown = {"delay": delay, "disable": disable, "leave": not automatic}
    with tqdm(total=n_fits, unit="fit", miniters=0, **shown) as bar:

        def on_read(passes: int, rows: int, total: int) -> None:
            bar.set_postfix_str(f"pass {passes}, row {rows:,} of {total:,}", refresh=False)
            bar.update(0)

        if matrix is not None:
            matrix.on_read = on_read
        waited = until = 0.0

        def on_wait(began: float) -> None:
            nonlocal waited, until
            now = time.monotonic()
            waited, until = waited + now - max(began, until), now  # Threads wait side by side.
            if waited > PROGRESS_DELAY_SECONDS:
                bar.set_description_str("compiling", refresh=False)
                bar.update(0)

        def report(more: int) -> None:
            bar.set_description_str("", refresh=False)
            bar.update(min(more, n_fits - bar.n))

        token = on_compiling.set(on_wait)
        try:
            yield report
        finally:
            on_compiling.reset(token)
            bar.set_description_str("", refresh=False)


def in_steps(report: Report, n_paths: int) -> Callable[[int], None]:
    """For a path solver, which tells how many alphas of so many paths are done so far."""
    told = 0

    def on_progress(done: int) -> None:
        nonlocal told
        report(max(done - told, 0) * n_paths)
        told = max(told, done)

    return on_progress
