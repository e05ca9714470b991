"""The configurations that are on offer for a 2:4 A, and how long those of the wgmma kernel should take."""

from typing import Any

from ...kernels.sparse_config import GeneralSparseConfig, SparseConfig
from ...parts import Cluster, ClusterSplitKScheduler, SplitKScheduler, StreamKScheduler
from ...parts.precision import Precision
from ...parts.two_four.general import SparseMmaMainloop
from .. import cost
from ..forms import Form


def config(m: int, n: int, k: int, consumers: int, cluster: tuple[int, ...] = (), **parts: Any) -> SparseConfig:
    """`k` is for 16-bit MMAs."""
    if cluster[2:]:
        parts["scheduler"] = ClusterSplitKScheduler
    return SparseConfig((m, n, k), consumers, Cluster(*cluster), **parts)


def _paired_up(n: int, k: int, splits: int = 1) -> SparseConfig:
    """Two blocks to an SM, as widening needs several warps on each scheduler to hide its latency."""
    return config(64, n, k, 1, (1, 1, splits) if splits > 1 else (), blocks_per_sm=2, staging=0)


_NARROW = (
    config(128, 128, 64, 2, scheduler=SplitKScheduler),
    config(128, 64, 128, 2),
    config(128, 64, 128, 2, (1, 1, 2)),
    config(64, 64, 128, 1, (1, 1, 2)),
    config(64, 32, 256, 1, (1, 1, 2)),
    config(64, 16, 256, 1, (1, 1, 2)),
)
PLAIN = (
    config(128, 256, 64, 2, (2, 1)),
    config(256, 192, 64, 2, (2, 1)),
    config(256, 128, 64, 2, (1, 2)),
    config(256, 128, 64, 2, (1, 2), scheduler=StreamKScheduler),
    *_NARROW,
)
PROMOTING = (config(192, 128, 128, 3, (1, 2), staging=1), config(128, 192, 64, 2, (2, 1)), *_NARROW)
"""For fp8, whose sums take as many registers again."""
WIDENING = (
    config(128, 256, 128, 2, (2, 1), staging=1),
    config(128, 256, 64, 2, (2, 1), staging=1),
    config(128, 128, 128, 2, scheduler=SplitKScheduler, staging=1),
    config(128, 64, 256, 2, staging=1),
    config(128, 64, 128, 2, (1, 1, 2), staging=1),
    _paired_up(32, 256),
    _paired_up(32, 256, splits=2),
    _paired_up(16, 512),
    _paired_up(16, 512, splits=2),
)
"""For a quantised A by a 16-bit B."""
CONVERTING = (
    config(256, 128, 64, 2, staging=1),
    config(128, 128, 128, 2, scheduler=SplitKScheduler, staging=1),
    config(128, 64, 128, 2, staging=1),
    config(128, 16, 256, 2, staging=1),
    config(64, 16, 256, 1, (1, 1, 2), staging=1),
)
"""For a B that a converter widens."""


def hopper(form: Form) -> tuple[SparseConfig, ...]:
    if form.precision.widens:
        return CONVERTING if form.formats[1] else WIDENING
    return PROMOTING if form.precision.promotes else PLAIN


def general(precision: Precision, size: int, out_block: int) -> list[GeneralSparseConfig]:
    """For MMAs on elements of `size` bytes. A warp must hold whole blocks of a quantised result."""
    shapes = [((128, 128), (2, 4)), ((64, 64), (2, 2)), ((32, 64), (2, 2))]
    if out_block > 32:
        shapes = [((64, out_block), (4, 1))]
    return [
        GeneralSparseConfig(precision, SparseMmaMainloop, (*tile, 128 // size), warps, 3, out_block=out_block)
        for tile, warps in shapes
    ]


class Step(cost.Step):
    def __init__(self, config: SparseConfig, work: cost.Work, card: cost.Card, rates: cost.Rates, count: int) -> None:
        super().__init__(config, work, card, rates, count)
        (m, n, k), size = config.tile, 2 if config.precision.widens else work.itemsizes[1]
        self.multiplying = m * (n + 32) * k * size / 4 / rates.macs
