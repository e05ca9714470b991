"""The chains' configurations, and how long each should take. The models are the GEMM's, with the GEMM's rates."""

from collections.abc import Iterator
from typing import NamedTuple

from ...arch import WARPGROUP
from ...kernels.chain_config import ChainConfig, for_mma
from ...kernels.general_config import GeneralConfig
from ...kernels.halo_config import HaloConfig
from ...kernels.wgmma_config import WgmmaConfig
from ...lang import ceil_div
from ...parts import Cluster, MmaMainloop
from ...parts.precision import Precision
from .. import conv_cost, cost, general_menu
from ..symbols import maximum, minimum
from ..tables import Size

WIDTHS = {32: 32, 64: 64, 128: 128, 192: 192, 256: 256, 384: 192, 512: 128}
"""Of the hidden values, and of a pass. ptxas needs room for both at once: in 16 bits, up to 192 registers."""
COLUMNS = 32, 64, 128
"""Of the second product's tile."""


class Choice(NamedTuple):
    first: WgmmaConfig
    """For 16-bit operands."""
    hidden: int
    columns: int


def choices(convolves: bool) -> list[Choice]:
    """Narrowest first. The second product's accumulator takes up to 64 registers."""
    every = (Choice(first, x, columns) for x in WIDTHS for first in _firsts(x, convolves) for columns in COLUMNS)
    return [x for x in every if x.first.rows * x.columns <= 64 * WARPGROUP]


def _firsts(hidden: int, convolves: bool) -> Iterator[WgmmaConfig]:
    n = WIDTHS[hidden]
    # Every tile reads all the weights, so wide ones are shared by two.
    yield WgmmaConfig((128, n, 64), 2, Cluster(2 if hidden > 128 else 1))
    yield WgmmaConfig((64, n, 64), 1)
    if hidden <= 64:  # one block's stores run under the other's MMAs
        yield WgmmaConfig((128, n, 64), 1, blocks_per_sm=2)
    if convolves and hidden <= 128:
        yield HaloConfig((256 if hidden <= 64 else 128, n, 192), 2, staging=2 if hidden <= 64 else 1)


def seconds(
    config: ChainConfig[WgmmaConfig], first: cost.Work, second: cost.Work, card: cost.Card, traffic: float, waits: bool
) -> float:
    """`traffic` is what the second epilogue reads, and `waits` says that nothing prefetches it."""
    if first.m * first.batches == 0:
        return 0.0
    rates, model = conv_cost.model(second) if any(first.walked) else (cost.RATES, cost.Step)
    (tile_m, tile_n, tile_k), (_, tile_p, depth), cluster = config.first.tile, config.second.tile, config.first.cluster
    tiles, across = ceil_div(first.m, tile_m * cluster.m) * cluster.m * first.batches, ceil_div(second.n, tile_p)
    sms = maximum(card.sms // cluster.size, 1) * cluster.size
    waves, busy_sms = ceil_div(tiles, sms), minimum(tiles, sms)

    steps0, steps1 = config.passes * ceil_div(first.k, tile_k), across * (config.hidden // depth)
    step0 = model(config.first, first, card, rates, tiles * steps0)
    step1 = cost.Step(config.second, second._replace(distinct=(0.0, 1.0)), card, rates, tiles * steps1)
    multiplying = steps0 * step0.time(busy_sms) + steps1 * step1.time(busy_sms)
    rounding = config.passes * config.first.rows // 64 * ceil_div(tile_n, 64) * cost.RATES.fragment
    finishing = rounding + across * (cost.epilogue_time(config.second, second, rates) + waits * cost.RATES.latency)
    busy = waves * (multiplying + finishing)
    if config.first.blocks_per_sm:  # as in ping-pong
        busy = waves * (maximum(multiplying, (multiplying + finishing) / 2) + rates.exposed * finishing)
        busy += (1 - rates.exposed) * finishing
    busy += waves * cost.RATES.latency / (config.first.blocks_per_sm or 1)  # each tile's waits, which nothing covers

    read = first.m * first.k * first.distinct[0] + first.n * (first.k + second.n)
    moved = (read * first.itemsizes[0] + second.m * second.n * second.out_itemsize) * first.batches + traffic
    fixed = rates.launch + rates.cluster * (cluster.size > 1)
    return (fixed + cost.slowest(busy, moved / card.bandwidth / cost.EFFICIENCY, sharpness=5)) / 1e9


def mma_configs(precision: Precision, itemsize: int) -> list[ChainConfig[GeneralConfig]]:
    """Narrowest first. Warps lie one below another, as each needs whole rows. A step must have two slices of K."""

    def config(hidden: int, columns: int, warps: int, blocks_per_sm: int) -> ChainConfig[GeneralConfig]:
        tile = 128, min(hidden, 128), 64 // itemsize
        return for_mma(GeneralConfig(precision, MmaMainloop, tile, (warps, 1), 4, blocks_per_sm), hidden, columns)

    menu = config(32, 64, 4, 2), config(64, 64, 4, 2), config(128, 64, 8, 1), config(256, 32, 8, 1)
    return [x for x in menu if x.hidden * itemsize >= 64]


def mma_seconds(config: ChainConfig[GeneralConfig], size: Size, p: int, itemsize: int, card: cost.Card) -> float:
    """As two products with the first one's tiles, of which the second reads no A."""
    (m, n, k, batches), first = size, config.first
    each = (general_menu.seconds(first, m, first.tile[1], depth * config.passes, batches, card.sms) for depth in (k, p))
    return sum(each) + (m * k + n * (k + p)) * batches * itemsize / card.bandwidth / 1e9
