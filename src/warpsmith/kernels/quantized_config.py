"""A configuration of the wgmma GEMM for operands that are widened or promoted, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from ..arch import WARPGROUP
from ..dtypes import f32
from ..formats import Format
from ..parts import (
    PromotingMainloop,
    Quantized,
    QuantizedLoader,
    Share,
    SideBySide,
    TmaLoader,
    WideningConversion,
    WideningMainloop,
    scales,
)
from ..parts.precision import Precision
from ..parts.widening import Widening
from .wgmma_config import WgmmaConfig

Formats = tuple[Format | None, Format | None]
"""Of A and of B. None for a 16-bit operand."""


@dataclass(frozen=True)
class QuantizedConfig(WgmmaConfig):
    """Its tile's K counts elements."""

    formats: Formats = (None, None)

    def fitted_to(self, precision: Precision, formats: Formats) -> Self | None:
        """With as many stages as shared memory holds, if it can take these operands at all."""
        m, n, k = self.tile
        converted = 2 * n * k if precision.widens and formats[1] else 0
        usual = WideningMainloop if precision.widens else PromotingMainloop
        mainloop = self.mainloop if issubclass(self.mainloop, usual) else usual
        fitted = replace(self, precision=precision, formats=formats, mainloop=mainloop, converted_bytes=converted)
        stored = sum(rows * k * bits // 8 for rows, bits in zip((m, n), fitted.bits, strict=True))
        staged = sum(fitted._scale_bytes(form, rows) for form, rows in zip(formats, (m, n), strict=True) if form)
        fitted = replace(fitted, stages=fitted._stages_of(stored + staged + converted))
        converts = not converted or (n & n - 1 == 0 and n * k >= WideningConversion.RUN * WARPGROUP)
        return fitted if converts and fitted._compiles and fitted.stages >= scales.WARPS else None

    def loader(self, operand: Any, side: Literal["m", "n"], rows: int, share: Share) -> TmaLoader:
        if not isinstance(operand, Quantized):
            return super().loader(operand, side, rows, share)
        return QuantizedLoader(operand, side, rows, self.tile[2], share, self.stages, self.precision.operand)

    def conversions(self, a: TmaLoader, b: SideBySide) -> Sequence[WideningConversion]:
        wide = self.precision.operand
        return [WideningConversion(b, wide, self.stages)] if wide and self.converts else []

    @property
    def bits(self) -> tuple[int, ...]:
        """Of A's elements and of B's, as they are stored."""
        return tuple(form.bits if form else 16 for form in self.formats)

    @property
    def producer_registers(self) -> int:
        if not any(form and form.scale for form in self.formats):
            return super().producer_registers
        return 56 if self.accumulator_registers > 64 else 80

    @property
    def converter_registers(self) -> int:
        return 56

    def _scale_bytes(self, form: Format, rows: int) -> int:
        """With room for a second product's blocks."""
        wide, k = self.precision.operand, self.tile[2]
        dtype = Widening(form, wide).scale_type if wide else f32
        return scales.Grain.of(form, rows // 2, k).stage_bytes(form, rows, k, dtype) if form.scale else 0
