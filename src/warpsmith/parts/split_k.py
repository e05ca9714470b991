"""Schedulers that split the tiles of a thin last wave along K, so that no SM stands idle."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..lang import (
    Divisor,
    Tensor,
    Value,
    Variable,
    block_index,
    ceil_div,
    lane_index,
    loop,
    maximum,
    minimum,
    on_host,
    otherwise,
    resident_blocks,
    scheduling_fence,
    sync_warp,
    target,
    unrolled,
    warp_index,
    when,
    where,
)
from ..lang.flags import raise_flag, take_flag
from ..layout import Layout
from .scheduler import PersistentScheduler, Tile

MAX_SPLITS = 16
MIN_STEPS = 4
"""In one split. Fewer would not pay for the exchange."""


class SplitKScheduler(PersistentScheduler):
    """Whole waves go as usual. Each patch that is left is shared by neighbouring clusters, a range of K to each.

    All but the last of them write their accumulators to scratch memory. The last adds those to its own, always in the
    same order, and runs the epilogue: so any epilogue works, and the bits are the same on every run.

    `partials` is f32 (an accumulator, warp, block) and `flags` is u64 (warp, block), for each block that may run.
    """

    NAME = "splitk"
    SPLITS_K = True
    REGISTERS = 40

    def __init__(self, *arguments: Any, partials: Tensor, flags: Tensor) -> None:
        super().__init__(*arguments)
        self.partials, self.flags = partials, flags
        self.clusters = maximum(minimum(resident_blocks(), flags.shape[1]) // self.cluster.size, 1)
        self.left = left = self.patches % self.clusters
        self.whole = on_host(self.patches - left)
        most = minimum(self.clusters // maximum(left, 1), minimum(self.steps // MIN_STEPS, MAX_SPLITS))
        self.splits = Divisor(maximum(most, 1))
        self.items = on_host(self.whole + left * self.splits.value)

    @property
    def blocks(self) -> Value:
        return minimum(self.items, self.clusters) * self.cluster.size

    def tiles(self) -> Iterator[Tile]:
        for item in self._own(self.items):
            is_split = item >= self.whole
            shared_patch, split = divmod(maximum(item - self.whole, 0), self.splits)
            edges = split, where(is_split, split + 1, self.splits.value)
            k_begin, k_end = (divmod(edge * self.steps, self.splits)[0] for edge in edges)
            patch = where(is_split, self.whole + shared_patch, item)
            yield self._tile(patch)._replace(k_begin=k_begin, k_end=k_end, earlier_splits=split)

    @contextmanager
    def combined(self, accumulator: Variable, tile: Tile, warps: range) -> Iterator[None]:
        """Each warp deals only with its twins in the other blocks, so the block's warps need not meet."""
        lane, own = lane_index(), block_index() * len(warps) + warp_index() - warps.start
        apart, vectors = self.cluster.size * len(warps), len(accumulator) // 4
        count = self.flags.shape[1] * len(warps)
        # Both are packed. With strides known here, their addresses need not be kept in registers from tile to tile.
        partials, flags = self.partials.at(Layout((128, vectors, count))), self.flags.at(Layout(count))
        with when(tile.k_end < self.steps):
            mine = partials[:, :, own].at_offset(lane * 4)
            for i in unrolled(vectors):
                mine.store((0, i), accumulator.chunk(i, 4))
            sync_warp()  # every lane's stores, before the flag
            with when(lane == 0):
                raise_flag(flags, own)
        with otherwise():
            with when(lane < tile.earlier_splits):
                take_flag(flags, own - (lane + 1) * apart)
            sync_warp()  # every flag, before any lane's loads
            for back in loop(tile.earlier_splits):
                theirs = partials[:, :, own - (back + 1) * apart].at_offset(lane * 4)
                for i in unrolled(vectors):
                    accumulator[i * 4] = accumulator.chunk(i, 4) + theirs.load((0, i), 4)
                    if target().cc >= 100:  # there ptxas would hoist loads until it spills
                        with when(i % 16 == 15):
                            scheduling_fence()
            yield


class StreamKScheduler(SplitKScheduler):
    """The steps of a thin last wave, and of the wave before it, make one stream. Each cluster takes an equal share.

    A share ends one patch and begins another, and its cluster does the beginning first. So nobody is kept waiting, and
    the clusters all start at the same place along K, and end at the same place, which lets them share operands in L2.
    """

    NAME = "streamk"

    def __init__(self, *arguments: Any, **scratch: Tensor) -> None:
        super().__init__(*arguments, **scratch)
        self.waves = on_host(maximum(self.patches // self.clusters - (self.left > 0), 0))
        self.whole, self.stride = on_host(self.waves * self.clusters), on_host(self.clusters)
        self.length = on_host((self.patches - self.whole) * self.steps)
        least = maximum(ceil_div(self.steps, MAX_SPLITS), minimum(self.steps, MIN_STEPS))
        self.share, self.per_patch = Divisor(maximum(ceil_div(self.length, self.clusters), least)), Divisor(self.steps)
        self.items = self.whole + ceil_div(self.length, self.share.value)

    def tiles(self) -> Iterator[Tile]:
        own = block_index() // self.cluster.size
        begin = own * self.share.value
        first, last = (
            divmod(x, self.per_patch)[0]
            for x in (begin, maximum(minimum(begin + self.share.value, self.length) - 1, 0))
        )
        for turn in loop(-self.waves, where(begin < self.length, last - first + 1, 0)):
            is_split, start = turn >= 0, (last - turn) * self.steps
            tile = self._tile(self.whole + where(is_split, last - turn, turn * self.stride + own))
            yield tile._replace(
                k_begin=where(is_split, maximum(begin - start, 0), 0),
                k_end=where(is_split, minimum(begin - start + self.share.value, self.steps), self.steps),
                earlier_splits=where(is_split, own - divmod(start, self.share)[0], 0),
            )
