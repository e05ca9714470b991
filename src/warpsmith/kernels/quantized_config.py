"""A configuration of the wgmma GEMM for operands that are widened or promoted, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from ..arch import WARPGROUP
from ..formats import Format
from ..parts import (
    Loader,
    MatrixLoader,
    PromotingMainloop,
    Quantized,
    QuantizedLoader,
    Share,
    SideBySide,
    WideningConversion,
    WideningMainloop,
)
from ..parts.indexed import unwrapped
from ..parts.precision import Precision
from ..parts.quantized_mainloops import PROMOTION_K
from .wgmma_config import WgmmaConfig

Formats = tuple[Format | None, Format | None]
"""Of A and of B. None for a 16-bit operand."""


@dataclass(frozen=True)
class QuantizedConfig(WgmmaConfig):
    """Its tile's K counts elements."""

    formats: Formats = (None, None)

    def fitted_to(self, precision: Precision, formats: Formats) -> Self | None:
        """With as many stages as shared memory holds, and shorter steps if that is too few. None if it cannot be."""
        m, n, k = self.tile
        converted = 2 * n * k if precision.widens and formats[1] else 0
        mainloop = WideningMainloop if precision.widens else PromotingMainloop
        fitted = replace(self, precision=precision, formats=formats, mainloop=mainloop, converted_bytes=converted)
        stored = sum(rows * k * bits // 8 for rows, bits in zip((m, n), fitted.bits, strict=True))
        fitted = replace(fitted, stages=fitted._stages_of(stored + converted))
        if fitted.stages < min(self.stages, 3):
            shorter = replace(self, tile=(m, n, k // 2))
            return shorter.fitted_to(precision, formats) if k > (64 if precision.widens else PROMOTION_K) else None
        # Scales for each column take as many registers again as a piece's sums.
        by_column = not precision.widens and formats[1] and formats[1].scale and formats[1].block[0] % 8
        has_room = not (by_column and fitted.accumulator_registers > 64) and not (converted and WARPGROUP % n)
        return fitted if has_room and fitted.compiles else None

    def loader(self, operand: Any, side: Literal["m", "n"], rows: int, share: Share, ragged: str) -> MatrixLoader:
        if not isinstance(unwrapped(operand)[0], Quantized):
            return super().loader(operand, side, rows, share, ragged)
        return QuantizedLoader(operand, side, rows, self.tile[2], share, ragged, self.precision.operand)

    def conversions(self, a: Loader, b: SideBySide) -> Sequence[WideningConversion]:
        wide = self.precision.operand
        return [WideningConversion(b, wide, self.stages)] if wide and self.converts else []

    @property
    def bits(self) -> tuple[int, ...]:
        """Of A's elements and of B's, as they are stored."""
        return tuple(form.bits if form else 16 for form in self.formats)

    @property
    def has_scales(self) -> bool:
        return any(form and form.scale for form in self.formats)

    @property
    def converter_registers(self) -> int:
        """More, where the consumers have them to spare."""
        return 72 if self.accumulator_registers <= 32 and not self.blocks_per_sm else 56
