"""Configurations of the two GEMMs for a 2:4 A. A tile's K counts the dense matrix's columns."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from ..arch import WARPGROUP
from ..parts import MatrixLoader, Share, ThreadLoader
from ..parts.precision import Precision
from ..parts.quantized_mainloops import PROMOTION_K
from ..parts.two_four.general import SparseThreadLoader
from ..parts.two_four.hopper import SparseLoader, SparseMainloop, SparseWideningMainloop
from ..parts.two_four.matrix import TwoFour
from .general_config import GeneralConfig
from .quantized_config import Formats, QuantizedConfig


@dataclass(frozen=True)
class SparseConfig(QuantizedConfig):
    def fitted_to(self, precision: Precision, formats: Formats) -> Self | None:
        """This configuration for 16-bit MMAs, made over for these operands, with as many stages as fit."""
        (m, n, k), is_narrow = self.tile, all(formats) and not precision.widens
        k = min(2 * k, 2 * PROMOTION_K) if precision.promotes else 2 * k if is_narrow else k
        converted = 2 * n * k if precision.widens and formats[1] else 0
        fitted = replace(
            self,
            tile=(m, n, k),
            precision=precision,
            formats=formats,
            mainloop=SparseWideningMainloop if precision.widens else SparseMainloop,
            converted_bytes=converted,
        )
        a_bits, b_bits = fitted.bits
        stages = fitted._stages_of((m * (a_bits // 2 + 1) + n * b_bits) * k // 8 + converted)
        # This mainloop needs 16 fewer working registers than a config allows for.
        has_room = fitted.spare_registers + 16 >= fitted.accumulator_registers * precision.promotes
        is_loadable = k * a_bits >= 256 and not (converted and WARPGROUP % n)
        return replace(fitted, stages=stages) if has_room and is_loadable and fitted.compiles and stages >= 3 else None

    def loader(self, operand: Any, side: Literal["m", "n"], rows: int, share: Share, ragged: str) -> MatrixLoader:
        if not isinstance(operand, TwoFour):
            return super().loader(operand, side, rows, share, ragged)
        m, n, k = self.tile
        values = replace(self, tile=(m, n, k // 2)).loader(operand.values, side, rows, share, ragged)
        return SparseLoader(values, operand.metadata, k, share)


@dataclass(frozen=True)
class GeneralSparseConfig(GeneralConfig):
    def loader(self, matrix: Any, side: Literal["m", "n"], rows: int) -> ThreadLoader:
        if not isinstance(matrix, TwoFour):
            return super().loader(matrix, side, rows)
        m, n, k = self.tile
        values = replace(self, tile=(m, n, k // 2)).loader(matrix.values, side, rows)
        return SparseThreadLoader(values, matrix.metadata, self.threads)
