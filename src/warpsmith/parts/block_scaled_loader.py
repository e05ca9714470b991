"""The loader for an operand that tensor cores scale: its elements and its scales reach shared memory as stored."""

from dataclasses import replace
from typing import Literal

from ..lang import Tensor, Value, copies, join, maximum, minimum, thread_index, when, where
from ..layout import Layout
from .gathering_loader import thread_loader
from .indexed import Indexed, unwrapped
from .quantized import Quantized
from .scheduler import Tile
from .shared_tile import BANK_BYTES, SharedTile
from .thread_loader import ThreadLoader

WORD = 4
"""So many scales of a row are neighbours in memory, whether or not they are swizzled."""


class BlockScaledLoader(ThreadLoader):
    """A stage has a `tile` of the elements' bytes, and then a tile of `scales`. A table may pick the rows.

    Scales move a word at a time, so a tile may start at any row. Those beyond an edge arrive as zeros, since a NaN in
    the padding would survive a product with zero. Words that are not aligned wait in registers.
    """

    is_async = True

    def __init__(self, matrix: Quantized | Indexed, side: Literal["m", "n"], tile: SharedTile, threads: int) -> None:
        (self.source, self.index), self.side, self.tile = unwrapped(matrix), side, tile
        self.format, data, scale = self.source.format, self.source.data, self.source.scale
        self.elements = thread_loader(replace(self.index, source=data) if self.index else data, side, tile, threads)
        rows, words = tile.shape[0], tile.shape[1] * self.format.per_byte // self.format.block[1] // WORD
        # Rows are neighbours, as a warp reads the same word of 32 of them. The gap keeps its writes in separate banks.
        pitch = WORD * rows + BANK_BYTES // words
        self.scales = SharedTile(scale.dtype, Layout((rows, (WORD, words)), (WORD, (1, pitch))))
        self.is_aligned = scale.contiguous_mode == 1 and scale.alignment >= WORD
        self.own_row, self.own_block = thread_index() // words, thread_index() % words * WORD
        self.own_place = self.scales.place(self.own_row, self.own_block) + tile.size_bytes
        self.further_rows, self.has_work = (
            range(0, rows, threads // words),
            rows * words >= threads or self.own_row < rows,
        )
        self.waiting: list[tuple[Tensor, Value]] = []

    @property
    def size_bytes(self) -> int:
        return self.tile.size_bytes + self.scales.size_bytes

    def begin(self, tile: Tile, destination: Value) -> None:
        self.elements.begin(tile, destination)
        first_row, batch = tile.operand(self.side)
        self.matrix, self.k_begin = self.source.plane(batch), tile.k_begin
        self.lines: dict[int, tuple[Tensor, Value]] = {}
        for i in self.further_rows:
            row, end = first_row + self.own_row + i, tile.ends.along(self.side, (self.index or self.source).shape[0])
            if self.index:
                row, end = self.index.look_up(row, end), self.source.shape[0]
            blocks_left = where((row < end) & self.has_work, self.matrix.blocks - self.own_block, 0)
            self.lines[i] = self.matrix.line(self.matrix.scale, row, self.own_block), blocks_left
        self._start_scales(tile.k_end - 1, destination)

    def start(self, step: Value, destination: Value, share: int = 0, shares: int = 1) -> None:
        self.elements.start(step, destination, share, shares)
        if share == 0:
            self._start_scales(step, destination)

    def land(self) -> None:
        for place, word in self.waiting:
            place.store(0, word, self.has_work)
        self.waiting = []

    def _start_scales(self, step: Value, destination: Value) -> None:
        block = step * self.scales.shape[1]
        offset = self.matrix.place(self.matrix.scale, 0, block)
        for i, (line, blocks_left) in self.lines.items():
            source, place = line.at_offset(offset), self.scales.at(destination, self.own_place, i, 0)
            count = where(step >= self.k_begin, minimum(maximum(blocks_left - block, 0), WORD), 0)
            if not self.is_aligned:
                self.waiting.append((place, join(source.load(j, 1, j < count) for j in range(WORD))))
                continue
            with when(self.has_work):
                copies.start(place, 0, source, 0, WORD, count)
