"""A cluster as a patch of output tiles, whose blocks share operands."""

from collections.abc import Iterable
from typing import NamedTuple

from ..lang import Value, cluster_rank, loop, where


class Share(NamedTuple):
    """The blocks that need the same operand tile. Each loads one part of it, and multicasts that to them all."""

    size: int = 1
    place: Value | int = 0
    """This block's place among them."""
    blocks: Value | int | None = None
    """A bit for each one's rank."""
    parts: Value | int = 1
    """How many this block loads, from its place on. It is all of them in a cluster that has fallen apart."""

    def places(self) -> Iterable[Value | int]:
        return loop(self.place, self.place + self.parts) if isinstance(self.parts, Value) else [self.place]


class Cluster(NamedTuple):
    """Blocks along M and along N, with ranks running along M first. Or else blocks along K, which share one tile."""

    m: int = 1
    n: int = 1
    k: int = 1

    @property
    def size(self) -> int:
        return self.m * self.n * self.k

    def position(self, rank: Value | None = None) -> tuple[Value | int, Value | int]:
        """Of this block, or of the one with that `rank`."""
        if self.m * self.n == 1:
            return 0, 0
        rank = cluster_rank() if rank is None else rank
        return (0, rank) if self.m == 1 else (rank, 0) if self.n == 1 else (rank % self.m, rank // self.m)

    @property
    def partners(self) -> int:
        """How many blocks share an operand with any one, itself included: those of its row and of its column."""
        return self.m + self.n - 1

    def partner(self, i: Value) -> Value:
        """The rank of this block's `i`th partner."""
        if self.m == 1 or self.n == 1:
            return i
        row, column = self.position()
        other = i - self.m
        return where(other < 0, i + self.m * column, row + self.m * (other + (other >= column)))

    def sharing_a(self) -> Share:
        row, column = self.position()
        return Share(self.n, column, sum(1 << self.m * j for j in range(self.n)) << row) if self.n > 1 else Share()

    def sharing_b(self) -> Share:
        row, column = self.position()
        return Share(self.m, row, (1 << self.m) - 1 << self.m * column) if self.m > 1 else Share()
