"""Warp MMAs. Their operands are fragments in registers, dealt out to the lanes as `fragments` says."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..atoms import mma
from ..atoms.mma import Form, ScaledForm
from ..dtypes import DType
from ..ir import Registers
from .tensor import Tensor
from .tracer import current, error
from .values import Value, call

__all__ = ["Form", "ScaledForm", "Scales", "block_scaled", "forms", "ldmatrix", "scaled_form", "sparse", "sync"]

_FORMS = {form.fragments: form for form in mma.FORMS}
_SPARSE_FORMS = {
    (a, Registers(b.dtype, 2 * b.length), c): x for (a, b, c), x in _FORMS.items() if x in mma.SPARSE_FORMS
}


def sync(a: Value, b: Value, c: Value) -> Value:
    """`a @ b.T + c`, by the mma.sync that takes fragments of these types and lengths. All 32 lanes must call it."""
    d: Value = call(mma.mma_sync(_form("mma.sync", _FORMS, a, b, c)), a, b, c)
    return d


def sparse(a: Value, b: Value, c: Value, metadata: Value) -> Value:
    """The same by mma.sp, where `a` is the half that 16 rows of a 2:4 matrix keep, and `b` is twice as deep.

    `metadata` has a nibble for every four columns, with the kept positions. With 16-bit elements, lane 4r + q has the
    qth half of row r and then of row r + 8, if q is 0 or 1. With 8-bit ones it has half q // 2 of row r + 8 * (q % 2).
    """
    d: Value = call(mma.mma_sp(_form("mma.sp", _SPARSE_FORMS, a, b, c)), a, b, c, metadata)
    return d


class Scales(NamedTuple):
    """An operand's scales, and which of them a block-scaled MMA takes."""

    word: Value
    """A u32 of four, the first lowest."""
    byte: int = 0
    """Where a row's scales start in the word: a multiple of their number."""
    thread: int = 0
    """Row r of B takes lane 4r + thread's. Rows r and r + 8 of A take those of lane 4r + 2 * thread and the next."""


def scaled_form(a: DType, b: DType, scale: DType, block: int, bits: int) -> ScaledForm | None:
    """The one, if any, for elements that take `bits` of a register each, and of which `block` share a scale."""
    return next(
        (x for x in mma.SCALED_FORMS if (x.a, x.b, x.scale, x.block, x.bits) == (a, b, scale, block, bits)), None
    )


def block_scaled(form: ScaledForm, a: Value, b: Value, c: Value, a_scales: Scales, b_scales: Scales) -> Value:
    """`a @ b.T + c` on sm_120 and sm_121, with each block of a row multiplied by its scale.

    `a` is four u32 and `b` is two, which hold the bytes that the fragments of "mma.m16n8k32" would. A byte is two fp4,
    the first lowest, or one element from `form.lowest_bit` up.
    """
    if form not in mma.SCALED_FORMS:
        raise error(f"`form` must be one that `mma.scaled_form` gives, not {form!r}")
    if (arch := current().kernel.arch).cc // 10 != 12:
        raise error(f"only sm_120 and sm_121 have a block-scaled mma.sync, and this kernel is for {arch.name}")
    for name, (_, byte, thread), threads in (("a_scales", a_scales, 2), ("b_scales", b_scales, 4)):
        if byte not in (starts := range(0, 4, form.scales)) or thread not in range(threads):
            raise error(
                f"`{name}` picks byte {byte} of thread {thread}; for {form.kind} the byte must be one of "
                f"{list(starts)}, and the thread from 0 to {threads - 1}"
            )
    d: Value = call(mma.mma_block_scale(form), a, b, c, a_scales.word, b_scales.word, *a_scales[1:], *b_scales[1:])
    return d


def _form(instruction: str, forms: Mapping[Any, Form], a: Value, b: Value, c: Value) -> Form:
    given = tuple(Registers(x.dtype, len(x)) if isinstance(x, Value) and x.is_array else None for x in (a, b, c))
    if given not in forms:
        known = "; ".join(
            f"{', '.join(f'{kind.dtype.name}[{kind.length}]' for kind in kinds)} for {form.name}"
            for kinds, form in forms.items()
        )
        raise error(
            f"no {instruction} takes {a!r}, {b!r} and {c!r}; `a`, `b` and `c` must be register arrays of {known}"
        )
    form, arch = forms[given], current().kernel.arch
    if arch.cc < form.since:
        raise error(f"{instruction} has {form.name} from sm_{form.since} on, and this kernel is for {arch.name}")
    return form


def forms(a: DType, b: DType, cc: int) -> list[Form]:
    """Those that multiply these types at that compute capability, smallest first."""
    return [form for form in mma.FORMS if (form.a, form.b) == (a, b) and form.since <= cc]


def ldmatrix(tensor: Tensor, row: Any, count: int = 4, *, transpose: bool = False) -> Value:
    """Load `count` 8 x 8 matrices. Lane 8i + r passes the coordinate at which row r of matrix i starts.

    A row is 16 aligned bytes, along whichever mode is contiguous. Each lane gets two elements of each matrix, as an
    MMA's fragment has them if that mode is K, or with `transpose` if it is M or N.
    """
    if tensor.space != "shared" or tensor.dtype.width != 16:
        raise error(f"ldmatrix reads 16-bit elements from shared memory, not {tensor.space} {tensor.dtype.name}")
    if not isinstance(count, int) or count not in (1, 2, 4):
        raise error(f"`count` must be 1, 2 or 4 matrices, not {count!r}")
    loaded: Value = call(mma.ldmatrix(tensor.dtype, count, bool(transpose)), tensor.address_of(row))
    return loaded
