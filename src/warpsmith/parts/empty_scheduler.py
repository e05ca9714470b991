"""The scheduler of a product whose K is empty, which leaves only its epilogue to run."""

from ..lang import Value
from .scheduler import PersistentScheduler, Tile


class EmptyScheduler(PersistentScheduler):
    """A tile's one step lies beyond the operands' end, so TMA gives zeros and reads no memory.

    One line can then stand in for all of an operand's rows. To read it for each would queue every SM at one L2 slice.
    """

    def _tile(self, patch: Value) -> Tile:
        return super()._tile(patch)._replace(k_origin=self.tile[2])
