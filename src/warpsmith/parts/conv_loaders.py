"""TMA's loaders for a convolution's operands, which are `Unfolded`. Neither has to be copied first."""

from collections.abc import Iterator
from math import gcd, prod
from typing import Literal

from ..dtypes import i32
from ..lang import Tensor, Value, tma, where
from ..layout import Layout, coalesce, make_layout
from .cluster import Share
from .loaders import BoxLoader
from .nested_loader import Nested, NestedLoader
from .pipeline import Slot
from .scheduler import Tile
from .unfolded import Coordinates, Index, Unfolded

SPATIAL = "whd"
"""An image's axes, fastest first. The digit that walks one from pixel to pixel has the same letter."""
_NOWHERE = -1024
"""A coordinate at which a whole box is zeros."""


class Im2colLoader(BoxLoader):
    """For the patches of a (c, g, spatial axes, n) tensor. A box is one tap's strip of channels, for a run of pixels.

    The pixels are the rows, or for a filter's gradient K. A strip must not run on into the next group's channels.
    """

    def __init__(self, matrix: Unfolded, side: Literal["m", "n"], rows: int, k: int, share: Share) -> None:
        strip = gcd(matrix.rule.strip, k if matrix.contiguous_mode == 1 else rows)
        super().__init__(matrix, side, rows, k, strip * matrix.dtype.itemsize)
        self.matrix, axes, origin = matrix, matrix.axes, dict(matrix.rule.origin)
        self.cut(share)
        self.spatial = [axis for axis in SPATIAL if axis in axes]
        steps = matrix.coordinates(dict.fromkeys(self.spatial, 1))
        self.walk = [(origin.get(axis, 0), matrix.extents[axis], steps[axis]) for axis in self.spatial]
        channels = Layout(axes["c"].shape + (axes["g"].shape - 1) * axes["g"].stride.to(i32), 1)
        images = matrix.source.at(make_layout(channels, *(axes[axis] for axis in (*self.spatial, "n"))))
        self.map = tma.Im2colMap(images, self.walk, self.box, self.swizzle, channels_first=not self.k_major)
        self.maps = [self.map]

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        matrix, walked = self.matrix, (*self.spatial, "n")
        for index, (row, k, batch) in self.boxes(tile, step):
            (down, has_row), (along, has_k) = matrix.split(0, row), matrix.split(1, k, batch)
            pixel, is_walked = (down, has_row) if self.k_major else (along, has_k)
            if (last := list(pixel)[-1]) != "n":  # only the images go on beyond their end
                pixel[last] = where(is_walked, pixel[last], 0)
            digits = down | along | matrix.split(2, batch)[0]
            stops = matrix.coordinates({name: digits[name] for name in walked})
            shifts = matrix.coordinates({name: x for name, x in digits.items() if name not in walked})
            has_tap = has_k if self.k_major else has_row
            channel = where(has_tap, shifts["c"] + shifts["g"] * matrix.axes["g"].stride.to(i32), _NOWHERE)
            corner = [start + stops[axis] for axis, (start, _, _) in zip(self.spatial, self.walk, strict=True)]
            tap = [where(has_tap, shifts.get(axis, 0), 0) for axis in self.spatial]
            box = self._box(slot.tiles[self], index)
            self.map.load((channel, *corner, stops["n"]), tap, box, slot.full, self.share.blocks)

    def _box(self, stage: Tensor, index: tuple[Index, Index]) -> Tensor:
        return stage.tile(self.box, index)


class HaloLoader(Im2colLoader):
    """For a stride of 1 along W, where a pixel's next tap is the next pixel's first. So one box, a few pixels longer,
    serves a whole row of the filter: the tile's layout overlaps itself, and wgmma reads it at each tap's distance.

    The first two digits of a patch are a strip's channels and the taps along W. A row of the image has as many pixels
    more as those taps reach, which belong to no output. Nothing is multicast.
    """

    HALO = 8
    """Pixels. A swizzle repeats after so many."""

    def cut(self, share: Share, run: int = 0) -> None:
        strip, taps = self.matrix.rule.strip, self.matrix.rule.modes[self.k_major][1]
        self.order = 1 if self.k_major else -1
        pixels, depth = (self.rows, self.k)[:: self.order]
        self.share, self.box = share, (pixels + self.HALO, strip) if self.k_major else (strip, pixels + self.HALO)
        self.count = depth // (strip * taps.extent)
        patch = coalesce(Layout((strip, taps.extent, self.count), (1, strip * taps.moves[0][1], prod(self.box))))
        self.layout = make_layout(*(Layout(pixels, strip), patch)[:: self.order])
        assert share.size == 1 and (self.k_major or self.count == 1)

    @property
    def elements(self) -> int:
        return int(prod(self.box) * self.count)

    def boxes(self, tile: Tile, step: Index) -> Iterator[tuple[tuple[Index, Index], tuple[Index, ...]]]:
        row, batch = tile.operand(self.side)
        return (((0, j), (row, step * self.k + j * self.k // self.count, batch)) for j in range(self.count))

    def _box(self, stage: Tensor, index: tuple[Index, Index]) -> Tensor:
        return stage.at(Layout(self.box, (self.matrix.rule.strip, 1)[:: self.order]), index[1] * prod(self.box))


class FilterLoader(BoxLoader):
    """For a (rows, channels, taps, groups) tensor whose K runs through the channels of some taps, in any order."""

    def __init__(self, matrix: Unfolded, side: Literal["m", "n"], rows: int, k: int, share: Share) -> None:
        super().__init__(matrix, side, rows, k)
        self.cut(share, *[matrix.rule.strip] * (not self.k_major))
        self.matrix, self.map = matrix, tma.TensorMap(matrix.source, (*self.box, 1, 1), self.swizzle)
        self.maps = [self.map]

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        for index, corner in self.boxes(tile, step):
            box = slot.tiles[self].tile(self.box, index)
            self.map.load(self._corner(*corner), box, slot.full, self.share.blocks)

    def prefetch(self, tile: Tile, step: Index) -> None:
        for _, corner in self.boxes(tile, step):
            self.map.prefetch_l2(self._corner(*corner))

    def _corner(self, row: Index, k: Index, batch: Index) -> tuple[Index, ...]:
        matrix, along = self.matrix, self.matrix.place(1, k, batch)
        at: Coordinates = (matrix.place(2, batch) + matrix.place(0, row) + along).coordinates
        first, second, tap, group = (at.get(axis, 0) for axis in matrix.rule.axes)
        return first, second, where(along.exists, tap, _NOWHERE), group


def unfolding_tma_loader(matrix: Unfolded, side: Literal["m", "n"], rows: int, k: int, share: Share) -> BoxLoader:
    if isinstance(matrix, Nested):
        return NestedLoader(matrix, side, rows, k, share)
    return (Im2colLoader if "n" in matrix.rule.axes else FilterLoader)(matrix, side, rows, k, share)
