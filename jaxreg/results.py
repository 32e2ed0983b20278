"""What the fitting functions return."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import prediction, summaries, tables
from jaxreg._jax import AnyArray, is_concrete, namespace, pytree, static
from jaxreg._settings import lenient
from jaxreg.archive import PathLike
from jaxreg.indexing import keeps_axis
from jaxreg.inputs.arrays import row_weights
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree, select_columns
from jaxreg.inputs.labels import Classes
from jaxreg.inputs.matrices import as_matrix
from jaxreg.inputs.model import as_metric, check_classes_for, check_metric_shape
from jaxreg.inputs.padding import pad, padded_shape
from jaxreg.inputs.response import response
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss
from jaxreg.metrics import Metric


@pytree
class Fit:
    """One fit, or many along leading axes: `(penalties, alphas, targets)`, each if asked for.

    Attributes:
        coef: In the units of `X`, with columns on the last axis. Before it, a multinomial or
            multi-task model has an axis of classes or tasks, which `intercept` has too.
        intercept: Zero if none was fitted.
        alpha: The strength of the penalty.
        objective: The weighted mean loss plus the penalty.
        n_iter: The solver's steps.
        converged: The objective is within `tol` of its minimum, relative to its height above
            a perfect fit.
        residual: The largest violation of the optimality conditions, free of units.
        gap: A proven bound on the objective's distance from its minimum; `inf` if none is known.
        loss: The loss that was minimized.
        history: With a solver's `record=True`, the objective at the start and after each step.
            Once a fit has stopped, its last value repeats.
        classes: The labels in their own order, or else sorted. The last of two is the event. None
            unless `y` held labels.
        feature_names: The names of the columns, if `X` had any. A frame of new rows is matched
            to them by name, and an array by position.
    """

    coef: AnyArray
    intercept: AnyArray
    alpha: AnyArray
    objective: AnyArray
    n_iter: AnyArray
    converged: AnyArray
    residual: AnyArray
    gap: AnyArray
    loss: Loss = static()
    history: AnyArray | None = None
    classes: Classes | None = static(default=None)
    feature_names: tuple[str, ...] | None = static(default=None)
    _has_offset: bool = static(default=False)
    _has_targets: bool = static(default=False)
    _has_penalties: bool = static(default=False)

    @property
    def _outputs(self) -> int | None:
        """The classes or tasks of a joint model; None for an ordinary one."""
        return self.coef.shape[-2] if self.coef.ndim == self.alpha.ndim + 2 else None

    @property
    def _penalty_axis(self) -> int:
        """Counted back from the alphas, since `vmap` puts its own axes in front."""
        return max(self.alpha.ndim - self._has_targets - 2, 0)

    def _in_use(self) -> np.ndarray:
        """For each fit and column, whether any of its coefficients is not zero."""
        used = np.asarray(self.coef) != 0
        return used.any(-2) if self._outputs else used

    @on_any_mesh
    def linear_predictor(self, X: Any, offset: Any = None) -> AnyArray:
        """`X @ w + b + offset`, of shape `(penalties, alphas, rows, targets)` less absent axes.

        The classes or tasks of a joint model take the place of the targets.
        """
        container = Container.of(X)
        with container.scope():
            return container.deliver(self._rows_first(self._eta(X, offset, container)))

    @on_any_mesh
    def predict(self, X: Any, offset: Any = None) -> AnyArray:
        """The mean response: for two classes, the probability of `classes[1]`, or else of each."""
        if self.loss.mean is None:
            raise ValueError(
                "This loss has no inverse link, so the mean response is unknown. Call "
                "linear_predictor, or fit with loss=Loss(fn, mean=...)."
            )
        container = Container.of(X)
        with container.scope():
            eta = self._eta(X, offset, container)
            on_host, n_rows = isinstance(eta, np.ndarray), eta.shape[-1]
            if not (on_host and self.loss._traits.name and not self.loss._traits.least_squares):
                return container.deliver(self.loss.mean(self._rows_first(eta)))
            # A built-in link takes each row alone, so similar counts of rows can share a program.
            padded = self._rows_first(pad(eta, padded_shape(n_rows, 1)[0]))
            mean = self._rows_first(np.asarray(self.loss.mean(padded)))[..., :n_rows]
            return container.deliver(self._rows_first(mean))

    @on_any_mesh
    def classify(self, X: Any, offset: Any = None) -> AnyArray:
        """The likeliest label of each row. Text labels come as a NumPy array, whatever `X` is."""
        traits = self.loss._traits
        if not (traits.two_class or traits.many_classes):
            raise ValueError(
                "classify needs a fit with loss='logistic' or 'multinomial'. "
                "Call predict or linear_predictor."
            )
        eta = self.linear_predictor(X, offset)
        places = eta.argmax(-1) if traits.many_classes else (eta > 0).astype(int)
        labels = np.array(self.classes or range(eta.shape[-1] if traits.many_classes else 2))
        if isinstance(places, jax.Array) and labels.dtype.kind in "biuf":
            return jnp.asarray(labels.tolist())[places]
        return labels[np.asarray(places)]

    @on_any_mesh
    def error(
        self,
        X: Any,
        y: Any,
        metric: str | Metric = "deviance",
        *,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> AnyArray:
        """The error of each fit on new data. `metric` is as in `cross_validate`."""
        check_rows_agree(X, y=y, sample_weight=sample_weight, offset=offset)
        container = Container.of(X)
        with container.scope():
            measure = as_metric(metric, self.loss)
            eta = self._eta(X, offset, container)
            weight = row_weights(sample_weight, eta.shape[-1])
            check_metric_shape(measure, len(weight), self._outputs)
            y, _ = response(y, self.loss, weight, self.classes)
            check_classes_for(measure, y.T, weight, "y")
            if self._outputs is not None:
                labels = self.classes if self.loss._traits.many_classes else None
                y = prediction.joint_response(y, labels, self._outputs)
                return container.deliver(prediction.joint_errors(measure, eta, y, weight))
            n_targets = self.alpha.shape[-1] if self._has_targets else 1
            if y.size != n_targets * len(y):
                raise ValueError(
                    f"y has shape {y.shape}, but the fit has {n_targets} target(s). "
                    "Give y one column for each."
                )
            y = prediction.by_lane(y, eta.shape[:-1])
            return container.deliver(prediction.errors(measure, eta, y, weight))

    def table(self, backend: str | None = None) -> Any:
        """A data frame with a row for each coefficient and intercept that is not zero.

        Args:
            backend: `"pandas"`, `"polars"` or `"pyarrow"`. None is the library of `X`, or else
                the first of these that is installed.
        """
        return tables.coefficient_table(self, backend)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file, atomically and without pickle, for `jaxreg.load` to read."""
        _save(self, path)

    def _eta(self, X: Any, offset: Any, container: Container) -> AnyArray:
        if self._has_offset and offset is None:
            raise ValueError(
                "This model was fitted with an offset. Pass offset= for these rows too, "
                "as zeros if that is what you mean."
            )
        check_rows_agree(X, offset=offset)
        matrix = as_matrix(select_columns(X, self.feature_names))
        return prediction.linear_predictor(
            self.coef, self.intercept, matrix, offset, container, self._outputs
        )

    def _rows_first(self, by_row: AnyArray) -> AnyArray:
        return by_row.swapaxes(-1, -2) if self._has_targets or self._outputs else by_row

    def __len__(self) -> int:
        if not self.alpha.shape:
            raise TypeError("A single fit has no length. fit_path returns one for each alpha.")
        return len(self.alpha)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    @lenient()
    def __getitem__(self, index: Any) -> "Fit":
        """Index the leading axes, as those of `alpha`."""
        shape = self.alpha.shape
        if not shape:
            raise IndexError("A single fit cannot be indexed. fit_path returns one for each alpha.")
        parts = index if isinstance(index, tuple) else (index,)
        if any(part is None or isinstance(part, bool | np.bool_) for part in parts):
            raise IndexError("A Fit cannot be given new axes. Index its fields instead.")
        # Indexing the lanes' numbers gives NumPy's rules and errors to every kind of leaf.
        xp = np if is_concrete(index) else jnp
        lanes = xp.arange(self.alpha.size).reshape(shape)[index]

        def pick(leaf: AnyArray) -> AnyArray:
            flat = leaf.reshape(self.alpha.size, *leaf.shape[len(shape) :])
            return namespace(leaf, lanes).asarray(flat)[lanes]

        ndim = len(shape)
        return replace(
            jax.tree.map(pick, self),
            _has_targets=self._has_targets and keeps_axis(index, ndim, ndim - 1, paired=True),
            _has_penalties=self._has_penalties and keeps_axis(index, ndim, self._penalty_axis),
        )

    def __repr__(self) -> str:
        return summaries.of_fit(self)


