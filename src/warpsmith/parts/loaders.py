"""The loaders that fill a `Pipeline`'s stages, in layouts that wgmma reads."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ..arch import WARPGROUP
from ..lang import Tensor, Value, thread_index, tma, wgmma, when
from ..layout import cosize
from .cluster import Share
from .gathering_loader import thread_loader
from .indexed import Indexed, unwrapped
from .pipeline import Loader, Slot
from .region import Index
from .scheduler import Tile
from .shared_tile import SharedTile
from .unfolded import Unfolded

_MAX_BOX = 256


class MatrixLoader(Loader):
    """Loads tiles of a (rows, K, batch) tensor, in whichever of the first two modes it is contiguous.

    `side` says whether its rows are the output's M or its N. Whatever lies beyond an edge arrives as zeros.
    """

    def __init__(
        self, tensor: Tensor | Unfolded, side: Literal["m", "n"], rows: int, k: int, swizzle: int | None = None
    ) -> None:
        self.name, self.dtype, self.k_major = tensor.name, tensor.dtype, tensor.contiguous_mode == 1
        self.side, self.rows, self.k = side, rows, k
        self.layout, self.swizzle = wgmma.operand_layout(tensor.dtype, rows, k, self.k_major, swizzle)


class BoxLoader(MatrixLoader):
    """One that cuts its tile into TMA's boxes, and shares them out among the blocks that need the same tile."""

    def cut(self, share: Share, run: int = 0) -> None:
        """A box is one strip wide. Strips are cut shorter until TMA takes them, the sharers get as many each, and a
        `run`, if there is one, is whole boxes."""
        strip = max(self.swizzle, 16) // self.dtype.itemsize
        strips, length = (self.k // strip, self.rows) if self.k_major else (self.rows // strip, self.k)
        even = (cuts for cuts in range(1, 13) if length % cuts == 0 == strips * cuts % share.size)
        cuts = next(cuts for cuts in even if length // cuts <= _MAX_BOX and (run or length) % (length // cuts) == 0)
        self.share, self.box = share, (length // cuts, strip) if self.k_major else (strip, length // cuts)

    def boxes(self, tile: Tile, step: Index) -> Iterator[tuple[tuple[Index, Index], tuple[Index, ...]]]:
        """This block's share: each one's place in the stage, and its corner in the matrix."""
        (row, batch), down, across = tile.operand(self.side), self.rows // self.box[0], self.k // self.box[1]
        k, last = tile.k_origin + step * self.k, batch if tile.ends.k is None else tile.ends.k
        for place in self.share.places():
            for first in range(0, down * across, self.share.size):
                box = first + place
                i, j = (box, 0) if across == 1 else (box % down, box // down)
                yield (i, j), (row + i * self.box[0], k + j * self.box[1], last)


class TmaLoader(BoxLoader):
    """By TMA. If K is the scheduler's `ragged` axis it must be the strided mode, and is read through a window.

    Rows beyond a group's end are the next group's, as they reach no output and TMA is slower at zeros.
    """

    def __init__(
        self, tensor: Tensor, side: Literal["m", "n"], rows: int, k: int, share: Share, ragged: str = ""
    ) -> None:
        super().__init__(tensor, side, rows, k)
        self.cut(share)
        self.map = (tma.WindowMap if ragged == "k" else tma.TensorMap)(tensor, (*self.box, 1), self.swizzle)
        self.maps = [self.map]

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        for index, corner in self.boxes(tile, step):
            self.map.load(corner, slot.tiles[self].tile(self.box, index), slot.full, self.share.blocks)

    def prefetch(self, tile: Tile, step: Index) -> None:
        if self.map.tensor.offsets is None:  # or else the previous kernel says where the tensor is
            for _, corner in self.boxes(tile, step):
                self.map.prefetch_l2(corner)


class CopyLoader(MatrixLoader):
    """By the producer warpgroup's cp.async, for what no one tensor map describes: a gather, or an uneven list.

    It must be aligned as for TMA. Nothing is multicast, so each block of a cluster loads its whole tile.
    """

    def __init__(self, matrix: Tensor | Indexed, side: Literal["m", "n"], rows: int, k: int) -> None:
        super().__init__(unwrapped(matrix)[0], side, rows, k)
        self.copied_bytes = cosize(self.layout) * self.dtype.itemsize
        self.threads = thread_loader(
            matrix, side, SharedTile.for_wgmma(self.dtype, self.layout, self.swizzle), WARPGROUP
        )
        if not self.threads.is_async:
            raise ValueError(f"`{self.name}` must be promised an alignment of 16 bytes, for cp.async")

    def begin(self, tile: Tile) -> None:
        self.threads.aim(tile)

    def copy(self, step: Value, slot: Slot) -> None:
        with when(self.threads.count == WARPGROUP or thread_index() < self.threads.count):
            self.threads.start_ragged(step, slot.tiles[self].address)


def matrix_loader(
    matrix: Tensor | Indexed, side: Literal["m", "n"], rows: int, k: int, share: Share, ragged: str
) -> MatrixLoader:
    """By TMA, if that can be."""
    if isinstance(matrix, Indexed) or matrix.uneven:
        return CopyLoader(matrix, side, rows, k)
    return TmaLoader(matrix, side, rows, k, share, ragged)


class SideBySide(Loader):
    """Several operands of one layout as the rows of a single tile, so that one wide MMA multiplies by them all.

    With several `turns` they alternate, and each turn has the next rows of each.
    """

    def __init__(self, loaders: Sequence[MatrixLoader], turns: int = 1) -> None:
        first = loaders[0]
        self.loaders, self.turns, self.maps = loaders, turns, [one for loader in loaders for one in loader.maps]
        self.name, self.dtype, self.k_major = "_".join(loader.name for loader in loaders), first.dtype, first.k_major
        self.copied_bytes, rows = sum(loader.copied_bytes for loader in loaders), first.rows * len(loaders) * turns
        self.layout, self.swizzle = wgmma.operand_layout(first.dtype, rows, first.k, first.k_major, first.swizzle)
        if rows == first.rows:
            self.layout = first.layout
        assert turns == 1 or not self.copied_bytes

    @property
    def elements(self) -> int:
        return sum(loader.elements for loader in self.loaders) * self.turns

    @property
    def landed_bytes(self) -> int:
        return sum(loader.landed_bytes for loader in self.loaders) * self.turns

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        for i, loader, own in self._parts(tile):
            loader.issue(own, step, self._slot(slot, i, loader))

    def prefetch(self, tile: Tile, step: Index) -> None:
        for _, loader, own in self._parts(tile):
            loader.prefetch(own, step)

    def begin(self, tile: Tile) -> None:
        for loader in self.loaders:
            loader.begin(tile)

    def copy(self, step: Value, slot: Slot) -> None:
        for i, loader in enumerate(self.loaders):
            loader.copy(step, self._slot(slot, i, loader))

    def _parts(self, tile: Tile) -> Iterator[tuple[int, MatrixLoader, Tile]]:
        for i, loader in enumerate([*self.loaders] * self.turns):
            first_row = tile.operand(loader.side)[0] + i // len(self.loaders) * loader.rows
            yield i, loader, tile._replace(m=first_row) if loader.side == "m" else tile._replace(n=first_row)

    def _slot(self, slot: Slot, i: int, loader: MatrixLoader) -> Slot:
        return slot._replace(tiles={loader: slot.tiles[self].tile((loader.rows, loader.k), (i, 0))})
