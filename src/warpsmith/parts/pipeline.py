"""A ring of stages in shared memory, which a producer fills and consumers drain."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..arch import WARPGROUP
from ..dtypes import DType
from ..lang import (
    Mbarrier,
    Mbarriers,
    Tensor,
    Value,
    copies,
    elect_one,
    fence_mbarrier_init,
    fence_proxy_async,
    lane_index,
    loop,
    shared,
    sync_block,
    sync_cluster,
    sync_warp,
    sync_warpgroup,
    thread_index,
    tma,
    unrolled,
    variable,
    warp_index,
    when,
)
from ..layout import Layout, cosize, make_layout
from .cluster import Cluster
from .scheduler import Tile

_ALONE = Cluster()


class Slot(NamedTuple):
    """One stage of the ring."""

    stage: Value
    tiles: "dict[Loader, Tensor]"
    full: Mbarrier


class Loader:
    """Brings one operand's (rows, K) tile into a stage: by one thread's bulk copies, or by a warpgroup's cp.async."""

    name: str
    dtype: DType
    layout: Layout
    swizzle: int
    k_major: bool
    maps: Sequence[tma.TensorMap | tma.Im2colMap] = ()
    copied_bytes = 0
    """Those of the tile that `copy` brings."""

    @property
    def elements(self) -> int:
        """That it brings to each stage."""
        return int(cosize(self.layout))

    @property
    def landed_bytes(self) -> int:
        """That its bulk copies count on a stage's barrier."""
        return self.elements * self.dtype.itemsize - self.copied_bytes

    def issue(self, tile: Tile, step: Value, slot: Slot) -> None:
        """For one thread: start the bulk copies of one step along K. All other bytes must land on `slot.full`."""

    def prefetch(self, tile: Tile, step: Value | int) -> None:
        """Start that step on its way to L2. It may come before the wait for the previous kernel."""

    def begin(self, tile: Tile) -> None:
        """For the producer warpgroup, before a tile's first `copy`."""

    def copy(self, step: Value, slot: Slot) -> None:
        """For the producer warpgroup: start each thread's copies of that step."""


class Pipeline:
    """Each stage has two barriers. `full` ends a phase when the loaders' bytes have landed, and `empty` when every
    consumer warpgroup has let go: those of its partners too, since a multicast writes into their stages.

    With `by_warp`, each consumer warp lets go for itself.

    Make it before the roles, as it synchronises the cluster. Each thread then has its own place in the ring.
    """

    def __init__(
        self,
        stages: int,
        loaders: Sequence[Loader],
        consumers: int,
        cluster: Cluster = _ALONE,
        by_warp: bool = False,
    ) -> None:
        self.stages, self.cluster, self.by_warp = stages, cluster, by_warp
        self.buffers = {
            x: staged(x.dtype, x.layout, x.swizzle, stages, f"{x.name}_shared", x.elements) for x in loaders
        }
        self.stage_bytes = sum(x.landed_bytes for x in loaders)
        self.is_copied = any(loader.copied_bytes for loader in loaders)
        self.full, self.empty = Mbarriers(stages), Mbarriers(stages)
        with when(thread_index() == 0):
            for stage in unrolled(stages):
                self.full[stage].init(1 + WARPGROUP * self.is_copied)
                self.empty[stage].init(self._releases(consumers))
            fence_mbarrier_init()
        # No thread, here or in a neighbour, may touch a barrier before it is initialised.
        sync_cluster(relaxed=True) if cluster.size > 1 else sync_block()
        self.stage = variable(0)
        self.phase = variable(0)

    @contextmanager
    def fill(self) -> Iterator[Slot]:
        """For the one producer thread: wait until the next stage is free, and have the block fill it."""
        self._wait_until_empty()
        slot = self.slot()
        slot.full.arrive_and_expect(self.stage_bytes)
        yield slot
        self.advance()

    @contextmanager
    def fill_together(self) -> Iterator[Slot]:
        """In place of `fill`, for the block's first warpgroup, if the ring `is_copied`."""
        self._wait_until_empty()
        slot = self.slot()
        with when(warp_index() == 0), when(elect_one()):
            slot.full.arrive_and_expect(self.stage_bytes)
        yield slot
        copies.arrive(slot.full)
        self.advance()

    def drain(self) -> None:
        """For the producer, at its end: a block must outlive the last arrival that a neighbour sends it."""
        if self.cluster.partners > 1:
            for _ in loop(self.stages):
                self._wait_until_empty()
                self.advance()

    @contextmanager
    def take(self) -> Iterator[Slot]:
        """For a consumer warpgroup: wait until the next stage is full. It stays theirs until they `release` it."""
        slot = self.slot()
        self._wait_for(slot.full)
        yield slot
        self.advance()

    def wait_until_full(self) -> None:
        """For a consumer that looks ahead, and so uses `slot` and `advance` in place of `take`."""
        self._wait_for(self.full[self.stage])

    def terms(self, slot: Slot, loader: Loader) -> list[Tensor]:
        """What the tensor cores are to read of an operand."""
        return [slot.tiles[loader]]

    def skip(self, count: Value) -> None:
        """For a consumer warpgroup: pass over stages that are another's."""
        ahead = self.stage + count
        self.stage.set(ahead % self.stages)
        self.phase ^= ahead // self.stages % 2

    def pass_up(self, count: Value) -> None:
        """For a consumer warpgroup: let go of stages that are its own too, and that it has no use for."""
        for _ in loop(count):
            with self.take() as slot:
                sync_warpgroup()  # or a slow warp could be lapped
                self.release(slot.stage)

    def release(self, stage: Value) -> None:
        """Thread i of the warpgroup, or of the warp, speaks for it to the `i`th partner."""
        if self.by_warp:
            sync_warp()  # every lane's reads of the stage, before one of them releases it
        member = lane_index() if self.by_warp else thread_index() % WARPGROUP
        with when(member < self.cluster.partners):
            empty = self.empty[stage]
            empty.arrive_at(self.cluster.partner(member)) if self.cluster.partners > 1 else empty.arrive()

    def slot(self) -> Slot:
        """The stage that this thread has come to."""
        slot = self.stage.get()
        return Slot(slot, {loader: ring[:, :, slot] for loader, ring in self.buffers.items()}, self.full[slot])

    def _releases(self, consumers: int) -> Value | int:
        """That free a stage."""
        return consumers * (4 if self.by_warp else 1) * self.cluster.partners

    def _wait_for(self, full: Mbarrier) -> None:
        full.wait(self.phase)
        if self.is_copied:
            fence_proxy_async()  # the writes of cp.async, before wgmma reads them

    def _wait_until_empty(self) -> None:
        # The previous lap's phase. On the first lap that is parity 1, which a fresh barrier lets pass.
        self.empty[self.stage].wait(self.phase ^ 1)

    def advance(self) -> None:
        self.stage += 1
        with when(self.stage == self.stages):
            self.stage.set(0)
            self.phase ^= 1


def staged(dtype: DType, tile: Layout, swizzle: int, stages: int, name: str, pitch: int = 0) -> Tensor:
    """Shared memory for a tile in each stage, as (rows, K, stage)."""
    pitch = pitch or cosize(tile)
    return shared(dtype, pitch * stages, swizzle=swizzle, name=name).at(make_layout(*tile, Layout(stages, pitch)))
