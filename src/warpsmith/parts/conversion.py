"""Operands that wgmma cannot read as they are stored: a warpgroup rewrites them within shared memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import gcd

from ..arch import WARPGROUP
from ..dtypes import DType
from ..lang import (
    Mbarriers,
    Tensor,
    Value,
    ceil_div,
    elect_one,
    fence_proxy_async,
    join,
    loop,
    sync_warp,
    thread_index,
    unrolled,
    wgmma,
    when,
)
from ..layout import Layout, size
from .cluster import Cluster
from .pipeline import Loader, Pipeline, Slot, staged
from .precision import Precision
from .quantized_loader import WideningConversion
from .scheduler import Tile
from .unfolding_loader import PrologueConversion

_BYTES_IN_FLIGHT = 64
"""What a thread loads before it stores any."""


def written_terms(precision: Precision, stored: DType, k_major: bool) -> range:
    """Those of an operand's terms that must be written out. wgmma transposes only 16-bit elements by itself."""
    readable = (k_major or stored.width == 16) and (precision.terms == 1 or precision.starts_as_stored)
    return range(readable, precision.terms)


class Conversion:
    """Splits one operand's tile into the terms of a precision, each with K contiguous.

    A thread makes 16 bytes of a row at a time, and neighbouring lanes take neighbouring rows, which no swizzle lets
    share a bank. Where bytes are transposed it takes four rows, so that it can load whole words.
    """

    def __init__(self, loader: Loader, precision: Precision, stages: int) -> None:
        self.loader, self.precision, self.dtype = loader, precision, precision.operand or loader.dtype
        rows, k = map(size, loader.layout)
        tile = wgmma.operand_layout(self.dtype, rows, k, k_major=True)
        terms = written_terms(precision, loader.dtype, loader.k_major)
        self.buffers = {i: staged(self.dtype, *tile, stages, f"{loader.name}_term{i}") for i in terms}
        self.run = 16 // self.dtype.itemsize
        self.height = 1 if loader.k_major else 4 // loader.dtype.itemsize
        self.down, self.across = rows // self.height, k // self.run

    def terms(self, slot: Slot) -> list[Tensor]:
        as_stored = replace(slot.tiles[self.loader], dtype=self.dtype)
        return [
            self.buffers[i][:, :, slot.stage] if i in self.buffers else as_stored for i in range(self.precision.terms)
        ]

    def steps(self, tile: Tile) -> Iterator[Value]:
        """The loop that `convert` must stand in."""
        return loop(tile.k_begin, tile.k_end)

    def convert(self, slot: Slot) -> None:
        source, terms = slot.tiles[self.loader], self.terms(slot)
        turns = ceil_div(self.down * self.across, WARPGROUP)
        together = gcd(turns, _BYTES_IN_FLIGHT // (self.run * self.height * source.dtype.itemsize))
        for batch in unrolled(turns // together):
            places = [self._place(batch * together + i) for i in range(together)]
            loaded = [self._load(source, *place) for place in places]
            for (row, k, inside), rows in zip(places, loaded, strict=True):
                for below, values in enumerate(rows):
                    split = self.precision.split(values)
                    for i in self.buffers:
                        terms[i].store((row + below, k), split[i], where=inside)

    def _place(self, turn: Value) -> tuple[Value, Value, Value | bool]:
        across, down = divmod(turn * WARPGROUP + thread_index() % WARPGROUP, self.down)
        inside = self.down * self.across % WARPGROUP == 0 or across < self.across
        if self.height > 1:  # lanes are four rows apart, so they go down a diagonal to keep to different banks
            across ^= down // 2 % gcd(self.across, 4)
        return down * self.height, across * self.run, inside

    def _load(self, tile: Tensor, row: Value, k: Value, inside: Value | bool) -> list[Value]:
        if self.loader.k_major:
            count = 16 // tile.dtype.itemsize
            return [join(tile.load((row, k + i), count, inside) for i in range(0, self.run, count))]
        block = join(tile.load((row, k + i), self.height, inside) for i in range(self.run))
        return [block.view(Layout(self.run, self.height), below) for below in range(self.height)]


class ConvertingPipeline(Pipeline):
    """A stage goes from the producer to a converter warpgroup, and from that to the consumers, by a third barrier."""

    def __init__(
        self,
        stages: int,
        loaders: Sequence[Loader],
        consumers: int,
        cluster: Cluster,
        conversions: Sequence[Conversion | WideningConversion | PrologueConversion],
        by_warp: bool = False,
    ) -> None:
        self.conversions = {conversion.loader: conversion for conversion in conversions}
        self.converted = Mbarriers(stages)
        with when(thread_index() == 0):
            for stage in unrolled(stages):
                self.converted[stage].init(4)
        super().__init__(stages, loaders, consumers, cluster, by_warp)

    def convert(self, tile: Tile) -> None:
        """For the converter: wait for each of the tile's stages, rewrite it, and pass it on."""
        first, *_ = self.conversions.values()
        for _step in first.steps(tile):
            self.convert_stage()

    def convert_stage(self) -> None:
        with super().take() as slot:
            for conversion in self.conversions.values():
                if conversion.buffers:
                    conversion.convert(slot)
            fence_proxy_async()  # each lane's writes, before wgmma reads them
            sync_warp()  # and all lanes' fences, before one speaks for the warp
            with when(elect_one()):
                self.converted[slot.stage].arrive()

    @contextmanager
    def take(self) -> Iterator[Slot]:
        slot = self.slot()
        self.converted[slot.stage].wait(self.phase)
        yield slot
        self.advance()

    def terms(self, slot: Slot, loader: Loader) -> list[Tensor]:
        return self.conversions[loader].terms(slot) if loader in self.conversions else super().terms(slot, loader)
