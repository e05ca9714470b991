"""The configurations of the attention kernels, and what follows from them."""

from dataclasses import dataclass

from ..arch import REGISTER_FILE, SM90A, WARPGROUP
from ..lang import wgmma
from ..parts import Staging
from ..parts.attention import Tiling

_BARRIER_BYTES = 1024
_MOST_STAGES = 4


@dataclass(frozen=True)
class AttentionConfig:
    tiling: Tiling
    """Each warp that multiplies has 16 of its rows."""
    sizes: tuple[int, int]
    """Of a key and of a value, rounded up to 32."""
    scales_first: bool = False
    """Whether scores are scaled before the softmax, which can fold in only a positive scale, and no bias."""


@dataclass(frozen=True)
class WgmmaAttentionConfig(AttentionConfig):
    @property
    def consumers(self) -> int:
        return self.tiling.rows // wgmma.ROWS

    @property
    def takes_turns(self) -> bool:
        """Whether the consumers issue their MMAs in a fixed order. Three gain by it, and an even number do not."""
        return self.consumers == 3

    @property
    def producer_registers(self) -> int:
        return 40 if self.consumers == 2 else 32

    @property
    def consumer_registers(self) -> int:
        at_entry = REGISTER_FILE // (WARPGROUP * (1 + self.consumers)) // 8 * 8
        return (at_entry * (1 + self.consumers) - self.producer_registers) // self.consumers // 8 * 8

    @property
    def stages(self) -> tuple[int, int]:
        """Of queries, and of keys and values."""
        queries, step = 2 * self.tiling.rows * self.sizes[0], 2 * self.tiling.keys * sum(self.sizes)
        free = SM90A.shared_bytes - _BARRIER_BYTES - 4 * self.consumers * Staging.BUFFER_BYTES - queries
        stages = min(free // step, _MOST_STAGES)
        return 1 + (free - stages * step >= queries), stages


@dataclass(frozen=True)
class BackwardConfig(WgmmaAttentionConfig):
    by_key: bool = False
    """Whether its rows are keys, and its steps run through queries."""

    @property
    def producer_registers(self) -> int:
        return 24 if self.consumers == 2 and self.by_key else super().producer_registers

    @property
    def stages(self) -> tuple[int, int]:
        """Of the rows' two operands, and of a step's."""
        rows, step = 2 * self.tiling.rows * sum(self.sizes), self.tiling.keys * (2 * sum(self.sizes) + 16 * self.by_key)
        free = SM90A.shared_bytes - _BARRIER_BYTES - 4 * self.consumers * Staging.BUFFER_BYTES - rows
        stages = min(free // step, _MOST_STAGES)
        return 1 + (free - stages * step >= rows), stages
