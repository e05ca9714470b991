"""The block-scaled GEMM's configurations for sm_120 and sm_121. None has been timed."""

from dataclasses import replace

from ..arch import PORTABLE_SHARED_BYTES
from ..kernels.block_scaled_config import BlockScaledConfig
from ..parts import GroupedScheduler, ParallelSplitKScheduler
from ..parts.block_scaled_mainloop import BlockScaledMainloop, scaled_form
from ..parts.precision import BLOCK_SCALED
from .forms import Form
from .general_menu import Rates

_RESERVED_BYTES = 1024
"""Of an SM's shared memory, for each block."""
_MOST_STAGES = 4


def configs(form: Form) -> list[BlockScaledConfig]:
    """Largest tile first. There are none unless an instruction takes these operands."""
    a, b = form.formats
    if not (a and b and (instruction := scaled_form(a, b))):
        return []

    def config(m: int, n: int, k: int, warps: tuple[int, int], blocks: int) -> BlockScaledConfig:
        stage = (m * a.bits + n * b.bits) * k // 8 + (m + n) * k // instruction.block
        room = (PORTABLE_SHARED_BYTES + _RESERVED_BYTES) // blocks - _RESERVED_BYTES
        shape = (m, n, k), warps, min(room // stage, _MOST_STAGES), blocks
        return BlockScaledConfig(
            BLOCK_SCALED, BlockScaledMainloop, *shape, out_block=form.out_block, bits=(a.bits, b.bits)
        )

    # A warp must hold whole blocks of a quantised result. Small tiles wait for memory, and take whole cache lines.
    large, line = config(128, 128, 128, (4, 2) if form.out_block <= 64 else (8, 1), 1), 4 * instruction.k
    menu = [large, config(64, 64, line, (2, 2), 1), config(32, 64, line, (2, 2), 2)]
    menu = [x for x in menu if x.warp_columns(1) >= form.out_block]
    if form.groups:
        return [replace(x, scheduler=GroupedScheduler) for x in menu]
    return menu if form.out_block else [*menu, replace(menu[-1], scheduler=ParallelSplitKScheduler)]


def rates(config: BlockScaledConfig) -> Rates:
    """A guess, which only puts the menu in order: byte for byte, those of int8's mma.sync on an H100."""
    return 5100.0 * 8 / max(config.bits), 125.0 * 16 / sum(config.bits)
