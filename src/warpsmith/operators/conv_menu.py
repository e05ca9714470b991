"""The wgmma kernel's configurations for convolutions, whose GEMMs are tall, or for a filter's gradient deep."""

from typing import Any

from ..kernels.halo_config import HaloConfig
from ..parts import ParallelSplitKScheduler, PingPong, StreamKScheduler
from . import menu
from .geometry import Direction
from .menu import Choice, choice


def _halo(m: int, n: int, consumers: int, cluster: tuple[int, ...] = (), swapped: bool = False, **parts: Any) -> Choice:
    """For filters three wide."""
    fields = vars(choice(m, n, consumers, cluster, 3 * 64, **parts).config)
    return Choice(HaloConfig(**fields, taps=3, pixels="n" if swapped else "m"), swapped)


_TALL = (
    choice(128, 256, 2, (2, 1)),
    choice(128, 256, 2, (2, 1), scheduler=StreamKScheduler),
    choice(256, 128, 2),
    choice(128, 128, 2, team=PingPong),
    choice(256, 64, 2, team=PingPong),
    choice(128, 64, 2, team=PingPong),
    choice(64, 256, 2, team=PingPong, swapped=True),
    choice(128, 32, 2, team=PingPong),
    choice(64, 64, 1),
    choice(128, 64, 2, (1, 1, 2)),
    _halo(64, 256, 2, team=PingPong, swapped=True),
    _halo(256, 64, 2, team=PingPong),
)

_DEEP = (
    choice(128, 256, 2, (2, 1), scheduler=StreamKScheduler),
    choice(128, 256, 2, scheduler=ParallelSplitKScheduler),
    choice(128, 192, 2, scheduler=ParallelSplitKScheduler),
    choice(64, 256, 1, scheduler=ParallelSplitKScheduler),
    choice(64, 192, 1, scheduler=ParallelSplitKScheduler),
    choice(64, 128, 1, scheduler=ParallelSplitKScheduler),
    choice(64, 64, 1, scheduler=ParallelSplitKScheduler),
    choice(128, 128, 2, (2, 1), team=PingPong),
    choice(64, 64, 1),
)


def choices(direction: Direction, converts: bool, every: bool) -> tuple[Choice, ...]:
    if converts:
        return menu.CONVERTING
    return _DEEP if direction == "wgrad" else _TALL
