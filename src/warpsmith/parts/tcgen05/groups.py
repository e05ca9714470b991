"""How a cluster divides into the single blocks, or the pairs, that one MMA spans."""

from ...lang import Mbarrier, Value, cluster_rank, cluster_size, tcgen05, where
from ..cluster import Cluster, Share
from ..region import Index


class MmaGroups:
    """A pair is two neighbours along M. Each loads its own rows of A and half of B, and the even one leads.

    A cluster that `falls_back` may be launched as its separate groups, and then each block loads all that it needs.
    """

    def __init__(self, cluster: Cluster, size: int, falls_back: bool = False) -> None:
        self.cluster, self.size, self.falls_back = cluster, size, falls_back
        self.rank: Index = cluster_rank() if cluster.size > 1 else 0
        self.half: Index = self.rank % size if size > 1 else 0
        self.leader = self.rank - self.half
        self.is_leader: Value | bool = self.half == 0
        self.own_blocks = (1 << size) - 1 << self.leader

    @property
    def readers(self) -> Index:
        """How many groups read what any one block loads."""
        return self._either(self.cluster.m // self.size + self.cluster.n - 1, 1)

    @property
    def suppliers(self) -> Index:
        """A bit for each block that loads something for this group: those of its rows and of its column."""
        (m, n, _), (row, column) = self.cluster, self.cluster.position()
        rows = sum((1 << self.size) - 1 << m * j for j in range(n)) << row - self.half
        return self._either(rows | (1 << m) - 1 << m * column, self.own_blocks)

    def sharing_a(self) -> Share:
        return self._shared(self.cluster.sharing_a())

    def sharing_b(self) -> Share:
        """Those of its column that have the same half."""
        (m, _, _), (row, column) = self.cluster, self.cluster.position()
        blocks = sum(1 << i for i in range(0, m, self.size)) << m * column + self.half
        return self._shared(Share(m // self.size, row // self.size, blocks)) if m > self.size else Share()

    def commit(self, barrier: Mbarrier, blocks: Index) -> None:
        tcgen05.commit(barrier, self.size, blocks if self.cluster.size > 1 else None)

    def _shared(self, share: Share) -> Share:
        if not self.falls_back or share.blocks is None:
            return share
        blocks, parts = self._either(share.blocks, 1 << self.rank), self._either(1, share.size)
        return Share(share.size, self._either(share.place, 0), blocks, parts)

    def _either(self, preferred: Index, fallback: Index) -> Index:
        return where(cluster_size() == self.cluster.size, preferred, fallback) if self.falls_back else preferred
