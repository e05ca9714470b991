"""The scheduler of a strided data gradient."""

from collections.abc import Iterator
from math import prod
from typing import Any

from ..lang import Divisor, Value, ceil_div, maximum, on_host
from .scheduler import PersistentScheduler, Tile
from .unfolded import picked


class PhaseScheduler(PersistentScheduler):
    """Pixels that lie alike between the strides meet the same few taps. They are a batch, whose K has only those.

    `taps` has the count for each phase along each axis, and the phases are a batch's first digits. A tile's phases run
    together, as they read the same pixels. They rotate from wave to wave, so that no block gets all the long ones.
    """

    def __init__(
        self, problem: tuple[Value, Value, Value, Value], *arguments: Any, taps: tuple[tuple[int, ...], ...]
    ) -> None:
        super().__init__(problem, *arguments)
        self.taps, self.phases = taps, prod(map(len, taps))
        self.per_tap, self.clusters = (
            on_host(problem[2] // prod(map(max, taps))),
            Divisor(self.blocks // self.cluster.size),
        )

    def tiles(self) -> Iterator[Tile]:
        for item in self._own(self.patches):
            patch = item // self.phases
            phase = (item + divmod(patch * self.phases, self.clusters)[0]) % self.phases
            tile, k = self._tile(patch), self.per_tap
            for axis, counts in enumerate(self.taps):
                k = k * picked(counts, phase // prod(map(len, self.taps[:axis])) % len(counts))
            # A phase that meets no tap takes one step, of zeros.
            yield tile._replace(batch=tile.batch * self.phases + phase, k_end=maximum(ceil_div(k, self.tile[2]), 1))
