"""How long a configuration of the wgmma GEMM should take, from a model of the hardware.

The model knows no shapes. `python -m benchmarks.calibration` fits its rates to timings on random sizes.
It never branches on a size, as exported code gets it by running it on symbols.
"""

from collections.abc import Callable
from math import prod
from typing import Literal, NamedTuple

from ..kernels.wgmma_config import WgmmaConfig
from ..lang import ceil_div
from ..parts import ParallelSplitKScheduler, PingPong, SplitKScheduler, StreamKScheduler
from ..parts.parallel_split_k import MAX_PLANES
from ..parts.split_k import MAX_SPLITS, MIN_STEPS
from ..parts.stores import LEAST_TRANSPOSED
from .symbols import gcd, log2, maximum, minimum, where

_LINE = 128
_L2_BYTES = 30e6
"""What stays there, as each half keeps its own copy of much."""


class Card(NamedTuple):
    sms: int
    """That the kernel may use."""
    bandwidth: float
    """Of its memory, in bytes to the nanosecond."""


H100 = Card(132, 3352.0)
"""Host arrays get the kernel that this would, so that the simulator checks what will really run."""


class Work(NamedTuple):
    """A problem as the kernel will see it."""

    m: int
    n: int
    k: int
    batches: int
    products: int
    modes: tuple[int, int]
    """The contiguous ones of A and of B: 1 for K."""
    pitches: tuple[int, int]
    """Of A's lines and of B's, in bytes."""
    itemsizes: tuple[float, float]
    """Of A's elements and of B's, in bytes."""
    out_itemsize: float
    """Of all that the epilogue stores for one element."""
    store: Literal["tma", "columns", "rows", "direct"]
    ragged: tuple[bool, bool] = (False, False)
    """Whether groups lie along M, and along N. A tile's spare rows are then the next group's, and not zeros."""
    copied: tuple[bool, bool] = (False, False)
    """Whether A and B come by cp.async."""
    distinct: tuple[float, float] = (1.0, 1.0)
    """The share of A's elements and of B's that come from memory. A convolution's patches repeat the others."""
    strips: tuple[int, int] = (_LINE, _LINE)
    """The most bytes of a line that TMA can move at once."""
    walked: tuple[bool, bool] = (False, False)
    """Whether A and B come in im2col mode."""
    is_unfolded: bool = False
    """Whether the output is."""


class Rates(NamedTuple):
    """Times are in nanoseconds, and rates in bytes or multiply-adds to the nanosecond, of one SM unless they say so."""

    # The tensor cores, and the power that limits them.
    macs: float = 4560.0
    throttle: float = 0.486
    """How much longer an MMA takes when every SM is multiplying."""
    traffic: float = 0.00493
    """Moving data draws power too, and so costs this share of its time even while it is hidden."""
    shared: float = 513.0
    converter: float = 90.0
    conversion: float = 60.0
    """In each step. These two are from timings of tf32, as bf16 has no converter."""

    # TMA, for each row of 128 bytes.
    row: float = 0.163
    second_line: float = 0.2
    """More, for one that straddles two cache lines."""
    odd_sector: float = 2.16
    """More again, where rows start in the middle of a sector."""
    fill: float = 1.52
    """For one that lies beyond an edge."""
    multicast_fill: float = 1.3
    stalling_fill: float = 1.91
    """What a fill keeps the loads behind it from memory."""
    copy: float = 3.5
    """For one that comes by cp.async. It is from timings of gathers, which the random sizes lack."""

    # The memory system.
    latency: float = 990.0
    """Of a load, which the stages in flight must cover."""
    l2_of_all: float = 12300.0
    straddling: float = 0.391
    """The further traffic of rows that are not whole lines."""
    contention: float = 0.252
    """What each doubling of its readers adds to the cost of a line that is still on its way."""
    pairing: float = 0.438
    """Two SMs share a path to memory, so beyond half of them, the idle ones' share is partly lost."""

    # Once in a tile.
    fragment: float = 30.3
    tma_store: float = 64.5
    row_store: float = 14.0
    """From timings of unaligned outputs, which the random sizes lack."""
    direct_store: float = 27.0
    exposed: float = 0.4
    """The share of an epilogue that ping-pong does not hide."""
    flag: float = 1980.0
    exchange: float = 92.4
    staggered: float = 0.1
    """The share of stream-K's loads that miss L2 when the operands are large, as its clusters are out of step."""
    missing: float = 0.5
    """What such a miss draws in power, against an MMA."""
    handover: float = 104.0
    mailbox: float = 45.4

    # Once in a call.
    launch: float = 1640.0
    cluster: float = 242.0
    second_kernel: float = 2350.0
    planes_of_all: float = 4210.0