@pytree
class CrossValidation:
    """Held-out errors along a path, and the fits that they choose.

    Attributes:
        path: The fits to all rows.
        fold_errors: With an axis of folds before those of the path.
        fold_converged: Of the same shape.
        mean_error: Over folds, each weighted by the total weight of its held-out rows.
        std_error: The standard error of that mean.
        best: The fit with the least mean error; a tie goes to the larger alpha.
        best_1se: The fit with the largest alpha within one standard error of that.
        best_index: The place of `best` in the path. With a list of penalties or gammas it is a
            pair: the place in that list, and the place among the alphas.
        out_of_fold: With `keep=True`, each row's held-out `eta`, shaped as by
            `path.linear_predictor`. It is NaN for a row that no fold held out, and the mean for
            a row that several did.
    """

    path: Fit
    fold_errors: AnyArray
    fold_converged: AnyArray
    mean_error: AnyArray
    std_error: AnyArray
    best: Fit
    best_1se: Fit
    best_index: AnyArray
    out_of_fold: AnyArray | None = None

    def table(self, backend: str | None = None) -> Any:
        """`best.table()`."""
        return self.best.table(backend)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file, atomically and without pickle, for `jaxreg.load` to read."""
        _save(self, path)

    def __repr__(self) -> str:
        return summaries.of_cross_validation(self)


def _save(result: Fit | CrossValidation, path: PathLike) -> None:
    from jaxreg import saving  # It builds these types, and so imports this module.

    saving.save(result, path)
