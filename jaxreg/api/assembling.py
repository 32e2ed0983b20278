"""Put the fits of a sweep on the axes of a result, with what defines each of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, to_host
from jaxreg.inputs.arrays import length
from jaxreg.inputs.model import as_list
from jaxreg.results import Fit
from jaxreg.results.by_lane import ByLane, Model, expanded
from jaxreg.results.indexing import AXIS_FLAGS
from jaxreg.results.kinds import loss_entry, penalty_entry
from jaxreg.sweep.axes import Axes, stack_fits
from jaxreg.sweep.groups import Paths
from jaxreg.sweep.request import Request


class Assembly:
    """A *variant* is a penalty with a gamma. A loss's fits have `(variants, alphas, targets)`."""

    def __init__(self, requests: list[Request], found: list[Paths], alphas: bool = True) -> None:
        """`found` runs through the gammas first, then the penalties, and then the losses."""
        self.request, self.axes = requests[0], Axes.of(requests[0], alphas)
        n_losses = requests[-1].place[0] + 1
        size = len(found) // n_losses
        self.by_loss = [found[first : first + size] for first in range(0, len(found), size)]
        self.paths = [stack_fits([paths.fit for paths in own], 0) for own in self.by_loss]
        self.n_penalties = len(requests) // n_losses
        self.n_gammas = self.request.n_gammas
        self._models = self._each_model(found[0].variance)

    def path(self) -> Fit:
        variants = np.arange(self.n_penalties * self.n_gammas)[None, :, None, None]
        return self._delivered(self.paths, variants, self.axes, ("penalty",) * self.axes.penalties)

    def chosen(self, fits: Sequence[Fit], variants: AnyArray) -> Fit:
        """One for each loss and target. `variants` has those two axes."""
        axes = self.axes._replace(penalties=False, gammas=False, alphas=False)
        along = ("loss",) * axes.losses + ("target",) * axes.targets
        return self._delivered(fits, variants[:, None, None], axes, along * self.axes.penalties)

    def shown(self, array: AnyArray, leading: int = 0, axes: Axes | None = None) -> AnyArray:
        """From `leading` axes and then `(losses, variants, alphas, targets)`."""
        shape, place = array.shape, leading + 1
        parted = (self.n_penalties, self.n_gammas) if shape[place] > 1 else (1, 1)
        array = array.reshape(*shape[:place], *parted, *shape[place + 1 :])
        return (axes or self.axes).shown(array, leading)

    def _delivered(
        self, fits: Sequence[Fit], variants: AnyArray, axes: Axes, along: tuple[str, ...]
    ) -> Fit:
        def shown(array: AnyArray) -> AnyArray:
            return self.shown(array, axes=axes)

        container, flags = self.request.container, dict(zip(AXIS_FLAGS.values(), axes, strict=True))
        fit = container.deliver(jax.tree.map(shown, self._over_losses(fits))._replace(**flags))
        variants = shown(to_host(variants))

        def by_lane(table: AnyArray) -> AnyArray:
            if table.dtype.kind == "f":
                table = table.astype(container.dtype)
            return namespace(table, variants).asarray(table)[variants]

        # On the host the fits share one copy. Under a trace, what is known stays known.
        model = expanded(jax.tree.map(by_lane, self._models), fit.alpha.shape)
        model = replace(model, penalty=replace(model.penalty, along=along))
        return fit._replace(_model=model if container.home is None else container.deliver(model))

    def _over_losses(self, fits: Sequence[Fit]) -> Fit:
        if not self.axes.losses and is_concrete(fits[0]._stored_loss._traits.parameters):
            return stack_fits(fits, 0)
        entries = [loss_entry(fit._stored_loss, fit._loss_values, fit.alpha) for fit in fits]
        losses = ByLane.stacked(entries, fits[0].alpha.shape)
        classes = next((fit.classes for fit in fits if fit.classes), None)
        bare = [fit._replace(loss=None, _loss_values=None, classes=classes) for fit in fits]
        return stack_fits(bare, 0)._replace(
            _losses=replace(losses, along=("loss",) * self.axes.losses)
        )

    def _each_model(self, variance: AnyArray) -> Model:
        """With an axis of variants."""
        request, options = self.request, self.request.options
        given = [
            penalty_entry(own, request.shape[1]) for own in as_list("penalty", options.penalty)
        ]
        size = self.n_penalties * self.n_gammas
        bounds = None if options.bounds is None else request.bounds
        if options.bounds is not None and length(options.bounds) == 2:
            sides = zip(options.bounds, request.bounds, strict=True)
            bounds = tuple(own if length(side) else own[0] for side, own in sides)
        common = bounds, namespace(variance).sqrt(variance)
        common = expanded(jax.tree.map(lambda leaf: leaf[None], to_host(common)), (size,))
        weights: Any = request.class_weights
        return Model(
            ByLane.stacked([entry for entry in given for _ in range(self.n_gammas)]),
            None if request.gammas is None else np.tile(request.gammas, self.n_penalties),
            *common,
            standardize=bool(options.standardize),
            fit_intercept=bool(options.fit_intercept),
            class_weight=weights and weights.given,
        )
