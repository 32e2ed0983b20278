"""The passes of an `SGDRegressor`: their order of rows, their rates, and when they stop."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.metrics import r2_score
from sklearn.model_selection import ShuffleSplit
from sklearn.utils import check_random_state

from jaxreg._runtime import to_host
from jaxreg.inputs.placement import pad, padded_shape
from jaxreg.linear_model._base import ConvergenceWarning
from jaxreg.linear_model._sgd_pass import Rows, Schedule, Settings, State, objective, run_pass
from jaxreg.sweep import reporting

# At `tol` itself descent stops well short of the minimum, so it goes on to this share of it.
FINER = 1e-3
# A few short passes may gain nothing by chance, so a plateau must also last this many updates.
PLATEAU_UPDATES, MAX_PLATEAU_PASSES = 20_000, 50
ADAPTIVE_FACTOR, LEAST_ADAPTIVE_RATE = 5, 1e-6  # scikit-learn's.
DIVERGED = 100  # Times the objective of a model of zeros.


class Point(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray


class Reached(NamedTuple):
    answer: Point  # The running average, once that has begun.
    moving: Point  # From which the next update starts.


@dataclass
class Plateau:
    """Counts the passes in a row that gained at most `gain` on the best before them."""

    gain: float
    best: float = np.inf
    length: int = 0

    def after(self, error: float) -> int:
        self.length = self.length + 1 if error >= self.best - self.gain else 0
        self.best = min(self.best, error)
        return self.length


class Descent:
    """Run with 64-bit floats enabled. `time` is the number of the next update, from one."""

    def __init__(self, model: Any, data: Rows, start: Reached, time: float) -> None:
        self.model, self.data, self.time = model, data, time
        self.rate, self.n_passes = model.eta0, 0
        self.random = check_random_state(model.random_state)
        self.passive = model.learning_rate if model.learning_rate in ("pa1", "pa2") else None
        ratio = model.l1_ratio if model.penalty == "elasticnet" else model.penalty == "l1"
        alpha = 0 if model.penalty is None else model.alpha
        numbers = np.array([alpha * ratio, alpha * (1 - ratio), model.epsilon], float)
        self.settings = Settings(*numbers, fit_intercept=np.bool_(model.fit_intercept))

        self.train, self.test = self._split()
        self.n, self.p = n, p = padded_shape(*data.X.shape)
        X = np.zeros((n, p))
        X[: len(data.y), : data.X.shape[1]] = data.X
        padded = Rows(X, pad(data.y.copy(), n, 0), pad(data.weight.copy(), n, 0))
        self.rows = jax.device_put(padded)
        moving, mean = self._padded(start.moving), self._padded(start.answer)
        self.state = State(*moving, *mean, np.zeros(()), np.zeros(p))

    def _split(self) -> tuple[np.ndarray, np.ndarray | None]:
        model, y = self.model, self.data.y
        if not model.early_stopping:
            return np.arange(len(y)), None
        splitter = ShuffleSplit(1, test_size=model.validation_fraction, random_state=self.random)
        train, test = next(splitter.split(y))
        if not self.data.weight[test].any():
            raise ValueError("Every validation row has weight zero. Try another random_state.")
        return np.sort(train), test

    def _padded(self, point: Point) -> Point:
        return Point(pad(point.coef, self.p, 0), point.intercept)

    def one_pass(self) -> Reached:
        model, count = self.model, len(self.train)
        order = self.random.permutation(self.train) if model.shuffle else self.train
        times = self.time + np.arange(self.n)
        averaged = (times >= model.average) & bool(model.average)
        shares = averaged / np.maximum(times - model.average + 1, 1)
        schedule = Schedule(np.int64(count), pad(order, self.n), self._rates(times), shares)
        given = self.state, self.rows, schedule, self.settings, model.loss, self.passive
        self.state = state = to_host(run_pass(*given))
        self.time, self.n_passes = self.time + count, self.n_passes + 1
        if not np.isfinite(np.append(state.coef, state.intercept)).all():
            raise ValueError(
                f"The coefficients overflowed in pass {self.n_passes}. "
                "Scale X with StandardScaler, or lower eta0."
            )
        p = self.data.X.shape[1]
        moving = Point(state.coef[:p], state.intercept)
        mean = Point(state.mean_coef[:p], state.mean_intercept)
        return Reached(mean if averaged[count - 1] else moving, moving)

    def _rates(self, times: np.ndarray) -> np.ndarray:
        model = self.model
        if model.learning_rate == "invscaling":
            return self.rate / times**model.power_t
        if model.learning_rate == "optimal":
            return 1 / (model.alpha**0.25 + model.alpha * (times - 1))
        return np.full_like(times, self.rate)

    def _objective(self, point: Point) -> float:
        given = self.rows, np.float64(len(self.data.y)), self.settings, self.model.loss
        return float(objective(*self._padded(point), *given))

    def _error(self, point: Point) -> float:
        if self.test is None:
            return self._objective(point)
        X, y, weight = (part[self.test] for part in self.data)
        return -float(r2_score(y, X @ point.coef + point.intercept, sample_weight=weight))

    def to_the_end(self) -> Reached:
        reached = self._descend()
        zero = Point(np.zeros(self.data.X.shape[1]), np.zeros(()))
        if self._objective(reached.answer) > DIVERGED * self._objective(zero) > 0:
            reporting.warn(
                "The descent diverged: the model is far worse than all zeros. "
                "Scale X with StandardScaler, or lower eta0.",
                ConvergenceWarning,
            )
        return reached

    def _descend(self) -> Reached:
        model, reached = self.model, self.one_pass()
        if model.tol is None:
            for _ in range(model.max_iter - 1):
                reached = self.one_pass()
            return reached

        error, kept, settled = self._error(reached.answer), reached, False
        finer = 1 if model.early_stopping else FINER * min(error, 1)
        coarse, fine = Plateau(model.tol), Plateau(finer * model.tol)
        patience = model.n_iter_no_change
        if not model.early_stopping:
            patience = max(patience, min(PLATEAU_UPDATES // len(self.train), MAX_PLATEAU_PASSES))
        while True:
            kept = reached if model.early_stopping or error < fine.best else kept
            settled |= coarse.after(error) >= model.n_iter_no_change
            if fine.after(error) >= patience:
                if model.learning_rate != "adaptive" or self.rate <= LEAST_ADAPTIVE_RATE:
                    return kept
                self.rate, fine.length = self.rate / ADAPTIVE_FACTOR, 0
            if self.n_passes == model.max_iter:
                break
            reached = self.one_pass()
            error = self._error(reached.answer)
        if not settled:
            reporting.warn(
                f"The error was still falling by more than tol after max_iter={model.max_iter} "
                "passes. Raise max_iter, or scale X with StandardScaler.",
                ConvergenceWarning,
            )
        return kept
