"""Blackwell's MMA: one thread issues it for a block or a pair, and it sums into tensor memory, asynchronously.

It is written from the PTX ISA, and no recording from a card backs it.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from ..dtypes import DType, bf16, boolean, e2m1, e4m3, e5m2, e8m0, f16, i8, tf32, u8, u16, u32
from ..ir import Atom
from . import mbarrier, wgmma
from .groups import Groups, GroupsByOwner
from .machine import DESCRIPTOR, SHARED, Array, Cells, Event, Fault, Hold, Warp, atom, each_lane
from .tensor_memory import LANES, Memories, Use, members

VERSION = 1 << 46
"""A shared-memory descriptor is wgmma's, with this bit set."""
KINDS: dict[str, dict[DType, int]] = {
    "f16": {f16: 0, bf16: 1},
    "tf32": {tf32: 2},
    "f8f6f4": {e4m3: 0, e5m2: 1},
    "i8": {u8: 0, i8: 1},
    "mxf8f6f4": {e4m3: 0, e5m2: 1, e2m1: 5},
    "mxf4nvf4": {e2m1: 1},
}
"""The types that each has here, with their codes."""
_ADVICE = "Its thread must tcgen05.commit() to a barrier, and this one must wait for that"


def depth(kind: str) -> int:
    """The K of one instruction."""
    return 256 // max(dtype.width for dtype in KINDS[kind])


class Instruction(NamedTuple):
    """An instruction descriptor. Sums are f32, or i32 for integers."""

    a: DType
    b: DType
    m: int
    n: int
    a_mn_major: bool = False
    b_mn_major: bool = False
    scale: DType | None = None
    first_scale: int = 0
    """The byte, in each 32-bit cell of A's scales and of B's, at which this instruction's begin."""

    def encode(self, kind: str) -> int:
        types = KINDS[kind][self.a] << 7 | KINDS[kind][self.b] << 10
        common = types | self.a_mn_major << 15 | self.b_mn_major << 16 | self.n >> 3 << 17 | self.m >> 4 << 24
        if self.scale:
            return common | self.first_scale << 4 | (self.scale is e8m0) << 23 | self.first_scale << 29
        return common | (2 if self.a.is_integer else 1) << 4

    @classmethod
    @cache
    def decode(cls, bits: int, kind: str, group: int) -> Self:
        types = {code: dtype for dtype, code in KINDS[kind].items()}
        a, b, m, n = types.get(bits >> 7 & 7), types.get(bits >> 10 & 7), (bits >> 24 & 31) << 4, (bits >> 17 & 63) << 3
        scales = ((e4m3, e8m0)[bits >> 23 & 1], bits >> 29 & 3) if kind.startswith("mx") else (None, 0)
        found = a and b and cls(a, b, m, n, bool(bits >> 15 & 1), bool(bits >> 16 & 1), *scales)
        if not found or found.encode(kind) != bits:
            raise Fault(f"the simulator does not know the instruction descriptor {bits:#010x} of kind::{kind}")
        if m != LANES * group or n not in range(16 * group, 257, 16 * group):
            raise Fault(f"an MMA of {group} block(s) has an M of {LANES * group}, and cannot be {m} x {n}")
        return found


class Queues(GroupsByOwner):
    """A warp's MMAs and copies in flight, by lane."""


def _issued(warp: Warp, lane: int, what: str) -> tuple[Groups, Hold]:
    queue = warp.unit(Queues)[lane]
    return queue, Hold(what, Event(queue, queue.commits + 1), _ADVICE)


def _read(warp: Warp, lane: int, hold: Hold, descriptor: int, rank: int, *shape: Any) -> Cells:
    """`shape` is the rows, whether they are MN-major, and their 16-byte chunks of K."""
    if descriptor >> 46 & 0xFFFF != 1:
        raise Fault(
            "a descriptor's bits 46 to 61 must be 1: the simulator models no base offset or 32-byte swizzle atom"
        )
    return warp.reading("shared", wgmma.chunk_addresses(descriptor, rank, 0, *shape), 16, [lane], hold)


