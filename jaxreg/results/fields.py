"""What a fit holds, apart from what it can do."""

from typing import Any, Self

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, is_tracing, pick, pytree, static, to_host
from jaxreg.inputs.encoding import Encoding
from jaxreg.inputs.frames import match_outputs
from jaxreg.inputs.responses.labels import Classes
from jaxreg.losses import Loss, recorded
from jaxreg.results.by_lane import ByLane, Model, compact, expanded
from jaxreg.results.indexing import AXIS_FLAGS
from jaxreg.results.kinds import loss_entry


class _LossField:
    """A fit stores its loss in a form that is the same for all its lanes and outlives a trace. This
    reads it as the loss that was minimized, where one loss stands for all lanes."""

    def __set__(self, fit: "FitFields", loss: Any) -> None:
        vars(fit)["loss"] = None if isinstance(loss, list) else loss  # `replace` passes one.

    def __get__(self, fit: "FitFields | None", owner: type) -> Any:
        if fit is None:
            return self
        if fit._losses is not None:
            return fit._built(fit._losses, "loss")
        loss, values = recorded.as_fitted(fit._stored_loss), fit._loss_values
        if values is None or not fit.alpha.size or loss._traits.shift_free:
            return loss
        by_lane = jax.tree.map(lambda leaf: fit._flat(to_host(leaf)), values)
        if not is_concrete(values):
            one = fit.alpha.size == 1
        else:
            one = all(np.all(leaf == leaf[:1]) for leaf in jax.tree.leaves(by_lane))
        first = pick(by_lane, 0)
        first = first.item() if isinstance(first, np.generic) else first
        return recorded.at(loss, first) if one else loss


