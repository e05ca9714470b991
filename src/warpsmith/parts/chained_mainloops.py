"""The mainloops of two products in a row, of which the second takes its A from registers."""

from collections.abc import Iterator, Sequence

from ..lang import Tensor, Value, join, registers, unrolled, variable, wgmma
from .fragment_reader import FragmentReader
from .hidden import Hidden
from .mainloop import WgmmaMainloop
from .mma_mainloop import MmaMainloop
from .multistage import Multistage, Stage
from .pipeline import Loader, Pipeline, Slot
from .precision import Precision
from .region import WARP_ROWS, Accumulator, Region
from .scheduler import Tile
from .thread_loader import ThreadLoader


class ChainedMainloop(WgmmaMainloop):
    """For one of several products. ptxas keeps an accumulator that starts undefined alive during the others too."""

    FILL = 0


class HiddenMainloop(WgmmaMainloop):
    """It multiplies a warpgroup's `Hidden` by B. Its steps are unrolled, as each picks other registers."""

    def __init__(self, ring: Pipeline, hidden: Hidden, b: Loader, place: Value | int, precision: Precision) -> None:
        super().__init__(ring, b, b, place, hidden.slabs * wgmma.ROWS, precision)
        self.hidden = hidden

    def _steps(self, tile: Tile) -> Iterator[Value]:
        return unrolled(self.hidden.width // self.k)

    def _own_rows(self, slot: Slot) -> Sequence[Tensor | Value]:
        return [self.hidden.columns(self.step, self.k).reinterpret(self.hidden.dtype)]


class HiddenMmaMainloop(MmaMainloop):
    """The same by mma.sync, for the warps of the `first` product.

    A step has all of K, whose slices are unrolled, and the ring walks along N instead. So its loader has B transposed.
    """

    def __init__(self, first: MmaMainloop, b: ThreadLoader) -> None:
        vars(self).update(vars(first))
        self.weights, (self.k, self.columns) = [b], b.tile.shape
        self.b_readers = [FragmentReader(b.tile.transposed(), 0, self.slice_k, is_a=False)]

    def products(self, ring: Multistage, hidden: Hidden, tile: Tile) -> Iterator[Accumulator]:
        """A traced loop over the tile's steps, which are runs of columns, from the last to the first."""
        slices, column = self.k // self.slice_k, variable((tile.k_end - 1) * self.columns)
        for i, (b,) in enumerate(ring.stream(tile, slices, self.read)):
            if i == 0:
                sums = registers(self.precision.accumulator, self.rows * self.columns // 32, fill=0)
            self.multiply(sums, hidden.columns(slices - 1 - i, self.slice_k), b)
            if i == slices - 1:
                yield Accumulator(sums, self.region(tile, column.get()))
                column -= self.columns

    def region(self, tile: Tile, column: Value) -> Region:
        return Region(tile.m + self.first_row, column, tile.batch, self.columns, self.rows // WARP_ROWS, ends=tile.ends)

    def read(self, stage: Stage, index: int) -> list[Value]:
        start, (reader,) = stage[self.weights[0]], self.b_readers
        return [join(reader.block(start, n, index * self.slice_k) for n in range(0, self.columns, WARP_ROWS))]
