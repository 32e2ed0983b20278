"""What a fit holds, apart from what it can do."""

from typing import Any, Self

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, pick, pytree, static, to_host
from jaxreg.inputs.frames import match_outputs
from jaxreg.inputs.labels import Classes
from jaxreg.losses import Loss, recorded


class _LossField:
    """A fit stores its loss in a form that is the same for all its lanes and outlives a trace. This
    reads it as the loss that was minimized, where one loss stands for all lanes."""

    def __set__(self, fit: "FitFields", loss: Loss) -> None:
        vars(fit)["loss"] = loss

    def __get__(self, fit: "FitFields | None", owner: type) -> Any:
        if fit is None:
            return self
        loss, values = recorded.as_fitted(fit._stored_loss), fit._loss_values
        if values is None or not fit.alpha.size:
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
    _loss_values: Any = None  # For each fit: its loss's width, or the traced values that it read.

    @property
    def _stored_loss(self) -> Loss:
        return vars(self)["loss"]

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
        return vars(self) | {"loss": recorded.as_fitted(self._stored_loss)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with jax.enable_x64(state["alpha"].dtype == np.float64):
            vars(self).update(state, loss=recorded.record(state["loss"]))

    @property
    def _outputs(self) -> int | None:
        """The classes or tasks of a multi-output model; None for an ordinary one."""
        return self.coef.shape[-2] if self.coef.ndim == self.alpha.ndim + 2 else None

    @property
    def _penalty_axis(self) -> int:
        """Counted back from the alphas, since `vmap` puts its own axes in front."""
        return max(self.alpha.ndim - self._has_targets - 2, 0)

    def _in_use(self) -> np.ndarray:
        """For each fit and column, whether any of its coefficients is not zero."""
        used = np.asarray(self.coef) != 0
        return used.any(-2) if self._outputs else used
