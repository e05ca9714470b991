"""A configuration of the wgmma GEMM for a convolution whose taps along W share their pixels in shared memory."""

from dataclasses import dataclass
from typing import Any, Literal

from ..parts import HaloLoader, MatrixLoader, Share
from .wgmma_config import WgmmaConfig


@dataclass(frozen=True)
class HaloConfig(WgmmaConfig):
    """A step is 128 bytes of channels for each of the `taps`."""

    taps: int = 3
    pixels: Literal["m", "n"] = "m"
    """The side that has them."""

    def loader(self, operand: Any, side: Literal["m", "n"], rows: int, share: Share, ragged: str) -> MatrixLoader:
        if side == self.pixels:
            return HaloLoader(operand, side, rows, self.tile[2], share)
        return super().loader(operand, side, rows, share, ragged)

    @property
    def loaded_rows(self) -> tuple[float, float]:
        m, n, _ = self.tile
        return ((m + HaloLoader.HALO) / self.taps, n) if self.pixels == "m" else (m, (n + HaloLoader.HALO) / self.taps)
