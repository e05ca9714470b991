"""A scheduler that leaves the ranges of K for a second kernel to add up."""

from collections.abc import Iterator
from typing import Any

from ..lang import Divisor, Tensor, Value
from .scheduler import PersistentScheduler, Tile

MAX_PLANES = 32


class ParallelSplitKScheduler(PersistentScheduler):
    """The output has a run of planes for each batch, and each plane gets the product over its own range of K.

    No block waits for another, and every SM shares in the adding, so this suits a few tiles with a very long K.
    `planes` is that output. There must be no more to a batch than there are steps.
    """

    NAME = "parallelsplitk"
    SPLITS_K = True

    def __init__(self, problem: tuple[Value, Value, Value, Value], *arguments: Any, planes: Tensor) -> None:
        m, n, k, batches = problem
        super().__init__((m, n, k, planes.shape[2]), *arguments)
        self.splits = Divisor(planes.shape[2] // batches)

    def tiles(self) -> Iterator[Tile]:
        for tile in super().tiles():
            batch, split = divmod(tile.batch, self.splits)
            k_begin, k_end = (divmod(edge * self.steps, self.splits)[0] for edge in (split, split + 1))
            yield tile._replace(k_begin=k_begin, k_end=k_end, earlier_splits=split, operand_batches=(batch, batch))
