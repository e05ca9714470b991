"""The ring of stages, where tensor cores release each stage themselves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...lang import Mbarrier, Value, tcgen05, when
from ..pipeline import Loader, Pipeline, Slot
from ..region import Index
from .groups import MmaGroups


class CommittingPipeline(Pipeline):
    """A group has one `full` barrier for a stage, its leader's, and only the thread that issues its MMAs takes it."""

    def __init__(self, stages: int, loaders: Sequence[Loader], groups: MmaGroups) -> None:
        self.groups = groups
        super().__init__(stages, loaders, 1, groups.cluster)

    @contextmanager
    def fill(self) -> Iterator[Slot]:
        self._wait_until_empty()
        slot = self.slot()
        with when(self.groups.is_leader):
            slot.full.arrive_and_expect(self.stage_bytes * self.groups.size)
        yield slot._replace(full=slot.full.for_pair()) if self.groups.size > 1 else slot
        self.advance()

    def release(self, stage: Value) -> None:
        """As soon as the MMAs so far have ended."""
        self.groups.commit(self.empty[stage], self.groups.suppliers)

    def _releases(self, consumers: int) -> Index:
        return self.groups.readers

    def _wait_for(self, full: Mbarrier) -> None:
        super()._wait_for(full)
        tcgen05.fence_after_sync()  # the last lap's MMAs, before this one's scales take the same columns
