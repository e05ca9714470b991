"""From a depthwise convolution to the `Stencil` of a thread, and to `Unfolding`s of its arrays."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

from ..dtypes import DType
from ..lang import ceil_div
from ..parts.conv_loaders import SPATIAL
from ..parts.stencil import Link, Stencil
from ..parts.unfolded import Digit, Places
from ..runtime.overlap import Argument
from .conv_problem import ConvProblem
from .geometry import Window
from .lowering import image_of, prologue_of, unwritten
from .nests import TAPS, fixed
from .unfoldings import Unfolding

_FILTER_REGISTERS = 72, 128
"""The most that leave room for two blocks on an SM, and for one."""
MAX_POINTS = 64
"""Of a patch."""


class Footprint(NamedTuple):
    """What a thread takes at once, in a small filter with strides of 1."""

    height: int
    width: int
    channels: int
    lanes: int
    """As in `Stencil`. With 1, neighbouring threads take neighbouring pixels."""
    blocks_per_sm: int = 2


class Reach(NamedTuple):
    """Along one axis, patch `p` has `span` points from `p * step + origin` on."""

    step: int
    span: int
    origin: int = 0


class Axis(NamedTuple):
    source: Reach
    pixels: Reach
    links: list[Link]

    @classmethod
    def forward(cls, window: Window, pixels: int) -> Axis:
        pairs = product(range(pixels), range(window.size))
        links = [Link(pixel * window.stride + tap * window.dilation, pixel, tap) for pixel, tap in pairs]
        return cls(Reach(pixels * window.stride, links[-1].source + 1, -window.before), Reach(pixels, pixels), links)

    @classmethod
    def backward(cls, window: Window, strides: int) -> Axis:
        """A patch of the input is so many whole `strides`, so each of its pixels meets the same taps in every patch."""
        pixels = strides * window.stride
        pairs = product(range(pixels), range(window.size))
        met = {
            (pixel, tap): divmod(pixel + window.before - tap * window.dilation, window.stride) for pixel, tap in pairs
        }
        sources = {pair: source for pair, (source, rest) in met.items() if rest == 0}
        first, last = min(sources.values()), max(sources.values())
        links = [Link(source - first, *pair) for pair, source in sources.items()]
        return cls(Reach(strides, last - first + 1, first), Reach(pixels, pixels), links)


def most_taps(accumulator: DType) -> int:
    return _FILTER_REGISTERS[1] * 4 // accumulator.itemsize


class Patching:
    def __init__(self, problem: ConvProblem, footprint: Footprint, accumulator: DType) -> None:
        self.problem, self.footprint, self.accumulator = problem, footprint, accumulator
        self.windows, self.channels = problem.windows[::-1], problem.shapes.input[1]
        self.extents = (problem.shapes.input if problem.direction == "dgrad" else problem.shapes.output)[:1:-1]
        is_flat = len(self.windows) == 1 or self.windows[1].size == 1 < self.windows[0].size
        wanted = (footprint.width * footprint.height, 1) if is_flat else (footprint.width, footprint.height)
        build = Axis.backward if problem.direction == "dgrad" else Axis.forward
        self.axes = [build(x, max(n // x.stride, 1)) for x, n in zip(self.windows, (*wanted, 1), strict=False)]

    @cached_property
    def stencil(self) -> Stencil:
        spans = [(x.source.span, x.pixels.span, window.size) for x, window in zip(self.axes, self.windows, strict=True)]
        counts = list(zip(*spans, strict=True))
        links = tuple(
            Link(*map(_point, zip(*each, strict=True), counts)) for each in product(*(x.links for x in self.axes))
        )
        pixels, taps = map(prod, counts[1:])
        words, footprint = taps * self.accumulator.itemsize // 4, self.footprint
        vector = min(footprint.channels, 16 // self.problem.a.array.dtype.itemsize)
        while vector * words > _FILTER_REGISTERS[vector <= 2]:
            vector //= 2
        blocks = footprint.blocks_per_sm if vector * words <= _FILTER_REGISTERS[0] else 1
        sharers = form.block[1] // vector if (form := self.problem.out_format) else 1
        return Stencil(links, pixels, taps, vector, footprint.lanes, self.accumulator, blocks, sharers)

    @cached_property
    def counts(self) -> list[int]:
        """Of patches, along each axis and then the batch."""
        along = (ceil_div(n, axis.pixels.step) for n, axis in zip(self.extents, self.axes, strict=True))
        return [*along, self.problem.shapes.input[0]]

    def source(self) -> Unfolding:
        seen = self._image(self.problem.a, [axis.source for axis in self.axes])
        return replace(seen, prologue=prologue_of(self.problem, 1))

    def image(self, x: Argument) -> Unfolding:
        return self._image(x, [axis.pixels for axis in self.axes])

    def places(self, out: Argument) -> Unfolding:
        """Of a quantised output."""
        return replace(self.image(unwritten(self.problem, out)), kind=Places)

    def filter(self, x: Argument) -> Unfolding:
        """As (tap, channel, nothing)."""
        channels, _, *taps = zip(x.array.shape, x.array.strides, strict=True)
        axes = {"c": channels} | dict(zip(TAPS, taps[::-1], strict=False))
        points = tuple(_along(fixed(tap, axes[tap][0]), tap) for tap in TAPS[: len(taps)])
        return Unfolding(x, axes, (points, self._channels(), ()))

    def _image(self, x: Argument, reaches: list[Reach]) -> Unfolding:
        axes = list(zip(SPATIAL, TAPS, reaches, self.counts, strict=False))
        patches = [Digit(axis, count, ((axis, reach.step),)) for axis, _, reach, count in axes]
        points = tuple(_along(fixed(name, reach.span), axis) for axis, name, reach, _ in axes)
        modes = (*patches, _along(Digit("n", self.counts[-1]), "n")), self._channels(), points
        return replace(image_of(self.problem, x, 1), modes=modes, origin={axis: x.origin for axis, _, x, _ in axes})

    def _channels(self) -> tuple[Digit]:
        return (_along(Digit("c", self.channels), "c"),)


def _along(digit: Digit, axis: str) -> Digit:
    return digit._replace(moves=((axis, 1),))


def _point(coordinates: tuple[int, ...], extents: tuple[int, ...]) -> int:
    return sum(x * prod(extents[:axis]) for axis, x in enumerate(coordinates))
