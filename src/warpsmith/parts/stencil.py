"""A depthwise convolution's share of work for one thread: a few channels of a small patch of pixels.

Its images are `Unfolded` as (patch, channel, point), where a point is a pixel within a patch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..dtypes import DType
from ..lang import Divisor, Value, block_count, block_index, ceil_div, join, loop, on_host, thread_index, where
from .epilogue.quantized_store import store_channels
from .quantized import Quantized
from .unfolded import Coordinates, Place, Unfolded

THREADS = 256


class Link(NamedTuple):
    """One multiplication: a point of the source, one of the image whose patches tile it, and a tap."""

    source: int
    pixel: int
    tap: int


@dataclass(frozen=True)
class Stencil:
    links: tuple[Link, ...]
    pixels: int
    taps: int
    vector: int
    """A thread's channels."""
    lanes: int
    """The most threads of a block that share a patch."""
    accumulator: DType
    blocks_per_sm: int
    sharers: int = 1
    """The threads that share a block of a quantised result."""

    def by_source(self) -> Iterator[tuple[int, list[Link]]]:
        for source in sorted({link.source for link in self.links}):
            yield source, [link for link in self.links if link.source == source]

    def bands(self, channels: Any) -> Any:
        """How many blocks it takes to cover the channels."""
        return ceil_div(channels, self.vector * self.lanes)


class Grid:
    """A block has one band of channels. Its threads are `rows` of `lanes`, and each row takes a patch at a time.

    A thread keeps its channels to the end, so that its filter, or its filter's gradient, stays in registers.
    """

    def __init__(self, stencil: Stencil, image: Unfolded) -> None:
        self.image, self.vector, (patches, channels, _) = image, stencil.vector, image.shape
        self.bands = Divisor(stencil.bands(channels))
        self.lanes = Divisor(ceil_div(channels, self.bands.value * (self.vector * stencil.sharers)) * stencil.sharers)
        self.rows = on_host(THREADS // self.lanes.value)
        self.turns = on_host(ceil_div(patches, self.rows))
        self.walker, band = divmod(block_index(), self.bands)
        self.row, self.lane = divmod(thread_index(), self.lanes)
        self.first_channel = band * self.lanes.value * self.vector
        self.channel = self.first_channel + self.lane * self.vector

    def patches(self) -> Iterator["Patch"]:
        """A traced loop. Threads that fill no whole row get patches that do not exist."""
        for turn in loop(self.walker, self.turns, divmod(block_count(), self.bands)[0]):
            digits, exists = self.image.split(0, turn * self.rows + self.row)
            yield Patch(self, digits, (self.row < self.rows) & exists)


class Patch(NamedTuple):
    grid: Grid
    digits: Coordinates
    exists: Value | bool

    def runs(self, array: Unfolded) -> "Runs":
        return Runs(array, array.at(self.digits, self.exists), self.grid.channel, self.grid.vector)

    def storer(self, out: Unfolded | Quantized) -> Callable[[int, Value], None]:
        """A function that stores the thread's channels of a pixel."""
        if isinstance(out, Unfolded):
            return self.runs(out).store
        start = out.places.at(self.digits, self.exists) + out.places.place(1, self.grid.channel)
        return lambda pixel, values: store_channels(out, start + out.places.place(2, pixel), values)


class Runs:
    """A thread's channels at each point of one patch, in the widest accesses that the array promises."""

    def __init__(self, array: Unfolded, patch: Place, channel: Value, count: int) -> None:
        self.array, self.width = array, min(array.vector, count) if array.contiguous_mode == 1 else 1
        self.starts = [patch + array.place(1, channel + i) for i in range(0, count, self.width)]

    def load(self, point: int) -> Value:
        return join(self.array.load(place, self.width) for place in self._places(point))

    def or_zeros(self, point: int, values: Value) -> Value:
        """Where the point lies outside the array."""
        return where(self.array.reach(self._places(point)[0])[1], values, 0)

    def store(self, point: int, values: Value) -> None:
        for i, place in enumerate(self._places(point)):
            self.array.store(place, values.chunk(i, self.width).to(self.array.dtype))

    def _places(self, point: int) -> list[Place]:
        within = self.array.place(2, point)
        return [start + within for start in self.starts]