def _matrix(cells: Cells, dtype: DType, mn_major: bool, kind: str) -> Array:
    """Beside wider elements, a 16-byte chunk has only 16 of fp4, in its first half."""
    if dtype is not e2m1:
        return wgmma.as_matrix(cells, dtype, mn_major)
    packed = cells.get(u8.numpy)[..., : depth(kind) // 4]
    return np.stack([packed & 15, packed >> 4], -1).view(e2m1.numpy).astype(np.float64).reshape(len(packed), -1)


def _scales(cells: Array, instruction: Instruction, block: int, kind: str) -> Array:
    """By (row, k). Row r has lane r % 32 of column r // 32, and each quarter of the lanes has a copy."""
    assert instruction.scale
    count, first = depth(kind) // block, instruction.first_scale
    if first % count:
        raise Fault(f"an MMA with {count} scales to a row cannot begin at byte {first} of their cell")
    stored = np.ascontiguousarray(cells[:32].T).reshape(-1, 1).view(np.uint8)[:, first : first + count]
    scales = stored.copy().view(instruction.scale.numpy).astype(np.float64)
    return np.where(scales < 0, np.nan, scales).repeat(block, 1)  # the ISA gives a sign no meaning


@cache
def mma(kind: str, group: int, block: int = 0) -> Atom:
    """d = a @ b.T + (d if keep else 0), over 32 bytes of K. With a `block`, so many elements share each scale.

    In a pair, each block has 128 rows of a and of d, half of b's rows, and all of b's scales, at the same addresses.
    """
    scaled: dict[str, Any] = {"a_scales": u32, "b_scales": u32} if block else {}

    @atom(
        f"tcgen05.mma.cta_group::{group}.kind::{kind}{f'.block_scale.block{block}' * bool(block)}"
        f" [$d], $a, $b, $instruction, {'[$a_scales], [$b_scales], ' * bool(block)}$keep;",
        name=f"tcgen05_mma_{kind}",
        d=u32,
        a=DESCRIPTOR,
        b=DESCRIPTOR,
        instruction=u32,
        keep=boolean,
        **scaled,
    )
    def mma(warp: Warp, *operands: Any) -> None:
        ranks = members(warp, group)
        if warp.block.rank != ranks.start:
            raise Fault("the even block of a pair issues its MMAs")
        for lane, d, a, b, bits, keep, *scales in each_lane(warp, *operands):
            (queue, hold), form = _issued(warp, lane, "a tcgen05.mma"), Instruction.decode(bits, kind, group)
            halves = [_read(warp, lane, hold, b, rank, form.n // group, form.b_mn_major, 2) for rank in ranks]
            for rank in ranks:
                memory, widths = warp.cluster.unit(Memories)[rank], (form.n, LANES // 32, -(-form.n // 32))
                sums, *factors = (
                    memory.use(warp, [lane], Use(range(LANES), range(first, first + width), i == 0), hold)
                    for i, (first, width) in enumerate(zip((d, *scales), widths, strict=False))
                )
                left = _read(warp, lane, hold, a, rank, LANES, form.a_mn_major, 2)
                queue.open.append(partial(multiply, form, sums, left, halves, factors, keep))

    def multiply(form: Instruction, sums: Array, a: Cells, b: list[Cells], scales: list[Array], keep: bool) -> None:
        x = _matrix(a, form.a, form.a_mn_major, kind)
        y = np.vstack([_matrix(half, form.b, form.b_mn_major, kind) for half in b])
        if scales:
            x, y = x * _scales(scales[0], form, block, kind), y * _scales(scales[1], form, block, kind)[: form.n]
        d = sums.view(wgmma.accumulator_type(form.a).numpy)
        d[...] = ((x @ y.T).astype(np.int32) if form.a.is_integer else x @ y.T) + (d if keep else 0)

    return mma


@cache
def copy_scales(group: int) -> Atom:
    """32 rows of 16 bytes become four columns, in each quarter of the lanes. Each block of a pair copies its own."""

    @atom(
        f"tcgen05.cp.cta_group::{group}.32x128b.warpx4 [$destination], $source;",
        name="tcgen05_cp",
        destination=u32,
        source=DESCRIPTOR,
    )
    def copy_scales(warp: Warp, *operands: Any) -> None:
        for lane, first, source in each_lane(warp, *operands):
            (queue, hold), use = _issued(warp, lane, "a tcgen05.cp"), Use(range(LANES), range(first, first + 4), True)
            for rank in members(warp, group):
                cells = warp.cluster.unit(Memories)[rank].use(warp, [lane], use, hold)
                queue.open.append(partial(move, _read(warp, lane, hold, source, rank, 32, False, 1), cells))

    def move(source: Cells, cells: Array) -> None:
        cells[...] = np.tile(source.get(u32.numpy).reshape(32, 4), (4, 1))

    return copy_scales


@cache
def commit(group: int, multicast: bool) -> Atom:
    """One arrival, when all that this thread has issued is done: with `multicast`, in each block whose bit is set."""
    mask: dict[str, Any] = {"blocks": u16} if multicast else {}

    @atom(
        f"tcgen05.commit.cta_group::{group}.mbarrier::arrive::one.shared::cluster{'.multicast::cluster' * multicast}"
        f".b64 [$barrier]{', $blocks' * multicast};",
        name=f"tcgen05_commit{'_multicast' * multicast}",
        barrier=SHARED,
        **mask,
    )
    def commit(warp: Warp, *operands: Any) -> None:
        members(warp, group)
        for lane, barrier, *rest in each_lane(warp, *operands):
            queue, hold = _issued(warp, lane, "a tcgen05.commit")
            shifts = mbarrier.shifts_to(warp, rest[0]) if multicast else [0]
            arrivals = [mbarrier.find(warp, barrier + shift, lane).arrival(warp, lane, hold) for shift in shifts]
            queue.commit()
            warp.in_background(partial(finish, queue, queue.commits, arrivals), hold)

    def finish(queue: Groups, commits: int, arrivals: list[Callable[[], None]]) -> None:
        queue.complete(commits)
        for arrive in arrivals:
            arrive()

    return commit
