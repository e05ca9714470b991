"""The gradients of attention on Hopper. Each kernel recomputes the weights, and sums in registers what it owns.

One launch has tiles of queries, and gives their gradient. Another has tiles of keys, and gives theirs and the values'.
That takes seven products where atomic additions would need five, and gives the same bits on every run.
"""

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
    registers,
    role,
    wait_for_previous_kernel,
    warp_index,
    wgmma,
    when,
)
from ..parts import Pipeline, Slot, Staging
from ..parts.attention import (
    AttentionScheduler,
    KeyLoader,
    QueryLoader,
    Scores,
    Scoring,
    Sequences,
    StatisticsLoader,
    Turns,
)
from ..parts.attention.gradients import (
    COMMON,
    LSE,
    Excess,
    Gradients,
    Statistics,
    Weights,
    by_row,
    each_head,
    place_of,
)
from ..parts.region import WARP_ROWS, column_offset, down_columns
from .attention_config import WgmmaBackwardConfig


def wgmma_attention_backward(
    config: WgmmaBackwardConfig,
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
    results = Gradients(tiling, sequences, scoring, (d_own, d_values), staging)
    turns = Turns(config.consumers if config.takes_turns else 1)
    rows_ring = Pipeline(config.stages[0], held, config.consumers)
    loaders: list[KeyLoader | StatisticsLoader] = [*streamed, *columns]
    ring = Pipeline(config.stages[1], loaders, config.consumers, by_warp=config.by_key)

    with role("producer", warps=4, registers=config.producer_registers), when(warp_index() == 0):
        wait_for_previous_kernel()
        for work in scheduler.works():
            with when(elect_one()):
                with rows_ring.fill() as slot:
                    for rows_loader in held:
                        rows_loader.load(work, slot)
                for turn in each_head(work, own, other, config.by_key):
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
                sums = _Sums(config, streamed, turns, results.zeros(config.sizes), Excess(scoring))
                of_rows = None if columns else by_row(statistics, scoring, rows, work.batch)
                with rows_ring.take() as own_slot:
                    operands = [own_slot.tiles[x].tile((wgmma.ROWS, x.size), (consumer, 0)) for x in held]
                for turn in each_head(work, own, other, config.by_key):
                    mask = Scores(tiling, sequences, scoring, turn, first_row)
                    for step in loop(work.steps):
                        with ring.take() as slot:
                            sums.add(operands, slot, of_rows or _by_column(columns[0], scoring, slot), mask, step)
                            ring.release(slot.stage)
                rows_ring.release(own_slot.stage)
                sums.excess.settle(statistics, rows, work.batch, sums.totals[0])
                results.store(work, first_row, rows, sums.totals)


def _by_column(loader: StatisticsLoader, scoring: Scoring, slot: Slot) -> Statistics:
    """Those of a step's queries, which came with them."""

    def statistic(which: int, scores: Value) -> Value:
        own = slot.tiles[loader].at_offset(lane_index() % 4 * 8 + place_of(which, scoring))
        loaded = join(own[column_offset(j), 0] for j in range(len(scores) // 2))
        return down_columns(loaded)

    return statistic


class _Sums:
    """A warpgroup's 64 rows of each gradient that is wanted."""

    def __init__(
        self,
        config: WgmmaBackwardConfig,
        streamed: list[KeyLoader],
        turns: Turns,
        totals: list[Variable | None],
        excess: Excess,
    ) -> None:
        self.config, self.streamed, self.turns, self.totals, self.excess = config, streamed, turns, totals, excess

    def add(self, own: list[Tensor], slot: Slot, statistic: Statistics, mask: Scores, step: Value) -> None:
        """One step. The weights are worked out under the product that gives their gradient."""
        count, (d_own, d_values) = self.config.tiling.keys // 2, self.totals
        tiles, scores, gradients = [slot.tiles[x] for x in self.streamed], registers(f32, count), registers(f32, count)
        with self.turns.taken():
            for product, a, b in list(zip((scores, gradients), own, tiles, strict=True))[: 1 + (d_own is not None)]:
                wgmma.fence()
                wgmma.mma(product, a, b, keep=False)
                wgmma.commit()
        lse = statistic(LSE, scores)
        wgmma.wait(pending=int(d_own is not None))
        weights = Weights(mask, scores, lse, step, statistic if self.config.by_key else None)
        self.excess.add(weights.weights)
        if d_values is not None and self.config.sums_values_first:
            self._accumulate(d_values, weights.kept(), 1, tiles)
        if d_own is not None:
            common = statistic(COMMON, scores)
            wgmma.wait(pending=int(d_values is not None and self.config.sums_values_first))
            self._accumulate(d_own, weights.pulled_back(gradients, common), 0, tiles)
        if d_values is not None and not self.config.sums_values_first:
            self._accumulate(d_values, weights.kept(), 1, tiles)
        wgmma.wait()

    def _accumulate(self, total: Variable, factors: Value, which: int, tiles: list[Tensor]) -> None:
        loader = self.streamed[which]
        fragments = wgmma.settled(factors.to(loader.dtype).reinterpret(u32))
        wgmma.fence()
        wgmma.mma(total, fragments.reinterpret(loader.dtype), loader.turned(tiles[which]))
        wgmma.commit()
