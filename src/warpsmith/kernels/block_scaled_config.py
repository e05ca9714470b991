"""A configuration of the general GEMM for sm_120's block-scaled mma.sync. A tile's K counts elements."""

from dataclasses import dataclass
from typing import Any, Literal

from ..parts import ThreadLoader
from ..parts.block_scaled_loader import BlockScaledLoader
from ..parts.block_scaled_mainloop import BlockScaledMainloop
from ..parts.indexed import unwrapped
from .general_config import GeneralConfig


@dataclass(frozen=True)
class BlockScaledConfig(GeneralConfig):
    bits: tuple[int, int] = (4, 4)
    """That an element of each operand takes in memory. A transposed problem has them the other way round."""

    def loader(self, matrix: Any, side: Literal["m", "n"], rows: int) -> ThreadLoader:
        source = unwrapped(matrix)[0]
        dtype, bits = source.data.dtype, source.format.bits
        tile = BlockScaledMainloop.arrange(dtype, rows, self.tile[2] * bits // 8, True, bits > min(self.bits))
        return BlockScaledLoader(matrix, side, tile, self.threads)
