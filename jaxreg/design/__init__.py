"""`X` as an operator. However it is stored, the engine asks the same things of it."""

from jaxreg.design.base import Design, Storage
from jaxreg.design.dense import Dense
from jaxreg.design.root import Root
from jaxreg.design.sharded import Sharded
from jaxreg.design.sparse import Sparse
from jaxreg.design.streamed import Streamed

__all__ = ["Dense", "Design", "Root", "Sharded", "Sparse", "Storage", "Streamed"]
