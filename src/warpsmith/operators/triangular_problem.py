"""A product in which the result, or A, is given by one triangle."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import lcm
from typing import Literal

from ..kernels.triangles import Completion
from ..lang import ceil_div
from ..parts import Cluster
from .problem import GemmProblem
from .schedule import Config
from .tables import Size

Routine = Literal["syrk", "syr2k", "trmm", "symm"]


@dataclass(frozen=True, kw_only=True)
class TriangularProblem(GemmProblem):
    """In syrk and syr2k the triangle is the result's, and syr2k adds the product with A and B exchanged.

    In trmm and symm it is A's, and A never changes sides.
    """

    routine: Routine
    lower: bool
    unit: bool = False
    """Whether A's diagonal is taken as ones."""
    clears: bool = False
    """Whether the result is new, so that its other triangle is to be zeros."""
    modelled: Size | None = None
    """What a cost model is to take its size for."""

    @property
    def is_update(self) -> bool:
        """Whether it is the result that is a triangle."""
        return self.routine in ("syrk", "syr2k")

    @property
    def completion(self) -> Completion:
        return "mirror" if self.routine == "symm" else "unit" if self.unit else "zeros"

    @property
    def likely_sizes(self) -> list[Size]:
        return [self.modelled] if self.modelled else super().likely_sizes

    def as_rectangles(self, config: Config) -> list[TriangularProblem]:
        """With the sizes of plain products, of which the slowest takes as long under that configuration."""
        ((m, n, k, batches),), side = self.likely_sizes, self.side(config)
        sizes = [(m, n, k, batches)]
        if self.is_update:  # the triangle's two halves make a rectangle
            count, depth = ceil_div(m, side), 2 * k if self.routine == "syr2k" else k
            sizes = [(m + side * (1 - count % 2), min(ceil_div(count, 2) * side, n), depth, batches)]
        elif self.routine == "trmm":  # the mean tile, and the longest
            sizes = [(m, n, min((k + side) // 2, k), batches), (min(m, side), n, k, batches)]
        return [self.remembered(size, lambda size=size: replace(self, modelled=size)) for size in sizes]  # type: ignore[misc]

    def side(self, config: Config) -> int:
        """Of the blocks on the diagonal."""
        cluster, (m, n, k) = getattr(config, "cluster", Cluster()), config.tile
        return lcm(m * cluster.m, n * cluster.n if self.is_update else k)

    def transposed(self) -> TriangularProblem:
        assert self.is_update
        turned = super().transposed()
        assert isinstance(turned, TriangularProblem)
        return replace(turned, lower=not self.lower)

    def stacked(self) -> None:
        """Each batch has a diagonal of its own."""
