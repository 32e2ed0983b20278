"""`X` as an operator. Nothing outside this package knows how it is stored."""

from jaxreg.design.base import Design, Storage
from jaxreg.design.dense import Dense
from jaxreg.design.root import Root
from jaxreg.design.sharded import Sharded
from jaxreg.design.sparse import Sparse
from jaxreg.design.streamed import Streamed

__all__ = ["Dense", "Design", "Root", "Sharded", "Sparse", "Storage", "Streamed"]
