"""Loading a quantised operand, and reading it back from a stage."""

from collections.abc import Sequence
from typing import Literal

from ..arch import WARPGROUP
from ..dtypes import DType, u32
from ..lang import Tensor, Value, join, thread_index, wgmma
from ..layout import Layout, Swizzle, size
from .cluster import Share
from .loaders import SideBySide, TmaLoader
from .pipeline import Slot, staged
from .quantized import Quantized
from .region import Index
from .scales import StagedScales
from .shared_tile import SharedTile
from .widening import OCTET, Octets, Widening


class QuantizedLoader(TmaLoader):
    """TMA brings the elements as they are stored. They are to be widened to `wide`, or with None multiplied as such."""

    def __init__(
        self,
        source: Quantized,
        side: Literal["m", "n"],
        rows: int,
        k: int,
        share: Share,
        stages: int,
        wide: DType | None,
    ) -> None:
        super().__init__(source.data, side, rows, k // source.format.per_byte, share)
        self.format, self.widening = source.format, Widening(source.format, wide) if wide else None
        self.scales = StagedScales(source, side, rows, k, stages, self.widening) if source.scale else None


def _as_shared_tile(dtype: DType, layout: Layout, swizzle: int) -> SharedTile:
    return SharedTile(dtype, layout, Swizzle((swizzle // 32).bit_length(), 4, 3))


class OctetReader:
    """Reads an operand's elements and scales from a stage, at constant distances from a thread's own `row` and `k`.

    The stage's tile is `whole`, which may hold other operands above this one's `first_row`.
    """

    def __init__(
        self, loader: QuantizedLoader, whole: TmaLoader | SideBySide, row: Index, k: Index = 0, first_row: int = 0
    ) -> None:
        assert loader.widening
        self.scales, self.widening, self.per_byte = loader.scales, loader.widening, loader.format.per_byte
        self.whole, self.row, self.k, self.first_row = whole, row, k, first_row
        self.tile = _as_shared_tile(whole.dtype, whole.layout, whole.swizzle)
        self.own_place = self.tile.place(row, k // self.per_byte)

    def read(self, slot: Slot, rows: Sequence[int], k: int, length: int) -> Octets:
        """`length` elements of each of these rows in turn."""
        start, first, count = slot.tiles[self.whole].address, k // self.per_byte, length // self.per_byte
        words = join(
            self.tile.at(start, self.own_place, self.first_row + row, first + i)
            .load(0, min(count, 16))
            .reinterpret(u32)
            for row in rows
            for i in range(0, count, 16)
        )
        if not (scales := self.scales):
            return Octets(words)

        def spread(buffer: Tensor) -> Value:
            lines = (scales.read(buffer, slot.stage, self.row + row, self.k + k, length) for row in rows)
            return join(self.widening.spread(line, length // OCTET) for line in lines)

        return Octets(words, spread(scales.scales), spread(scales.zeros) if scales.zeros else None)


class WideningConversion:
    """For the converter warpgroup: widens B into shared memory, which is the only place that wgmma reads it from.

    A thread takes 32 elements of a row at a time, and neighbouring lanes take neighbouring rows.
    """

    RUN = 32

    def __init__(self, loader: SideBySide, dtype: DType, stages: int) -> None:
        self.loader, self.parts = loader, [x for x in loader.loaders if isinstance(x, QuantizedLoader)]
        self.rows, self.k = self.parts[0].rows, self.parts[0].k * self.parts[0].format.per_byte
        layout, swizzle = wgmma.operand_layout(dtype, size(loader.layout[0]), self.k, k_major=True)
        self.buffers = {0: staged(dtype, layout, swizzle, stages, f"{loader.name}_wide")}
        self.tile = _as_shared_tile(dtype, layout, swizzle)

    def terms(self, slot: Slot) -> list[Tensor]:
        return [self.buffers[0][:, :, slot.stage]]

    def convert(self, slot: Slot) -> None:
        down = min(self.rows, WARPGROUP)
        own_row, own_k = thread_index() % down, thread_index() % WARPGROUP // down * self.RUN if down < WARPGROUP else 0
        start, own_place = self.terms(slot)[0].address, self.tile.place(own_row, own_k)
        for i, part in enumerate(self.parts):
            reader = OctetReader(part, self.loader, own_row, own_k, i * self.rows)
            across = range(0, self.k, WARPGROUP // down * self.RUN)
            places = [(row, k) for row in range(0, self.rows, down) for k in across]
            following = reader.read(slot, places[0][:1], places[0][1], self.RUN)
            for (row, k), after in zip(places, [*places[1:], None], strict=True):
                octets, count = following, self.RUN // OCTET
                following = reader.read(slot, after[:1], after[1], self.RUN) if after else octets
                pairs = join(reader.widening.pairs(octets, q) for q in range(4))
                for j in range(count):
                    values = pairs.view(Layout(4, count), j).reinterpret(self.tile.dtype)
                    self.tile.at(start, own_place, i * self.rows + row, k + j * OCTET).store(0, values)
