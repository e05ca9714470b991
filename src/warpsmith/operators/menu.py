"""The configurations that are on offer. Each one is a compilation, so each must be the best for some common shapes."""

from typing import Any, NamedTuple

from ..kernels.halo_config import HaloConfig
from ..kernels.wgmma_config import WgmmaConfig
from ..parts import (
    Cluster,
    ClusterSplitKScheduler,
    ParallelSplitKScheduler,
    PingPong,
    RegisterMainloop,
    SplitKScheduler,
    StreamKScheduler,
)


class Choice(NamedTuple):
    config: WgmmaConfig
    swapped: bool = False
    """It computes the transposed product, so that a small M can take the MMA's narrow side."""

    def suits(self, products: int) -> bool:
        """Several products share a tile's width in whole strips or, if they change sides, have an MMA's rows each."""
        if products == 1:
            return True
        return self.config.rows == 64 * products if self.swapped else self.config.tile[1] % (32 * products) == 0

    @property
    def holds_blocks(self) -> bool:
        """Those of a quantised result must lie along the rows that warps hold, and be summed in one kernel."""
        return not (self.swapped or self.config.scheduler is ParallelSplitKScheduler)

    @property
    def name(self) -> str:
        shapes = ("x".join(map(str, shape)) for shape in (self.config.tile, self.config.cluster))
        return "-".join([*shapes, *self.traits(), *[self.config.scheduler.NAME] * self.config.scheduler.SPLITS_K])

    def traits(self) -> list[str]:
        config = self.config
        named = {"swapped": self.swapped, "pingpong": config.team is PingPong, "registers": config.mainloop.CONVERTS_A}
        named["halo"] = isinstance(config, HaloConfig)
        return [name for name, holds in named.items() if holds]


def choice(
    m: int, n: int, consumers: int, cluster: tuple[int, ...] = (), k: int = 64, swapped: bool = False, **parts: Any
) -> Choice:
    """`k` counts 16-bit elements."""
    if cluster[2:]:
        parts["scheduler"] = ClusterSplitKScheduler
    return Choice(WgmmaConfig((m, n, k), consumers, Cluster(*cluster), **parts), swapped)


CHOICES = (
    choice(128, 256, 2, (2, 1)),
    choice(128, 256, 2, (2, 1), scheduler=StreamKScheduler),
    choice(192, 160, 3, (2, 1)),
    choice(192, 128, 3, (1, 2)),
    choice(128, 192, 2, (2, 1), scheduler=SplitKScheduler),
    choice(128, 160, 2, (1, 2)),
    choice(128, 144, 2),
    choice(128, 128, 2, (1, 2), team=PingPong),
    choice(128, 128, 2, (2, 1), scheduler=SplitKScheduler),
    choice(128, 128, 2, (2, 2)),
    choice(128, 112, 2, (1, 2)),
    choice(128, 80, 2, (1, 2)),
    choice(128, 64, 2, (1, 1, 2)),
    choice(64, 128, 2, team=PingPong),
    # With more consumers, the second kernel could not join it on an SM, and would crowd onto the few idle ones.
    choice(64, 128, 1, scheduler=ParallelSplitKScheduler),
    choice(64, 96, 1),
    choice(64, 64, 1, k=128),
    choice(64, 32, 1, k=128),
    choice(64, 16, 1, k=128, swapped=True),
    choice(64, 16, 1, (1, 1, 2), k=128, swapped=True),
)
"""No one N and K should call for more than 16 kernels over all M, and a test holds them to that."""

FURTHER = (
    choice(128, 256, 2, (2, 1), scheduler=SplitKScheduler),
    choice(192, 192, 3, (2, 1)),
    choice(128, 224, 2),
    choice(128, 192, 2),
    choice(128, 192, 2, (2, 1), scheduler=StreamKScheduler),
    choice(128, 192, 2, (2, 1), swapped=True, scheduler=StreamKScheduler),
    choice(128, 160, 2, (2, 1), scheduler=SplitKScheduler),
    choice(128, 144, 2, (1, 2)),
    choice(128, 128, 2, team=PingPong),
    choice(128, 128, 2, (2, 1), team=PingPong),
    choice(128, 128, 2, scheduler=SplitKScheduler),
    choice(128, 96, 2, (2, 1)),
    choice(128, 80, 2, (2, 2)),
    choice(128, 80, 2),
    choice(64, 128, 1, (2, 2)),
    choice(64, 64, 1, (1, 1, 2)),
    choice(64, 64, 1, scheduler=SplitKScheduler),
    choice(64, 32, 1, (1, 1, 2), k=128, swapped=True),
)
"""Each is the best for too few shapes to be worth a compilation in every program. Tuning tries them."""

CONVERTING = (
    choice(128, 128, 2, k=32),
    choice(256, 128, 2, (1, 2), k=32),
    choice(128, 256, 2, (2, 1), mainloop=RegisterMainloop),
    choice(128, 256, 2, (2, 1), mainloop=RegisterMainloop, swapped=True),
    choice(128, 128, 2, (2, 1), mainloop=RegisterMainloop),
    choice(128, 128, 2, (2, 1), mainloop=RegisterMainloop, swapped=True),
    choice(64, 128, 1, k=32, scheduler=ParallelSplitKScheduler),
    choice(64, 64, 1),
    choice(64, 16, 1, (1, 1, 2), swapped=True),
)
"""For operands that a converter rewrites, whose stages are larger. The first fits them all."""


def choices(converts: bool, every: bool) -> tuple[Choice, ...]:
    return CONVERTING if converts else CHOICES + FURTHER * every
