"""Blackwell's MMAs and the tensor memory that they sum into. None of this has run on hardware.

Shared tiles are laid out as for wgmma. A `group` is 1 for one block, or 2 for a pair of neighbours in a cluster, and
is the same throughout a kernel. An address in tensor memory plus 1 is the next column.
"""

from typing import NamedTuple

from ..atoms import tcgen05, tensor_memory
from ..atoms.tensor_memory import COLUMNS, LANE_SHIFT, LANES
from ..atoms.wgmma import encode
from ..dtypes import DType, e2m1, e4m3, e5m2, e8m0, f32, i32, u8, u32, u64
from .barriers import Mbarrier
from .tensor import Tensor
from .tracer import current, error
from .values import Index, Value, call, join
from .wgmma import SharedOperand

__all__ = [
    "COLUMNS", "LANES", "SCALE_TILE_BYTES", "Scales", "allocate", "commit", "copy_scales", "fence_after_sync",
    "fence_before_sync", "free", "load", "mma",
]  # fmt: skip

SCALE_TILE_BYTES = 512
"""Four scales of each of 128 rows, in the order of `Swizzle32x4x4`. They take four columns."""
_K_BYTES = 32


class Scales(NamedTuple):
    """Where `copy_scales` has put an MMA's: for each four blocks along K in turn, the tiles of all its rows."""

    dtype: DType
    block: int
    a: Value
    b: Value


def allocate(columns: int, address: Tensor, group: int = 1) -> None:
    """For one warp of each block, and once: write the address of so many `columns` to a u32 in shared memory."""
    if (arch := current().kernel.arch).cc not in range(100, 120):
        raise error(f"{arch.name} has no tensor memory, which sm_100, sm_103 and sm_110 have")
    if columns not in (32, 64, 128, 256, COLUMNS):
        raise error(f"`columns` must be a power of two from 32 to {COLUMNS}, not {columns!r}")
    if address.space != "shared" or address.dtype is not u32:
        raise error("`address` must be a u32 in shared memory")
    call(tensor_memory.alloc(_checked(group)), address.address, columns)
    call(tensor_memory.relinquish(group))


def free(address: Value, columns: int, group: int = 1) -> None:
    """For the warp that allocated them, before the block ends and after every use by its group."""
    call(tensor_memory.dealloc(_checked(group)), address, columns)


def mma(
    accumulator: Value, a: Tensor, b: Tensor, keep: Value | bool = True, group: int = 1, scales: Scales | None = None
) -> None:
    """For one thread, of a pair's even block: start `accumulator += a @ b.T`, or `=` where `keep` is false.

    Row r of `a` has lane r, and row c of `b` column c. A pair's even block holds the first half of b's rows. With
    `scales`, tiles of u8 hold e2m1: two to a byte if both do, and else as a `PaddingMap` leaves them.
    """
    left, right = (SharedOperand(x, name, version=tcgen05.VERSION) for x, name in ((a, "a"), (b, "b")))
    a_type, b_type = (e2m1 if scales and x.dtype is u8 else x.dtype for x in (a, b))
    n, k, kind = b.shape[0] * _checked(group), a.shape[1], _kind(a_type, b_type, scales)
    if a.shape != (LANES, b.shape[1]) or b.shape[0] % 16 or n > 256:
        raise error(
            f"tcgen05 takes ({LANES}, K) by (a multiple of 16 up to {256 // group}, K), not {a.shape}, {b.shape}"
        )
    form = tcgen05.Instruction(a_type, b_type, LANES * group, n, left.mn_major, right.mn_major)
    atom = tcgen05.mma(kind, group, scales.block if scales else 0)
    for i, step in enumerate(range(0, k, _K_BYTES // a.dtype.itemsize)):
        places: tuple[Value, ...] = ()
        if scales:
            tile, first = divmod(i * tcgen05.depth(kind) // scales.block, 4)
            form = form._replace(scale=scales.dtype, first_scale=first)
            places = scales.a + 4 * tile, scales.b + 4 * tile * -(-n // LANES)
        call(atom, accumulator, left.at(0, step), right.at(0, step), form.encode(kind), True if i else keep, *places)


def copy_scales(to: Value, tile: Tensor, group: int = 1) -> None:
    """For the thread that issues the MMAs, which follow it in order: start a copy of one tile of scales."""
    if tile.space != "shared" or tile.swizzle or tile.size_bytes != SCALE_TILE_BYTES:
        raise error(f"`tile` must be {SCALE_TILE_BYTES} bytes of shared memory, with no swizzle")
    descriptor = ((tile.address & 0x3FFFF) >> 4).to(u64) | (encode(0, 8 * 16, 16) | tcgen05.VERSION)
    call(tcgen05.copy_scales(_checked(group)), to, descriptor)


def commit(barrier: Mbarrier, group: int = 1, multicast: Index | None = None) -> None:
    """Arrive once this thread's MMAs and copies so far are done. `multicast` has a bit for each block to arrive in."""
    blocks = () if multicast is None else (multicast,)
    call(tcgen05.commit(_checked(group), bool(blocks)), barrier.address, *blocks)


def load(address: Value, lane: Index, columns: int, dtype: DType = f32) -> Value:
    """16 lanes, as a warp's fragment of an accumulator. Warp w can reach only the 32 lanes from 32 (w % 4) on."""
    if dtype not in (f32, i32) or columns not in range(8, 257, 8):
        raise error(f"a load takes a multiple of 8 columns of f32 or i32, up to 256, not {columns!r} of {dtype.name}")
    widths, first = [width for width in (256, 128, 64, 32, 16, 8) if columns & width], address + (lane << LANE_SHIFT)
    parts = [call(tensor_memory.load(dtype, width), first + sum(widths[:i])) for i, width in enumerate(widths)]
    return join(parts) if parts[1:] else parts[0]


def fence_before_sync() -> None:
    """Order this thread's uses of tensor memory before a barrier that it then arrives at."""
    call(tensor_memory.fence_before_thread_sync)


def fence_after_sync() -> None:
    """Order this thread's later uses of tensor memory after a barrier that it has waited for."""
    call(tensor_memory.fence_after_thread_sync)


def _checked(group: int) -> int:
    if group not in (1, 2):
        raise error(f"`group` must be 1 for a block or 2 for a pair, not {group!r}")
    return group


def _kind(a: DType, b: DType, scales: Scales | None) -> str:
    if not scales:
        kind = next(kind for kind, types in tcgen05.KINDS.items() if a in types)
        if a is b or (a.width == 8 and b in tcgen05.KINDS[kind]):
            return kind
        raise error(f"tcgen05 cannot multiply {a.name} by {b.name}")
    if a is b is e2m1 and scales[:2] in ((e8m0, 32), (e8m0, 16), (e4m3, 16)):
        return "mxf4nvf4"
    if {a, b} <= {e4m3, e5m2, e2m1} and scales[:2] == (e8m0, 32):
        return "mxf8f6f4"
    raise error(f"tcgen05 cannot multiply {a.name} by {b.name} with a {scales.dtype.name} for each {scales.block}")
