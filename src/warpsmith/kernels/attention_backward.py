"""The gradients of attention on Hopper. Each kernel recomputes the weights, and sums in registers what it owns.

One launch has tiles of queries, and gives their gradient. Another has tiles of keys, and gives theirs and the values'.
That takes seven products where atomic additions would need five, and gives the same bits on every run.
"""

from collections.abc import Iterator
from math import e, log2

from ..dtypes import f32, u32
from ..lang import (
    Tensor,
    Value,
    Variable,
    elect_one,
    join,
    lane_index,
    launch,
    loop,
    math,
    on_host,
    registers,
    role,
    wait_for_previous_kernel,
    warp_index,
    wgmma,
    when,
    where,
)
from ..layout import Layout
from ..parts import Pipeline, Slot, Staging
from ..parts.attention import (
    AttentionScheduler,
    KeyLoader,
    QueryLoader,
    Results,
    Scores,
    Scoring,
    Sequences,
    StatisticsLoader,
    Turns,
    Work,
)
from ..parts.region import WARP_ROWS, Index, column_offset
from ..parts.rows import spread
from .attention_config import BackwardConfig


def attention_backward(
    config: BackwardConfig,
    own: Tensor,
    own_second: Tensor,
    other: Tensor,
    other_second: Tensor,
    statistics: Tensor,
    sequences: Sequences,
    scoring: Scoring,
    d_own: Tensor | None,
    d_values: Tensor | None,
) -> None:
    """The rows are `own`'s, and steps run through the `other`'s. Queries come with the result's gradient as their
    second, and keys with the values. By key, `sequences` and `scoring` are transposed, and one result may be None.
    """
    tiling, staging = config.tiling, Staging(1)
    scheduler = AttentionScheduler(tiling, sequences, own, other.shape[0], (own if config.by_key else other).shape[2])
    launch(blocks=scheduler.blocks)
    held = [QueryLoader(x, size, tiling) for x, size in zip((own, own_second), config.sizes, strict=True)]
    streamed = [
        KeyLoader(x, size, tiling, None, True) for x, size in zip((other, other_second), config.sizes, strict=True)
    ]
    columns = [StatisticsLoader(statistics, tiling.keys)] if config.by_key else []
    turns = Turns(config.consumers if config.takes_turns else 1)
    rows_ring = Pipeline(config.stages[0], held, config.consumers)
    loaders: list[KeyLoader | StatisticsLoader] = [*streamed, *columns]
    ring = Pipeline(config.stages[1], loaders, config.consumers, by_warp=config.by_key)

    def each_head(work: Work) -> Iterator[Work]:
        """By key, the steps go round once for each head of queries that shares the keys."""
        group = on_host(other.shape[2] // own.shape[2])
        for head in loop(work.head * group, (work.head + 1) * group) if config.by_key else [None]:
            yield work if head is None else work._replace(head=head, head_end=head + 1, kv_head=head)

    with role("producer", warps=4, registers=config.producer_registers), when(warp_index() == 0):
        wait_for_previous_kernel()
        for work in scheduler.works():
            with when(elect_one()):
                with rows_ring.fill() as slot:
                    for rows_loader in held:
                        rows_loader.load(work, slot)
                for turn in each_head(work):
                    for step in loop(work.steps):
                        with ring.fill() as slot:
                            for loader in loaders:
                                loader.load(turn, streamed[0].corners(turn, step), slot)

    with role("consumer", warps=4 * config.consumers, registers=config.consumer_registers) as warps:
        consumer, first_row = (warp_index() - warps.start) // 4, (warp_index() - warps.start) * WARP_ROWS
        turns.join(consumer)
        wait_for_previous_kernel()
        with staging.held_by(warps):
            for work in scheduler.works():
                rows = list(work.lane_rows(tiling, first_row))
                sums = _Sums(config, streamed, turns, wanted=(bool(d_own), bool(d_values)))
                of_queries = (
                    _ByColumn(columns[0], scoring) if columns else _ByRow(statistics, scoring, rows, work.batch)
                )
                with rows_ring.take() as own_slot:
                    operands = [own_slot.tiles[x].tile((wgmma.ROWS, x.size), (consumer, 0)) for x in held]
                for turn in each_head(work):
                    mask = Scores(tiling, sequences, scoring, turn, first_row)
                    for step in loop(work.steps):
                        with ring.take() as slot:
                            sums.add(operands, slot, of_queries, mask, step)
                            ring.release(slot.stage)
                rows_ring.release(own_slot.stage)

                in_use = join(position < work.end_in_use for position, _, _ in rows)
                factors = scoring.scale, scoring.dropout.gain if scoring.dropout else 1.0
                for result, total, factor in zip((d_own, d_values), sums.totals, factors, strict=True):
                    if result and total is not None:
                        kept = where(spread(in_use, total), total, 0.0) if sequences.q_lengths else total
                        Results(tiling, result, None, staging).store(work, first_row, kept * factor)


class _ByRow:
    """The statistics of a tile of queries. A call gives the first or the second for each of a step's scores."""

    def __init__(
        self, statistics: Tensor, scoring: Scoring, rows: list[tuple[Value, Value, Value]], batch: Index
    ) -> None:
        first = 2 * scoring.scales_first
        self.loaded = join(
            statistics.load((position, first, head, batch), 2, exists) for position, head, exists in rows
        )

    def __call__(self, which: int, slot: Slot, scores: Value) -> Value:
        return spread(self.loaded[which::2], scores)


class _ByColumn:
    """The same for a step's queries."""

    def __init__(self, loader: StatisticsLoader, scoring: Scoring) -> None:
        self.loader, self.first = loader, 2 * scoring.scales_first

    def __call__(self, which: int, slot: Slot, scores: Value) -> Value:
        own = slot.tiles[self.loader].at_offset(lane_index() % 4 * 8 + self.first + which)
        loaded = join(own[column_offset(j), 0] for j in range(len(scores) // 2))
        return loaded.view(Layout((2, 2, len(scores) // 4), (1, 0, 2)))


class _Sums:
    """A warpgroup's 64 rows of each gradient that is `wanted`."""

    def __init__(
        self, config: BackwardConfig, streamed: list[KeyLoader], turns: Turns, wanted: tuple[bool, bool]
    ) -> None:
        self.config, self.streamed, self.turns = config, streamed, turns
        self.totals = [
            registers(f32, size // 2, fill=0.0) if x else None for size, x in zip(config.sizes, wanted, strict=True)
        ]

    def add(self, own: list[Tensor], slot: Slot, statistic: _ByRow | _ByColumn, mask: Scores, step: Value) -> None:
        """One step. The weights are worked out under the product that gives their gradient."""
        count, (d_own, d_values), dropout = self.config.tiling.keys // 2, self.totals, mask.scoring.dropout
        tiles, scores, gradients = [slot.tiles[x] for x in self.streamed], registers(f32, count), registers(f32, count)
        with self.turns.taken():
            for product, a, b in list(zip((scores, gradients), own, tiles, strict=True))[: 1 + (d_own is not None)]:
                wgmma.fence()
                wgmma.mma(product, a, b, keep=False)
                wgmma.commit()
        lse = statistic(0, slot, scores)
        wgmma.wait(pending=int(d_own is not None))
        mask.prepare(scores, step)
        exponents = (scores - lse) * log2(e) if mask.scoring.scales_first else scores * (mask.scale * log2(e)) - lse
        weights, dropped = math.exp2(exponents), mask.dropping(step)
        if d_values is not None and self.config.sums_values_first:
            self._accumulate(d_values, dropped(weights), 1, tiles)
        if d_own is not None:
            common = statistic(1, slot, scores)
            wgmma.wait(pending=int(d_values is not None and self.config.sums_values_first))
            d_weights = dropped(gradients) * dropout.gain if dropout else gradients
            self._accumulate(d_own, weights * (d_weights - common), 0, tiles)
        if d_values is not None and not self.config.sums_values_first:
            self._accumulate(d_values, dropped(weights), 1, tiles)
        wgmma.wait()

    def _accumulate(self, total: Variable, factors: Value, which: int, tiles: list[Tensor]) -> None:
        loader = self.streamed[which]
        fragments = wgmma.settled(factors.to(loader.dtype).reinterpret(u32))
        wgmma.fence()
        wgmma.mma(total, fragments.reinterpret(loader.dtype), loader.turned(tiles[which]))
        wgmma.commit()