RATES = Rates()
EFFICIENCY = 0.94
"""The share of its bandwidth that memory reaches."""


def most_planes(steps: int) -> int:
    """Adding up more pays only if each has had many steps, as in a filter's gradient."""
    return maximum(MAX_PLANES, steps // 16)


def planes(config: WgmmaConfig, work: Work, sms: int) -> int:
    """The ranges of K in a parallel split: as many as fill the card."""
    down, across = patches_over(config, work)
    room = sms // config.cluster.size // maximum(down * across * work.batches, 1)
    steps = ceil_div(work.k, config.tile[2])
    return maximum(minimum(room, steps // MIN_STEPS, most_planes(steps)), 1)


def seconds(
    config: WgmmaConfig, work: Work, card: Card, rates: Rates = RATES, model: "Callable[..., Step] | None" = None
) -> float:
    """Tiles come in waves, and the last waves may be split along K. Memory bounds the whole."""
    if work.m * work.n * work.batches == 0:
        return 0.0
    (tile_m, tile_n, tile_k), cluster, scheduler = config.tile, config.cluster, config.scheduler
    (down, across), steps = patches_over(config, work), ceil_div(maximum(ceil_div(work.k, tile_k), 1), cluster.k)
    patches, outputs = down * across * work.batches, work.m * work.n * work.batches
    per_k = (
        work.m * work.itemsizes[0] * work.distinct[0] + work.n * work.products * work.itemsizes[1] * work.distinct[1]
    )
    moved = per_k * work.k * work.batches + outputs * work.out_itemsize
    fixed = rates.launch + rates.cluster * (cluster.size > 1)
    if scheduler is ParallelSplitKScheduler:
        splits = planes(config, work, card.sms)
        patches, steps, work = (
            patches * splits,
            ceil_div(steps, splits),
            work._replace(out_itemsize=4, store="tma"),
        )
        fixed += rates.second_kernel + 4 * outputs * work.products * splits / rates.planes_of_all

    # A cluster must lie in one group of SMs, and large ones leave some of each group over.
    blocks = (card.sms if cluster.size <= 2 else card.sms * 10 // 11) * (config.blocks_per_sm or 1)
    clusters = maximum(blocks // cluster.size, 1)
    (waves, left), share = divmod(patches, clusters), steps
    is_uneven = left > 0
    if scheduler is SplitKScheduler:
        splits = maximum(minimum(clusters // maximum(left, 1), steps // MIN_STEPS, MAX_SPLITS), 1)
        share = where(is_uneven, ceil_div(steps, splits), steps)
    elif scheduler is StreamKScheduler:
        joining = is_uneven & (waves > 0)
        waves, left = waves - joining, left + clusters * joining
        share = maximum(ceil_div(left * steps, clusters), ceil_div(steps, MAX_SPLITS), minimum(steps, MIN_STEPS))
        share = where(is_uneven, share, steps)

    step = (model or Step)(config, work, card, rates, patches * cluster.size * steps)
    epilogue = epilogue_time(config, work, rates) + step.start
    full = steps * step.time(clusters * cluster.size)
    if config.team is PingPong:
        busy = waves * (maximum(full, (full + epilogue) / 2) + rates.exposed * epilogue) + epilogue
    else:
        busy = waves * (full + epilogue) + is_uneven * epilogue
    missed = rates.staggered * moved**2 / (moved**2 + _L2_BYTES**2) if scheduler is StreamKScheduler else 0.0
    busy += is_uneven * share * step.time(left * steps / share * cluster.size, missed)
    if issubclass(scheduler, SplitKScheduler):
        exchange = rates.flag + maximum(ceil_div(steps, share), 2) * 4 * tile_m * tile_n / rates.exchange
        busy += where(share > steps, exchange + epilogue, where(share < steps, exchange, 0.0))
    return (fixed + slowest(busy, moved / card.bandwidth / EFFICIENCY, sharpness=5)) / 1e9


def patches_over(config: WgmmaConfig, work: Work) -> tuple[int, int]:
    rows, columns = config.tile[0] * config.cluster.m, config.columns(work.products) * config.cluster.n
    return ceil_div(work.m, rows), ceil_div(work.n, columns)


def epilogue_time(config: WgmmaConfig, work: Work, rates: Rates) -> float:
    (tile_m, tile_n, _), columns, others = config.tile, config.columns(work.products), config.cluster.k - 1
    width = config.fragment_widths(work.products)[0]
    store = (
        work.store if work.store != "columns" else "tma" if config.staging and width >= LEAST_TRANSPOSED else "direct"
    )
    # A narrow fragment's unaligned rows fill few whole sectors.
    rate = {"tma": rates.tma_store, "rows": rates.row_store * (width / 64) ** 0.7, "direct": rates.direct_store}
    fragments, storing = config.rows // 64 * columns // width, work.out_itemsize * tile_m * columns / rate[store]
    gathering = rates.handover + others * 4 * tile_m * tile_n / rates.mailbox if others else 0
    return float(fragments * rates.fragment + storing + gathering)


class Step:
    """One stage takes as long as the slowest of the tensor cores, shared memory, TMA, L2 and memory."""

    start = 0.0
    """What a tile's first step takes more."""

    def __init__(self, config: WgmmaConfig, work: Work, card: Card, rates: Rates, count: int) -> None:
        """`count` is how many there are, in all blocks."""
        (tile_m, tile_n, tile_k), cluster, precision = config.tile, config.cluster, config.precision
        (down, across), n, (a_size, b_size) = patches_over(config, work), work.n * work.products, work.itemsizes
        self.card, self.rates = card, rates
        depth = tile_k * (precision.operand.itemsize if precision.operand else a_size) * len(precision.products)
        self.multiplying = tile_m * tile_n * depth / 2 / rates.macs
        self.converting = config.converted_bytes / rates.converter + rates.conversion * config.converts
        # Every 64 rows of A read all of B again, and the loads write both.
        loaded = (config.loaded_rows[0] * a_size + config.loaded_rows[1] * b_size) * tile_k
        self.sharing = (tile_m // 64 * (64 + tile_n) * depth + loaded) / rates.shared
        self.waiting = rates.latency / (config.stages - 1)
        # Zeros beyond an edge draw no power.
        shares = work.m / (down * cluster.m * tile_m), n / (across * cluster.n * tile_n)
        self.useful = prod(1.0 if is_ragged else share for share, is_ragged in zip(shares, work.ragged, strict=True))

        inside = at_an_edge = self.fetched = self.fresh = self.stalled = 0.0
        sides = (tile_m, work.m, down * cluster.m, cluster.n, across), (tile_n, n, across * cluster.n, cluster.m, down)
        for i, (rows, extent, tiles, sharers, readers) in enumerate(sides):
            mode, size, sharers = work.modes[i], work.itemsizes[i], 1 if work.copied[i] else sharers
            reach = tiles * rows if work.ragged[i] else extent
            aligned, outside = gcd(work.pitches[i], _LINE), tiles * rows - reach
            own, lines = rows / sharers, tile_k * size / _LINE * (config.loaded_rows[i] / rows)
            # MN-major rows that do not fill a line make narrow strips, and TMA moves a strip's row at a time.
            strips = _LINE // (work.strips[i] if mode == 1 else gcd(int(rows * size), work.strips[i]))
            row = strips * (rates.row + rates.second_line * (1 - aligned / _LINE) + rates.odd_sector * (aligned < 32))
            row = rates.copy if work.copied[i] else row
            inside += minimum(rows, reach) / sharers * row * lines
            at_an_edge += (maximum(own - outside, 0) * row + minimum(outside, own) * rates.fill) * lines
            at_an_edge += (sharers > 1) * outside / tiles * rates.multicast_fill * lines
            self.stalled += outside / tiles / sharers * rates.stalling_fill * lines
            self.fetched += minimum(rows, reach) / sharers * lines * _LINE * (1 + rates.straddling * (aligned < _LINE))
            self.fresh += (
                extent
                * work.k
                * work.batches
                * size
                * work.distinct[i]
                * (1 + rates.contention * log2(readers))
                / count
            )
        self.issuing = maximum(inside, at_an_edge)

    def time(self, busy_sms: float, missed: float = 0.0) -> float:
        rates, sms = self.rates, self.card.sms
        from_l2 = self.fetched * busy_sms / rates.l2_of_all
        throttled = self.multiplying * rates.throttle * busy_sms / sms * self.useful + rates.traffic * (
            from_l2 + self.sharing
        )
        crowd = busy_sms + rates.pairing * (sms - busy_sms) * (2 * busy_sms > sms)
        from_memory = (self.fresh + missed * self.fetched) * crowd / self.card.bandwidth / EFFICIENCY + self.stalled
        computing = self.multiplying * (1 + rates.missing * missed) + throttled + self.converting
        return slowest(computing, self.sharing, self.issuing, from_l2, from_memory, self.waiting, sharpness=4)


def slowest(*times: float, sharpness: int) -> float:
    """A rounded maximum: two limits that are close hold each other up."""
    rounded: float = sum([time**sharpness for time in times]) ** (1 / sharpness)
    return rounded


def simulated_seconds(m: int, n: int, k: int, batches: int) -> float:
    """On one core of a server. Whole tiles are simulated, however little of them is used."""
    outputs = ceil_div(m, 64) * ceil_div(n, 64) * 64 * 64 * batches
    return float(outputs * (ceil_div(k, 64) * 64 * 1e-8 + 2e-6))
