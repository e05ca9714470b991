"""The gradients of attention by mma.sync, from sm_80 on. As on Hopper, it runs by query and then by key.

A warp's sums take most of its registers, so its own rows stay in shared memory and are read again in each step.
"""

from ..lang import Tensor, launch, sync_block, wait_for_previous_kernel, warp_index
from ..parts import FragmentReader
from ..parts.attention import AttentionScheduler, Copier, KeyCopier, KeyRing, Scores, Scoring, Sequences
from ..parts.attention.gradients import COMMON, LSE, Excess, Gradients, Weights, by_column, by_row, each_head
from ..parts.attention.products import DEPTH, DotProducts, multiply
from ..parts.region import WARP_ROWS
from .attention_config import AttentionConfig


def mma_attention_backward(
    config: AttentionConfig,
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
    """Its arguments are as in `wgmma_attention_backward`."""
    tiling, sizes, threads, by_key = config.tiling, config.sizes, config.threads, scoring.by_key
    scheduler = AttentionScheduler(tiling, sequences, own, other.shape[0], (own if by_key else other).shape[2])
    launch(blocks=scheduler.blocks, threads=threads, blocks_per_sm=1)
    # The values' gradient alone needs none of the weights'.
    held = [Copier(x, tiling.rows, size) for x, size in zip((own, own_second), sizes, strict=True)][: 1 + bool(d_own)]
    streamed = [KeyCopier(x, size, tiling, None) for x, size in zip((other, other_second), sizes, strict=True)]
    ring = KeyRing(streamed, threads)
    first_row, results = warp_index() * WARP_ROWS, Gradients(tiling, sequences, scoring, (d_own, d_values))
    products = [DotProducts(a, b, first_row) for a, b in zip(held, streamed, strict=False)]
    readers = [FragmentReader(x.turned, 0, DEPTH, is_a=False) for x in streamed]
    wait_for_previous_kernel()

    for work in scheduler.works():
        for copier in held:
            copier.start_run(work.position, work.end, work.head, work.batch, threads)
        rows = list(work.lane_rows(tiling, first_row))
        totals, excess = results.zeros(sizes), Excess(scoring)
        of_rows = None if by_key else by_row(statistics, scoring, rows, work.batch)
        for turn in each_head(work, own, other, by_key):
            ring.start(turn)
            mask = Scores(tiling, sequences, scoring, turn, first_row)
            for step in ring.steps(turn):
                statistic, scores = of_rows or by_column(statistics, scoring, tiling, turn, step), products[0](step)
                weights = Weights(mask, scores, statistic(LSE, scores), step, statistic if by_key else None)
                excess.add(weights.weights)
                if totals[1] is not None:
                    multiply(totals[1], weights.kept().to(own.dtype), readers[1], streamed[1].stage(step))
                if totals[0] is not None:
                    d_scores = weights.pulled_back(products[1](step), statistic(COMMON, scores))
                    multiply(totals[0], d_scores.to(own.dtype), readers[0], streamed[0].stage(step))
            sync_block()  # the last reads, before the next head or tile is copied over them
        excess.settle(statistics, rows, work.batch, totals[0])
        results.store(work, first_row, rows, totals)
