"""Hopper's warpgroup MMA: asynchronous, with B in shared memory, and A there or in registers."""

from copy import copy
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..dtypes import DType, boolean, f32, i32, tf32, u32
from ..ir import Atom, Immediate, InOut, Registers
from .convert import as_tf32
from .groups import GroupsByOwner
from .machine import (
    ALL_LANES,
    CLUSTER_RANK_SHIFT,
    DESCRIPTOR,
    Array,
    Blocking,
    Cells,
    Event,
    Fault,
    Hold,
    Wait,
    Warp,
    atom,
    converged,
    swizzled,
    uniform,
)
from .mma import fragment_coordinates, sparse_product

SWIZZLE_CODES = {128: 1, 64: 2, 32: 3, 16: 0}
"""Bits 62 and 63 of a descriptor, by the bytes that the swizzle spans. 16 means none."""
_ADVICE = "Commit it, and have wgmma.wait() cover it, before its stage is released or its accumulator used"
_SPANS = {code: span for span, code in SWIZZLE_CODES.items()}


def encode(leading: int, stride: int, span: int) -> int:
    """All of a matrix descriptor but its address, which goes in the low 14 bits in units of 16 bytes."""
    return (leading >> 4) << 16 | (stride >> 4) << 32 | SWIZZLE_CODES[span] << 62


class Operand:
    """`count` rows from `first` on, of the (M or N, K) matrix that a descriptor describes. K is `chunks` x 16 bytes."""

    def __init__(
        self, warp: Warp, descriptor: int, first: int, count: int, mn_major: bool, hold: Hold, chunks: int = 2
    ) -> None:
        if descriptor >> 49 & 7:
            raise Fault("the simulator does not model a descriptor's base offset; align the tile to its swizzle")
        addresses = chunk_addresses(descriptor, warp.block.rank, first, count, mn_major, chunks)
        self.cells = warp.reading("shared", addresses, 16, ALL_LANES, hold)
        self.mn_major = mn_major

    def matrix(self, dtype: DType) -> Array:
        return as_matrix(self.cells, dtype, self.mn_major)


def as_matrix(cells: Cells, dtype: DType, mn_major: bool) -> Array:
    """From what lies at `chunk_addresses`."""
    chunks = cells.get(dtype.numpy).astype(np.float32)
    rows = (as_tf32(chunks) if dtype is tf32 else chunks).reshape(len(chunks), -1).astype(np.float64)
    return rows.T if mn_major else rows


