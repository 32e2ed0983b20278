"""The unconstrained coordinates in which `tune` moves, and the penalties that they stand for."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, logit

from jaxreg._runtime import AnyArray, pytree, static
from jaxreg.inputs.arrays import as_flag, length
from jaxreg.inputs.frames import check_order
from jaxreg.inputs.placement import pad
from jaxreg.inputs.responses.labels import group_places, sortable
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.base import Structure
from jaxreg.sweep.request import Request

# A start of 0 or 1 would lie at infinity, where no step has any effect.
LEAST_STARTING_SHARE = 0.02


@pytree
class Space:
    """A point holds `log_alphas`, one for each group, and perhaps the logit of `l1_ratio`."""

    group_of: AnyArray | None  # For each column, padding included.
    l1_ratio: AnyArray | None  # Where it starts, if it is tuned.
    n_groups: int = static()
    n_columns: int = static()
    structure: Structure = static()

    @staticmethod
    def of(penalty: Any, groups: Any, hold_l1_ratio: Any, request: Request) -> "Space":
        p, structure, l1_ratio = request.shape[1], request.plan.penalty, None
        if not as_flag("hold_l1_ratio", hold_l1_ratio) and type(penalty) is ElasticNet:
            structure = structure._replace(l1=True, quadratic=True)
            l1_ratio = np.clip(
                float(penalty.l1_ratio), LEAST_STARTING_SHARE, 1 - LEAST_STARTING_SHARE
            )
        if groups is None:
            return Space(None, l1_ratio, 1, p, structure)
        if not structure.is_net:
            raise ValueError(
                "groups needs penalties.L1, L2 or ElasticNet. For the parameters of another "
                "penalty, differentiate cross_validate(...).mean_error yourself."
            )
        check_order("groups", groups, request.feature_names)
        if (encoding := request.options.encoding) is not None:
            check_order("groups", groups, encoding.sources)
            if length(groups) == len(encoding.sources):
                groups = encoding.columns.spread("groups", sortable("groups", groups), 0)
        group_of = group_places(groups, p, "column")
        return Space(pad(group_of, request.plan.p), l1_ratio, int(group_of.max()) + 1, p, structure)

    def start(self, alpha: float) -> dict[str, AnyArray]:
        point = {"log_alphas": np.full(self.n_groups, np.log(alpha))}
        return point if self.l1_ratio is None else point | {"logit": logit(self.l1_ratio)}

    def place(self, point: dict[str, Array], penalty: Penalty) -> tuple[Array, Penalty]:
        """The alpha and the penalty at a point, in the engine's terms."""
        logs = point["log_alphas"]
        if isinstance(penalty, ElasticNet) and self.group_of is not None:
            shares = jnp.exp(logs - logs.mean())
            penalty = replace(penalty, factor=penalty.factor * shares[self.group_of])
        if isinstance(penalty, ElasticNet) and self.l1_ratio is not None:
            penalty = replace(penalty, l1_ratio=jax.nn.sigmoid(point["logit"]))
        return jnp.exp(logs.mean()), penalty

    def describe(self, point: dict[str, np.ndarray], penalty: Any) -> tuple[float, Any, AnyArray]:
        """The same in the user's terms, and each group's alpha."""
        alpha, group_alphas = float(np.exp(point["log_alphas"].mean())), None
        if self.group_of is not None:
            group_alphas = np.exp(point["log_alphas"])
            shares = group_alphas[self.group_of[: self.n_columns]] / alpha
            penalty = replace(penalty, factor=np.asarray(penalty.factor, float) * shares)
        if self.l1_ratio is not None:
            penalty = replace(penalty, l1_ratio=float(expit(point["logit"])))
        return alpha, penalty, group_alphas
