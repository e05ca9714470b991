"""A configuration of the wgmma GEMM whose operands may come in passes."""

from dataclasses import dataclass
from typing import Any, Literal

from ..parts import MatrixLoader, Share
from ..parts.passes import Passes, PassesLoader
from .wgmma_config import WgmmaConfig


@dataclass(frozen=True)
class PassesConfig(WgmmaConfig):
    def loader(self, operand: Any, side: Literal["m", "n"], rows: int, share: Share, ragged: str) -> MatrixLoader:
        if isinstance(operand, Passes):
            return PassesLoader(operand, [self.loader(x, side, rows, share, ragged) for x in operand.matrices])
        return super().loader(operand, side, rows, share, ragged)

    @property
    def producer_registers(self) -> int:
        """Threads that copy keep their addresses in each pass's matrices."""
        return 88 if self.copies else super().producer_registers
