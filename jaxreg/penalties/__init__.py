"""Penalties: pytrees with a `value` and a `prox`. A larger alpha always means a simpler model."""

from jaxreg.penalties.base import Penalty
from jaxreg.penalties.elastic_net import L1, L2, ElasticNet

__all__ = ["L1", "L2", "ElasticNet", "Penalty"]
