"""A ring each for queries, keys and values, as they come free at different times."""

from collections.abc import Iterator

from ...dtypes import f16
from ...lang import Tensor, Value, loop
from ..cluster import Cluster
from ..conversion import ConvertingPipeline
from ..pipeline import Pipeline
from ..region import Index
from .loaders import KeyLoader, QueryLoader
from .scheduler import Work
from .widening import KeyWidening


class Streams:
    """A converter widens fp8 values, and fp8 keys unless the queries are fp8 too."""

    def __init__(self, q: QueryLoader, k: KeyLoader, v: KeyLoader, stages: tuple[int, int], consumers: int) -> None:
        self.q, self.k, self.v = q, k, v
        self.weight_type = q.dtype if q.dtype.width == 16 else f16
        self.rings: dict[QueryLoader | KeyLoader, Pipeline] = {q: Pipeline(stages[0], [q], consumers)}
        for x, wanted in ((k, q.dtype), (v, self.weight_type)):
            self.rings[x] = (
                Pipeline(stages[1], [x], consumers)
                if x.dtype is wanted
                else ConvertingPipeline(stages[1], [x], consumers, Cluster(), [KeyWidening(x, wanted, stages[1])])
            )

    def fill(self, work: Work) -> None:
        """For the producer."""
        for i, (loader, step) in enumerate(self._in_order(work)):
            corners = loader.corners(work, step)
            with self.rings[loader].fill() as slot:
                loader.load(work, corners, slot)
            if i == 0:  # queries are the last to come free
                with self.rings[self.q].fill() as slot:
                    self.q.load(work, slot)

    def convert(self, work: Work) -> None:
        for loader, _ in self._in_order(work):
            if isinstance(ring := self.rings[loader], ConvertingPipeline):
                ring.convert_stage()

    def take(self, loader: QueryLoader | KeyLoader) -> tuple[Tensor, Value]:
        """For a consumer: the next tile, and the stage to `release`."""
        with self.rings[loader].take() as slot:
            return self.rings[loader].terms(slot, loader)[0], slot.stage

    def release(self, loader: QueryLoader | KeyLoader, stage: Value) -> None:
        self.rings[loader].release(stage)

    def _in_order(self, work: Work) -> Iterator[tuple[KeyLoader, Index]]:
        """That of their use: a step's values come after the next step's keys."""
        yield self.k, 0
        for step in loop(1, work.steps):
            yield self.k, step
            yield self.v, step - 1
        yield self.v, work.steps - 1
