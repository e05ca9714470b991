"""A scheduler for batches that differ in size, and whose sizes only the device knows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ..arch import WARP
from ..dtypes import i32
from ..lang import (
    Bundle,
    Divisor,
    Value,
    block_count,
    block_index,
    ceil_div,
    count_lanes,
    lane_index,
    loop,
    maximum,
    minimum,
    on_host,
    resident_blocks,
    scan,
    shuffle,
    variable,
    when,
    where,
)
from .cluster_split_k import ClusterSplitKScheduler
from .scheduler import Bands, Ends, PersistentScheduler, Tile

_EARLY_STEPS = 4
"""What memory delivers during a sort. Twice as many delay the real loads."""
Spans = dict[str, tuple[Value | int, Value]]
"""Where a group begins and ends, by axis."""


@dataclass(frozen=True)
class Offsets(Bundle):
    """Groups that lie end to end along one axis, of tensors that they share."""

    ragged: str
    ends: Any

    def spans(self, count: Value, whole: Spans) -> Iterator[tuple[Value, Spans]]:
        """A traced loop that gives each lane a group. Whatever the offsets, spans are in order and within bounds."""
        reached, lane = variable(0), lane_index()
        for first in loop(0, count, WARP):
            given = self.ends.load(first + lane, 1, first + lane < count)[0]
            end = scan(minimum(maximum(given, reached), whole[self.ragged][1]).to(i32), maximum)
            begin = where(lane == 0, reached, shuffle(end, lane - 1 & WARP - 1))
            reached.set(shuffle(end, WARP - 1))
            yield first, {self.ragged: (begin, end)}


@dataclass(frozen=True)
class Sizes(Bundle):
    """Groups with matrices of their own. The `table` has each one's M, N and K in turn."""

    table: Any
    ragged = "mnk"

    def spans(self, count: Value, whole: Spans) -> Iterator[tuple[Value, Spans]]:
        for first in loop(0, count, WARP):
            group = first + lane_index()
            sizes = (self.table.load(3 * group + i, 1, group < count)[0].to(i32) for i in range(3))
            yield first, {axis: (0, size) for axis, size in zip("mnk", sizes, strict=True)}


class GroupedScheduler(PersistentScheduler):
    """A group is a batch, and its patches follow those of the group before. Its tiles start where it does.

    Each warp holds 32 groups at a time, one to a lane, and finds the one that has its patch by a vote. So no kernel
    prepares a list of tiles, and no role waits for another's.
    """

    REGISTERS = 8

    def __init__(self, problem: tuple[Value, Value, Value, Value], *arguments: Any, groups: Offsets | Sizes) -> None:
        super().__init__(problem, *arguments)
        *extents, self.count = problem
        self.groups, self.ragged = groups, groups.ragged
        self.whole: Spans = {axis: (0, extent) for axis, extent in zip("mnk", extents, strict=True)}

    @property
    def blocks(self) -> Value:
        """As if each group were as large as the whole, a product that may overflow unless it is capped at each step."""
        clusters, factors = resident_blocks() // self.cluster.size, (*self._patches_of({}), self.count)
        capped = (minimum(factor, clusters) for factor in factors)
        return reduce(lambda a, b: minimum(a * b, clusters), capped) * self.cluster.size

    def tiles(self) -> Iterator[Tile]:
        following, clusters = variable(block_index() // self.cluster.size), block_count() // self.cluster.size
        for first, spans in self.groups.spans(self.count, self.whole):
            down, across = self._patches_of(spans)
            patches_through = scan(where(first + lane_index() < self.count, down * across, 0))
            patches = shuffle(patches_through, WARP - 1)
            for patch in loop(following.get(), patches, clusters):
                following += clusters
                lane = count_lanes(patches_through <= patch)
                own = {axis: (_held_by(lane, begin), shuffle(end, lane)) for axis, (begin, end) in spans.items()}
                yield self._tile_of(first + lane, own, patch - shuffle(patches_through, lane))
            following -= patches

    def early_steps(self) -> Iterator[tuple[Tile, Value | int]]:
        """The previous kernel may be writing the offsets. So this guesses that groups are even, unless many are empty.

        That kernel is often a sort, which leaves memory idle.
        """
        if self.ragged not in ("m", "n"):
            return
        each = on_host(self.whole[self.ragged][1] // self.count)
        down, across = self._patches_of({self.ragged: (0, each)})
        group, patch = divmod(block_index() // self.cluster.size, per_group := Divisor(maximum(down * across, 1)))
        with when((each > 1) & (group < self.count)):
            tile = self._tile_of(group, {self.ragged: (group * each, (group + 1) * each)}, patch - per_group.value)
            share = on_host(ceil_div(self.steps, self.cluster.k))
            for step in loop(minimum(share, _EARLY_STEPS)):
                yield tile, block_index() % self.cluster.k * share + step

    def _tile_of(self, group: Value, spans: Spans, from_the_end: Value) -> Tile:
        """An empty K still has a step, of zeros."""
        (rows, columns), begins = self._patches_of(spans), [begin for begin, _ in (self.whole | spans).values()]
        m, n = self._corner(*self._bands_of(spans, rows, columns).place(from_the_end + rows * columns))
        steps = maximum(ceil_div(spans["k"][1] - begins[2], self.tile[2]), 1) if "k" in spans else self.steps
        ends = Ends(**{axis: end for axis, (_, end) in spans.items()})
        return Tile(begins[0] + m, begins[1] + n, group, 0, steps, ends=ends, k_origin=begins[2])

    def _bands_of(self, spans: Spans, rows: Value, columns: Value) -> Bands:
        """A thin last band would read all of B again, for few rows."""
        return Bands(rows, columns, ceil_div(rows, maximum(rows // self.band, 1)), known_to_host=False)

    def _patches_of(self, spans: Spans) -> tuple[Value, Value]:
        m, n, _ = (end - begin for begin, end in (self.whole | spans).values())
        return self._patches_over(m, n)


class GroupedClusterSplitKScheduler(ClusterSplitKScheduler, GroupedScheduler):
    """For groups that share their K."""

    REGISTERS = ClusterSplitKScheduler.REGISTERS + GroupedScheduler.REGISTERS


def _held_by(lane: Value, x: Value | int) -> Value | int:
    return x if isinstance(x, int) else shuffle(x, lane)
