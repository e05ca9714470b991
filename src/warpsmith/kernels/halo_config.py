"""A configuration of the wgmma GEMM for a convolution whose taps along W share their pixels in shared memory."""

from dataclasses import dataclass
from typing import Any, Literal

from ..parts import HaloLoader, MatrixLoader, Share
from .wgmma_config import WgmmaConfig


@dataclass(frozen=True)
class HaloConfig(WgmmaConfig):
    """A tile of patches is 128 bytes of channels for each of the `taps`, by some pixels."""

    taps: int = 3
    patches: Literal["m", "n"] = "m"
    """The side that has them."""
    sums_pixels: bool = False
    """Whether those lie along K, as in a filter's gradient."""

    def loader(self, operand: Any, side: Literal["m", "n"], rows: int, share: Share, ragged: str) -> MatrixLoader:
        if side == self.patches:
            return HaloLoader(operand, side, rows, self.tile[2], share)
        return super().loader(operand, side, rows, share, ragged)

    @property
    def loaded_rows(self) -> tuple[float, float]:
        m, n, k = self.tile
        pixels = k if self.sums_pixels else m if self.patches == "m" else n
        share = (pixels + HaloLoader.HALO) / pixels / self.taps
        return (m * share, n) if self.patches == "m" else (m, n * share)
