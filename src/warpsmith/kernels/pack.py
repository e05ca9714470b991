"""Copies an `Unfolded` matrix into packed rows: to put channels last, to pad them, or to lay out a filter."""

from ..lang import Tensor, Value, block_index, join, launch, wait_for_previous_kernel, where
from ..parts import Unfolded
from ..parts.unfolded import Place
from .sweep import Sweep, Tiles


def pack(sweep: Sweep, matrix: Unfolded, packed: Tensor) -> None:
    tiles, width = Tiles(sweep, *packed.shape), matrix.vector if matrix.contiguous_mode == 1 else 1
    launch(blocks=tiles.count, threads=sweep.threads)
    wait_for_previous_kernel()
    runs, loaded = tiles.runs(block_index()), []
    for row, first, batch in runs:
        line = matrix.place(2, batch) + matrix.place(0, row)
        columns = (matrix.place(1, first + i, batch) for i in range(0, sweep.length, width))
        loaded.append(join(_load(matrix, line + column, width) for column in columns))
    for run, values in zip(runs, loaded, strict=True):
        run.store(packed, values)


def _load(matrix: Unfolded, place: Place, count: int) -> Value:
    """With its prologue, if it exists."""
    run, exists = matrix.reach(place)
    stored = run.load(0, count, exists)
    if not matrix.prologue:
        return stored
    transform = matrix.prologue.fetch(place.coordinates["c"], place.coordinates.get("g", 0), count, exists)
    return where(exists, transform(stored), stored)
