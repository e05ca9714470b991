"""The tcgen05 configurations that are on offer, and a model to rank them.

No card has timed them. The tiles are those that the hardware's limits suggest, and the rates its published ones.
"""

from dataclasses import replace
from typing import Any

from ...kernels.tcgen05_config import STAGE_ROW_BYTES, Tcgen05Config
from ...lang import ceil_div, tcgen05
from ...parts import Cluster, GroupedScheduler, PersistentScheduler, SplitKScheduler, StreamKScheduler
from ...parts.split_k import MAX_SPLITS, MIN_STEPS
from ...parts.tcgen05.scheduler import StealingScheduler
from ..cost import Card
from ..forms import Form
from ..menu import Choice
from ..symbols import maximum, minimum
from ..tables import Size

_CYCLE = 0.55e-9
_L2_BYTES = 48
"""That reach an SM in a cycle."""
_SHARED_BYTES = 128
_LAUNCH, _EXCHANGE = 2e-6, 3e-6


def _choice(n: int, group: int, cluster: tuple[int, ...] = (), swapped: bool = False, **parts: Any) -> Choice:
    parts = {"scheduler": StealingScheduler} | parts
    return Choice(Tcgen05Config((tcgen05.LANES, n, 0), 2, Cluster(*cluster or (group,)), group=group, **parts), swapped)


_PLAIN = (
    _choice(256, 2),
    _choice(256, 2, (2, 2), falls_back=True),
    _choice(256, 2, scheduler=StreamKScheduler),
    _choice(128, 2),
    _choice(256, 1, (2, 1)),
    _choice(128, 1, scheduler=PersistentScheduler),
    _choice(128, 1, scheduler=SplitKScheduler),
    _choice(32, 1, swapped=True, scheduler=SplitKScheduler),
)
_GROUPED = tuple(
    x._replace(config=replace(x.config, scheduler=GroupedScheduler))
    for x in (_choice(256, 2), _choice(256, 1, (1, 2)), _choice(128, 1), _choice(32, 1, swapped=True))
)


def choices(form: Form, has_scales: bool) -> list[Choice]:
    """Scales come in tiles of 128 rows, and a quantised result's blocks lie along the rows that warps hold."""
    return [x for x in (_GROUPED if form.groups else _PLAIN) if not (x.swapped and (has_scales or form.out_block))]


def seconds(config: Tcgen05Config, size: Size, products: int, card: Card) -> float:
    """It never branches on a size, as exported code gets it by running it on symbols."""
    (m, n, k, batches), (tile_m, tile_n, tile_k), cluster = size, config.tile, config.cluster
    patches = ceil_div(m, tile_m * cluster.m) * ceil_div(n, config.columns(products) * cluster.n) * batches
    clusters, steps, b_rows = (
        maximum(card.sms // cluster.size, 1),
        maximum(ceil_div(k, tile_k), 1),
        tile_n / config.group,
    )
    from_l2 = (tile_m / cluster.n + tile_n / cluster.m) * STAGE_ROW_BYTES / _L2_BYTES
    step = max(2 * tile_n, from_l2, 2 * (tile_m + b_rows) * STAGE_ROW_BYTES / _SHARED_BYTES) * _CYCLE
    waves: float = ceil_div(patches, clusters)
    if config.scheduler is StreamKScheduler:
        waves = maximum(patches / clusters, 1 / MAX_SPLITS, minimum(steps, MIN_STEPS) / steps)
    elif config.scheduler is SplitKScheduler:
        left = patches % clusters
        splits = maximum(minimum(clusters // maximum(left, 1), steps // MIN_STEPS, MAX_SPLITS), 1)
        waves = patches // clusters + minimum(left, 1) / splits
    memory = (m + n * products) * batches * (k * STAGE_ROW_BYTES / tile_k) / card.bandwidth / 1e9
    epilogue = 8 * tile_n * _CYCLE
    work = waves * maximum(steps * step, epilogue) + epilogue
    return _LAUNCH + _EXCHANGE * config.scheduler.SPLITS_K + maximum(work, memory) + minimum(work, memory) / 20
