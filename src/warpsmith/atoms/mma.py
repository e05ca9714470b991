"""The warp's MMA, which is synchronous and takes all its operands from registers, and the load that feeds it."""

from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import DType, bf16, e2m1, e2m3, e3m2, e4m3, e5m2, e8m0, f16, f32, f64, i8, i32, tf32, u8, u32
from ..ir import Atom, Immediate, Registers
from .convert import as_tf32
from .machine import ALL_LANES, SHARED, Array, Fault, Warp, atom, converged, lanes, some


class Form(NamedTuple):
    """One variant of mma.sync."""

    m: int
    n: int
    k: int
    a: DType
    b: DType
    accumulator: DType
    since: int
    """The first compute capability that has it."""

    @property
    def name(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}_{self.a.name}" + f"_{self.b.name}" * (self.b is not self.a)

    @property
    def fragments(self) -> tuple[Registers, Registers, Registers]:
        """A lane's share of A, B and C."""
        return (
            Registers(self.a, self.m * self.k // 32),
            Registers(self.b, self.n * self.k // 32),
            Registers(self.accumulator, self.m * self.n // 32),
        )


FORMS = (
    Form(16, 8, 8, f16, f16, f32, since=75),
    Form(16, 8, 16, f16, f16, f32, since=80),
    Form(16, 8, 16, bf16, bf16, f32, since=80),
    Form(16, 8, 8, tf32, tf32, f32, since=80),
    *(Form(8, 8, 16, a, b, i32, since=75) for a, b in product((i8, u8), repeat=2)),
    *(Form(16, 8, 32, a, b, i32, since=80) for a, b in product((i8, u8), repeat=2)),
    *(Form(16, 8, 32, a, b, f32, since=89) for a, b in product((e4m3, e5m2), repeat=2)),
    Form(8, 8, 4, f64, f64, f64, since=80),
    Form(16, 8, 4, f64, f64, f64, since=90),
    Form(16, 8, 8, f64, f64, f64, since=90),
)
SPARSE_FORMS = tuple(form for form in FORMS if form.m == 16 and form.k * form.a.width == 256 and form.a.width <= 16)
"""Those that mma.sp has too. There, `k` counts the elements that A keeps, and B has twice as many."""


class ScaledForm(NamedTuple):
    """One variant of sm_120's block-scaled mma.sync. Each is m16n8, takes 32 bytes of a row, and sums in f32."""

    kind: str
    a: DType
    b: DType
    scale: DType
    k: int
    block: int
    """The elements along K that share a scale."""

    @property
    def bits(self) -> int:
        """That an element takes in a register."""
        return 256 // self.k

    @property
    def scales(self) -> int:
        """For each row."""
        return self.k // self.block

    def lowest_bit(self, element: DType) -> int:
        """Of an element, among the `bits` that hold it. In a byte, fp4 lies in the middle and fp6 at the bottom."""
        return 2 if element.width == 4 < self.bits else 0


SCALED_FORMS = (
    ScaledForm("mxf4nvf4", e2m1, e2m1, e4m3, k=64, block=16),
    ScaledForm("mxf4", e2m1, e2m1, e8m0, k=64, block=32),
    *(ScaledForm("mxf8f6f4", a, b, e8m0, k=32, block=32) for a, b in product((e4m3, e5m2, e3m2, e2m3, e2m1), repeat=2)),
)


@cache
def fragment_coordinates(rows: int, columns: int, run: int) -> tuple[Array, Array]:
    """The row and column of each (element, lane) of a fragment, with B seen as (N, K).

    Four lanes share a row, and each takes `run` adjacent elements of it. Further runs go down by 8 rows, then across.
    """
    index, within = np.divmod(np.arange(rows * columns // 32)[:, None], run)
    across, down = np.divmod(index, rows // 8)
    return 8 * down + ALL_LANES // 4, (4 * across + ALL_LANES % 4) * run + within


def sparse_product(kept: Array, metadata: Any, b: Array) -> Array:
    """a @ b.T, from what a warp's 16 rows of a 2:4 matrix have `kept`. Each meets only the elements that it picks.

    Every four columns have a nibble with the two kept positions, and a lane's word has eight nibbles. For 32 columns
    those are four of the lane's upper row and four of its lower, and the first two lanes of every four speak, as the
    selector is 0. For 64 columns they are all of one row, which is the lower in odd lanes.
    """
    row, element = np.arange(16)[:, None], np.arange(kept.shape[1])
    if kept.shape[1] == 16:
        lane, place = element // 8, element % 8 + row // 8 * 8
    else:
        lane, place = row // 8 + element // 16 * 2, element % 16
    positions = lanes(metadata).astype(np.int64)[row % 8 * 4 + lane] >> 2 * place & 3
    # Beyond a matrix's edge, loads give zeros for both.
    if ((positions[:, ::2] >= positions[:, 1::2]) & ((kept[:, ::2] != 0) | (kept[:, 1::2] != 0))).any():
        raise Fault("a sparse MMA's metadata must name two positions in each group of four, the lower first")
    return np.asarray(np.einsum("mk,nmk->mn", kept, b[:, element // 2 * 4 + positions]))


def _vector(name: str, kind: Registers) -> str:
    """These instructions want braces even round one register, which the emitter leaves bare."""
    return f"{{${name}}}" if kind.length * kind.dtype.width <= max(kind.dtype.width, 32) else f"${name}"


def _ptx_type(dtype: DType) -> str:
    return f"s{dtype.width}" if dtype.kind == "signed" else dtype.name


@cache
def mma_sync(form: Form) -> Atom:
    """a @ b.T + c, for m x k of a and n x k of b."""
    (m, n, k, a_type, b_type, accumulator, _), (a_kind, b_kind, c_kind) = form, form.fragments
    types = ".".join(map(_ptx_type, (accumulator, a_type, b_type, accumulator)))
    run = max(32 // a_type.width, 1)
    in_a, in_b, in_c = fragment_coordinates(m, k, run), fragment_coordinates(n, k, run), fragment_coordinates(m, n, 2)

    @atom(
        f"mma.sync.aligned.m{m}n{n}k{k}.row.col.{types} $result, {_vector('a', a_kind)}, {_vector('b', b_kind)}, $c;",
        name=f"mma_{form.name}",
        result=c_kind,
        a=a_kind,
        b=b_kind,
        c=c_kind,
    )
    def mma_sync(warp: Warp, a: Array, b: Array, c: Array) -> Array:
        converged(warp)
        left, right = np.empty((m, k)), np.empty((n, k))
        left[in_a], right[in_b] = (as_tf32(a), as_tf32(b)) if a_type is tf32 else (a, b)
        # Hardware rounds or truncates as it sums, so its last bit or two may differ from this sum in f64.
        d = np.asarray((left @ right.T)[in_c] + c)
        return d.astype(np.int64).astype(np.int32) if accumulator is i32 else d  # integers wrap

    return mma_sync


@cache
def mma_sp(form: Form) -> Atom:
    """a @ b.T + c, for the m x k that a 2:4 matrix keeps and n x 2k of b."""
    (m, n, k, a_type, b_type, accumulator, _), (a_kind, b_kind, c_kind) = form, form.fragments
    types, run = ".".join(map(_ptx_type, (accumulator, a_type, b_type, accumulator))), 32 // a_type.width
    in_a, in_b, in_c = (fragment_coordinates(*shape) for shape in ((m, k, run), (n, 2 * k, run), (m, n, 2)))

    @atom(
        f"mma.sp::ordered_metadata.sync.aligned.m{m}n{n}k{2 * k}.row.col.{types} $result, $a, $b, $c, $metadata, 0;",
        name=f"mma_sp_{form._replace(k=2 * k).name}",
        result=c_kind,
        a=a_kind,
        b=Registers(b_type, 2 * b_kind.length),
        c=c_kind,
        metadata=u32,
    )
    def mma_sp(warp: Warp, a: Array, b: Array, c: Array, metadata: Any) -> Array:
        converged(warp)
        left, right = np.empty((m, k)), np.empty((n, 2 * k))
        left[in_a], right[in_b] = a, b
        d = np.asarray(sparse_product(left, metadata, right)[in_c] + c)
        return d.astype(np.int64).astype(np.int32) if accumulator is i32 else d

    return mma_sp


@cache
def _values_of(element: DType) -> Array:
    """By code."""
    return np.arange(1 << element.width, dtype=np.uint8).view(element.numpy).astype(np.float64)


def _scaled_operand(form: ScaledForm, element: DType, words: Array, scales: Array, byte: int) -> Array:
    """The (rows, K) matrix that a fragment stands for. Each row has a word of `scales`, read from `byte` on."""
    rows, run, lowest = len(scales), 32 // form.bits, form.lowest_bit(element)
    fields = words[:, None] >> np.arange(0, 32, form.bits, dtype=np.uint32)[:, None] & (1 << form.bits) - 1
    codes = fields >> lowest & (1 << element.width) - 1
    factors = scales[:, None] >> 8 * np.arange(byte, byte + form.scales, dtype=np.uint32) & 0xFF
    # The ISA does not say what hardware makes of either. 0xFF is a NaN with or without its top bit.
    if some(codes << lowest != fields):
        raise Fault(f"{element.name} must lie in bits {lowest} to {lowest + element.width - 1} of a byte, among zeros")
    if form.scale is e4m3 and some((factors > 0x7F) & (factors < 0xFF)):
        raise Fault("a block-scaled MMA's e4m3 scales have no sign, so their top bit must be clear")
    matrix = np.empty((rows, form.k))
    matrix[fragment_coordinates(rows, form.k, run)] = _values_of(element)[codes].reshape(-1, 32)
    return np.asarray(matrix * _values_of(form.scale)[factors].repeat(form.block, axis=1))


@cache
def mma_block_scale(form: ScaledForm) -> Atom:
    """a @ b.T + c, where each block of a row of `a` or `b` is first multiplied by its scale.

    The four lanes that share a row's elements also hold its scales. For A, lane 2 * `a_thread` of them speaks for the
    upper row and the next for the lower. For B, lane `b_thread` does.
    """
    kind, a_type, b_type, scale, k, _ = form
    sums, in_c, rows = Registers(f32, 4), fragment_coordinates(16, 8, 2), np.arange(16)

    @atom(
        f"mma.sync.aligned.m16n8k{k}.row.col.kind::{kind}.block_scale.scale_vec::{form.scales}X"
        f".f32.{a_type.name}.{b_type.name}.f32.u{scale.name} "
        "$result, $a, $b, $c, $a_scales, {$a_byte, $a_thread}, $b_scales, {$b_byte, $b_thread};",
        name=f"mma_{kind}_{a_type.name}_{b_type.name}",
        result=sums,
        a=Registers(u32, 4),
        b=Registers(u32, 2),
        c=sums,
        a_scales=u32,
        b_scales=u32,
        a_byte=Immediate,
        a_thread=Immediate,
        b_byte=Immediate,
        b_thread=Immediate,
    )
    def mma_block_scale(warp: Warp, a: Array, b: Array, c: Array, a_scales: Any, b_scales: Any, *picks: int) -> Array:
        converged(warp)
        a_byte, a_thread, b_byte, b_thread = picks
        left = _scaled_operand(form, a_type, a, lanes(a_scales)[rows % 8 * 4 + 2 * a_thread + rows // 8], a_byte)
        right = _scaled_operand(form, b_type, b, lanes(b_scales)[b_thread::4], b_byte)
        return np.asarray((left @ right.T)[in_c] + c)

    return mma_block_scale


@cache
def ldmatrix(dtype: DType, count: int, transpose: bool) -> Atom:
    """`count` 8 x 8 matrices of 16-bit elements. Lane 8i + r gives the address of row r of matrix i.

    Elements 2i and 2i + 1 of lane 4r + c are columns 2c and 2c + 1 of row r of that matrix, or of its transpose.
    """
    result = Registers(dtype, 2 * count)

    @atom(
        f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transpose}.shared.b16 {_vector('result', result)}, [$row];",
        name=f"ldmatrix_x{count}{'_trans' * transpose}_{dtype.name}",
        result=result,
        row=SHARED,
    )
    def ldmatrix(warp: Warp, row: Any) -> Array:
        converged(warp)
        who = ALL_LANES[: 8 * count]
        matrices = warp.reading("shared", lanes(row)[who], 16, who).get(dtype.numpy).reshape(count, 8, 8)
        by_matrix_row_pair_element = (matrices.mT if transpose else matrices).reshape(count, 8, 4, 2)
        return by_matrix_row_pair_element.transpose(0, 3, 1, 2).reshape(2 * count, 32)

    return ldmatrix
