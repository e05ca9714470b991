"""One configuration of the tcgen05 GEMM, and what follows from it."""

from dataclasses import dataclass, replace
from typing import Self

from ..lang import tcgen05
from ..parts.precision import Precision
from .wgmma_config import WgmmaConfig

STAGE_ROW_BYTES = 128


@dataclass(frozen=True)
class Tcgen05Config(WgmmaConfig):
    """A block's tile has 128 rows. Its two consumers run only the epilogue, with the registers that wgmma's have."""

    group: int = 1
    """The blocks that one MMA spans."""
    falls_back: bool = False
    """Whether a cluster that finds no room runs as its separate groups. That needs a `StealingScheduler`."""
    scale_block: int = 0
    """The elements that share a scale, if the MMA applies any."""

    def made_for(self, precision: Precision, bits: int, scale_block: int = 0) -> Self:
        """For elements so wide, with as many stages as shared memory and tensor memory hold, up to `stages`."""
        m, n, _ = self.tile
        made = replace(self, tile=(m, n, STAGE_ROW_BYTES * 8 // bits), precision=precision, scale_block=scale_block)
        scales = made.scale_columns // 4 * tcgen05.SCALE_TILE_BYTES
        stages = self._stages_of((m + n // self.group) * STAGE_ROW_BYTES + scales)
        room = (tcgen05.COLUMNS - made.accumulators * n) // made.scale_columns if scale_block else stages
        return replace(made, stages=min(stages, room))

    @property
    def accumulators(self) -> int:
        """With two, MMAs need not wait while a tile's sums are loaded."""
        return 2 if 2 * self.tile[1] + self.scale_columns <= tcgen05.COLUMNS else 1

    @property
    def scale_columns(self) -> int:
        """Of tensor memory, for each stage."""
        m, n, k = self.tile
        return self.scale_block and (m + n) * (k // self.scale_block) // tcgen05.LANES

    @property
    def producer_registers(self) -> int:
        return 40
