"""The configurations that are on offer for a 2:4 A, and how long those of the wgmma kernel should take."""

from typing import Any

from ...kernels.sparse_config import GeneralSparseConfig, SparseConfig
from ...parts import Cluster, ClusterSplitKScheduler, SplitKScheduler
from ...parts.precision import Precision
from ...parts.two_four.general import SparseMmaMainloop
from .. import cost


def config(m: int, n: int, k: int, consumers: int, cluster: tuple[int, ...] = (), **parts: Any) -> SparseConfig:
    """`k` is for 16-bit MMAs."""
    if cluster[2:]:
        parts["scheduler"] = ClusterSplitKScheduler
    return SparseConfig((m, n, k), consumers, Cluster(*cluster), **parts)


HOPPER = (
    config(128, 256, 64, 2, (2, 1)),
    config(256, 128, 64, 2, (1, 2)),
    config(128, 128, 128, 2, (2, 1)),
    config(128, 128, 64, 2, scheduler=SplitKScheduler),
    config(128, 64, 128, 2),
    config(64, 16, 256, 1, (1, 1, 2)),
)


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
