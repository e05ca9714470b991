"""The warp's MMA, which is synchronous and takes all its operands from registers, and the load that feeds it."""

from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import DType, bf16, e4m3, e5m2, f16, f32, f64, i8, i32, tf32, u8, u32
from ..ir import Atom, Registers
from .convert import as_tf32
from .machine import ALL_LANES, SHARED, Array, Fault, Warp, atom, converged, lanes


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
