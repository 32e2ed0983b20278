"""One fit, or many along leading axes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, pytree, to_host
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.arrays import row_weights
from jaxreg.inputs.container import Container
from jaxreg.inputs.encoding import as_fitted
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.model import as_metric, check_classes_for, check_metric_shape
from jaxreg.inputs.placement import pad, padded_shape
from jaxreg.inputs.responses.response import response
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss, recorded
from jaxreg.metrics import Metric
from jaxreg.results import curves, prediction, summaries, tables
from jaxreg.results.base import Indexed
from jaxreg.results.by_lane import ByLane
from jaxreg.results.fields import FitFields
from jaxreg.results.indexing import AXIS_FLAGS, axes_after


@pytree
class Fit(FitFields, Indexed):
    """One fit, or many along leading axes: `(losses, penalties, gammas, alphas, targets)`.

    Each is there only if it was asked for. `table()` has a row for each coefficient and intercept
    that is not zero. A fit also keeps `penalty`, `gamma`, `bounds`, `standardize`, `fit_intercept`
    and `class_weight`.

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
        loss: The loss that was minimized, with any width that it took from the data. Where that
            differs between targets, read it from one of them. Of several losses, a list.
        history: With a solver's `record=True`, the objective at the start and after each step.
            Once a fit has stopped, its last value repeats.
        classes: The labels in their own order, or else sorted. The last of two is the event. None
            unless `y` held labels. Of a Cox fit, its strata.
        feature_names: The names of the columns, if `X` had any, with `column=level` for an
            indicator. A frame of new rows is matched
            to them by name, and an array by position.
    """

    @on_any_mesh
    def linear_predictor(self, X: Any, offset: Any = None, *, unseen: str = "error") -> AnyArray:
        """`X @ w + b + offset`, with the fit's axes, and one of rows before that of any targets.

        The classes or tasks of a multi-output model take the place of the targets. A level that
        the fit never saw is an error. With `unseen="baseline"`, its column's indicators are zero.
        """
        container = Container.of(X)
        with container.scope():
            eta = self._eta(X, offset, container, unseen, up_to_a_shift=False)
            return container.deliver(self._rows_first(eta))

    @on_any_mesh
    def predict(self, X: Any, offset: Any = None, *, unseen: str = "error") -> AnyArray:
        """The mean response: for two classes, the probability of `classes[1]`, or else of each.

        Under Cox's loss it is the relative risk, `exp(eta)`.
        """
        if self._losses is not None:
            return self._for_each_loss(
                lambda own: own.predict(X, offset, unseen=unseen), by_row=True
            )
        loss = recorded.as_fitted(self._stored_loss)
        if loss.mean is None:
            raise ValueError(
                "This loss has no inverse link, so the mean response is unknown. Call "
                "linear_predictor, or fit with loss=Loss(fn, mean=...)."
            )
        container = Container.of(X)
        with container.scope():
            eta = self._eta(X, offset, container, unseen)
            on_host, n_rows = isinstance(eta, np.ndarray), eta.shape[-1]
            values = self._loss_values
            if loss._traits.ordinal or (isinstance(values, dict) and "mean" in values):
                means = prediction.over_lanes(partial(_mean, loss), self.alpha.ndim)
                return container.deliver(self._rows_first(means(values, eta)))
            if not (on_host and loss._traits.name and not loss._traits.least_squares):
                return container.deliver(loss.mean(self._rows_first(eta)))
            # A built-in link takes each row alone, so similar counts of rows can share a program.
            padded = self._rows_first(pad(eta, padded_shape(n_rows, 1)[0]))
            mean = self._rows_first(np.asarray(loss.mean(padded)))[..., :n_rows]
            return container.deliver(self._rows_first(mean))

    @on_any_mesh
    def classify(self, X: Any, offset: Any = None, *, unseen: str = "error") -> AnyArray:
        """The likeliest label of each row. Text labels come as a NumPy array, whatever `X` is."""
        present = self._each_loss.present(self.alpha.shape)
        every, traits = [own.template._traits for own, *_ in present], self._stored_loss._traits
        if not all(own.has_labels for own in every):
            raise ValueError(
                "classify needs a fit with a loss for classes, such as loss='logistic'. "
                "Call predict or linear_predictor."
            )
        container = Container.of(X)
        chances: Any = self.predict(X, offset, unseen=unseen) if traits.ordinal else None
        with container.scope():
            eta = (
                to_host(chances)
                if traits.ordinal
                else self._rows_first(self._eta(X, offset, container, unseen))
            )
            places = (eta > 0).astype(int) if traits.two_class else eta.argmax(-1)
            places = container.deliver(places)
        labels = np.array(self.classes or range(eta.shape[-1] if traits.many_classes else 2))
        if isinstance(places, jax.Array) and labels.dtype.kind in "biuf":
            return jnp.asarray(labels.tolist())[places]
        return labels[np.asarray(places)]

    @on_any_mesh
    def survival(
        self, X: Any, times: Any, strata: Any = None, offset: Any = None, *, unseen: str = "error"
    ) -> AnyArray:
        """Of a Cox fit: each row's chance of no event up to each of `times`, on a last axis."""
        if not self._stored_loss._traits.survival:
            raise ValueError("survival needs a fit with loss='cox'. Call predict.")
        check_rows_agree(X, strata=strata)
        container = Container.of(X)
        with container.scope():
            eta = self._eta(X, offset, container, unseen)
            hazard = container.local(self._loss_values)
            return container.deliver(curves.survival(eta, hazard, times, strata, self.classes))

    @on_any_mesh
    def error(
        self,
        X: Any,
        y: Any,
        metric: str | Metric = "deviance",
        *,
        sample_weight: Any = None,
        offset: Any = None,
        unseen: str = "error",
    ) -> AnyArray:
        """The error of each fit on new data. `metric` is as in `cross_validate`."""
        if self._losses is not None:
            given = {"sample_weight": sample_weight, "offset": offset, "unseen": unseen}
            return self._for_each_loss(lambda own: own.error(X, y, metric, **given))
        check_rows_agree(X, y=y, sample_weight=sample_weight, offset=offset)
        container = Container.of(X)
        with container.scope():
            loss, values = recorded.for_programs(self._stored_loss), self._loss_values
            values = values if container.traced else to_host(values)
            measure = as_metric(metric, loss, self._outputs)
            eta = self._eta(X, offset, container, unseen, sample_weight)
            weight = row_weights(sample_weight, eta.shape[-1])
            check_metric_shape(measure, len(weight), self._outputs, loss)
            y, _ = response(self._in_order("y", y), loss, weight, self.classes)
            check_classes_for(measure, y.T, weight, "y")
            if loss._traits.survival:
                return container.deliver(
                    prediction.shared_errors(measure, eta, y.T, weight, None, 1)
                )
            if self._outputs is not None:
                labels = self.classes if loss._traits.many_classes else None
                y = prediction.multi_output_response(y, labels, self._outputs)
                return container.deliver(
                    prediction.shared_errors(measure, eta, y, weight, values, 2)
                )
            n_targets = self.alpha.shape[-1] if self._has_targets else 1
            if y.size != n_targets * len(y):
                raise ValueError(
                    f"y has shape {y.shape}, but the fit has {n_targets} target(s). "
                    "Give y one column for each."
                )
            y = prediction.by_lane(y, eta.shape[:-1])
            return container.deliver(prediction.errors(measure, eta, y, weight, values))

    def _for_each_loss(self, method: Callable[["Fit"], AnyArray], by_row: bool = False) -> AnyArray:
        """Each kind of loss takes all lanes at once, and keeps its own."""
        found, n_inner = None, self.alpha.ndim - self._has_targets
        for kind, values, lanes in self._each_loss.present(self.alpha.shape):
            traits, values = kind.template._traits, kind.for_template(values)
            classes = self.classes if traits.has_labels else None
            own = self._replace(
                loss=kind.template, _loss_values=values, _losses=None, classes=classes
            )
            part = method(own)
            if by_row:
                lanes = lanes.reshape(*lanes.shape[:n_inner], 1, *lanes.shape[n_inner:])
                lanes = lanes.reshape(lanes.shape + (1,) * (part.ndim - lanes.ndim))
            found = part if found is None else namespace(part, lanes).where(lanes, part, found)
        return found

    def _columns(self) -> tables.Columns:
        return tables.coefficients(self)

    def _facts(self) -> dict[str, str]:
        return summaries.of_fit(self)

    def _preview(self) -> tables.Columns:
        return self._points() if self.alpha.ndim else self._columns()

    def _points(self) -> tables.Columns:
        sizes = {"n_features": self._in_use().sum(-1), "converged": self.converged}
        return tables.points(self) | {name: np.ravel(values) for name, values in sizes.items()}

    def _eta(
        self,
        X: Any,
        offset: Any,
        container: Container,
        unseen: str,
        sample_weight: Any = None,
        up_to_a_shift: bool = True,
    ) -> AnyArray:
        if self._has_offset and offset is None:
            raise ValueError(
                "This model was fitted with an offset. Pass offset= for these rows too, "
                "as zeros if that is what you mean."
            )
        check_rows_agree(X, offset=offset)
        matrix = as_fitted(X, self.feature_names, self._encoding, unseen, sample_weight)
        offset = self._in_order("offset", offset)
        model = self.coef, self.intercept, matrix, offset, container, self._outputs
        up_to_a_shift &= self._stored_loss._traits.many_classes
        return prediction.linear_predictor(*model, self._remainder, up_to_a_shift)

    def _rows_first(self, by_row: AnyArray) -> AnyArray:
        return by_row.swapaxes(-1, -2) if self._has_targets or self._outputs else by_row

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.alpha.shape

    def _take(self, axis: int, part: Any) -> "Fit":
        return self[(slice(None),) * axis + (part,)]

    def __len__(self) -> int:
        if not self.alpha.shape:
            raise TypeError("A single fit has no length. fit_path returns one for each alpha.")
        return len(self.alpha)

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
        places = tuple(grid[index] for grid in xp.indices(shape))
        fit = jax.tree.map(lambda leaf: namespace(leaf, places).asarray(leaf)[places], self)
        axes, names = axes_after(self._axes, index), self._output_names
        flags = {flag: name in dict(axes) for name, flag in AXIS_FLAGS.items()}
        if self._has_targets and names is not None:
            known = flags["_has_targets"] and is_concrete(lanes) and lanes.size
            picked = np.asarray(lanes).reshape(-1, lanes.shape[-1])[0] if known else ()
            names = tuple(names[lane % len(names)] for lane in picked) or None

        def followed(own: ByLane) -> ByLane:
            along = (name for name, sources in axes if sources & {"batch", *own.along})
            return replace(own, along=tuple(name for name in along if name != "batch"))

        model = fit._model and replace(fit._model, penalty=followed(fit._model.penalty))
        losses = fit._losses and followed(fit._losses)
        return fit._replace(**flags, _output_names=names, _model=model, _losses=losses)

    def __repr__(self) -> str:
        return self._text()


def _mean(loss: Loss, values: Any, eta: AnyArray) -> AnyArray:
    mean = recorded.at(loss, values).mean
    assert mean is not None
    return mean(eta)
