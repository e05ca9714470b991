"""The clusters of a grid that have not started."""

from collections import deque
from collections.abc import Iterator
from itertools import islice, product
from math import prod

from .. import ir

Launch = tuple[int, int, int, int]
"""The index of a cluster's first block, and its size."""


class Pending:
    """Where the hardware has a choice, this takes each way in turn: every other cluster falls back to smaller ones,
    if it may, and each cluster can cancel its share of the others and no more."""

    def __init__(self, kernel: ir.Kernel, grid: tuple[int, ...], resident_blocks: int) -> None:
        self.share = max(prod(grid) - 1, 0) // resident_blocks
        self.launches: deque[Launch] = deque()
        for i, (z, y, x) in enumerate(product(range(grid[2]), range(grid[1]), range(0, grid[0], kernel.cluster))):
            size = kernel.fallback_cluster if kernel.fallback_cluster and i % 2 else kernel.cluster
            self.launches += ((first, y, z, size) for first in range(x, x + kernel.cluster, size))

    def __iter__(self) -> Iterator[Launch]:
        while self.launches:
            yield self.launches.popleft()

    def cancelled(self, size: int) -> Iterator[int]:
        return islice(self._from_the_end(size), self.share)

    def _from_the_end(self, size: int) -> Iterator[int]:
        while last := next((one for one in reversed(self.launches) if one[3] == size), None):
            self.launches.remove(last)
            yield last[0]
