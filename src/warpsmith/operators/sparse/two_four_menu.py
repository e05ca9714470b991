"""The configurations that are on offer for a 2:4 A."""

from typing import Any

from ...kernels.sparse_config import GeneralSparseConfig, SparseConfig
from ...parts import Cluster, ClusterSplitKScheduler, SplitKScheduler
from ...parts.two_four.general import SparseMmaMainloop
from ..forms import Form


def config(m: int, n: int, k: int, consumers: int, cluster: tuple[int, ...] = (), **parts: Any) -> SparseConfig:
    """`k` is for 16-bit MMAs."""
    if cluster[2:]:
        parts["scheduler"] = ClusterSplitKScheduler
    return SparseConfig((m, n, k), consumers, Cluster(*cluster), **parts)


def _two_blocks(n: int, k: int, splits: int = 1) -> SparseConfig:
    """Two blocks to an SM, as widening needs several warps on each scheduler to hide its latency."""
    return config(64, n, k, 1, (1, 1, splits) if splits > 1 else (), blocks_per_sm=2, staging=0)


_NARROW = (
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
    config(128, 256, 64, 2, scheduler=SplitKScheduler),
    config(128, 128, 64, 2, scheduler=SplitKScheduler),
    *_NARROW,
)
PROMOTING = (config(192, 128, 128, 3, (1, 2), staging=1), config(128, 128, 128, 2, scheduler=SplitKScheduler), *_NARROW)
"""For fp8, whose sums take as many registers again."""
WIDENING = (
    config(128, 256, 128, 2, (2, 1), staging=1),
    config(128, 256, 64, 2, scheduler=SplitKScheduler, staging=1),
    config(128, 128, 128, 2, scheduler=SplitKScheduler, staging=1),
    config(128, 64, 256, 2, staging=1),
    config(128, 64, 128, 2, (1, 1, 2), staging=1),
    config(128, 32, 256, 2, staging=1),
    _two_blocks(32, 256, splits=2),
    _two_blocks(16, 512),
    _two_blocks(16, 512, splits=2),
)
"""For a quantised A by a 16-bit B."""
CONVERTING = (
    config(256, 128, 64, 2, staging=1),
    config(128, 128, 128, 2, scheduler=SplitKScheduler, staging=1),
    config(128, 64, 128, 2, staging=1),
    config(128, 64, 128, 2, (1, 1, 2), staging=1),
    config(128, 16, 256, 2, staging=1),
    config(64, 16, 256, 1, (1, 1, 2), staging=1),
)
"""For a B that a converter widens."""


def hopper(form: Form) -> tuple[SparseConfig, ...]:
    if form.precision.widens:
        return CONVERTING if form.formats[1] else WIDENING
    return PROMOTING if form.precision.promotes else PLAIN


def general(form: Form) -> list[GeneralSparseConfig]:
    """A warp must hold whole blocks of a quantised result."""
    k, block = 128 // (form.precision.operand or form.a_dtype).itemsize, form.out_block
    shapes = [(64, block, (4, 1))] if block > 32 else [(128, 128, (2, 4)), (64, 64, (2, 2)), (32, 64, (2, 2))]
    return [
        GeneralSparseConfig(form.precision, SparseMmaMainloop, (m, n, k), warps, stages=3, out_block=block)
        for m, n, warps in shapes
    ]
