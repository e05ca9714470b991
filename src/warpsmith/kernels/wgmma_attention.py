"""Hopper's attention: persistent and warp-specialised, with each softmax running under MMAs."""

from ..dtypes import f32, u32
from ..lang import (
    Tensor,
    Value,
    Variable,
    elect_one,
    launch,
    loop,
    registers,
    role,
    scheduling_fence,
    variable,
    wait_for_previous_kernel,
    warp_index,
    wgmma,
    when,
)
from ..parts import Staging
from ..parts.attention import (
    AttentionScheduler,
    KeyLoader,
    OnlineSoftmax,
    QueryLoader,
    Results,
    Scores,
    Scoring,
    Sequences,
    Streams,
    Turns,
    Work,
)
from ..parts.region import WARP_ROWS, Index
from .attention_config import WgmmaAttentionConfig


def wgmma_attention(
    config: WgmmaAttentionConfig,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sequences: Sequences,
    scoring: Scoring,
    out: Tensor,
    lse: Tensor | None,
) -> None:
    """Where `out` is f32, it has a result for each range of the keys, which `merge_splits` then joins."""
    tiling, (key_size, value_size), staging = config.tiling, config.sizes, Staging(1)
    scheduler = AttentionScheduler.forward(tiling, sequences, q, k, out)
    launch(blocks=scheduler.blocks)
    loaders = (
        QueryLoader(q, key_size, tiling),
        KeyLoader(k, key_size, tiling, sequences.page_table, k_major=True),
        KeyLoader(v, value_size, tiling, sequences.page_table, k_major=False),
    )
    with when(warp_index() == 1), when(elect_one()):
        for loader in loaders:
            loader.map.prefetch()
    turns, results = Turns(config.consumers if config.takes_turns else 1), Results(tiling, out, lse, staging)
    streams, trades = Streams(*loaders, config.stages, config.consumers), config.consumers + config.converts > 1

    with role("producer", warps=4, registers=config.producer_registers if trades else None), when(warp_index() == 0):
        wait_for_previous_kernel()
        for work in scheduler.works():
            with when(elect_one()):
                streams.fill(work)

    if config.converts:
        with role("converter", warps=4, registers=config.converter_registers):
            wait_for_previous_kernel()
            for work in scheduler.works():
                streams.convert(work)

    with role("consumer", warps=4 * config.consumers, registers=config.consumer_registers if trades else None) as warps:
        consumer, first_row = (warp_index() - warps.start) // 4, (warp_index() - warps.start) * WARP_ROWS
        turns.join(consumer)
        wait_for_previous_kernel()
        with staging.held_by(warps):
            for work in scheduler.works():
                mask = Scores(tiling, sequences, scoring, work, first_row)
                softmax = OnlineSoftmax(mask.remaining_scale)
                sums = _attend(streams, turns, consumer, work, mask, softmax)
                results.store(work, first_row, *softmax.finish(sums, mask.gain))


def _attend(
    streams: Streams, turns: Turns, consumer: Value, work: Work, mask: Scores, softmax: OnlineSoftmax
) -> Variable:
    """The weighted sums of the values. A step's softmax runs while the step before is multiplied by its values."""
    q, k, v = streams.q, streams.k, streams.v
    scores, sums = registers(f32, k.rows // 2), registers(f32, v.size // 2, fill=0.0)
    queries, q_stage = streams.take(q)
    own = queries.tile((wgmma.ROWS, q.size), (consumer, 0))

    def start_scores() -> Value:
        keys, stage = streams.take(k)
        wgmma.fence()
        wgmma.mma(scores, own, keys, keep=False)
        wgmma.commit()
        return stage

    def weigh(step: Index, k_stage: Value) -> None:
        streams.release(k, k_stage)
        with when(step == work.steps - 1):
            streams.release(q, q_stage)
        mask.prepare(scores, step)
        softmax.weigh(scores)
        scores.set(mask.dropping(step)(scores))

    def rounded() -> Value:
        return scores.to(streams.weight_type).reinterpret(u32)

    def start_sums(weights: Value) -> Value:
        values, stage = streams.take(v)
        wgmma.fence()
        wgmma.mma(sums, weights.reinterpret(streams.weight_type), values)
        wgmma.commit()
        return stage

    with turns.taken():
        k_stage = start_scores()
    wgmma.wait()
    weigh(0, k_stage)
    weights = variable(rounded())
    for step in loop(1, work.steps):
        settled = wgmma.settled(weights)
        with turns.taken():
            k_stage, v_stage = start_scores(), start_sums(settled)
        wgmma.wait(pending=1)
        weigh(step, k_stage)
        scheduling_fence()  # or ptxas puts the wait before the exponentials
        wgmma.wait()
        streams.release(v, v_stage)
        softmax.rescale(sums)
        weights.set(rounded())
    v_stage = start_sums(wgmma.settled(weights))
    wgmma.wait()
    streams.release(v, v_stage)
    return sums