@pytree
class FitFields:
    """`Fit` describes them."""

    coef: AnyArray
    intercept: AnyArray
    alpha: AnyArray
    objective: AnyArray
    n_iter: AnyArray
    converged: AnyArray
    residual: AnyArray
    gap: AnyArray
    loss: Loss = static(default=_LossField())
    history: AnyArray | None = None
    classes: Classes | None = static(default=None)
    feature_names: tuple[str, ...] | None = static(default=None)
    _has_offset: bool = static(default=False)
    _has_targets: bool = static(default=False)
    _has_penalties: bool = static(default=False)
    _output_names: tuple[str, ...] | None = static(default=None)  # Of the columns of `y`.
    _remainder: AnyArray | None = None  # What the intercept misses in float32.
    _loss_values: Any = (
        None  # For each fit: its loss's width or estimates, or the traced values that it read.
    )
    _has_losses: bool = static(default=False)
    _has_gammas: bool = static(default=False)
    _has_alphas: bool = static(default=True)  # Unless no axis is left for them.
    # For a list of losses or for traced parameters, in place of `loss` and `_loss_values`.
    _losses: ByLane | None = None
    _model: Model | None = None  # Files of version 1 lack it.
    _encoding: Encoding | None = static(default=None)  # Of a raw frame.

    @property
    def penalty(self) -> Any:
        """That of every fit, or else nested lists along the axes on which it differs."""
        return self._model and self._built(self._model.penalty, "penalty")

    @property
    def gamma(self) -> AnyArray | None:
        """Shaped as `alpha`. None unless the fit is relaxed."""
        return self._model and self._model.gamma

    @property
    def bounds(self) -> Any:
        """`(lower, upper)`, or None. Where `vmap` gave the fits others, with its axes first."""
        if self._model is None or (bounds := self._model.bounds) is None or not self.alpha.size:
            return None
        axes = self._axes
        return pick(bounds, tuple(slice(None) if name == "batch" else 0 for name in axes))

    @property
    def thresholds(self) -> AnyArray | None:
        """Of the ordinal loss, with a last axis for the edges between `classes`."""
        return self._loss_values if self._stored_loss._traits.ordinal else None

    @property
    def standardize(self) -> bool | None:
        return self._model and self._model.standardize

    @property
    def fit_intercept(self) -> bool | None:
        return self._model and self._model.fit_intercept

    @property
    def class_weight(self) -> str | dict[Any, float] | None:
        given = self._model and self._model.class_weight
        return dict(given) if isinstance(given, tuple) else given

    def _differing_axes(self) -> list[int]:
        """Those along which the loss or the penalty does."""
        each = (self._losses, "loss"), (self._model and self._model.penalty, "penalty")
        return [axis for own, name in each if own for axis in own.varying(self._axes, name)]

    def _built(self, by_lane: ByLane, own_axis: str) -> Any:
        varying = by_lane.varying(self._axes, own_axis)
        return by_lane.built(self.alpha.shape, varying, self._has_targets)

    @property
    def _axes(self) -> list[str]:
        """What each leading axis counts."""
        names = [name for name, flag in AXIS_FLAGS.items() if getattr(self, flag)]
        if len(names) > self.alpha.ndim and self._has_alphas:
            names.remove("alpha")
        return ["batch"] * (self.alpha.ndim - len(names)) + names

    @property
    def _stored_loss(self) -> Loss:
        """If there are several, one that says what they have in common."""
        if self._losses is None:
            return vars(self)["loss"]
        return self._losses.kinds[0].template

    @property
    def _each_loss(self) -> ByLane:
        if self._losses is not None:
            return self._losses
        loss, values = self._stored_loss, to_host(self._loss_values)
        if values is None and loss._traits.lacks_width:
            values = np.nan
        kind, values = loss_entry(loss, values, self.alpha)
        return ByLane((values,), None, (kind,), ())

    @property
    def _exact_intercept(self) -> AnyArray:
        if is_tracing() or self.intercept.dtype != np.float32 or self._remainder is None:
            return self.intercept
        return np.asarray(self.intercept, np.float64) + np.asarray(self._remainder)

    @property
    def _sources(self) -> tuple[str, ...] | None:
        """The columns that a frame of rows must have."""
        return self.feature_names if self._encoding is None else self._encoding.sources

    @property
    def _loss_to_refit(self) -> Loss:
        """Of a single fit: `loss`, less whatever it estimated along with the coefficients."""
        (kind, *_), loss = next(self._each_loss.present(())), self.loss
        return kind.template if kind.free_width and kind.template._traits.coupled else loss

    @property
    def _has_intercept(self) -> bool:
        return bool(self.fit_intercept) and not self._stored_loss._traits.shift_free

    def _in_order(self, name: str, by_output: Any) -> Any:
        """A frame with its columns in the order of this fit's targets or classes."""
        labels = self.classes if self._stored_loss._traits.many_classes else None
        return match_outputs(name, by_output, self._output_names or labels)

    def _replace(self, **changes: Any) -> Self:
        """Unlike `dataclasses.replace`, it keeps the loss as it is stored."""
        return type(self)(**vars(self) | changes)

    def _flat(self, leaf: AnyArray) -> AnyArray:
        return leaf.reshape(self.alpha.size, *leaf.shape[self.alpha.ndim :])

    def __getstate__(self) -> dict[str, Any]:
        model = compact(self._model, self.alpha.ndim)
        return vars(self) | {"loss": recorded.as_fitted(vars(self)["loss"]), "_model": model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with jax.enable_x64(state["alpha"].dtype == np.float64):
            vars(self).update(state, loss=recorded.record(state["loss"]))
        vars(self)["_model"] = expanded(self._model, self.alpha.shape)

    @property
    def _outputs(self) -> int | None:
        """The classes or tasks of a multi-output model; None for an ordinary one."""
        return self.coef.shape[-2] if self.coef.ndim == self.alpha.ndim + 2 else None

    def _in_use(self) -> np.ndarray:
        """For each fit and column, whether any of its coefficients is not zero."""
        used = np.asarray(self.coef) != 0
        return used.any(-2) if self._outputs else used
