"""What the mainloops share in which each warp multiplies, in its own registers, one rectangle of the block's tile."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ..dtypes import DType
from ..lang import Value, Variable, registers, warp_index
from .multistage import Multistage, Stage
from .operand_sum import OperandSum, Summed
from .precision import Precision
from .region import WARP_ROWS, Accumulator, Region
from .scheduler import Tile
from .shared_tile import SharedTile
from .thread_loader import ThreadLoader


class WarpMainloop(ABC):
    """`warps` are the block's, along M and along N. A warp takes the same columns of each of the `weights`.

    `twins` are further planes of A, for a subclass that knows what to make of them.
    """

    slice_k: int
    """How much of K a warp has in registers at a time."""

    def __init__(
        self,
        precision: Precision,
        warps: tuple[int, int],
        a: ThreadLoader,
        weights: Sequence[ThreadLoader],
        *twins: ThreadLoader,
    ) -> None:
        self.lefts, self.side_by_side = (a, *twins), len(weights) * weights[0].tile.dtype.parts
        self.precision, self.a, self.weights, self.warps = precision, a, weights, warps[0] * warps[1]
        self.rows, self.columns = a.tile.shape[0] // warps[0], weights[0].tile.shape[0] // warps[1]
        self.first_row, self.first_column = warp_index() % warps[0] * self.rows, warp_index() // warps[0] * self.columns

    def run(self, ring: Multistage, tile: Tile, summed: Summed | None = None) -> Accumulator:
        """This warp's share of the tile, summed over the tile's range of K."""
        if not summed:
            return self._run(ring, tile, self.read)
        loader = self.a if summed.side == "m" else self.weights[0]
        with OperandSum(summed, loader.tile, warp_index(), self.warps).over(tile) as add_stage:

            def read(stage: Stage, index: int) -> list[Value]:
                if index == 0:  # each step's last
                    add_stage(stage[loader])
                return self.read(stage, index)

            return self._run(ring, tile, read)

    def _run(self, ring: Multistage, tile: Tile, read: Callable[[Stage, int], list[Value]]) -> Accumulator:
        sums = registers(self.precision.accumulator, self.rows * self.columns * self.side_by_side // 32, fill=0)
        for fragments in ring.stream(tile, self.a.tile.shape[1] // self.slice_k, read):
            self.multiply(sums, *fragments)
        row, column, slabs = tile.m + self.first_row, tile.n + self.first_column, self.rows // WARP_ROWS
        return Accumulator(self.dealt(sums), Region(row, column, tile.batch, self.columns, slabs, ends=tile.ends))

    @staticmethod
    @abstractmethod
    def arrange(dtype: DType, rows: int, k: int, k_major: bool) -> SharedTile:
        """The tile that it reads without bank conflicts, for an operand that is contiguous along K or is not."""

    @abstractmethod
    def read(self, stage: Stage, index: int) -> list[Value]:
        """This lane's part of one slice of each of the `lefts`, and of the weights side by side."""

    @abstractmethod
    def multiply(self, sums: Variable, a: Value, b: Value) -> None:
        """Add the product of one slice."""

    def dealt(self, sums: Variable) -> Variable:
        """The sums, in the lanes and registers that a `Region` has them in."""
        return sums
