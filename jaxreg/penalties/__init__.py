"""Penalties: pytrees with a `value` and a `prox`. A larger alpha always means a simpler model."""

from jaxreg.penalties.balls import L1Ball, L2Ball
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.concave import MCP, SCAD
from jaxreg.penalties.elastic_net import L1, L2, ElasticNet
from jaxreg.penalties.groups import GroupLasso, SparseGroupLasso
from jaxreg.penalties.leaves import GroupsAlong
from jaxreg.penalties.lp import Lp
from jaxreg.penalties.multi_task import MultiTask
from jaxreg.penalties.structured.neighbours import FusedLasso, Monotone
from jaxreg.penalties.structured.quadratic import Quadratic
from jaxreg.penalties.structured.sorted_l1 import SLOPE

__all__ = [
    "L1",
    "L2",
    "MCP",
    "SCAD",
    "SLOPE",
    "ElasticNet",
    "FusedLasso",
    "GroupLasso",
    "GroupsAlong",
    "L1Ball",
    "L2Ball",
    "Lp",
    "Monotone",
    "MultiTask",
    "Penalty",
    "Quadratic",
    "SparseGroupLasso",
]
