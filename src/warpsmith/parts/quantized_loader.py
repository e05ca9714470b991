"""Loading a quantised operand, and reading it back from a stage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from ..arch import WARPGROUP
from ..dtypes import DType, u32
from ..lang import Tensor, Value, join, minimum, thread_index, wgmma, when
from ..layout import Layout, size
from .cluster import Share
from .indexed import Indexed, unwrapped
from .loaders import MatrixLoader, SideBySide, matrix_loader
from .pipeline import Loader, Slot, staged
from .quantized import Quantized
from .region import Index
from .scales import Lot, ScaleStream, with_scales
from .scheduler import Tile
from .shared_tile import SharedTile
from .widening import OCTET, Octets, Widening


class QuantizedLoader(MatrixLoader):
    """It brings the elements as they are stored. They are to be widened to `wide`, or with None multiplied as such."""

    def __init__(
        self,
        matrix: Quantized | Indexed,
        side: Literal["m", "n"],
        rows: int,
        k: int,
        share: Share,
        ragged: str,
        wide: DType | None,
    ) -> None:
        source, index = unwrapped(matrix)
        super().__init__(source.data, side, rows, k // source.format.per_byte)
        data = replace(index, source=source.data) if index else source.data
        self.bytes = matrix_loader(data, side, rows, self.k, share, ragged)
        self.maps, self.copied_bytes = self.bytes.maps, self.bytes.copied_bytes
        self.matrix, self.source, self.depth = matrix, source, k
        self.widening = Widening(source.format, wide, minimum(source.shape[0], 1)) if wide else None

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        self.bytes.issue(tile, step, slot._replace(tiles={self.bytes: slot.tiles[self]}))

    def prefetch(self, tile: Tile, step: Index) -> None:
        self.bytes.prefetch(tile, step)

    def begin(self, tile: Tile) -> None:
        self.bytes.begin(tile)

    def copy(self, step: Value, slot: Slot) -> None:
        self.bytes.copy(step, slot._replace(tiles={self.bytes: slot.tiles[self]}))

    def scales(self, rows: Sequence[Index], lot: Lot) -> ScaleStream | None:
        """For a thread that has these rows of each tile."""
        return ScaleStream(self.matrix, self.side, rows, self.depth, lot, self.widening) if self.source.scale else None


def quantized_in(loader: Loader) -> list[QuantizedLoader]:
    """Itself, or those that it is made of."""
    return [x for x in getattr(loader, "loaders", [loader]) if isinstance(x, QuantizedLoader)]


class OctetReader:
    """Reads an operand's elements from a stage, with their scales. A thread has `rows` below its `own` one,
    and of those either its `lot` or, if that is shared, all of the step.

    The stage's tile is `whole`, which may hold other operands above this one's `first_row`. Where they take turns,
    the thread's own row there is `staged`.
    """

    def __init__(
        self,
        loader: QuantizedLoader,
        whole: Loader,
        own: Index,
        rows: Sequence[int],
        lot: Lot,
        first_row: int = 0,
        staged: Index | None = None,
    ) -> None:
        assert loader.widening
        self.widening, self.per_byte = loader.widening, loader.source.format.per_byte
        self.whole, self.rows, self.first_row = whole, rows, first_row
        self.scales = loader.scales([own + row for row in rows], lot)
        self.tile = SharedTile.for_wgmma(whole.dtype, whole.layout, whole.swizzle)
        self.own_place = self.tile.place(
            own if staged is None else staged, 0 if lot.is_shared else lot.first // self.per_byte
        )

    def read(self, slot: Slot, rows: Sequence[int], k: int, length: int) -> Octets:
        """`length` elements of each of these rows in turn."""
        start, first, count = slot.tiles[self.whole].address, k // self.per_byte, length // self.per_byte
        runs = (
            self.tile.at(start, self.own_place, self.first_row + row, first + i)
            for row in rows
            for i in range(0, count, 16)
        )
        words = join(run.load(0, min(count, 16)).reinterpret(u32) for run in runs)
        if not self.scales:
            return Octets(words)
        by_row = [self.scales.read(self.rows.index(row), k, length, OCTET) for row in rows]
        return Octets(words, *map(join, zip(*by_row, strict=True)))


class WideningConversion:
    """For the converter warpgroup: widens B into shared memory, which is the only place that wgmma reads it from.

    A thread has a lot of one row of each weight, and takes 32 elements at a time. Neighbours have neighbouring rows.
    """

    RUN = 32

    def __init__(self, loader: SideBySide, dtype: DType, stages: int) -> None:
        self.loader, self.parts = loader, quantized_in(loader)
        self.rows, self.k = self.parts[0].rows, self.parts[0].depth
        layout, swizzle = wgmma.operand_layout(dtype, size(loader.layout[0]), self.k, k_major=True)
        self.buffers = {0: staged(dtype, layout, swizzle, stages, f"{loader.name}_wide")}
        self.tile = SharedTile.for_wgmma(dtype, layout, swizzle)

    def terms(self, slot: Slot) -> list[Tensor]:
        return [self.buffers[0][:, :, slot.stage]]

    def steps(self, tile: Tile) -> Iterator[Value]:
        """The loop that `convert` must stand in."""
        across, thread = min(WARPGROUP // self.rows, self.k // self.RUN), thread_index() % WARPGROUP
        row, self.length = thread % self.rows, self.k // across
        lot = Lot(self.length, thread // self.rows % across * self.length)
        self.is_used = across * self.rows == WARPGROUP or thread < across * self.rows
        self.own_place = self.tile.place(row, lot.first)
        self.readers = [OctetReader(x, self.loader, row, [0], lot, i * self.rows) for i, x in enumerate(self.parts)]
        return with_scales(tile, [reader.scales for reader in self.readers])

    def convert(self, slot: Slot) -> None:
        start, count, runs = self.terms(slot)[0].address, self.RUN // OCTET, range(0, self.length, self.RUN)
        with when(self.is_used):
            for reader in self.readers:
                for k, octets in zip(runs, one_ahead(reader.read(slot, [0], k, self.RUN) for k in runs), strict=True):
                    pairs = join(reader.widening.pairs(octets, q) for q in range(4))
                    for j in range(count):
                        values = pairs.view(Layout(4, count), j).reinterpret(self.tile.dtype)
                        self.tile.at(start, self.own_place, reader.first_row, k + j * OCTET).store(0, values)


def one_ahead(reads: Iterator[Octets]) -> Iterator[Octets]:
    """Each read is traced before the one before it is used, which hides its latency."""
    following = next(reads)
    for read in reads:
        yield following
        following = read
    yield following
