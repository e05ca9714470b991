"""The gradients of attention on Hopper. Each kernel recomputes the weights, and sums in registers what it owns.

One launch has tiles of queries, and gives their gradient. Another has tiles of keys, and gives theirs and the values'.
That takes seven products where atomic additions would need five, and gives the same bits on every run.
"""

from collections.abc import Iterator
from math import e, inf, log2

from ..dtypes import f32, u32
from ..lang import (
    Divisor,
    Tensor,
    Value,
    Variable,
    block_index,
    ceil_div,
    elect_one,
    join,
    lane_index,
    launch,
    loop,
    math,
    on_host,
    registers,
    role,
    shuffle_xor,
    thread_index,
    variable,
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
from ..parts.attention.softmax import spread
from ..parts.region import WARP_ROWS, column_offset
from .attention_config import BackwardConfig

_THREADS, _ACROSS, _RUN = 256, 8, 8


def attention_statistics(out: Tensor, d_out: Tensor, lse: Tensor, d_lse: Tensor | None, statistics: Tensor) -> None:
    """Four numbers for each query: its log-sum-exp in base 2 and in base e, each followed by what its weights'
    gradients have in common. Rows must be aligned, with zeros up to a multiple of eight elements."""
    positions, size, heads, batches = out.shape
    down, deep = Divisor(positions), Divisor(heads)
    launch(blocks=ceil_div(positions * heads * batches, _THREADS // _ACROSS), threads=_THREADS)
    wait_for_previous_kernel()
    rest, position = divmod(block_index() * (_THREADS // _ACROSS) + thread_index() // _ACROSS, down)
    (batch, head), total = divmod(rest, deep), variable(0.0)
    for first in loop(thread_index() % _ACROSS * _RUN, where(batch < batches, size, 0), _ACROSS * _RUN):
        a, b = (x.load((position, first, head, batch), _RUN).to(f32) for x in (out, d_out))
        total += sum(a * b)
    for mask in (1, 2, 4):
        total += shuffle_xor(total, mask)
    with when((batch < batches) & (thread_index() % _ACROSS == 0)):
        own = lse[position, head, batch]
        own, common = where(own == -inf, 0.0, own), total - d_lse[position, head, batch] if d_lse else total.get()
        statistics.store((position, 0, head, batch), join([own * log2(e), common, own, common]))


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
    turns = Turns(config.consumers if config.turns else 1)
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
                rows = [work.row(tiling, first_row + lane_index() // 4 + down) for down in (0, 8)]
                sums = _Sums(config, streamed, scoring, wanted=(bool(d_own), bool(d_values)))
                if not config.by_key:
                    sums.of_rows(
                        join(statistics.load((at, sums.base, head, work.batch), 2, exists) for at, head, exists in rows)
                    )
                with rows_ring.take() as own_slot:
                    operands = [own_slot.tiles[x].tile((wgmma.ROWS, x.size), (consumer, 0)) for x in held]
                for turn in each_head(work):
                    mask = Scores(tiling, sequences, scoring, turn, first_row)
                    for step in loop(work.steps):
                        with ring.take() as slot:
                            sums.add(operands, slot, columns, mask, step, turns)
                            ring.release(slot.stage)
                rows_ring.release(own_slot.stage)
                in_use = join(position < work.end_in_use for position, _, _ in rows)
                for result, total, factor in zip(
                    (d_own, d_values), sums.totals, (scoring.scale, sums.gain), strict=True
                ):
                    if result and total is not None:
                        values = (
                            where(spread(in_use, total), total * factor, 0.0) if sequences.q_lengths else total * factor
                        )
                        Results(tiling, result, None, staging).store(work, first_row, values)


class _Sums:
    """A warpgroup's 64 rows of each gradient that is `wanted`."""

    def __init__(
        self, config: BackwardConfig, streamed: list[KeyLoader], scoring: Scoring, wanted: tuple[bool, bool]
    ) -> None:
        self.config, self.streamed, self.scoring, self.base = config, streamed, scoring, 2 * scoring.scales_first
        self.gain = scoring.dropout.gain if scoring.dropout else 1.0
        self.totals: list[Variable | None] = [
            registers(f32, size // 2, fill=0.0) if is_wanted else None
            for size, is_wanted in zip(config.sizes, wanted, strict=True)
        ]

    def of_rows(self, statistics: Value) -> None:
        self.statistics = statistics

    def add(
        self, own: list[Tensor], slot: Slot, columns: list[StatisticsLoader], mask: Scores, step: Value, turns: Turns
    ) -> None:
        """One step. The weights are worked out under the product that gives their gradient."""
        count, (d_own, d_values) = self.config.tiling.keys // 2, self.totals
        tiles, scores, gradients = [slot.tiles[x] for x in self.streamed], registers(f32, count), registers(f32, count)
        with turns.taken():
            for product, a, b in list(zip((scores, gradients), own, tiles, strict=True))[: 1 + (d_own is not None)]:
                wgmma.fence()
                wgmma.mma(product, a, b, keep=False)
                wgmma.commit()
        lse = self._statistic(0, slot, columns, scores)
        wgmma.wait(pending=int(d_own is not None))
        mask.prepare(scores, step)
        weights = math.exp2((scores - lse) * log2(e) if self.base else scores * (mask.scale * log2(e)) - lse)
        dropped = mask.dropping(step)
        if d_values is not None and self.config.early:
            self._accumulate(d_values, dropped(weights), 1, tiles)
        if d_own is not None:
            common = self._statistic(1, slot, columns, scores)
            wgmma.wait(pending=int(d_values is not None and self.config.early))
            self._accumulate(d_own, weights * (dropped(gradients) * self.gain - common), 0, tiles)
        if d_values is not None and not self.config.early:
            self._accumulate(d_values, dropped(weights), 1, tiles)
        wgmma.wait()

    def _statistic(self, which: int, slot: Slot, columns: list[StatisticsLoader], like: Value) -> Value:
        """For each of those scores."""
        if not columns:
            return spread(self.statistics[which::2], like)
        own = slot.tiles[columns[0]].at_offset(lane_index() % 4 * 8 + self.base + which)
        loaded = join(own[column_offset(j), 0] for j in range(len(like) // 2))
        return loaded.view(Layout((2, 2, len(like) // 4), (1, 0, 2)))

    def _accumulate(self, total: Variable, factors: Value, which: int, tiles: list[Tensor]) -> None:
        loader = self.streamed[which]
        fragments = wgmma.settled(factors.to(loader.dtype).reinterpret(u32))
        wgmma.fence()
        wgmma.mma(total, fragments.reinterpret(loader.dtype), loader.turned(tiles[which]))
        wgmma.commit()
