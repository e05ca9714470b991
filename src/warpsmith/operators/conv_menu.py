"""The wgmma kernel's configurations for convolutions, whose GEMMs are tall, or for a filter's gradient deep."""

from typing import Any

from ..kernels.halo_config import HaloConfig
from ..parts import ParallelSplitKScheduler, PingPong, SplitKScheduler, StreamKScheduler
from . import menu
from .geometry import Direction
from .menu import Choice, choice


def _halo(taps: int, m: int, n: int, swapped: bool = False, **parts: Any) -> Choice:
    config = HaloConfig((m, n, 64 * taps), 2, team=PingPong, taps=taps, patches="n" if swapped else "m", **parts)
    return Choice(config, swapped)


def _deep_halo(consumers: int, **parts: Any) -> Choice:
    return Choice(HaloConfig((64 * consumers, 192, 64), consumers, taps=3, patches="n", sums_pixels=True, **parts))


_TALL = (
    choice(128, 256, 2, (2, 1), scheduler=StreamKScheduler),
    choice(256, 128, 2),
    choice(128, 192, 2),
    choice(128, 128, 2, team=PingPong),
    choice(128, 128, 2, scheduler=SplitKScheduler),
    choice(128, 128, 2, (1, 1, 2)),
    choice(256, 64, 2, team=PingPong),
    choice(128, 64, 2, team=PingPong),
    choice(128, 64, 2, (1, 1, 2)),
    choice(64, 128, 2, team=PingPong),
    choice(64, 64, 1),
    choice(128, 32, 2, team=PingPong),
    _halo(3, 256, 64),
    _halo(3, 64, 192, swapped=True, staging=1),
    _halo(3, 128, 64),
    _halo(3, 256, 32),
    _halo(5, 128, 64),
    _halo(5, 256, 32),
)
_FURTHER_TALL = (
    choice(128, 256, 2, (2, 1)),
    choice(128, 256, 2, (1, 2)),
    choice(192, 128, 3),
    choice(64, 256, 2, team=PingPong, swapped=True),
    _halo(3, 128, 128, staging=1),
    _halo(3, 64, 256, swapped=True),
    _halo(3, 128, 32),
)
"""Tuning tries these too."""

_DEEP = (
    choice(128, 256, 2, (2, 1)),
    choice(128, 256, 2, (2, 1), scheduler=StreamKScheduler),
    choice(128, 192, 2, scheduler=ParallelSplitKScheduler),
    choice(64, 256, 1, scheduler=ParallelSplitKScheduler),
    choice(64, 192, 1, scheduler=ParallelSplitKScheduler),
    choice(64, 128, 1, scheduler=ParallelSplitKScheduler),
    choice(128, 32, 2, swapped=True, scheduler=ParallelSplitKScheduler),
    choice(64, 64, 1),
    _deep_halo(2, scheduler=StreamKScheduler),
    _deep_halo(1, scheduler=ParallelSplitKScheduler),
    _deep_halo(1),
)
_FURTHER_DEEP = (
    choice(128, 256, 2, scheduler=ParallelSplitKScheduler),
    choice(128, 192, 2, (2, 1), scheduler=StreamKScheduler),
    choice(128, 128, 2, (2, 1), team=PingPong),
    choice(128, 128, 2, scheduler=ParallelSplitKScheduler),
    choice(64, 64, 1, scheduler=ParallelSplitKScheduler),
    _deep_halo(2),
)


def choices(direction: Direction, converts: bool, every: bool) -> tuple[Choice, ...]:
    if converts:
        return menu.CONVERTING
    return _DEEP + _FURTHER_DEEP * every if direction == "wgrad" else _TALL + _FURTHER_TALL * every
