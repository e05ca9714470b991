"""How long the wgmma GEMM should take on a convolution's patches: the model of `cost`, with two more limits on a step.

`python -m benchmarks.calibration` fits its rates to timings on random layers.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from ..kernels.wgmma_config import WgmmaConfig
from ..lang import ceil_div
from . import cost
from .cost import Card, Work
from .symbols import minimum


class Rates(NamedTuple):
    """In the units of `cost.Rates`."""

    pixel: float = 1.13
    """What TMA takes for each in im2col mode, however few its channels."""
    l2_of_patches: float = 7520.0
    """L2 answers several SMs' requests for a line together, and this is its rate if only one wants each."""
    coalescing: float = 0.305
    """The power of a line's readers by which that grows."""
    line_store: float = 71.6
    """In place of `tma_store`, for a result that no tensor map describes."""
    turned: float = 1.3
    """How much slower either is by columns. It is from timings of first layers, which the random ones lack."""

    # These fit convolutions better than the values that they have there.
    throttle: float = 0.326
    shared: float = 371.0
    latency: float = 320.0
    fill: float = 2.62
    multicast_fill: float = 5.39
    stalling_fill: float = 8.34
    fragment: float = 319.0
    tma_store: float = 52.7
    exposed: float = 0.549
    staggered: float = 0.203
    planes_of_all: float = 1920.0


RATES = Rates()


def seconds(config: WgmmaConfig, work: Work, card: Card, rates: Rates = RATES) -> float:
    return cost.seconds(config, work, card, *model(work, rates))


def model(work: Work, rates: Rates = RATES) -> tuple[cost.Rates, Callable[..., cost.Step]]:
    """The rates for storing that result, and the time of a step."""
    return _common(rates, work.is_unfolded, work.store == "columns"), partial(_Step, rates)


@cache
def _common(rates: Rates, is_unfolded: bool, is_turned: bool) -> cost.Rates:
    shared = {name: rate for name, rate in rates._asdict().items() if name in cost.Rates._fields}
    store = (rates.line_store if is_unfolded else rates.tma_store) / rates.turned**is_turned
    return cost.RATES._replace(**shared | {"tma_store": store})


class _Step(cost.Step):
    def __init__(self, own: Rates, config: WgmmaConfig, work: Work, card: Card, rates: cost.Rates, count: int) -> None:
        super().__init__(config, work, card, rates, count)
        self.walking = self.unshared = 0.0
        sides = zip((work.m, work.n), config.cluster[1::-1], cost.patches_over(config, work)[::-1], strict=True)
        for i, (extent, sharers, readers) in enumerate(sides):
            if not work.walked[i]:
                continue
            loaded = config.loaded_rows[i] * config.tile[2] * work.itemsizes[i] / sharers
            self.walking += loaded / work.strips[i] * own.pixel
            # In a filter's gradient, each tap's tile wants the same pixels.
            taps = minimum(ceil_div(extent, config.tile[i]), 1 / work.distinct[i]) if work.modes[i] == 0 else 1
            self.unshared += loaded / (readers * taps) ** own.coalescing / own.l2_of_patches

    def time(self, busy_sms: float, missed: float = 0.0) -> float:
        return cost.slowest(super().time(busy_sms, missed), self.walking, self.unshared * busy_sms, sharpness=4)
