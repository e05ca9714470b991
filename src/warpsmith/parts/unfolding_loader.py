"""The general loader for an `Unfolded` operand, and the converter that runs its prologue after TMA has loaded it."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from ..arch import WARPGROUP
from ..lang import Tensor, Value, copies, loop, thread_index, where
from .pipeline import Loader, Slot
from .scheduler import Tile
from .shared_tile import SharedTile
from .thread_loader import ThreadLoader
from .unfolded import Place, Unfolded

Transform = Callable[[Value], Value]


class UnfoldingLoader(ThreadLoader):
    """Rows are placed once for each tile, and K once for each step. With a prologue, copies wait in registers."""

    def __init__(
        self, matrix: Unfolded, side: Literal["m", "n"], tile: SharedTile, threads: int, thread: Value | None = None
    ) -> None:
        super().__init__(matrix, side, tile, threads, may_be_async=not matrix.prologue, thread=thread)  # type: ignore[arg-type]
        self.matrix = matrix
        self.down, self.along = (sorted(set(each)) for each in zip(*self.displacements, strict=True))
        self.pending: list[tuple[Transform, Value]] = []

    @property
    def _wants_many_lines(self) -> bool:
        """A thread places each of its rows and columns, so its single elements had better lie in a square."""
        return self.transposes or self.vector == 1

    def aim(self, tile: Tile) -> None:
        (first_row, self.batch), self.k_begin = tile.operand(self.side), tile.k_begin
        self.origin = self.matrix.place(2, self.batch)
        self.rows = {i: self.origin + self.matrix.place(0, first_row + self.own_row + i) for i in self.down}

    def places(self, step: Value) -> Iterator[tuple[int, int, Place, Transform | None]]:
        """For each of this thread's vectors: its displacement in the tile, where it lies, and its prologue."""
        first, is_due = step * self.tile.shape[1] + self.own_k, Place(0, {}, step >= self.k_begin)
        columns = {j: is_due + self.matrix.place(1, first + j, self.batch) for j in self.along}
        transforms: dict[int, Transform] = {}
        for i, j in self.displacements:
            if (run := j if self.along_k else i) not in transforms and self.matrix.prologue:
                own = self.origin + columns[j] if self.along_k else self.rows[i]
                channel, group = (own.coordinates[axis] for axis in "cg")
                transforms[run] = self.matrix.prologue.fetch(channel, group, self.vector, own.exists)
            yield i, j, self.rows[i] + columns[j], transforms.get(run)

    def start_ragged(self, step: Value, destination: Value) -> None:
        for i, j, place, transform in self.places(step):
            run, exists = self.matrix.reach(place)
            if self.is_async:
                copies.start(self.tile.at(destination, self.own_place, i, j), 0, run, 0, self.vector, exists)
            else:
                self.held.append((destination, i, j, run.load(0, self.vector, exists)))
                self.pending += [(transform, exists)] if transform else []

    def start(self, step: Value, destination: Value, share: int = 0, shares: int = 1) -> None:
        if share == 0:
            self.start_ragged(step, destination)

    def land(self) -> None:
        for n, (transform, exists) in enumerate(self.pending):
            destination, i, j, values = self.held[n]
            self.held[n] = destination, i, j, where(exists, transform(values), values)  # padding stays zero
        self.pending = []
        super().land()


class PrologueConversion:
    """A `Conversion` that rewrites an operand's tile where it lies. It skips the padding, which TMA has left zero."""

    buffers = True

    def __init__(self, loader: Loader, matrix: Unfolded, side: Literal["m", "n"]) -> None:
        self.loader, self.matrix, self.side = loader, matrix, side

    def terms(self, slot: Slot) -> list[Tensor]:
        return [slot.tiles[self.loader]]

    def steps(self, tile: Tile) -> Iterator[Value]:
        """A step's scales are on their way before its stage is waited for."""
        stage = SharedTile.for_wgmma(self.loader.dtype, self.loader.layout, self.loader.swizzle)
        self.threads = UnfoldingLoader(self.matrix, self.side, stage, WARPGROUP, thread_index() % WARPGROUP)
        assert self.threads.count == WARPGROUP
        self.threads.aim(tile)
        for step in loop(tile.k_begin, tile.k_end):
            self.due: list[Any] = list(self.threads.places(step))
            yield step

    def convert(self, slot: Slot) -> None:
        threads, start = self.threads, slot.tiles[self.loader].address
        for first in range(0, len(self.due), 4):
            due = self.due[first : first + 4]
            runs = [threads.tile.at(start, threads.own_place, i, j) for i, j, _, _ in due]
            loaded = [run.load(0, threads.vector) for run in runs]
            for run, values, (_, _, place, transform) in zip(runs, loaded, due, strict=True):
                run.store(0, transform(values), self.matrix.reach(place)[1])
