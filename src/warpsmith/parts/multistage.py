"""A ring of stages for a block in which every warp both loads and multiplies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate

from ..dtypes import u8
from ..lang import Tensor, TensorSpec, Value, copies, loop, scheduling_fence, shared, sync_block, variable, where
from .scheduler import Tile
from .thread_loader import ThreadLoader

Stage = Mapping[ThreadLoader, Value]
"""The address of each loader's tile."""


class Multistage:
    """Two pipelines in one loop, with one barrier to a step.

    Copies from global memory run `stages - 1` steps ahead. A step is cut into slices along K, and reads from shared
    memory run one slice ahead, even across the barrier. So a warp that leaves the barrier has work in its registers.

    Steps and slices both go from the last to the first, so the order of a sum does not depend on the tile.
    """

    def __init__(self, stages: int, loaders: Sequence[ThreadLoader], within: "Multistage | None" = None) -> None:
        """It may take turns with another ring, `within` whose memory it then lies."""
        if stages < 2:
            raise ValueError(f"a ring needs 2 stages or more, not {stages}")
        self.stages, self.loaders = stages, loaders
        self.is_async = any(loader.is_async for loader in loaders)
        *self.offsets, self.stage_bytes = accumulate((loader.size_bytes for loader in loaders), initial=0)
        size = stages * self.stage_bytes
        self.storage: Tensor = TensorSpec(u8, size).bind(within.storage) if within else shared(u8, size, name="ring")

    def stream(self, tile: Tile, slices: int, read: Callable[[Stage, int], list[Value]]) -> Iterator[list[Value]]:
        """A traced loop over the tile's steps, which yields what `read(stage, slice)` gave for each slice."""
        if slices < 2:
            raise ValueError(f"a step needs 2 slices or more, not {slices}; make the tile deeper")
        ahead = self.stages - 1
        self._prime(tile)
        reading, filling = variable(0), variable(ahead * self.stage_bytes)
        carried = [variable(fragment).named("carried") for fragment in read(self._stage(0), slices - 1)]

        for done in loop(tile.k_end - tile.k_begin):
            fragments = [fragment.get() for fragment in carried]
            for share in range(slices - 1):
                following = read(self._stage(reading), slices - 2 - share)
                # Copies are spread over the step: a burst would fill the queue that the reads go through too.
                for loader, destination in self._stage(filling).items():
                    loader.start(tile.k_end - self.stages - done, destination, share, slices - 1)
                yield fragments
                scheduling_fence()  # or ptxas mingles the slices, and sinks loads towards their uses
                fragments = following
            self._close()
            self._meet(pending=ahead - 1)  # the next stage is full, and everyone has read this one
            filling.set(reading)
            reading.set(where(reading == ahead * self.stage_bytes, 0, reading + self.stage_bytes))
            following = read(self._stage(reading), slices - 1)
            yield fragments
            for fragment, value in zip(carried, following, strict=True):
                fragment.set(value)

        self._meet(pending=0)  # the last reads and the copies of zeros, before the ring has another use

    def _prime(self, tile: Tile) -> None:
        for loader, destination in self._stage(0).items():
            loader.begin(tile, destination)
        self._close()
        for stage in loop(1, self.stages - 1):
            for loader, destination in self._stage(stage * self.stage_bytes).items():
                loader.start(tile.k_end - 1 - stage, destination)
            self._close()
        self._meet(pending=self.stages - 2)

    def _stage(self, offset: Value | int) -> Stage:
        start = self.storage.address + offset
        return {loader: start + own for loader, own in zip(self.loaders, self.offsets, strict=True)}

    def _close(self) -> None:
        """End one step's copies."""
        for loader in self.loaders:
            loader.land()
        if self.is_async:
            copies.commit()

    def _meet(self, pending: int) -> None:
        if self.is_async:
            copies.wait(pending)
        sync_block()
