"""Which types can be multiplied together, in what precisions, and into which outputs."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from ..dtypes import DType, bf16, f16, f32, f64, i8, i32, u8
from ..formats import ELEMENTS, FP8, Format
from ..parts import precision as p
from ..parts.precision import Precision
from ..parts.quantized_mainloops import PROMOTION_K


class Offer(NamedTuple):
    """For one pair of operands. The first of each is the default."""

    precisions: tuple[Precision, ...]
    out_dtypes: tuple[DType, ...]

    @property
    def outputs(self) -> tuple[DType, ...]:
        """With fp8, which no listing spells out."""
        return self.out_dtypes + FP8 * (f64 not in self.out_dtypes)


OFFERS = {
    (bf16, bf16): Offer((p.HALF,), (bf16, f32)),
    (f16, f16): Offer((p.HALF,), (f16, f32)),
    (f32, f32): Offer((p.F32, p.TF32, p.TF32X3, p.BF16X9), (f32,)),
    (f64, f64): Offer((p.F64,), (f64,)),
} | dict.fromkeys(itertools.product((i8, u8), (i8, u8)), Offer((p.INT8, p.INT4), (i32, i8, u8, f32, bf16, f16)))
"""For the operands that need no scale to be of use."""

Kind = DType | Format
"""That of a bare array, or of a `ScaledOperand`."""


def in_mainloop(kind: Kind) -> Format | None:
    """What a mainloop has to make of it. None if it is not quantised."""
    if isinstance(kind, Format):
        return kind.in_mainloop()
    return Format(kind, 8) if kind in ELEMENTS and kind.width == 8 else None


def offer(a: Kind, b: Kind) -> Offer | None:
    if isinstance(a, DType) and isinstance(b, DType) and (a, b) in OFFERS:
        return OFFERS[a, b]
    left, right = in_mainloop(a), in_mainloop(b)
    if not (left and right):
        dense = b if left else a
        if not (left or right) or dense not in (bf16, f16):
            return None
        return Offer((p.TO_BF16,), (bf16, f32)) if dense is bf16 else Offer((p.TO_F16,), (f16, f32))
    precisions: tuple[Precision, ...] = (p.TO_BF16,)
    if all(x.element in (i8, u8) and x.scale is None for x in (left, right)):
        precisions = (p.INT8,)
    elif all(x.element in FP8 and x.block[1] % PROMOTION_K == 0 and not x.indexed for x in (left, right)):
        precisions = (p.FP8,) if left.scale or right.scale else (p.FP8, p.FP8_FAST)
    return Offer(precisions, (bf16, f16, f32))


def offer_for(kinds: Mapping[str, Kind]) -> Offer:
    """For A and its weights, by their labels. Raises TypeError if there is none."""
    (a_label, a), (b_label, b), *others = kinds.items()
    for label, other in others:
        if other != b:
            raise TypeError(f"`{b_label}` is {name(b)} and `{label}` is {name(other)}; they must be of one type")
    both = f"`{a_label}` is {name(a)} and `{b_label}` is {name(b)}"
    if not (found := offer(a, b)):
        raise TypeError(
            f"{both}, and they must be both bf16, both f16, both f32, both f64, or each i8 or u8; or one must be fp8, "
            "int8 or a ScaledOperand, and the other such too, or bf16 or f16. Convert them"
        )
    if all(isinstance(x, Format) and x.zeros for x in (a, b)):
        raise TypeError(f"{both}, and only one may have `zeros`; dequantise the other")
    return found


def name(kind: Kind) -> str:
    return kind.name if isinstance(kind, DType) else str(kind)


def check_out_dtype(offer: Offer, kind: Kind, label: str) -> None:
    """Whatever can give fp8 can give a format too."""
    if (kind if isinstance(kind, DType) else FP8[0]) not in offer.outputs:
        raise TypeError(f"`{label}` must be {' or '.join(x.name for x in offer.outputs)}, not {name(kind)}")
