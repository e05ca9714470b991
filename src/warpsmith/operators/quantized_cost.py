"""How long a configuration that widens or promotes should take. Waves, splits and memory are as in `cost`."""

from functools import partial
from typing import NamedTuple

from ..dtypes import e4m3
from ..formats import FP8, Format
from ..kernels.quantized_config import QuantizedConfig
from ..parts.quantized_mainloops import PROMOTION_K
from . import cost
from .cost import Card, Work
from .symbols import minimum, where


class Rates(NamedTuple):
    """In nanoseconds. Instructions are those of one warp, and an SM's four schedulers work side by side."""

    issue: float = 0.8
    """Of an instruction, where other warps hide its latency."""
    alone: float = 1.3
    """Where none does."""
    mma: float = 8.0
    """What an MMA that reads registers takes from its scheduler."""
    blocked: float = 0.6
    """The share of its own MMAs' time for which a warp can widen nothing."""
    step: float = 100.0
    promotion: float = 0.9
    piece: float = 60.0
    converter: float = 2.0
    tensor: float = 1.0
    """Against a dense kernel's time."""
    memory: float = 1.0
    latency: float = 700.0
    tile: float = 500.0
    """For a tile's first scales."""


RATES = Rates()


def seconds(config: QuantizedConfig, work: Work, card: Card, rates: Rates = RATES) -> float:
    if work.store == "direct" and work.out_itemsize == 2 and config.staging and config.tile[1] > 32:
        work = work._replace(store="tma")  # it is stored transposed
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


class _Step(cost.Step):
    def __init__(
        self, own: Rates, config: QuantizedConfig, work: Work, card: Card, rates: cost.Rates, count: int
    ) -> None:
        super().__init__(config, work, card, rates, count)
        self.own, self.config, (_, n, k) = own, config, config.tile
        self.start = own.tile * config.has_scales
        share = self.multiplying / config.consumers
        if config.precision.widens:
            a, b = (rows * k / 256 * _instructions(x) for rows, x in zip((config.rows, n), config.formats, strict=True))
            mmas = config.rows // 64 * k // 16 * (a > 0)
            self.scheduling = config.consumers * (a * own.issue + mmas * own.mma) + b * own.issue
            self.serial = own.step + max(a * own.alone + share * own.blocked, b * own.converter)
        else:
            additions = config.accumulator_registers * k // PROMOTION_K * (1.5 if config.has_scales else 1)
            self.scheduling = config.consumers * additions * own.issue
            self.serial = (
                share + additions * own.promotion + config.rows // 64 * -(-n // 128) * k // PROMOTION_K * own.piece
            )

    def time(self, busy: float, missed: float = 0.0) -> float:
        own, sms = self.own, self.card.sms
        together = where(busy > sms, 2, 1) if self.config.blocks_per_sm else 1
        load = minimum(busy / (sms * together), 1.0)
        tensor = own.tensor * self.multiplying * (1 + self.rates.throttle * load * self.useful)
        from_memory = own.memory * (self.fresh + missed * self.fetched) * busy / self.card.bandwidth
        shared = (together * x for x in (tensor, self.scheduling, self.issuing))
        from_l2, waiting = self.fetched * busy / self.rates.l2_of_all, own.latency / (self.config.stages - 1)
        return cost.slowest(*shared, self.serial, from_l2, from_memory, waiting, sharpness=4)
