"""A ring whose stages hold now one product's operands, and now another's."""

from collections.abc import Sequence
from copy import copy
from itertools import accumulate

from ..dtypes import u8
from ..lang import Tensor
from ..layout import Layout, make_layout
from .cluster import Cluster
from .pipeline import Loader, Pipeline

_SWIZZLE = 128
_ALIGNMENT = 8 * _SWIZZLE


def overlaid(stages: int, uses: Sequence[Sequence[Loader]], consumers: int, cluster: Cluster) -> list[Pipeline]:
    """One ring, as each of several sets of TMA's loaders sees it. They share its barriers and each thread's place.

    So each product has all of the memory, and loads run ahead from one into the next.
    """
    room = _Room(max(_offsets(loaders)[-1] for loaders in uses))
    ring = Pipeline(stages, [room], consumers, cluster)

    def staged(loader: Loader, offset: int) -> Tensor:
        layout = make_layout(*loader.layout, Layout(stages, room.elements // loader.dtype.itemsize))
        return Tensor(ring.buffers[room].address + offset, loader.dtype, "shared", layout, loader.swizzle)

    def seen_by(loaders: Sequence[Loader]) -> Pipeline:
        seen = copy(ring)
        seen.buffers = dict(zip(loaders, map(staged, loaders, _offsets(loaders)), strict=True))
        seen.stage_bytes = sum(x.elements * x.dtype.itemsize for x in loaders)
        return seen

    return list(map(seen_by, uses))


class _Room(Loader):
    name, dtype, swizzle = "stages", u8, _SWIZZLE

    def __init__(self, size: int) -> None:
        self.layout = Layout((size, 1))


def _offsets(loaders: Sequence[Loader]) -> list[int]:
    """Of each one's tile in a stage, and of their end."""
    return list(accumulate((-(-x.elements * x.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT for x in loaders), initial=0))
