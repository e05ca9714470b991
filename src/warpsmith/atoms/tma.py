"""The tensor memory accelerator: asynchronous copies of boxes between global and shared memory."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from ..dtypes import DType, e2m1, i32, tf32, u8, u16, u32
from ..ir import Atom, Immediate, TensorMapFields
from . import mbarrier
from .groups import GroupsByOwner
from .machine import (
    CLUSTER_RANK_SHIFT,
    DESCRIPTOR,
    SHARED,
    Array,
    Cells,
    Event,
    Fault,
    Hold,
    Warp,
    atom,
    each_lane,
    swizzled,
)

_STORE_ADVICE = "Its thread must tma.commit() and tma.wait_until_read(), and then synchronise with the writers"


class Box:
    """The elements of one copy, contiguous axis first. Those outside the tensor read as zero and are not written."""

    def __init__(self, fields: TensorMapFields, corner: Sequence[int]) -> None:
        self.fields = fields
        self.width = fields.element.itemsize
        self.bits = np.dtype(f"u{self.width}")
        self.size = self.span = prod(fields.box) * self.width
        """The bytes that it moves, and those that it takes in shared memory."""
        if corner[0] * self.width % 16:
            raise Fault(f"a box must start a multiple of 16 bytes into its row, not at element {corner[0]}")
        addresses, inside = np.array(fields.address), np.array(True)
        for index, extent, stride in zip(self._indices(corner), fields.shape, fields.byte_strides, strict=True):
            addresses, inside = addresses + index * stride, inside & (index >= 0) & (index < extent)
        self.inside = inside.ravel()
        self.addresses = addresses.ravel()[self.inside]

    def _indices(self, corner: Sequence[int]) -> list[Array]:
        """Each element's along each axis, in arrays that broadcast together."""
        spans = enumerate(zip(corner, self.fields.box, strict=True))
        return [(start + np.arange(count)).reshape(-1, *[1] * axis) for axis, (start, count) in spans]

    def chunks(self, start: int) -> Array:
        """Where its 16-byte chunks lie in shared memory."""
        if start % 128:
            raise Fault("TMA needs a shared address that is a multiple of 128 bytes")
        return swizzled(start + np.arange(0, self.span, 16), self.fields.swizzle)

    def land(self, source: Cells, destination: Cells, landed: Callable[[], None]) -> None:
        data = np.zeros(self.inside.size, self.bits)
        data[self.inside] = source.get(self.bits).ravel()
        destination.set(self._converted(data))
        landed()

    def _converted(self, data: Array) -> Array:
        return _nearest_tf32(data) if self.fields.element is tf32 else data


class Column(Box):
    """In im2col mode: a run of pixels along the map's walk, all shifted alike. The shifts follow the corner."""

    def _indices(self, corner: Sequence[int]) -> list[Array]:
        fields, walk, rank = self.fields, self.fields.walk, len(self.fields.shape)
        assert walk
        (channel, *starts, image), shifts = corner[:rank], corner[rank:]
        carry, indices = np.arange(fields.box[1])[:, None], [channel + np.arange(fields.box[0])]
        for start, shift, extent, lower, upper, step in zip(starts, shifts, fields.shape[1:-1], *walk, strict=True):
            stops = range(lower, extent + upper, step)
            if start not in stops or shift >> 16 // (rank - 2):
                raise Fault(f"an im2col load starts at {start} and is shifted by {shift}, and its walk is {stops}")
            carry, stop = divmod(carry + stops.index(start), len(stops))
            indices.append(lower + stop * step + shift)
        return [*indices, image + carry]


