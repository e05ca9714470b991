"""How long a configuration that widens or promotes should take. Waves, splits and memory are as in `cost`.

`python -m benchmarks.calibration` fits its rates to timings on random sizes.
"""

from functools import partial
from math import prod
from typing import NamedTuple

from ..dtypes import e4m3
from ..formats import FP8, Format
from ..kernels.quantized_config import QuantizedConfig
from ..lang import ceil_div
from ..parts.quantized_mainloops import PROMOTION_K
from . import cost
from .cost import Card, Work
from .symbols import minimum, where


class Rates(NamedTuple):
    """In nanoseconds. Instructions are those of one warp, and an SM's four schedulers work side by side."""

    issue: float = 0.903
    """Of an instruction, where other warps hide its latency."""
    alone: float = 0.527
    """Where none does."""
    mma: float = 4.53
    """What an MMA that reads registers takes from its scheduler."""
    blocked: float = 0.543
    """How long its own MMAs keep a warp from widening, against their time at full rate."""
    step: float = 306.0
    exposed: float = 0.848
    """What each instruction of the widening keeps the tensor cores idle."""
    written: float = 0.000485
    """Likewise each byte that a converter writes."""
    promotion: float = 1.05
    piece: float = 80.4
    converter: float = 0.945
    tensor: float = 1.1
    """Against a dense kernel's time."""
    memory: float = 0.973
    latency: float = 1620.0
    tile: float = 372.0
    """For a tile's first scales."""
    handover: float = 42.5
    """More for each tile that a cluster splits, as its blocks fall out of step."""
    throttle: float = 0.109
    """How much longer an MMA takes when every SM is multiplying."""
    scales: float = 1.14
    """What a byte of scales costs, in bytes of elements. They come a sector at a time."""


RATES = Rates()


def seconds(config: QuantizedConfig, work: Work, card: Card, rates: Rates = RATES) -> float:
    return cost.seconds(config, work, card, cost.RATES, partial(_Step, rates))


def _instructions(form: Format | None) -> float:
    """To widen a pair of elements."""
    if form is None:
        return 0.0
    if form.element in FP8:
        return 7.5 if form.scale else 5.0
    if form.element.is_integer:
        return 4.5 if form.scale else 3.3
    return 5.8 if form.scale in (None, e4m3) else 6.5


def _scale_share(form: Format | None) -> float:
    """Bytes of scales for each byte of elements."""
    return form.scale.width / (form.bits * prod(form.block)) if form and form.scale and all(form.block) else 0.0


class _Step(cost.Step):
    def __init__(
        self, own: Rates, config: QuantizedConfig, work: Work, card: Card, rates: cost.Rates, count: int
    ) -> None:
        super().__init__(config, work, card, rates, count)
        self.own, self.config, (m, n, k) = own, config, config.tile
        self.start = own.tile * config.has_scales + own.handover * (config.cluster.k > 1)
        self.fresh *= 1 + own.scales * max(map(_scale_share, config.formats))
        # Once there are more blocks than SMs, even those of a thin last wave tend to be neighbours.
        blocks = ceil_div(work.m, m) * ceil_div(work.n, n) * work.batches * config.cluster.k
        self.together = where(blocks > card.sms, config.blocks_per_sm, 1) if config.blocks_per_sm else 1
        self.exposed = 0.0
        share = self.multiplying / config.consumers
        if config.precision.widens:
            a, b = (rows * k / 256 * _instructions(x) for rows, x in zip((config.rows, n), config.formats, strict=True))
            mmas = config.rows // 64 * k // 16 * (a > 0)
            self.scheduling = config.consumers * (a * own.issue + mmas * own.mma) + b * own.issue
            self.exposed = own.exposed * (config.consumers * a + b) + own.written * config.converted_bytes
            self.serial = own.step + max(a * own.alone + share * own.blocked, b * own.converter)
        else:
            additions = config.accumulator_registers * k // PROMOTION_K * (1.5 if config.has_scales else 1)
            self.scheduling = config.consumers * additions * own.issue
            self.serial = (
                share + additions * own.promotion + config.rows // 64 * ceil_div(n, 128) * k // PROMOTION_K * own.piece
            )

    def time(self, busy: float, missed: float = 0.0) -> float:
        own, sms, together = self.own, self.card.sms, self.together
        load = minimum(busy / (sms * together), 1.0)
        power = own.throttle * load * self.useful + self.rates.missing * missed
        tensor = own.tensor * self.multiplying * (1 + power) + self.exposed
        from_memory = own.memory * (self.fresh + missed * self.fetched) * busy / self.card.bandwidth
        shared = (together * x for x in (tensor, self.scheduling, self.issuing))
        from_l2, waiting = self.fetched * busy / self.rates.l2_of_all, own.latency / (self.config.stages - 1)
        return cost.slowest(*shared, self.serial, from_l2, from_memory, waiting, sharpness=6)
