"""Warpgroup MMAs. Shared tiles are seen as (M or N, K), and descriptors derive from their layouts."""

from math import gcd

from ..atoms import wgmma
from ..dtypes import DType, bf16, e4m3, e5m2, f16, i8, tf32, u8, u64
from ..layout import Layout, coalesce, composition
from .tensor import Tensor
from .tracer import current, error
from .values import Value, Variable, call, variable

__all__ = ["commit", "fence", "mma", "operand_layout", "settled", "wait"]

ROWS = 64
"""Of A, in one instruction."""
_K_BYTES = 32


def operand_layout(dtype: DType, rows: int, k: int, k_major: bool, swizzle: int | None = None) -> tuple[Layout, int]:
    """A (rows, k) layout that TMA can fill and wgmma can read, and its swizzle: by default the widest that fits.

    The contiguous mode is cut into strips as wide as the swizzle, and each strip is one dense block.
    """
    inner, outer = (k, rows) if k_major else (rows, k)
    span = gcd(128, inner * dtype.itemsize) if swizzle is None else max(swizzle, 16)
    strip = span // dtype.itemsize
    if span < 16 or inner % strip:
        raise error(f"{inner} contiguous elements of {dtype.name} do not make whole strips of {max(span, 16)} bytes")
    modes = coalesce(Layout((strip, inner // strip), (1, strip * outer))), Layout(outer, strip)
    first, second = modes[::-1] if k_major else modes
    return Layout((first.shape, second.shape), (first.stride, second.stride)), span if span > 16 else 0


class SharedOperand:
    def __init__(self, tile: Tensor, name: str, depth: int = _K_BYTES, version: int = 0) -> None:
        """One instruction reads `depth` bytes of each row. tcgen05's descriptors differ only by a `version` bit."""
        if tile.space != "shared" or len(tile.shape) != 2 or tile.dtype not in (f16, bf16, tf32, e4m3, e5m2, i8, u8):
            raise error(f"`{name}` must be a two-mode tile of f16, bf16, tf32, e4m3, e5m2, i8 or u8 in shared memory")
        self.tile, (rows, k), span = tile, tile.shape, max(tile.swizzle, 16)
        self.shape = rows, k
        if rows % 8 or k * tile.dtype.itemsize % depth:
            raise error(f"`{name}` must have a multiple of 8 rows, and of {depth} bytes along K: not {rows} x {k}")
        self.mn_major = tile.layout(0, 1) != 1
        if self.mn_major and tile.dtype.width != 16:
            raise error(f"wgmma reads {tile.dtype.name} only with K contiguous, and `{name}` is {tile.layout}")
        size = tile.dtype.itemsize
        strip, chunk = span // size, 16 // size
        # The hardware walks blocks of eight strips; a descriptor holds the two distances between blocks.
        if self.mn_major:
            across, down = self.bytes(strip, 0) if rows > strip else 16, self.bytes(0, 8)
            leading, stride = (across, down) if tile.swizzle else (down, across)
            along = Layout((8, depth // 16), (strip, down // 2))
            walked = Layout((min(strip, rows), -(-rows // strip)), (1, across // 2)), along
        else:
            leading, stride = self.bytes(0, chunk), self.bytes(8, 0) if rows > 8 else 16
            along = Layout((chunk, depth // 16), (1, leading // size))
            walked = Layout((8, rows // 8), (strip, stride // size)), along
        actual = composition(tile.layout, (rows, depth // size))
        if list(map(coalesce, actual)) != list(map(coalesce, walked)) or (leading | stride) % 16:
            raise error(
                f"wgmma cannot read `{name}` as {tile.layout} with swizzle {tile.swizzle}; use `operand_layout`"
            )
        # All but the distance into the buffer is worked out once, outside any loop.
        buffer = Value(origin) if (origin := tile.address.node.origin) else tile.address
        start = ((buffer & 0x3FFFF) >> 4 | wgmma.encode(leading, 0, 16)) + (tile.address - buffer >> 4)
        self.descriptor = (start.to(u64) | (wgmma.encode(0, stride, span) | version)).named(f"{name}_descriptor")

    def bytes(self, row: int, k: int) -> int:
        return int(self.tile.layout(row, k)) * self.tile.dtype.itemsize

    def at(self, row: int, k: int) -> Value:
        return self.descriptor + self.bytes(row, k) // 16


class _Fragments:
    mn_major = None

    def __init__(self, values: Value, k: int) -> None:
        self.values, self.shape = values, (len(values) * 128 // k, k)

    def at(self, row: int, k: int) -> Value:
        return self.values.view(
            Layout(16 // self.values.dtype.itemsize),
            k * self.shape[0] // 128 + row // ROWS * 16 // self.values.dtype.itemsize,
        )


def mma(
    accumulator: Variable,
    a: Tensor | Value,
    b: Tensor,
    keep: Value | bool = True,
    first: int | None = None,
    metadata: Value | None = None,
    negates: bool = False,
) -> None:
    """Start `accumulator += a @ b.T`, or `=` where `keep` is false. All four warps of a warpgroup must call it.

    For each 64 rows of `a`, the accumulator has N / 2 registers. Of those, register 4j + 2h + c of lane 4r + q in
    warp w holds row 16w + 8h + r and column 8j + 2q + c. With `first`, they start there in a longer array. If it
    `negates`, the product is subtracted.

    `a` may be registers: for each 32 bytes of K in turn, a warp's mma.sync fragment of each of those 64 rows. They must
    be `settled` before the `fence`, and stay in use until the `wait`.

    With `metadata`, `a` is the half that a 2:4 matrix keeps. There is a word for each fragment, as `mma.sparse` takes
    it. Those registers too stay in use until the `wait`.
    """
    spread = 1 if metadata is None else 2
    left = SharedOperand(a, "a") if isinstance(a, Tensor) else _Fragments(a, b.shape[-1] // spread)
    right, per_step = SharedOperand(b, "b", spread * _K_BYTES), _K_BYTES // b.dtype.itemsize
    n, k = b.shape[0], b.shape[1] // spread
    m, total = left.shape[0], wgmma.accumulator_type(a.dtype)
    if total.is_integer and n > 24 and n % 16:
        raise error(f"an integer wgmma takes 8, 16, 24 or a multiple of 16 rows of `b`, not {n}")
    mixes = a.dtype.width == b.dtype.width == 8 and a.dtype.is_float == b.dtype.is_float
    if not (a.dtype is b.dtype or mixes) or left.shape[1] != k or m % ROWS or n > 256:
        raise error(
            f"wgmma takes (a multiple of {ROWS}, K) by (up to 256, K) of one type, "
            f"not {a.dtype.name} {left.shape} by {b.dtype.name} {b.shape}"
        )
    is_whole = isinstance(accumulator, Variable) and (first is not None or len(accumulator) == m * n // 128)
    if not is_whole or accumulator.dtype is not total:
        raise error(f"the accumulator of a {m} x {n} product must be `registers({total.name}, {m * n // 128})`")
    if metadata is not None and (a.dtype is tf32 or len(metadata) != m // ROWS * k // per_step):
        raise error(f"a sparse wgmma takes 8 or 16 bits, and a word of `metadata` for each {ROWS} x {per_step} of `a`")
    if negates and total.is_integer:
        raise error("wgmma negates only floats")
    atom = wgmma.mma(a.dtype, b.dtype, n, left.mn_major, right.mn_major, metadata is not None, negates)
    for step in range(0, k, per_step):
        for row in range(0, m, ROWS):
            sums = accumulator, (first or 0) + row * n // 128
            pattern = () if metadata is None else (metadata[(step // per_step * m + row) // ROWS],)
            call(atom, sums, left.at(row, step), right.at(0, spread * step), True if step else keep, *pattern)
    if accumulator.node not in current().accumulators:
        current().accumulators.append(accumulator.node)


def settled(values: Value) -> Value:
    """The same values, in registers of their own by this point, where the compiler might have left that till later."""
    held = variable(values)
    call(wgmma.pin(held.dtype, len(held)), (held, 0))
    return held.get()


def fence() -> None:
    """Order earlier uses of accumulator registers before the MMAs that follow."""
    call(wgmma.wgmma_fence)


def commit() -> None:
    """Close the group of MMAs started since the last commit."""
    call(wgmma.wgmma_commit_group)


def wait(pending: int = 0) -> None:
    """Wait until all but the newest `pending` groups have read their operands and written their accumulators."""
    tracer = current()
    call(wgmma.wgmma_wait_group, pending)
    for accumulator in filter(tracer.sees, tracer.accumulators):
        call(wgmma.pin(accumulator.dtype, accumulator.length), (Variable(accumulator), 0))
