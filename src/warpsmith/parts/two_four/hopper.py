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


class _WithMetadata(WgmmaMainloop):
    """An MMA reads its metadata's register while it runs, and ptxas does not keep the next step's load out of it."""

    READS_STAGES = True
    a: SparseLoader

    def _multiply(self, accumulator: Variable, slot: Slot, keep: Value | bool) -> None:
        (b,), kept = self.ring.terms(slot, self.b), self.a.depth // 2
        metadata = self._metadata(slot, range(0, self.rows, wgmma.ROWS), 0, kept)
        wgmma.fence()  # those registers' writes, before the MMAs read them
        wgmma.mma(accumulator, slot.tiles[self.a].tile((self.rows, kept), (self.place, 0)), b, keep, metadata=metadata)
        wgmma.commit()
        wgmma.wait()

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


class SparseMainloop(_WithMetadata, SteppedMainloop):
    """Both operands are read from shared memory, whose bandwidth is the limit."""


class SparseWideningMainloop(WideningMainloop, _WithMetadata):
    """Only the kept elements are widened. If they are 16-bit already, it is B that a converter widens."""

    _metadata = _WithMetadata._metadata
