"""The configurations of the attention kernels, and what follows from them."""

from dataclasses import dataclass

from ..arch import REGISTER_FILE, SM90A, WARP, WARPGROUP
from ..lang import wgmma
from ..parts import Staging
from ..parts.attention import Tiling
from ..parts.region import WARP_ROWS

_BARRIER_BYTES = 1024
_MOST_STAGES = 4


@dataclass(frozen=True)
class AttentionConfig:
    tiling: Tiling
    """Each warp that multiplies has 16 of its rows."""
    sizes: tuple[int, int]
    """Of a key and of a value, rounded up to 32. That of a value is one slice's."""

    @property
    def threads(self) -> int:
        """Those that multiply."""
        return self.tiling.rows // WARP_ROWS * WARP


@dataclass(frozen=True)
class WgmmaAttentionConfig(AttentionConfig):
    itemsizes: tuple[int, int] = (2, 2)
    """Of queries, and of keys and values."""

    @property
    def converts(self) -> bool:
        return self.itemsizes[1] == 1

    @property
    def converter_registers(self) -> int:
        return 64 * self.converts

    @property
    def consumers(self) -> int:
        return self.tiling.rows // wgmma.ROWS

    @property
    def takes_turns(self) -> bool:
        """Whether the consumers issue their MMAs in a fixed order. Three gain by it, and an even number do not."""
        return self.consumers == 3

    @property
    def producer_registers(self) -> int:
        return 40 if self.consumers + self.converts == 2 else 32

    @property
    def consumer_registers(self) -> int:
        warpgroups = 1 + self.converts + self.consumers
        shared_out = REGISTER_FILE // (WARPGROUP * warpgroups) // 8 * 8 * warpgroups
        return min((shared_out - self.producer_registers - self.converter_registers) // self.consumers // 8 * 8, 240)

    @property
    def stages(self) -> tuple[int, int]:
        """Of queries, and of keys and values."""
        (key, value), (of_queries, stored) = self.sizes, self.itemsizes
        widened = 2 * (key * (of_queries == 2) + value) * self.converts
        return self._fitting(self.tiling.rows * key * of_queries, self.tiling.keys * (stored * (key + value) + widened))

    def _fitting(self, rows: int, step: int) -> tuple[int, int]:
        """From the bytes of a stage of each."""
        free = SM90A.shared_bytes - _BARRIER_BYTES - 4 * self.consumers * Staging.BUFFER_BYTES - rows
        stages = min(free // step, _MOST_STAGES)
        return 1 + (free - stages * step >= rows), stages


@dataclass(frozen=True)
class WgmmaBackwardConfig(WgmmaAttentionConfig):
    by_key: bool = False
    """Whether its rows are keys, and its steps run through queries."""

    @property
    def sums_values_first(self) -> bool:
        """Whether that product runs under the scores' gradient, which needs the weights in registers twice."""
        return self.tiling.keys <= 64

    @property
    def producer_registers(self) -> int:
        return 24 if self.consumers == 2 and self.by_key else super().producer_registers

    @property
    def stages(self) -> tuple[int, int]:
        """Of the rows' two operands, and of a step's."""
        both = 2 * sum(self.sizes)
        return self._fitting(self.tiling.rows * both, self.tiling.keys * (both + 16 * self.by_key))
