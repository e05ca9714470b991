"""The loader and the mainloops of a 2:4 A, for wgmma."""

from collections.abc import Sequence

from ...dtypes import i32
from ...lang import Tensor, Value, Variable, join, tma, warp_index, wgmma
from ..cluster import Share
from ..loaders import MatrixLoader
from ..mainloop import SteppedMainloop, WgmmaMainloop
from ..pipeline import Slot
from ..quantized_mainloops import WideningMainloop
from ..region import Index
from ..scheduler import Tile
from .matrix import PATCH, metadata_layout, metadata_shape, read_metadata


class SparseLoader(MatrixLoader):
    """A stage has what the loader of the `values` brings, and then the metadata of those `depth` columns."""

    def __init__(self, values: MatrixLoader, metadata: Tensor, depth: int, share: Share) -> None:
        self.name, self.dtype, self.k_major = values.name, values.dtype, values.k_major
        self.layout, self.swizzle, self.rows = values.layout, values.swizzle, values.rows
        self.values, self.loaders, self.depth, self.share = values, [values], depth, share
        down, across = metadata_shape(self.rows, depth)
        self.box, self.metadata_layout = (down // share.size, across), metadata_layout(self.rows, depth)
        self.map = tma.TensorMap(metadata, (*self.box, 1))
        self.maps = [*values.maps, self.map]

    @property
    def elements(self) -> int:
        return self.values.elements + self.rows * self.depth // 8 // self.dtype.itemsize

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        self.values.issue(tile, step, slot._replace(tiles={self.values: slot.tiles[self]}))
        whole = Tensor(self.metadata_start(slot), i32, "shared", self.metadata_layout)
        own = whole.tile(self.box, (self.share.place, 0))
        self.map.load(self._corner(tile, step), own, slot.full, self.share.blocks)

    def prefetch(self, tile: Tile, step: Index) -> None:
        self.values.prefetch(tile, step)
        self.map.prefetch_l2(self._corner(tile, step))

    def metadata_start(self, slot: Slot) -> Value:
        return slot.tiles[self].address + self.values.elements * self.dtype.itemsize

    def _corner(self, tile: Tile, step: Index) -> tuple[Index, ...]:
        row, batch = tile.operand("m")
        return row // PATCH[0] + self.share.place * self.box[0], step * self.box[1], batch


class SparseMainloop(WgmmaMainloop):
    """The MMAs hold the metadata's registers, so a step has two slices: one loads while the other multiplies."""

    READS_STAGES = True
    SLICES = 2
    a: SparseLoader

    def _multiply(self, accumulator: Variable, slot: Slot, keep: Value | bool) -> None:
        (b,), depth = self.ring.terms(slot, self.b), self.a.depth // 2 // self.SLICES
        for i in range(self.SLICES):
            if i:
                wgmma.wait(pending=1)  # the slice before last, whose registers this one takes
            metadata = self._metadata(slot, range(0, self.rows, wgmma.ROWS), i * depth, depth)
            wgmma.fence()  # those registers' writes, before the MMAs read them
            a = slot.tiles[self.a].tile((self.rows, depth), (self.place, i))
            wgmma.mma(accumulator, a, b.tile((self.columns, 2 * depth), (0, i)), True if i else keep, metadata=metadata)
            wgmma.commit()

    def _metadata(self, slot: Slot, rows: Sequence[int], k: int, depth: int) -> Value:
        """For each MMA of these `rows`, and of `depth` stored columns from `k` on."""
        (b,), start = self.ring.terms(slot, self.b), self.a.metadata_start(slot)
        own = self.place * (self.rows // PATCH[0]) + warp_index() % 4
        words = (
            read_metadata(start, self.a.metadata_layout, own + row // PATCH[0], 2 * column, b.dtype)
            for column in range(k, k + depth, 32 // b.dtype.itemsize)
            for row in rows
        )
        return wgmma.settled(join(words))


class SparseSteppedMainloop(SparseMainloop, SteppedMainloop):
    """For fp8, whose steps are promoted."""

    SLICES = 1


class SparseWideningMainloop(WideningMainloop, SparseMainloop):
    """Only the kept elements are widened. If they are 16-bit already, it is B that a converter widens."""

    _metadata = SparseMainloop._metadata
