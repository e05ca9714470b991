"""Quantised formats: how a matrix's elements and scales are stored. Kernels are compiled for one."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from .dtypes import DType, bf16, e2m1, e2m3, e3m2, e4m3, e5m2, e8m0, f16, f32, i2, i4, i8, u2, u4, u8

WHOLE = 0
"""As a block's extent: all of that axis."""
FP8 = e4m3, e5m2
ELEMENTS = *FP8, e3m2, e2m3, e2m1, i8, u8, i4, u4, i2, u2
REAL_SCALES = f32, bf16, f16
SCALES = *REAL_SCALES, e4m3, e8m0


class Minifloat(NamedTuple):
    fraction_bits: int
    bias: int
    largest: float


MINIFLOATS = {
    e4m3: Minifloat(3, 7, 448.0),
    e5m2: Minifloat(2, 15, 57344.0),
    e3m2: Minifloat(2, 3, 28.0),
    e2m3: Minifloat(3, 1, 7.5),
    e2m1: Minifloat(1, 1, 6.0),
}


@dataclass(frozen=True)
class Format:
    element: DType
    bits: int
    """That an element takes in memory."""
    scale: DType | None = None
    block: tuple[int, int] = (WHOLE, WHOLE)
    """The rows, and the columns along K, that share a scale."""
    swizzled: bool = False
    """Scales lie in tiles of 128 x 4."""
    zeros: DType | None = None
    global_scale: bool = False
    indexed: bool = False
    """A table gives each column's block."""

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def scales_product(self) -> bool:
        """Whether its scales can wait until after the sum over K, as a row or a column of the epilogue."""
        is_plain = self.scale in REAL_SCALES and not (self.swizzled or self.zeros or self.indexed)
        return is_plain and self.block in ((1, WHOLE), (WHOLE, WHOLE))

    def in_mainloop(self) -> Self:
        """Without what an epilogue applies."""
        waits = self.scales_product
        return type(self)(self.element, self.bits) if waits else replace(self, global_scale=False)

    def __str__(self) -> str:
        """Operators' names and tuning files hold this."""
        element = self.element.name + "b" * (self.element.width <= 4 and self.bits == 8)
        if self.scale is None:
            return element
        words = [element, self.scale.name, "x".join(str(extent or "all") for extent in self.block)]
        words += [f"{self.zeros.name}zeros"] if self.zeros else []
        flags = {"swizzled": self.swizzled, "global": self.global_scale, "indexed": self.indexed}
        return "-".join([*words, *(word for word, holds in flags.items() if holds)])


FORMATS = {
    "fp8": Format(e4m3, 8, f32),
    "fp8_row": Format(e4m3, 8, f32, (1, WHOLE)),
    "fp8_1x128": Format(e4m3, 8, f32, (1, 128)),
    "fp8_128x128": Format(e4m3, 8, f32, (128, 128)),
    "int8_row": Format(i8, 8, f32, (1, WHOLE)),
    "int4_g128": Format(i4, 4, bf16, (1, 128)),
    "mxfp8": Format(e4m3, 8, e8m0, (1, 32)),
    "mxfp6": Format(e3m2, 8, e8m0, (1, 32)),
    "mxfp4": Format(e2m1, 4, e8m0, (1, 32)),
    "nvfp4": Format(e2m1, 4, e4m3, (1, 16), global_scale=True),
}
"""What `quantize` makes. A name that ends in an element type has that one in place of the usual."""
FORMATS |= {
    f"{name}_{other.name}": replace(form, element=other)
    for usual, other in ((e4m3, e5m2), (e3m2, e2m3))
    for name, form in FORMATS.items()
    if form.element is usual
}
