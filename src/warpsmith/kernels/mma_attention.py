"""Attention by mma.sync, from sm_80 on. Every warp loads and multiplies, and keeps its 16 queries in registers."""

from itertools import product

from ..dtypes import f32
from ..lang import (
    Tensor,
    Value,
    join,
    lane_index,
    launch,
    registers,
    sync_block,
    wait_for_previous_kernel,
    warp_index,
    where,
)
from ..parts import FragmentReader
from ..parts.attention import (
    AttentionScheduler,
    KeyCopier,
    KeyRing,
    OnlineSoftmax,
    Results,
    Scores,
    Scoring,
    Sequences,
    Tiling,
    Work,
)
from ..parts.attention.products import DEPTH, multiply
from ..parts.region import WARP_ROWS
from .attention_config import AttentionConfig


def mma_attention(
    config: AttentionConfig,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sequences: Sequences,
    scoring: Scoring,
    out: Tensor,
    lse: Tensor | None,
) -> None:
    """Its arguments are as in `wgmma_attention`."""
    tiling, (key_size, value_size), threads = config.tiling, config.sizes, config.threads
    scheduler = AttentionScheduler.forward(tiling, sequences, q, k, out)
    launch(blocks=scheduler.blocks, threads=threads)
    keys = KeyCopier(k, key_size, tiling, sequences.page_table)
    values = KeyCopier(v, value_size, tiling, sequences.page_table, sliced=True)
    ring, first_row, results = KeyRing((keys, values), threads), warp_index() * WARP_ROWS, Results(tiling, out, lse)
    key_reader, value_reader = (FragmentReader(x, 0, DEPTH, is_a=False) for x in (keys.tile, values.turned))
    wait_for_previous_kernel()

    for work in scheduler.works():
        sync_block()  # the last reads of the work before
        ring.start(work)
        queries, sums = _fragments(q, key_size, tiling, work, first_row), registers(f32, value_size // 2, fill=0.0)
        mask = Scores(tiling, sequences, scoring, work, first_row)
        softmax = OnlineSoftmax(mask.remaining_scale)
        for step in ring.steps(work):
            scores = registers(f32, tiling.keys // 2, fill=0.0)
            multiply(scores, queries, key_reader, keys.stage(step))
            mask.prepare(scores, step)
            softmax.weigh(scores)
            softmax.rescale(sums)
            multiply(sums, mask.dropping(step)(scores).to(v.dtype), value_reader, values.stage(step))
        results.store(work, first_row, *softmax.finish(sums, mask.gain))


def _fragments(q: Tensor, size: int, tiling: Tiling, work: Work, first_row: Value) -> Value:
    """A warp's queries, in the order of an accumulator, which is also that of mma.sync's A."""
    lines, column = [], lane_index() % 4 * 2
    for position, head, exists in work.lane_rows(tiling, first_row):
        line = q.at(q.layout[1], q.layout(position, column, head, work.batch))
        lines.append((line, where(exists, q.shape[1] - column, 0)))
    places = product(range(0, size, 8), lines, (0, 1))
    return join(line.load(first + i, 1, first + i < room) for first, (line, room), i in places)
