"""Brings a checkpoint's tensors into the layouts of `formats`. It runs once, as a model is loaded."""

from typing import NamedTuple

from ..dtypes import i32, u32
from ..lang import (
    Tensor,
    Value,
    block_index,
    ceil_div,
    join,
    launch,
    narrow,
    thread_index,
    wait_for_previous_kernel,
    when,
)
from .sweep import Sweep, Tiles


class Packing(NamedTuple):
    """How the words of a (rows, columns) tensor hold unsigned codes."""

    bits: int
    mode: int
    """The one along which neighbouring codes share a word."""
    places: tuple[int, ...]
    """For each of those neighbours, which of the word's fields has it, counted from the lowest."""
    offset: int = 0
    """To add to each, wrapping within `bits`."""

    def code(self, words: Tensor, row: Value, column: Value) -> Value:
        """Words beyond an edge are zeros."""
        coordinate = [row, column]
        coordinate[self.mode], neighbour = divmod(coordinate[self.mode], len(self.places))
        place = sum(place << 4 * i for i, place in enumerate(self.places)) >> 4 * neighbour & 7
        exists = (coordinate[0] < words.shape[0]) & (coordinate[1] < words.shape[1])
        word = words.load(tuple(coordinate), 1, exists)[0].to(i32).to(u32)
        return (word >> place * self.bits) + self.offset & (1 << self.bits) - 1


def unpack(sweep: Sweep, packing: Packing, bits: int, words: Tensor, order: Tensor | None, out: Tensor) -> None:
    """`out` is (rows, bytes, 1), with `bits` to a code. Its column j is the source's `order[j]`."""
    per_byte, tiles = 8 // bits, Tiles(sweep, *out.shape)
    launch(blocks=tiles.count, threads=sweep.threads)
    wait_for_previous_kernel()
    for run in tiles.runs(block_index()):
        codes = []
        for i in range(sweep.length * per_byte):
            column = run.k * per_byte + i
            column = column if order is None else order.load(column, 1, column < order.shape[0])[0]
            codes.append(packing.code(words, run.row, column))
        run.store(out, narrow.pack(join(codes), bits))


def reciprocals(x: Tensor, out: Tensor) -> None:
    launch(blocks=ceil_div(x.shape[0], 128), threads=128)
    wait_for_previous_kernel()
    index = block_index() * 128 + thread_index()
    with when(index < x.shape[0]):
        out[index] = 1.0 / x[index]
