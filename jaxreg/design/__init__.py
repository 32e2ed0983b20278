"""`X` as an operator. However it is stored, the engine asks the same things of it."""

from jaxreg.design.base import Costs, Design
from jaxreg.design.dense import Dense
from jaxreg.design.implicit import Implicit
from jaxreg.design.indicators import Indicators
from jaxreg.design.root import Root
from jaxreg.design.rounded import Rounded
from jaxreg.design.sharded import Sharded
from jaxreg.design.sparse import Sparse
from jaxreg.design.streamed import Streamed

__all__ = [
    "Costs",
    "Dense",
    "Design",
    "Implicit",
    "Indicators",
    "Root",
    "Rounded",
    "Sharded",
    "Sparse",
    "Streamed",
]
