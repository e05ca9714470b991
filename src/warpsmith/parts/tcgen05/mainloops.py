"""The tcgen05 mainloops. One thread runs each, and waits for no MMA: their ends are signalled through barriers."""

from ...lang import Value, loop, tcgen05
from ..pipeline import Loader, Slot
from ..scheduler import Tile
from .loaders import ScaleLoader
from .pipeline import CommittingPipeline


class Tcgen05Mainloop:
    def __init__(self, ring: CommittingPipeline, a: Loader, b: Loader) -> None:
        self.ring, self.a, self.b, self.group = ring, a, b, ring.groups.size

    def multiply(self, tile: Tile, accumulator: Value) -> None:
        """Issue the tile's steps along K, of which there must be one at least."""
        for step in loop(tile.k_begin, tile.k_end):
            with self.ring.take() as slot:
                a, b, scales = slot.tiles[self.a], slot.tiles[self.b], self._scales(slot)
                tcgen05.mma(accumulator, a, b, step > tile.k_begin, self.group, scales)
                self.ring.release(slot.stage)

    def _scales(self, slot: Slot) -> tcgen05.Scales | None:
        return None


class ScaledTcgen05Mainloop(Tcgen05Mainloop):
    """Each stage has columns of its own for its scales, from `first` on: the ISA does not keep a copy behind an MMA."""

    def __init__(self, ring: CommittingPipeline, a: Loader, b: Loader, scales: list[ScaleLoader], first: Value) -> None:
        super().__init__(ring, a, b)
        self.scales, self.first = scales, first

    def _scales(self, slot: Slot) -> tcgen05.Scales:
        a, b = self.scales
        columns = self.first + slot.stage * (a.columns + b.columns)
        for i, tile in enumerate((*a.tiles(slot), *b.tiles(slot))):
            tcgen05.copy_scales(columns + 4 * i, tile, self.group)
        assert a.format.scale
        return tcgen05.Scales(a.format.scale, a.format.block[1], columns, columns + a.columns)
