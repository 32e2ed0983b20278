"""Penalties: pytrees with a `value` and a `prox`. A larger alpha always means a simpler model."""

from jaxreg.penalties.balls import L1Ball, L2Ball
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.elastic_net import L1, L2, ElasticNet
from jaxreg.penalties.lp import Lp

__all__ = ["L1", "L2", "ElasticNet", "L1Ball", "L2Ball", "Lp", "Penalty"]
