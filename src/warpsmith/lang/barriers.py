"""Barriers in shared memory."""

from ..atoms import mbarrier
from .grid import cluster_rank
from .source import Named
from .tensor import allocate, in_block
from .values import Index, Value, call


class Mbarrier(Named):
    """Its phase ends when a fixed number of arrivals are in, and all the bytes that they announced have landed."""

    def __init__(self, address: Value, of_pair: bool = False) -> None:
        self.address, self.of_pair = address, of_pair

    def _adopt(self, name: str) -> None:
        self.address._adopt(name)

    def init(self, arrivals: Index) -> None:
        call(mbarrier.mbarrier_init, self.address, arrivals)

    def arrive(self) -> None:
        """One arrival from each thread that runs this."""
        call(mbarrier.mbarrier_arrive, self.address)

    def arrive_at(self, rank: Index) -> None:
        """Arrive at this barrier's twin in the block of that rank in the cluster."""
        call(mbarrier.mbarrier_arrive_remote, in_block(self.address, rank))

    def arrive_and_expect(self, size: Index) -> None:
        """Arrive, and hold the phase open until asynchronous copies have landed `size` more bytes."""
        call(mbarrier.mbarrier_arrive_expect_tx, self.address, size)

    def arrive_and_expect_at(self, rank: Index, size: Index) -> None:
        call(mbarrier.mbarrier_arrive_expect_tx_remote, in_block(self.address, rank), size)

    def for_pair(self) -> "Mbarrier":
        """For a TMA load, from sm_100 on: wherever a box lands, its bytes count in the even block of that pair."""
        return Mbarrier(in_block(self.address, cluster_rank() & ~1), of_pair=True)

    def wait(self, parity: Index) -> None:
        """Wait for the end of the phase with this parity. On a fresh barrier, parity 1 passes at once."""
        call(mbarrier.mbarrier_wait, self.address, parity)


class Mbarriers(Named):
    """An array of barriers. One thread must `init` each, and the block must synchronise, before they are used."""

    def __init__(self, count: int) -> None:
        self.address = allocate(8 * count, 8)

    def _adopt(self, name: str) -> None:
        self.address._adopt(name)

    def __getitem__(self, index: Index) -> Mbarrier:
        return Mbarrier(self.address + index * 8)


def fence_mbarrier_init() -> None:
    """Publish this thread's barrier initialisations to the cluster."""
    call(mbarrier.fence_mbarrier_init)
