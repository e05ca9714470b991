"""How long a 2:4 configuration of the wgmma GEMM should take. Waves, splits and memory are as in `cost`."""

from functools import partial
from typing import NamedTuple

from ...kernels.sparse_config import SparseConfig
from ...lang import ceil_div
from .. import cost
from ..cost import Card, Work
from ..symbols import where


class Rates(NamedTuple):
    """In nanoseconds, and bytes to the nanosecond. They are fitted to every configuration's timings on an H100."""

    shared: float = 318.0
    """Each MMA reads twice the B that a dense one does in the same time, so this is often the limit."""
    l2_of_all: float = 18000.0
    step: float = 204.0
    """What a warpgroup takes for each, besides its MMAs."""
    in_registers: float = 0.0163
    """To widen one of A's kept elements."""
    exposed: float = 0.0263
    """How long that keeps the tensor cores idle."""
    by_converter: float = 0.0214
    """Likewise for one of B's."""


RATES = Rates()


def seconds(config: SparseConfig, work: Work, card: Card, own: Rates = RATES) -> float:
    (a_size, b_size), rates = work.itemsizes, cost.RATES._replace(l2_of_all=own.l2_of_all)
    with_metadata = work._replace(itemsizes=(a_size / 2 + 1 / 8, b_size))
    return cost.seconds(config, with_metadata, card, rates, partial(_Step, own))


class _Step(cost.Step):
    def __init__(self, own: Rates, config: SparseConfig, work: Work, card: Card, rates: cost.Rates, count: int) -> None:
        super().__init__(config, work, card, rates, count)
        (m, n, k), (a_size, b_size), widens = config.tile, work.itemsizes, config.precision.widens
        size, widened = 2 if widens else b_size, m * k / 2 if widens and config.formats[0] else 0
        # Once there are more blocks than SMs, neighbours share one's tensor cores and shared memory.
        blocks = ceil_div(work.m, m) * ceil_div(work.n, n) * work.batches * config.cluster.k
        together = where(blocks > card.sms, config.blocks_per_sm or 1, 1)
        self.multiplying = together * m * n * k * size / 4 / rates.macs
        self.converting = together * widened * own.exposed + config.converted_bytes / 2 * own.by_converter
        read = m // 64 * n * size + m * a_size + config.converts * n * (b_size + size)
        self.sharing = together * (read + m * a_size + n * b_size) * k / own.shared
        alone = own.step + (self.multiplying / together + widened * own.in_registers) / config.consumers
        self.waiting = max(self.waiting, alone)
