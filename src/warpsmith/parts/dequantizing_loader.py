"""The loader for quantised operands on any card: threads widen and scale them on their way to shared memory."""

from collections.abc import Callable
from typing import Literal

from ..lang import Value, thread_index
from .quantized import Quantized
from .scheduler import Tile
from .shared_tile import SharedTile
from .thread_loader import ThreadLoader

_RUN = 8


class DequantizingLoader(ThreadLoader):
    """Stored elements and their scales wait in registers between `start` and `land`. It takes any layout and format."""

    is_async = False

    def __init__(self, source: Quantized, side: Literal["m", "n"], tile: SharedTile, threads: int) -> None:
        self.source, self.side, self.tile = source, side, tile
        rows, across = tile.shape[0], tile.shape[1] // _RUN
        if threads // across > rows:
            raise ValueError(f"a {rows} x {tile.shape[1]} tile is too small for {threads} threads")
        self.own_row, self.own_k = thread_index() // across, thread_index() % across * _RUN
        self.own_place, self.further_rows = tile.place(self.own_row, self.own_k), range(0, rows, threads // across)
        self.fetched: list[tuple[Value, int, Callable[[], Value]]] = []

    def begin(self, tile: Tile, destination: Value) -> None:
        (self.first_row, self.batch), self.k_begin = tile.operand(self.side), tile.k_begin
        self.start(tile.k_end - 1, destination)

    def start(self, step: Value, destination: Value, share: int = 0, shares: int = 1) -> None:
        if share == 0:
            row, k = self.first_row + self.own_row, step * self.tile.shape[1] + self.own_k
            for i in self.further_rows:
                values = self.source.fetch(row + i, k, self.batch, _RUN, step >= self.k_begin)
                self.fetched.append((destination, i, values))

    def land(self) -> None:
        for destination, i, values in self.fetched:
            self.tile.at(destination, self.own_place, i, 0).store(0, values().to(self.tile.dtype))
        self.fetched = []
