"""The gradient of attention's bias, by mma.sync on every card.

A block owns a tile of the bias. It works out the scores' gradient again wherever that tile was broadcast to, and sums
those in registers, in order. So nothing as large as the scores is stored, unless the bias is.
"""

from collections.abc import Sequence
from math import inf, prod
from operator import add

from ..dtypes import f32
from ..lang import (
    Divisor,
    Tensor,
    Value,
    block_index,
    ceil_div,
    constant,
    copies,
    launch,
    loop,
    on_host,
    registers,
    sync_block,
    wait_for_previous_kernel,
    warp_index,
    when,
    where,
)
from ..parts.attention import AttentionScheduler, Copier, Scores, Scoring, Sequences
from ..parts.attention.gradients import COMMON, LSE, Weights, by_row
from ..parts.attention.products import DotProducts
from ..parts.epilogue.functions import REDUCTIONS
from ..parts.epilogue.reductions import PartialStore
from ..parts.region import WARP_ROWS, Fragment, Region
from ..parts.stores import DirectStore
from .attention_config import AttentionConfig
from .fold import folded


def attention_bias_gradient(
    config: AttentionConfig,
    sums_queries: bool,
    q: Tensor,
    d_out: Tensor,
    k: Tensor,
    v: Tensor,
    statistics: Tensor,
    sequences: Sequences,
    scoring: Scoring,
    sums: Tensor,
) -> None:
    """`sums` is (query, key, (head, batch, split)), with the bias's own heads and batches. Splits share a tile's terms.

    If the bias is alike for all queries, it `sums_queries`, and has a row for each warp in their place.
    """
    tiling, threads, (queries, _, heads, batches), keys = config.tiling, config.threads, q.shape, k.shape[0]
    scheduler, (*own, splits) = AttentionScheduler(tiling, sequences, q, keys, k.shape[2]), sums.layout[2].shape
    extent = constant(tiling.rows) if sums_queries else queries, keys
    down, across = ceil_div(extent[0], tiling.rows), ceil_div(keys, tiling.keys)
    shared_by = ceil_div(queries, tiling.rows) // down, heads // own[0], batches // own[1]
    launch(blocks=across * down * sums.shape[2], threads=threads)
    held = [Copier(x, tiling.rows, size) for x, size in zip((q, d_out), config.sizes, strict=True)]
    streamed = [Copier(x, tiling.keys, size) for x, size in zip((k, v), config.sizes, strict=True)]
    first_row = warp_index() * WARP_ROWS
    scores_of, gradients_of = (DotProducts(a, b, first_row) for a, b in zip(held, streamed, strict=True))
    column, row, plane = _digits(block_index(), (across, down))
    (own_head, own_batch, split), first = _digits(plane, own), column * tiling.keys
    total = registers(f32, tiling.keys // 2, fill=0.0)
    wait_for_previous_kernel()

    for term in loop(split, _count(shared_by), splits):
        tile, head, batch = _digits(term, shared_by[:2])
        work = scheduler.work_at((row + tile) * tiling.rows, own_head + head, own_batch + batch)
        with when((first < work.high) & (first + tiling.keys > work.low)):
            for copier in held:
                copier.start_run(work.position, work.end, work.head, work.batch, threads)
            for copier in streamed:
                copier.start_run(first, work.high, work.kv_head, work.kv_batch, threads)
            copies.commit()
            mask = Scores(tiling, sequences, scoring, work._replace(top=first + tiling.keys), first_row)
            statistic = by_row(statistics, scoring, mask.rows, work.batch)
            copies.wait()
            sync_block()
            scores = scores_of()
            weights = Weights(mask, scores, statistic(LSE, scores), 0, statistic)
            total += weights.pulled_back(gradients_of(), statistic(COMMON, scores))
            sync_block()  # everyone has read the tiles

    sink = PartialStore(sums, REDUCTIONS["sum"], "m", extent) if sums_queries else DirectStore(sums)
    sink.store(Fragment(total.get(), Region(row * tiling.rows + first_row, first, plane, tiling.keys)))


def row_bias_gradient(block: tuple[int, int], lse: Tensor, d_lse: Tensor | None, d_bias: Tensor) -> None:
    """For a bias that is alike for all keys. It moves only the log-sum-exp, where the scores would sum to a residue.

    All three are (query, head, batch). `block` is as in `fold`.
    """
    own = d_bias.shape
    shared_by = [whole // n for whole, n in zip(lse.shape, own, strict=True)]
    launch(blocks=ceil_div(_count(own), block[0]), threads=prod(block))

    def load(index: Value, term: Value) -> Value:
        at = tuple(map(add, _digits(index, own[:2]), _digits(term, shared_by[:2])))
        return where(lse[at] == -inf, 0.0, d_lse[at]) if d_lse else constant(0.0)

    with folded(block, (_count(own), _count(shared_by)), constant(0.0), add, load) as (index, total):
        d_bias[index] = total.to(d_bias.dtype)


def _count(extents: Sequence[Value]) -> Value:
    return on_host(prod(extents, start=constant(1)))


def _digits(index: Value, extents: Sequence[Value]) -> list[Value]:
    """Fastest first, and then what is left."""
    digits = []
    for extent in extents:
        index, digit = divmod(index, Divisor(extent))
        digits.append(digit)
    return [*digits, index]
