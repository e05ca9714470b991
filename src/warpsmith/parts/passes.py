"""Operands whose steps along K come from several matrices, one pass after another, into one accumulator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ..lang import Bundle, Tensor, Value, ceil_div, loop, maximum, minimum, when
from .loaders import MatrixLoader
from .mainloop import WgmmaMainloop
from .multistage import Multistage
from .pipeline import Slot
from .region import Index
from .scheduler import Tile
from .triangle_schedulers import diagonal_steps
from .warp_mainloop import WarpMainloop


class Passes(Bundle, ABC):
    """It stands for one (rows, K, batch) operand, in steps of `depth`."""

    @property
    @abstractmethod
    def matrices(self) -> list[Tensor]: ...

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.matrices[0].shape

    @abstractmethod
    def parts(self, tile: Tile) -> list[Tile]:
        """For each matrix, the tile with those of its steps that it supplies. There may be none."""


@dataclass(frozen=True)
class Joined(Passes):
    """Two matrices of one shape, side by side. Each is padded to whole steps, and so must a group's K be."""

    first: Any
    second: Any
    depth: int

    @property
    def matrices(self) -> list[Tensor]:
        return [self.first, self.second]

    @property
    def shape(self) -> tuple[Any, ...]:
        rows, k, batches = self.first.shape
        return rows, self.length(k, self.depth), batches

    @staticmethod
    def length(k: Any, depth: int) -> Any:
        return 2 * ceil_div(k, depth) * depth

    def parts(self, tile: Tile) -> list[Tile]:
        half = tile.ends.along("k", self.shape[1]) // (2 * self.depth)
        first, second = _cut(tile, half)
        return [first, second._replace(k_origin=-half * self.depth)]


@dataclass(frozen=True)
class AroundDiagonal(Passes):
    """A square matrix, as three of its shape. `diagonal` is read only in the blocks of `side` that lie on it, and the
    others only to their `left` and their `right`. One that is None is zeros, which the scheduler must skip."""

    left: Any
    diagonal: Any
    right: Any
    side: int
    depth: int

    @property
    def matrices(self) -> list[Tensor]:
        return [x for x in (self.left, self.diagonal, self.right) if x is not None]

    def parts(self, tile: Tile) -> list[Tile]:
        begin, end = diagonal_steps(tile, self.side, self.depth)
        return _cut(tile, *[begin] * (self.left is not None), *[end] * (self.right is not None))


def _cut(tile: Tile, *steps: Value) -> list[Tile]:
    inner = (minimum(maximum(step, tile.k_begin), tile.k_end) for step in steps)
    edges: list[Any] = [tile.k_begin, *inner, tile.k_end]
    return [tile._replace(k_begin=begin, k_end=end) for begin, end in pairwise(edges)]


def in_each_pass(*operands: Any) -> list[tuple[Any, ...]]:
    """The matrices of each pass. A plain one takes part in them all."""
    count = max(len(x.matrices) if isinstance(x, Passes) else 1 for x in operands)
    return list(zip(*(x.matrices if isinstance(x, Passes) else [x] * count for x in operands), strict=True))


class PassesLoader(MatrixLoader):
    """For the wgmma GEMM. It leaves each step to the loader of its pass."""

    def __init__(self, operand: Passes, loaders: Sequence[MatrixLoader]) -> None:
        first = loaders[0]
        super().__init__(operand.matrices[0], first.side, first.rows, first.k)
        self.operand, self.loaders, self.copied_bytes = operand, loaders, first.copied_bytes
        self.maps = [one for loader in loaders for one in loader.maps]

    def passes(self, tile: Tile) -> Iterator[tuple[MatrixLoader, Tile]]:
        return zip(self.loaders, self.operand.parts(tile), strict=True)

    def as_filled_by(self, loader: MatrixLoader, slot: Slot) -> Tensor:
        return replace(slot.tiles[self], layout=loader.layout, swizzle=loader.swizzle)

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        for loader, part in self._supplier(tile, step):
            loader.issue(part, step, slot._replace(tiles={loader: self.as_filled_by(loader, slot)}))

    def prefetch(self, tile: Tile, step: Index) -> None:
        for loader, part in self._supplier(tile, step):
            loader.prefetch(part, step)

    def begin(self, tile: Tile) -> None:
        self.tile = tile
        for loader, part in self.passes(tile):
            loader.begin(part)

    def copy(self, step: Value, slot: Slot) -> None:
        for loader, _ in self._supplier(self.tile, step):
            loader.copy(step, slot._replace(tiles={loader: self.as_filled_by(loader, slot)}))

    def _supplier(self, tile: Tile, step: Index) -> Iterator[tuple[MatrixLoader, Tile]]:
        for loader, part in self.passes(tile):
            with when((part.k_end > step) & (part.k_begin <= step)):
                yield loader, part


class MirroringMainloop(WgmmaMainloop):
    """For an A whose passes differ in layout, as a matrix and its transpose do. Each has a loop of its own, since the
    layout is part of the instruction. It is mixed into a mainloop that can read either."""

    a: PassesLoader

    def _steps(self, tile: Tile) -> Iterator[Value]:
        for loader, part in self.a.passes(tile):
            self.filler = loader
            yield from loop(part.k_begin, part.k_end)

    def _own_rows(self, slot: Slot) -> Sequence[Tensor | Value]:
        return super()._own_rows(slot._replace(tiles={self.a: self.a.as_filled_by(self.filler, slot)}))


class RingOfPasses(Multistage):
    """For the general GEMM. Each pass fills and drains the same memory, with loaders and readers of its own."""

    def __init__(self, stages: int, operand: Passes, mainloops: Sequence[WarpMainloop]) -> None:
        uses = [(mainloop.a, *mainloop.weights) for mainloop in mainloops]
        super().__init__(stages, max(uses, key=lambda loaders: sum(x.tile.size_bytes for x in loaders)))
        self.operand, self.mainloops = operand, mainloops
        self.rings = [Multistage(stages, loaders, within=self) for loaders in uses]

    def stream(self, tile: Tile, slices: int, read: Any) -> Iterator[list[Value]]:
        for ring, mainloop, part in zip(self.rings, self.mainloops, self.operand.parts(tile), strict=True):
            yield from ring.stream(part, slices, mainloop.read)