class Fragment:
    """A warp's 16 rows of A, from its registers."""

    def __init__(self, values: Array) -> None:
        self.values = values.astype(np.float32)

    def matrix(self, dtype: DType) -> Array:
        rows = np.empty((16, k := 256 // dtype.width))
        rows[fragment_coordinates(16, k, 32 // dtype.width)] = as_tf32(self.values) if dtype is tf32 else self.values
        return rows


@lru_cache(4096)
def chunk_addresses(descriptor: int, rank: int, first: int, count: int, mn_major: bool, chunks: int) -> Array:
    start, leading, stride = (((descriptor >> shift) & 0x3FFF) << 4 for shift in (0, 16, 32))
    span = _SPANS[descriptor >> 62]
    offsets = _chunk_offsets(leading, stride, span, first, count, mn_major, chunks)
    return swizzled(start + offsets, span) | rank << CLUSTER_RANK_SHIFT


@cache
def _chunk_offsets(leading: int, stride: int, span: int, first: int, count: int, mn_major: bool, chunks: int) -> Array:
    """Byte offsets of 16-byte chunks: by (row, chunk of K), or if MN-major by (k, eight rows)."""
    if not mn_major:
        row, chunk = np.arange(first, first + count)[:, None], np.arange(chunks)
        return row % 8 * span + row // 8 * stride + chunk * (leading if span == 16 else 16)
    k, chunk = np.arange(8 * chunks)[:, None], np.arange(first // 8, (first + count) // 8)
    if span == 16:
        leading, stride = stride, leading
    return k % 8 * span + k // 8 * stride + chunk % (span // 16) * 16 + chunk // (span // 16) * leading


@cache
def _accumulator_places(n: int) -> Array:
    """Where each (register, lane) lies in a warp's 16 rows of `n`."""
    row, column = fragment_coordinates(16, n, 2)
    return np.asarray(row * n + column)


class Queues(GroupsByOwner):
    """A block's MMAs in flight, by warp."""


def _group(warp: Warp, number: int) -> Event:
    return Event(("wgmma", warp.block.rank, warp.index // 4), number)


def accumulator_type(operand: DType) -> DType:
    return i32 if operand.is_integer else f32


@cache
def mma(
    a_type: DType,
    b_type: DType,
    n: int,
    a_mn_major: bool | None,
    b_mn_major: bool,
    sparse: bool = False,
    negates: bool = False,
) -> Atom:
    """d = a @ b.T + (d if keep else 0), for 64 rows of a and n of b, of 32 bytes each. Each of the four warps owns 16
    rows. Only 16-bit operands can be MN-major. With None for its major, `a` is a fragment, as mma.sync has them.

    If it is `sparse`, `a` is what a 2:4 matrix keeps, b's rows have 64 bytes, and each warp's metadata is mma.sp's.
    It `negates` a float `a` at no cost.
    """
    scales = f", {-1 if negates else 1}, 1" * a_type.is_float
    total, k, in_registers = accumulator_type(a_type), 256 // a_type.width, a_mn_major is None
    types = ".".join(f"s{dtype.width}" if dtype.kind == "signed" else dtype.name for dtype in (total, a_type, b_type))
    majors = "".join(f", {major:d}" for major in (a_mn_major, b_mn_major) if major is not None and a_type.width == 16)
    names, shape = a_type.name if a_type is b_type else f"{a_type.name}_{b_type.name}", f"m64n{n}k{k << sparse}"
    pattern: dict[str, Any] = {"metadata": u32} if sparse else {}
    operands = f"$d, $a, $b, {'$metadata, 0, ' * sparse}$keep"

    @atom(
        f"wgmma.mma_async{'.sp' * sparse}.sync.aligned.{shape}.{types} {operands}{scales}{majors};",
        name=f"wgmma_{'sp_' * sparse}{shape}_{names}_{'r' if a_mn_major is None else 'km'[a_mn_major]}"
        f"{'kn'[b_mn_major]}{'_negated' * negates}",
        d=InOut(total, n // 2),
        a=Registers(a_type, k // 2) if in_registers else DESCRIPTOR,
        b=DESCRIPTOR,
        keep=boolean,
        **pattern,
    )
    def mma(warp: Warp, d: Array, a: Any, b: Any, keep: Any, metadata: Any = None) -> None:
        converged(warp)
        hold = Hold("a wgmma", _group(warp, warp.block.unit(Queues)[warp.index].commits + 1), _ADVICE)
        warp.lend_registers(hold)
        if a_mn_major is None:
            left: Operand | Fragment = Fragment(a)
        else:
            left = Operand(warp, uniform(a, "A's descriptor"), warp.index % 4 * 16, 16, a_mn_major, hold)
        right = Operand(warp, uniform(b, "B's descriptor"), 0, n, b_mn_major, hold, chunks=2 << sparse)
        accumulate, metadata = uniform(keep, "the flag that keeps the accumulator"), copy(metadata)

        def multiply() -> None:
            # Hardware truncates as it sums, so its last bit or two may differ from this correctly rounded sum.
            x, y = left.matrix(a_type) * (-1 if negates else 1), right.matrix(b_type)
            product = (sparse_product(x, metadata, y) if sparse else x @ y.T).ravel()[_accumulator_places(n)]
            d[...] = (product.astype(np.int32) if total is i32 else product) + (d if accumulate else 0)

        warp.block.unit(Queues)[warp.index].open.append(multiply)

    return mma


@atom("wgmma.fence.sync.aligned;")
def wgmma_fence(warp: Warp) -> None:
    converged(warp)
    warp.fence_registers()


@atom("wgmma.commit_group.sync.aligned;")
def wgmma_commit_group(warp: Warp) -> None:
    converged(warp)
    warp.block.unit(Queues)[warp.index].commit()


@atom("wgmma.wait_group.sync.aligned $pending;", pending=Immediate)
def wgmma_wait_group(warp: Warp, pending: int) -> Blocking:
    """An MMA belongs to the whole warpgroup: it ends for all four warps at once, and only after all have issued it."""
    converged(warp)
    queues, first = warp.block.unit(Queues), warp.index // 4 * 4
    members, commits = range(first, first + 4), queues[warp.index].commits - pending

    def late() -> list[int]:
        return [member for member in members if queues[member].commits < commits]

    yield Wait(lambda: not late(), lambda: f"a wgmma that warps {late()} of its warpgroup have not committed")
    for member in members:
        queues[member].complete(commits)
    warp.clock.learn(ALL_LANES, _group(warp, commits))


@cache
def pin(dtype: DType, length: int) -> Atom:
    """No instruction: it stops the compiler from moving a use of the registers above the wait that precedes it."""

    @atom(name=f"pin_{length}_{dtype.name}", registers=InOut(dtype, length))
    def pin(warp: Warp, registers: Array) -> None:
        pass

    return pin