class PaddedBox(Box):
    """Of 4-bit elements: each 8 bytes of them begin a chunk, whose other 8 are undefined and are not counted."""

    def __init__(self, fields: TensorMapFields, corner: Sequence[int]) -> None:
        if (fields.address | np.bitwise_or.reduce(fields.byte_strides[1:])) % 32 or (fields.shape[0] | corner[0]) % 128:
            raise Fault("a padding load needs rows of whole runs of 128 elements, aligned to 32 bytes")
        shape, box, corner = ((x[0] // 2, *x[1:]) for x in (fields.shape, fields.box, corner))
        super().__init__(fields._replace(element=u8, shape=shape, box=box), corner)
        self.span = 2 * self.size

    def _converted(self, data: Array) -> Array:
        return np.pad(data.reshape(-1, 8), ((0, 0), (0, 8)), constant_values=0x77)


def _nearest_tf32(bits: Array) -> Array:
    """With ties to even."""
    rounded = bits + 0xFFF + (bits >> 13 & 1) & 0xFFFF_E000
    return np.where(np.isnan(bits.view(np.float32)), np.uint32(0x7FFF_E000), rounded)


def _coordinates(rank: int, prefix: str = "c", dtype: DType = i32) -> tuple[str, dict[str, Any]]:
    names = [f"{prefix}{axis}" for axis in range(rank)]
    return "{" + ", ".join(f"${name}" for name in names) + "}", dict.fromkeys(names, dtype)


@atom("prefetch.tensormap [$map];", map=DESCRIPTOR)
def prefetch_tensormap(warp: Warp, fields: TensorMapFields) -> None:
    """Only a hint."""


@cache
def prefetch(rank: int) -> Atom:
    corner, coordinates = _coordinates(rank)

    @atom(
        f"cp.async.bulk.prefetch.tensor.{rank}d.L2.global [$map, {corner}];",
        name=f"tma_prefetch_{rank}d",
        map=DESCRIPTOR,
        **coordinates,
    )
    def prefetch(warp: Warp, fields: TensorMapFields, *corner: Any) -> None:
        """Only a hint."""

    return prefetch


@cache
def load(rank: int, multicast: bool, im2col: bool = False, paired: bool = False) -> Atom:
    """With `multicast`, the box and its bytes reach the same offsets in every block whose bit is set in `blocks`.

    If it is `paired`, the barrier may be in either block of this one's pair, and stands for that block of each pair.
    """
    (corner, coordinates), (shift, shifts) = _coordinates(rank), _coordinates((rank - 2) * im2col, "shift", u16)
    coordinates |= shifts | ({"blocks": u16} if multicast else {})

    @atom(
        f"cp.async.bulk.tensor.{rank}d.shared::cluster.global{'.im2col' * im2col}.mbarrier::complete_tx::bytes"
        f"{'.multicast::cluster' * multicast}{'.cta_group::2' * paired}"
        f" [$destination], [$map, {corner}], [$barrier]"
        f"{f', {shift}' * im2col}{', $blocks' * multicast};",
        name=f"tma_load_{rank}d{'_im2col' * im2col}{'_multicast' * multicast}{'_paired' * paired}",
        destination=SHARED,
        map=DESCRIPTOR,
        barrier=SHARED,
        **coordinates,
    )
    def load(warp: Warp, destination: Any, fields: TensorMapFields, *operands: Any) -> None:
        for lane, start, barrier, *rest in each_lane(warp, destination, *operands):
            blocks = rest.pop() if multicast else 1 << warp.block.rank
            box = (Column if im2col else PaddedBox if fields.element is e2m1 else Box)(fields, rest)
            if (barrier >> CLUSTER_RANK_SHIFT ^ warp.block.rank) > paired:
                raise Fault(f"a TMA load's barrier must be in its own {'pair' if paired else 'block'}")
            for shift in mbarrier.shifts_to(warp, blocks):
                pairs = (start + shift >> CLUSTER_RANK_SHIFT + 1) - (start >> CLUSTER_RANK_SHIFT + 1)
                counter = barrier + (pairs << CLUSTER_RANK_SHIFT + 1 if paired else shift)
                hold, landed = mbarrier.find(warp, counter, lane).copy(warp, lane, "a TMA load", box.size)
                source = warp.reading("global", box.addresses, box.width, [lane], hold)
                cells = warp.writing("shared", box.chunks(start + shift), 16, [lane], hold)
                cells.poison()
                warp.in_background(partial(box.land, source, cells, landed), hold)

    return load


@atom(
    "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
    " [$destination], [$source], $size, [$barrier];",
    destination=SHARED,
    source=SHARED,
    size=u32,
    barrier=SHARED,
)
def copy_to_block(warp: Warp, *operands: Any) -> None:
    """From this block's shared memory to another's, whose barrier counts the bytes."""
    for lane, destination, source, size, barrier in each_lane(warp, *operands):
        chunks, target = np.arange(0, size, 16), mbarrier.find(warp, barrier, lane)
        if target.rank != destination >> CLUSTER_RANK_SHIFT or target.rank == warp.block.rank:
            raise Fault("a bulk copy goes to another block of the cluster, and its barrier must be that block's")
        hold, landed = target.copy(warp, lane, "a bulk copy", size)
        warp.keep_alive(warp.block.rank, warp.name_of(source, size), hold.until, hold)
        read = warp.reading("shared", source + chunks, 16, [lane], hold)
        written = warp.writing("shared", destination + chunks, 16, [lane], hold)
        written.poison()
        warp.in_background(partial(_move, read, written, landed), hold)


def _move(source: Cells, destination: Cells, landed: Callable[[], None]) -> None:
    destination.set(source.get(np.dtype(np.uint8)))
    landed()


class Stores(GroupsByOwner):
    """A warp's stores in flight, by lane."""

    def finish(self) -> None:
        for groups in self.values():
            groups.commit()
            groups.complete(groups.commits)


@cache
def store(rank: int) -> Atom:
    corner, coordinates = _coordinates(rank)

    @atom(
        f"cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [$map, {corner}], [$source];",
        name=f"tma_store_{rank}d",
        map=DESCRIPTOR,
        source=SHARED,
        **coordinates,
    )
    def store(warp: Warp, fields: TensorMapFields, *operands: Any) -> None:
        for lane, start, *position in each_lane(warp, *operands):
            if min(position) < 0:
                raise Fault(f"a TMA store cannot start at a negative coordinate: {position}")
            # A store clips rows in whole 16-byte chunks, where a load clips them by the element.
            per_chunk = 16 // fields.element.itemsize
            shape = (-(-fields.shape[0] // per_chunk) * per_chunk, *fields.shape[1:])
            box = Box(fields._replace(shape=shape), position)
            groups, chunks = warp.unit(Stores)[lane], box.chunks(start)[box.inside[::per_chunk]]
            hold = Hold("a TMA store", Event(groups, groups.commits + 1), _STORE_ADVICE)
            warp.keep_alive(warp.block.rank, warp.name_of(start, box.size), hold.until, hold)
            source = warp.reading("shared", chunks, 16, [lane], hold)
            destination = warp.writing("global", box.addresses, box.width, [lane], hold)
            groups.open.append(partial(_move, source, destination, lambda: None))

    return store


@atom("cp.async.bulk.commit_group;")
def bulk_commit_group(warp: Warp) -> None:
    for (lane,) in each_lane(warp):
        warp.unit(Stores)[lane].commit()


@atom("cp.async.bulk.wait_group.read $pending;", pending=Immediate)
def bulk_wait_group_read(warp: Warp, pending: int) -> None:
    for lane, groups in warp.unit(Stores).items():
        if warp.active[lane]:
            groups.complete(groups.commits - pending)
            warp.clock.learn([lane], Event(groups, groups.commits - pending))
